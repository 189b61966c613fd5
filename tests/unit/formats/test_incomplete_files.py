"""A file that lacks a field is checked for what it has, and a packed one for what it would take."""

import gzip
import io
import json
import struct
import zipfile

import pytest
from PIL import Image

from tests.support.environment import GDB_TORCH
from tests.support.paths import STORED
from tests.support.processes import run
from tests.support.splat_files import (
    assert_refused,
    columns,
    inspect,
    parameters,
    report,
    rules,
    saved,
    write_ply,
)


@pytest.mark.parametrize(
    ("prefix", "field"), [("opacity", "opacities"), ("rot_", "rotations"), ("scale_", "scales")]
)
def test_a_ply_with_a_renamed_field(tmp_path, prefix, field):
    given = columns(parameters(50))
    given["y"][7] = float("inf")
    named = {name.replace(prefix, "other_"): column for name, column in given.items()}
    path = write_ply(tmp_path / "a.ply", named)
    assert rules(report(path)) == [("non-finite", "means", [7]), ("unavailable", field, [])]
    answer = inspect(path)
    assert answer.status == 1 and f"the file has no property {prefix}" in answer.text
    assert inspect(path, "--id", "7").status == 0
    saving = inspect(path, "--save", tmp_path / "b.ply")
    assert saving.status == 2 and f"no property {prefix}" in saving.text


def test_a_checkpoint_with_renamed_opacities(tmp_path):
    raw = parameters(50)
    raw["alphas"] = raw.pop("opacities")
    raw["alphas"][3] = float("nan")
    found = rules(report(saved(tmp_path / "a.pt", {"splats": raw})))
    assert found == [("non-finite", "extra", [3]), ("unavailable", "opacities", [])]


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("```json\n{}\n```\n", "inside a Markdown fence"),
        ("Here it is:\n```\n{}\n```\n", "inside a Markdown fence"),
        ("// mine\n{}", "not valid JSON at line 1, column 1"),
    ],
)
def test_a_meta_json_with_text_around_it(tmp_path, form, cause):
    with zipfile.ZipFile(STORED / "splat-transform.sog") as archive:
        (tmp_path / "meta.json").write_text(form.format(archive.read("meta.json").decode()))
    assert_refused(tmp_path / "meta.json", cause)


def sog(path, count, side, padding=0):
    image = io.BytesIO()
    Image.new("RGBA", (side, side), (9, 9, 9, 252)).save(image, "WEBP", lossless=True, method=0)
    table = {"codebook": [-3] * 256, "files": ["all.webp"]}
    means = {"mins": [0] * 3, "maxs": [1] * 3, "files": ["all.webp"] * 2}
    meta = {"version": 2, "count": count, "means": means, "scales": table, "sh0": table}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("all.webp", image.getvalue())
        archive.writestr("meta.json", json.dumps({**meta, "quats": table}))
        archive.writestr("padding", bytes(padding))
    return path


def spz(path, count, rows, padding=0):
    header = b"NGSP" + struct.pack("<IIBBBB", 3, count, 3, 12, 0, 0)
    path.write_bytes(gzip.compress(header + bytes(65 * rows)) + bytes(padding))
    return path


def test_a_small_file_that_unpacks_to_much_is_refused_first(tmp_path):
    assert_refused(sog(tmp_path / "a.sog", 2100 * 2100, 2100), "far more than it stores")
    assert_refused(spz(tmp_path / "a.spz", 1_500_000, 1_500_000), "far more than it stores")


def test_running_out_of_memory_is_one_line(tmp_path):
    large = sog(tmp_path / "a.sog", 6000 * 6000, 6000, padding=3 << 20)
    for path in (large, spz(tmp_path / "a.spz", 50_000_000, 1, padding=40 << 20)):
        command = ["sh", "-c", 'ulimit -v 500000; OMP_NUM_THREADS=1 exec "$@"', "sh", *GDB_TORCH]
        finished = run(*command, "inspect", path)
        assert finished.stdout == f"gdb-torch: {path}: there is not enough memory to read it\n"
        assert finished.returncode == 2
