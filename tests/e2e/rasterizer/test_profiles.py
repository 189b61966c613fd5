"""A profile of the user's loads, or gets one line that names its file and its key."""

import json

import pytest

import gdb_torch
from gdb_torch.splats import profiles
from tests.support.splat_files import inspect, report, saved


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    profiles.user_folder().mkdir(parents=True)
    return profiles.user_folder()


@pytest.fixture
def dump(tiny, tmp_path):
    return saved(tmp_path / "snapshot_fw.dump", tuple(tiny.scenes.healthy(count=50)))


MISTAKES = [
    ("defaults.tile_size", {"defaults": {"tile_size": 0}}),
    ("defaults.tile_size", {"defaults": {"tile_size": "16"}}),
    ("defaults.scale_modifier", {"defaults": {"scale_modifier": float("nan")}}),
    ("shape", {"shape": {}}),
    ("conventions.transposed", {"conventions": {"transposed": True}}),
    ("conventions.max_alpha", {"conventions": {"max_alpha": "high"}}),
    ("shapes.colors", {"shapes": {"colors": 3}}),
    ("shapes.colors", {"shapes": {"colors": ["cuont", 3]}}),
    ("shapes.colors", {"shapes": {"colors": ["count", -3]}}),
    ("shapes.colors[1]", {"shapes": {"colors": ["count", 1.5]}}),
    ("shapes.means", {"shapes": {"means": ["count", 2]}}),
    ("shapes.opacities", {"shapes": {"opacities": ["count"]}}),
    ("shapes.view", {"shapes": {"view": [16]}}),
    ("names.count", {"names": {"count": "N"}}),
    ("signature", {"signature": [[]]}),
    ("model", {"model": "mine"}),
    ("buffers.image_buffer", {"buffers": {"image_buffer": ["ranges uint32"]}}),
    ("buffers.image_buffer", {"buffers": {"image_buffer": ["ranges u32 tiles"]}}),
    ("stages.render.function", {"stages": {"render": {"function": "("}}}),
    ("calls[0]", {"calls": ["means3D degree:x"]}),
    ("extends", {"extends": "nobody"}),
    ("extends", {"extends": "mine"}),
    ("extends", {"extends": ["inria"]}),
]


@pytest.mark.parametrize(("key", "content"), MISTAKES)
def test_a_mistake_gets_one_line_with_the_file_and_the_key(folder, dump, key, content):
    (folder / "mine.json").write_text(json.dumps({"extends": "inria", **content}))
    (folder / "child.json").write_text('{"extends": "mine"}')
    finished = inspect(dump)
    assert (finished.status, finished.text.count("\n")) == (2, 1)
    assert f'{folder}/mine.json is unusable: "{key}" ' in finished.text


def test_what_is_no_profile_is_passed_over(folder, dump):
    (folder / "._mine.json").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X\xff")
    (folder / ".#mine.json").symlink_to("nowhere")
    (folder / "old.json").mkdir()
    assert report(dump)["profile"] == "inria"


def test_a_profile_may_extend_the_one_that_it_replaces(folder, dump):
    before = report(dump)["prediction"]["intersections"]
    (folder / "inria.json").write_text('{"extends": "inria", "defaults": {"tile_size": 1024}}')
    found = report(dump)
    assert (found["profile"], found["prediction"]["intersections"]) == ("inria", 50)
    assert before > 50 and profiles.load()["gsplat"].defaults["tile_size"] == 16


def test_the_watch_goes_on_without_a_bad_profile(folder, tiny, tmp_path, capsys):
    (folder / "inria.json").write_text('{"extends": "inria", "tile": 8}')
    with gdb_torch.watch(tmp_path) as watching:
        tiny.rasterize(tiny.scenes.healthy(count=5))
    assert watching.calls == 1 and 'inria.json is unusable: "tile"' in capsys.readouterr().err
