"""splat-inspect's queries, and splat-show."""

import numpy as np
import pytest
from PIL import Image

from tests.support.splat_stops import BROKEN, SET_UP, stop_in

SCENE = "args = scenes.healthy(count=400, width=70, height=45, degree={degree})"


@pytest.mark.parametrize("degree", [None, 3])
def test_a_pixels_contributors_reproduce_it(gdb, degree):
    scene = (
        f"{SCENE.format(degree=degree)}\nrecord(rasterize(args).color.tolist()); probe.stop_here()"
    )
    gdb.start(f"{SET_UP}{scene}\nrasterize(args)")
    image = np.array(gdb.recorded())
    pixels = [(0, 0), (69, 44), *np.random.default_rng(0).integers(10, (60, 35), (8, 2)).tolist()]
    for location, source in (("RasterizeGaussians", "model"), ("renderCPU", "buffers")):
        gdb(f"tbreak {location}")
        gdb.resume()
        blended = 0
        for x, y in pixels:
            answer = gdb.json(f"splat-inspect --json --pixel {x},{y}")
            weights = [c["weight"] for c in answer["contributors"]]
            depths = [c["depth"] for c in answer["contributors"]]
            assert answer["source"] == source and depths == sorted(depths)
            assert sum(weights) + answer["transmittance"] == pytest.approx(1)
            assert answer["color"] == pytest.approx(image[:, y, x], abs=1e-5)
            tile = gdb.json(f"splat-inspect --json --tile {x // 16},{y // 16}")
            assert {c["id"] for c in answer["contributors"]} <= {*tile["ids"]}
            blended += len(weights)
        assert blended > 20


def test_one_gaussians_story_and_filters(gdb):
    stop_in(gdb, BROKEN, "duplicateWithKeysCPU")
    gdb("up")
    lost, indefinite = gdb.recorded()
    story = gdb.json(f"splat-inspect --json --id {lost[0]}")
    assert story["inputs"]["means"] == ["nan"] * 3
    assert story["faults"] == ["means3D holds NaN or Inf"]
    assert story["buffers"] == {"radii": [0], "tiles_touched": [0]}
    assert "cov3D_precomp is not positive definite" in gdb(f"splat-inspect --id {indefinite[0]}")

    seen = gdb.json("splat-inspect --json --id 0")
    assert seen["fate"] == "visible" and seen["buffers"]["radii"] == [int(gdb.print("radii[0]"))]
    assert seen["model"]["centre"] == pytest.approx(seen["buffers"]["means2D"], abs=1e-3)
    assert gdb.json("splat-inspect --json --where means3D=nan")["ids"] == lost
    (largest, *_) = gdb.json("splat-inspect --json --top radius")["top"]
    test = f"radius>={largest['radius']} and opacities>0"
    assert gdb.json(f'splat-inspect --json --where "{test}"')["ids"][0] == largest["id"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--id 400", "--id takes an index below 400, not 400"),
        ("--tile 5,0", "--tile takes X,Y below 5,3, not 5,0"),
        ("--pixel 3", "--pixel takes X,Y below 70,45, not 3"),
        ("--where scales", "--where takes conditions such as opacities<0.01, not scales"),
        ("--where nose>1", "there is no field nose; there are: means, scales"),
        ("--top opacity", "--top takes radius or tiles, not opacity"),
        ("--id 1 --top tiles", "give only one of --id and --top"),
        ("--id", "--id needs a value: --id N"),
    ],
)
def test_a_bad_query_gets_one_line(gdb, options, message):
    stop_in(gdb, SCENE.format(degree=None))
    assert gdb(f"splat-inspect {options}").startswith(message)


def test_the_picture_marks_the_offenders(gdb, tmp_path):
    stop_in(gdb, BROKEN)
    file = tmp_path / "a picture.png"
    caption = gdb.json(f"splat-show --json {file}")["caption"]
    assert "36 of 39 offenders" in caption
    pixels = np.array(Image.open(file))
    for index in gdb.recorded()[1][:5]:
        model = gdb.json(f"splat-inspect --json --id {index}")["model"]
        x, y = (int((coordinate + 0.5) * 2) for coordinate in model.get("centre", (-1, -1)))
        assert x < 0 or pixels[22 + y, x].tolist() == [255, 0, 255]
    loads = [len(gdb.json(f"splat-inspect --json --tile {x},3")["ids"]) for x in range(20)]
    brightness = pixels[22 + 3 * 32, 648::32].astype(int) @ [1, 3, 0]
    assert brightness.argmax() == np.argmax(loads)
    assert gdb(f"splat-show {file}") == f"{file} exists; --force replaces it"
    assert gdb(f"splat-show {file}/x.png").startswith("cannot write")
