"""The example rasterizer's images, buffers, argument checks and deliberate crash."""

import math
import signal

import numpy as np
import pytest
import torch

from tests.support.example import ABSENT, decode, run_python, small_scene
from tests.support.paths import DATA

SPRING_GAUS = DATA / "spring-gaus.snapshot_fw.dump"


def assert_matches_reference(tiny, args, device):
    result = tiny.rasterize(args.to(device))
    image, radii = tiny.reference.render(args)
    assert result.color.device.type == device
    assert radii.any()
    torch.testing.assert_close(result.radii.cpu(), radii)
    # Rounding can put an alpha on either side of the 1/255 cut-off, in the odd pixel.
    error = (result.color.cpu() - image).abs()
    assert error.max() < 2 / 255
    assert (error > 1e-4).any(0).sum() <= 2
    return result


def assert_crashed(process, device):
    if device == "cpu":
        assert process.returncode == -signal.SIGSEGV, process.stderr
    else:
        assert process.returncode != 0
        assert "illegal memory access" in process.stderr


class ExampleForwardTests:
    @pytest.mark.parametrize(("width", "height"), [(64, 48), (70, 45), (17, 33), (1, 1)])
    def test_scales_and_rotations(self, tiny, device, width, height):
        assert_matches_reference(tiny, small_scene(tiny, width=width, height=height), device)

    def test_precomputed_covariances(self, tiny, device):
        assert_matches_reference(tiny, tiny.scenes.with_covariances(small_scene(tiny)), device)

    @pytest.mark.parametrize("degree", range(4))
    @pytest.mark.parametrize("spare_coefficients", [False, True])
    def test_spherical_harmonics(self, tiny, device, degree, spare_coefficients):
        args = small_scene(tiny, degree=3 if spare_coefficients else degree)
        assert_matches_reference(tiny, args._replace(degree=degree), device)

    def test_quaternions_are_not_normalised(self, tiny, device):
        args = small_scene(tiny)
        unit = tiny.rasterize(args.to(device))
        long = assert_matches_reference(tiny, args._replace(rotations=1.4 * args.rotations), device)
        assert not torch.equal(unit.radii, long.radii)

    def test_crowded_tiles_saturate(self, tiny, device):
        args = small_scene(tiny, count=700, width=30, height=20)._replace(scale_modifier=4.0)
        result = assert_matches_reference(tiny, args, device)
        state = decode(args, result)
        assert np.diff(state.ranges).max() > 256, "a tile should need several CUDA batches"
        assert 1e-4 <= state.accum_alpha.min() < 2e-4

    def test_camera_inside_the_scene(self, tiny, device):
        args = small_scene(tiny)
        camera = tiny.scenes.orbit_camera(70, 45, distance=0.6, tilt=1.4)
        inside = tiny.scenes.arguments(camera, args.means3D, args.opacity)._replace(
            colors=args.colors, scales=3 * args.scales, rotations=args.rotations
        )
        assert not assert_matches_reference(tiny, inside, device).radii.all()

    def test_one_gaussian_lands_where_the_pinhole_model_says(self, tiny, device):
        camera = tiny.scenes.Camera(40, 30, 50.0, 60.0, 15.5, 20.5, torch.eye(3), torch.zeros(3))
        args = tiny.scenes.arguments(
            camera,
            torch.tensor([[0.4, -0.2, 2.0]]),
            torch.tensor([0.5]),
            colors=torch.ones(1, 3),
            cov3D_precomp=torch.tensor([[0.01, 0, 0, 0.01, 0, 0]]),
            background=torch.zeros(3),
        )
        image = tiny.rasterize(args.to(device)).color[0].cpu()
        assert image[14, 25] == pytest.approx(0.5)
        assert image[14, 27] == pytest.approx(0.5 * math.exp(-2 / (2.5**2 + 0.3)), rel=1e-4)
        assert image[16, 25] == pytest.approx(0.5 * math.exp(-2 / (3.0**2 + 0.3)), rel=1e-4)

    def test_strides_do_not_matter(self, tiny, device):
        args = small_scene(tiny).to(device)
        assert args.viewmatrix.stride() == (1, 4)
        other = args._replace(
            viewmatrix=args.viewmatrix.contiguous(),
            means3D=args.means3D.T.contiguous().T,
            rotations=args.rotations.repeat_interleave(2, 0)[::2],
            debug=True,
        )
        assert torch.equal(tiny.rasterize(args).color, tiny.rasterize(other).color)

    def test_buffers_are_aligned(self, tiny, device):
        results = [tiny.rasterize(small_scene(tiny, count=n).to(device)) for n in range(12)]
        for buffer in (buffer for result in results for buffer in result[3:]):
            assert (buffer.dtype, buffer.device.type) == (torch.uint8, device)
            assert buffer.data_ptr() % 128 == 0

    def test_geometry_buffer(self, tiny, device):
        args = small_scene(tiny, degree=0)
        args.means3D[::7] *= 100
        args.sh[::3, 0, 1] = -5
        result = tiny.rasterize(args.to(device))
        state = decode(args, result)
        visible = result.radii.cpu().numpy() > 0
        assert 0 < visible.sum() < len(visible)

        def assert_close(actual, expected):
            np.testing.assert_allclose(actual[visible], expected[visible], rtol=1e-4, atol=1e-5)

        points = np.pad(args.means3D.numpy(), ((0, 0), (0, 1)), constant_values=1)
        clip = points @ args.projmatrix.numpy()
        rgb = args.sh[:, 0].numpy() / (2 * math.sqrt(math.pi)) + 0.5
        assert_close(state.depths, (points @ args.viewmatrix.numpy())[:, 2])
        assert_close(state.means2D, ((clip[:, :2] / clip[:, 3:] + 1) * [70, 45] - 1) / 2)
        assert_close(state.cov3D, tiny.scenes.with_covariances(args).cov3D_precomp.numpy())
        assert_close(state.conic_opacity[:, 3:], args.opacity.numpy())
        assert_close(state.rgb, rgb.clip(min=0))
        assert_close(state.clamped, rgb < 0)
        assert np.array_equal(state.tiles_touched > 0, visible)
        assert np.array_equal(state.point_offsets, state.tiles_touched.cumsum())
        assert state.point_offsets[-1] == result.num_rendered

    def test_binning_buffer(self, tiny, device):
        args = small_scene(tiny)
        args.means3D[1::10] = args.means3D[::10]  # Equal depths: the sort must be stable.
        state = decode(args, tiny.rasterize(args.to(device)))
        order = np.argsort(state.unsorted_keys, kind="stable")
        assert np.array_equal(state.unsorted_values, np.arange(150).repeat(state.tiles_touched))
        assert np.array_equal(state.keys, state.unsorted_keys[order])
        assert np.array_equal(state.values, state.unsorted_values[order])
        depth_bits, tiles = state.keys.view("u4").reshape(-1, 2).T
        assert np.array_equal(depth_bits.view("f4"), state.depths[state.values])
        assert tiles.max() < len(state.ranges)
        for tile, (begin, end) in enumerate(state.ranges):
            assert np.array_equal(np.flatnonzero(tiles == tile), np.arange(begin, end))

    def test_image_buffer(self, tiny, device):
        args = small_scene(tiny)._replace(colors=torch.zeros(150, 3), background=torch.ones(3))
        result = tiny.rasterize(args.to(device))
        state = decode(args, result)
        y, x = np.divmod(np.arange(70 * 45), 70)
        begin, end = state.ranges[y // 16 * 5 + x // 16].T
        assert np.array_equal(state.accum_alpha, result.color[0].cpu().numpy().ravel())
        assert (state.n_contrib <= end - begin).all()
        assert np.array_equal(state.n_contrib == 0, state.accum_alpha == 1)

    @pytest.mark.parametrize("count", [0, 150])
    def test_nothing_visible_gives_the_background(self, tiny, device, count):
        args = small_scene(tiny, count=count)
        args.means3D[:, 2] -= 100
        result = tiny.rasterize(args.to(device))
        assert result.num_rendered == 0
        assert torch.equal(result.radii.cpu(), torch.zeros(count, dtype=torch.int32))
        assert torch.equal(result.color.cpu(), args.background[:, None, None].expand(3, 45, 70))
        assert not decode(args, result).ranges.any()

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"means3D": torch.ones(150)}, r"means3D must have shape \[P, 3\]"),
            ({"means3D": torch.ones(150, 4)}, r"means3D must have shape \[150, 3\]"),
            (
                {"colors": torch.ones(149, 3)},
                r"colors must have shape \[150, 3\], but has \[149, 3\]",
            ),
            ({"opacity": torch.ones(150, 1).bfloat16()}, "opacity must be Float, but is BFloat16"),
            ({"viewmatrix": torch.eye(3)}, r"viewmatrix must have shape \[4, 4\]"),
            ({"background": ABSENT}, r"background must have shape \[3\]"),
            ({"colors": ABSENT}, "either colors or sh"),
            ({"sh": torch.ones(150, 1, 3)}, "either colors or sh"),
            ({"rotations": ABSENT}, "either scales and rotations, or cov3D_precomp"),
            (
                {"cov3D_precomp": torch.ones(150, 6)},
                "either scales and rotations, or cov3D_precomp",
            ),
            ({"colors": ABSENT, "sh": torch.ones(150, 3)}, r"sh must have shape \[P, M, 3\]"),
            ({"colors": ABSENT, "sh": torch.ones(150, 4, 3), "degree": 2}, "needs 9 coefficients"),
            (
                {"colors": ABSENT, "sh": torch.ones(150, 25, 3), "degree": 4},
                "degree must be 0 to 3",
            ),
            ({"image_width": 0}, "image_width and image_height must be 1 to"),
            ({"tan_fovy": math.nan}, "tan_fovx and tan_fovy must be positive"),
        ],
    )
    def test_bad_arguments(self, tiny, device, changes, message):
        with pytest.raises(RuntimeError, match=message):
            tiny.rasterize(small_scene(tiny)._replace(**changes).to(device))

    def test_wrong_device(self, tiny, device):
        args = small_scene(tiny).to(device)
        other = "meta" if device == "cpu" else "cpu"
        with pytest.raises(RuntimeError, match=f"campos is on {other}, but means3D is on {device}"):
            tiny.rasterize(args._replace(campos=args.campos.to(other)))
        with pytest.raises(RuntimeError, match="means3D is on meta"):
            tiny.rasterize(args.to("meta"))

    def test_guard_culls_non_finite_gaussians(self, tiny, device):
        args = small_scene(tiny)
        args.means3D[0], args.rotations[1], args.scales[2] = math.nan, math.nan, math.inf
        assert not assert_matches_reference(tiny, args, device).radii[:3].any()

    def test_guard_keeps_the_indefinite_scene_consistent(self, tiny, device):
        args = tiny.scenes.indefinite(count=300)._replace(image_width=171, image_height=96)
        result = tiny.rasterize(args.to(device))
        assert result.color.isfinite().all()
        assert np.array_equal(
            decode(args, result).tiles_touched > 0, result.radii.cpu().numpy() > 0
        )

    def test_indefinite_scene_crashes_only_when_unguarded(self, rasterizer, device):
        script = f"""
from tiny_rasterizer import rasterize, scenes, set_guarded
args = scenes.indefinite({device!r}, count=300)._replace(debug=True)
args = args._replace(image_width=171, image_height=96)
rasterize(args)
set_guarded(False)
rasterize(scenes.healthy({device!r}, count=300)._replace(debug=True))
print("survived so far", flush=True)
rasterize(args)
"""
        process = run_python(rasterizer, "-c", script)
        assert process.stdout == "survived so far\n", process.stderr
        assert_crashed(process, device)
        if device == "cuda":
            assert "CUDA error in identifyTileRanges" in process.stderr

    def test_script_crashes_on_the_unguarded_broken_scene(self, rasterizer, device):
        options = ["--device", device, "--scene", "broken", "--unguarded"]
        assert_crashed(run_python(rasterizer, "render.py", *options), device)

    def test_script_replays_a_snapshot(self, rasterizer, tiny, device, tmp_path):
        image = pytest.importorskip("PIL.Image")
        args = small_scene(tiny)
        expected = tiny.rasterize(args.to(device))
        snapshot, output = tmp_path / "snapshot_fw.dump", tmp_path / "out.png"
        torch.save(tuple(args), snapshot)
        options = ["--device", device, "--snapshot", snapshot, "--output", output]
        process = run_python(rasterizer, "render.py", *options)
        summary = f"150 Gaussians, 150 visible, {expected.num_rendered} intersections\n"
        assert process.stdout == summary, process.stderr
        pixels = expected.color.cpu().permute(1, 2, 0).numpy() * 255
        with image.open(output) as saved:
            np.testing.assert_allclose(np.asarray(saved), pixels, atol=0.51)

    @pytest.mark.skipif(not SPRING_GAUS.exists(), reason=f"{SPRING_GAUS} is absent")
    def test_real_crash_snapshot(self, tiny, device):
        args = tiny.Arguments(*torch.load(SPRING_GAUS, weights_only=True))
        result = tiny.rasterize(args.to(device))
        assert (result.radii > 0).sum() == 10_533
        # Inria's rasterizer reserves 69,304 keys for this input and leaves 33,999 unwritten.
        assert result.num_rendered == 69_304 - 33_999
        assert result.color.isfinite().all()
