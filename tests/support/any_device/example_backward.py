"""The example rasterizer's backward pass: its gradients and its argument checks."""

import math

import pytest
import torch

from tests.support.example import ABSENT, backward_scene, decode, run_python

INPUTS = ("means3D", "colors", "sh", "opacity", "scales", "rotations", "cov3D_precomp")


def weights(args):
    generator = torch.Generator().manual_seed(1)
    return torch.randn(3, args.image_height, args.image_width, generator=generator)


def gradients(render, args):
    present = [name for name in INPUTS if getattr(args, name).dim() > 1 or name == "opacity"]
    leaves = {name: getattr(args, name).detach().requires_grad_() for name in present}
    (render(args._replace(**leaves)).cpu() * weights(args)).sum().backward()
    return {name: leaf.grad.cpu() for name, leaf in leaves.items()}


def assert_matches_reference(tiny, args, device):
    actual = gradients(tiny.render, args.to(device))
    for name, expected in gradients(lambda args: tiny.reference.render(args)[0], args).items():
        scale = expected.abs().max()
        assert scale > 0, name
        torch.testing.assert_close(
            {name: actual[name] / scale}, {name: expected / scale}, rtol=1e-3, atol=2e-5
        )
    return actual


def named_arguments(tiny, args):
    """The 21 arguments by name, in order."""
    result = tiny.rasterize(args)
    values = {
        **args._asdict(),
        "radii": result.radii,
        "dL_dout_color": weights(args).to(args.means3D.device),
        "geomBuffer": result.geom_buffer,
        "R": result.num_rendered,
        "binningBuffer": result.binning_buffer,
        "imageBuffer": result.img_buffer,
    }
    names = """background means3D radii colors scales rotations scale_modifier cov3D_precomp
        viewmatrix projmatrix tan_fovx tan_fovy dL_dout_color sh degree campos geomBuffer R
        binningBuffer imageBuffer debug"""
    return {name: values[name] for name in names.split()}


class ExampleBackwardTests:
    def test_colors_scales_and_rotations(self, tiny, device):
        args = backward_scene(tiny)
        args = args._replace(rotations=1.2 * args.rotations, opacity=args.opacity[:, 0])
        assert_matches_reference(tiny, args, device)
        args = args.to(device)
        assert torch.equal(tiny.render(args), tiny.rasterize(args).color)

    def test_precomputed_covariances(self, tiny, device):
        assert_matches_reference(tiny, tiny.scenes.with_covariances(backward_scene(tiny)), device)

    @pytest.mark.parametrize(("degree", "stored"), [(0, 0), (1, 1), (2, 2), (3, 3), (1, 3)])
    def test_spherical_harmonics(self, tiny, device, degree, stored):
        args = backward_scene(tiny, degree=stored)._replace(degree=degree)
        args.sh[:, 1:] *= 5
        args.sh[::3, 0, 1] = -20
        actual = assert_matches_reference(tiny, args, device)
        assert not actual["sh"][::3, :, 1].any()
        assert not actual["sh"][:, (degree + 1) ** 2 :].any()

    def test_capped_alphas(self, tiny, device):
        args = backward_scene(tiny)
        args.opacity[::2] = 2
        assert_matches_reference(tiny, args, device)

    def test_crowded_tiles_saturate(self, tiny, device):
        args = backward_scene(tiny, count=600, width=15, height=11)._replace(scale_modifier=4.0)
        state = decode(args, tiny.rasterize(args.to(device)))
        assert state.n_contrib.max() > 256, "a pixel should need several CUDA batches"
        assert state.accum_alpha.min() < 2e-4
        assert_matches_reference(tiny, args, device)

    def test_camera_inside_the_scene(self, tiny, device):
        """Some Gaussians are culled, and some reach the image from beyond the limit on slopes."""
        args = backward_scene(tiny)
        camera = tiny.scenes.orbit_camera(37, 21, distance=0.6, tilt=1.2)
        inside = tiny.scenes.arguments(camera, args.means3D, args.opacity)._replace(
            colors=args.colors, scales=6 * args.scales, rotations=args.rotations
        )
        assert not tiny.rasterize(inside).radii.all()
        assert_matches_reference(tiny, inside, device)

    def test_culled_gaussians_get_zeros(self, tiny, device):
        args = backward_scene(tiny, degree=1)
        args.means3D[0], args.rotations[1], args.scales[2] = math.nan, math.nan, math.inf
        for gradient in gradients(tiny.render, args.to(device)).values():
            assert gradient.isfinite().all() and gradient.any() and not gradient[:3].any()

    @pytest.mark.parametrize("count", [0, 40])
    @pytest.mark.parametrize("degree", [None, 2])
    def test_nothing_visible_gives_zeros(self, tiny, device, count, degree):
        args = backward_scene(tiny, count=count, degree=degree)
        args.means3D[:, 2] -= 100
        for name, gradient in gradients(tiny.render, args.to(device)).items():
            assert torch.equal(gradient, torch.zeros_like(getattr(args, name)))

    def test_entry_point(self, tiny, device):
        args = backward_scene(tiny, degree=1)
        values = named_arguments(tiny, args.to(device))
        results = tiny._C.rasterize_gaussians_backward(*values.values())
        shapes = [(3,), (3,), (1,), (3,), (6,), (4, 3), (3,), (4,)]
        assert [result.shape for result in results] == [(40, *shape) for shape in shapes]

        # Adding a multiple of clip w to clip x and y shifts every splat by that much in NDC.
        shift = torch.zeros(4, requires_grad=True)
        shifted = args._replace(projmatrix=args.projmatrix + args.projmatrix[:, 3:] * shift)
        (tiny.reference.render(shifted)[0] * weights(args)).sum().backward()
        torch.testing.assert_close(results[0].sum(0).cpu(), shift.grad[:3], rtol=1e-3, atol=1e-3)

    def test_strides_do_not_matter(self, tiny, device):
        values = named_arguments(tiny, backward_scene(tiny).to(device))
        expected = tiny._C.rasterize_gaussians_backward(**values)
        for name in ("dL_dout_color", "radii", "means3D"):
            values[name] = values[name].repeat_interleave(2, -1)[..., ::2]
        actual = tiny._C.rasterize_gaussians_backward(**values)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)

    @pytest.mark.parametrize(
        ("name", "change", "message"),
        [
            ("means3D", torch.flatten, r"means3D must have shape \[P, 3\]"),
            ("radii", lambda t: t[1:], r"radii must have shape \[40\], but has \[39\]"),
            ("radii", lambda t: t.long(), "radii must be Int, but is Long"),
            ("radii", lambda t: t.to("meta"), "radii is on meta"),
            ("colors", lambda t: ABSENT, "either colors or sh"),
            ("scales", lambda t: ABSENT, "either scales and rotations, or cov3D_precomp"),
            ("tan_fovx", lambda t: 0.0, "tan_fovx and tan_fovy must be positive"),
            ("dL_dout_color", lambda t: t[0], r"dL_dout_color must have shape \[3, H, W\]"),
            ("dL_dout_color", lambda t: t[:2], r"dL_dout_color must have shape \[3, 21, 37\]"),
            ("dL_dout_color", lambda t: t.double(), "dL_dout_color must be Float, but is Double"),
            (
                "dL_dout_color",
                lambda t: t[:, 1:],
                r"imageBuffer must have \d+ bytes for the 37 x 20",
            ),
            ("geomBuffer", lambda t: t[:256], r"geomBuffer must have \d+ bytes for 40 Gaussians"),
            ("geomBuffer", lambda t: t[:-4], r"geomBuffer must have \d+ bytes for 40 Gaussians"),
            ("geomBuffer", lambda t: t[1:], "geomBuffer must be aligned to 8 bytes"),
            ("geomBuffer", lambda t: t.float(), "geomBuffer must be Byte, but is Float"),
            ("binningBuffer", lambda t: t[:256], "binningBuffer must have at least"),
            ("binningBuffer", lambda t: t[::2], "binningBuffer must be one-dimensional and contig"),
            ("imageBuffer", lambda t: t.to("meta"), "imageBuffer is on meta"),
            ("R", lambda r: -1, "R must not be negative"),
            ("R", lambda r: 2**31 - 1, "binningBuffer must have at least"),
            ("R", lambda r: r - 1, r"R is \d+, but geomBuffer records \d+ intersections"),
        ],
    )
    def test_bad_arguments(self, tiny, device, name, change, message):
        values = named_arguments(tiny, backward_scene(tiny)._replace(debug=True).to(device))
        with pytest.raises(RuntimeError, match=message):
            tiny._C.rasterize_gaussians_backward(**{**values, name: change(values[name])})

    def test_script_prints_gradients(self, rasterizer, tiny, device, tmp_path):
        snapshot = tmp_path / "snapshot_fw.dump"
        torch.save(tuple(backward_scene(tiny)), snapshot)
        options = ["--device", device, "--snapshot", snapshot, "--backward"]
        process = run_python(rasterizer, "render.py", *options)
        assert process.returncode == 0, process.stderr
        lines = [line.split() for line in process.stdout.splitlines()[1:]]
        norms = {words[2].rstrip(":"): float(words[-1]) for words in lines}
        assert set(norms) == {"means3D", "colors", "opacity", "scales", "rotations"}
        assert all(0 < norm < math.inf for norm in norms.values())
