""".splat, SPZ and SOG. The stored files are splat-transform's, from a PLY of `RAW`.

Its release 2.7.1 wrote SPZ_3 and SOG, and turned the axes of the first to right, up and back.
Release 3.13.1 wrote SPZ_4 and SOG_3, and turned none.
"""

import gzip
import io
import json
import shutil
import struct
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.paths import STORED
from tests.support.splat_files import (
    activated,
    assert_refused,
    columns,
    inspect,
    parameters,
    read,
    report,
    rules,
    write_ply,
)

RAW = parameters(60, degree=2)
SPZ_3, SPZ_4, SOG = (STORED / f"splat-transform{end}" for end in ("-3.spz", "-4.spz", ".sog"))
SOG_3 = STORED / "splat-transform-3.sog"
SPZ_TOLERANCES = {"means": 2e-4, "scales": 0.005, "opacities": 0.003, "sh": 0.07}


def assert_holds_the_scene(path, tolerances):
    found, wanted = read(path), activated(RAW)
    wanted["sh"][:, 1:].clamp_(-1, 1)  # As SPZ does.
    wanted["sh"].clamp_(-0.5 / 0.15, 0.5 / 0.15)
    wanted["colors"] = (0.5 + 0.2820948 * RAW["sh0"][:, 0]).clamp(0, 1)
    order = torch.cdist(found["means"], wanted["means"]).argmin(1)  # Writers sort the Gaussians.
    assert len(order.unique()) == 60 and not report(path)["findings"]
    for role, tolerance in tolerances.items():
        assert (found[role] - wanted[role][order]).abs().max() < tolerance, role
    turns = torch.nn.functional.cosine_similarity(found["rotations"], wanted["rotations"][order])
    assert turns.abs().min() > 0.9995


def assert_same(path, other):
    found, wanted = read(path), read(other)
    assert found.keys() == wanted.keys() and all(found[role].equal(wanted[role]) for role in found)


@pytest.fixture
def splat(tmp_path):
    from gsplat.exporter import export_splats

    export_splats(**RAW, format="splat", save_to=str(tmp_path / "a.splat"))
    return tmp_path / "a.splat"


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(SOG, tmp_path / "scene", "zip")
    return tmp_path / "scene"


def change_meta(folder, change):
    meta = json.loads((folder / "meta.json").read_text())
    change(meta)
    (folder / "meta.json").write_text(json.dumps(meta))
    return folder / "meta.json"


def test_splat_under_any_name(splat):
    tolerances = {"means": 1e-7, "scales": 1e-7, "opacities": 0.004, "colors": 0.004}
    assert_holds_the_scene(splat, tolerances)
    assert_same(shutil.copy(splat, splat.with_name("download")), splat)


def test_a_bad_gaussian_of_a_splat_file_is_named(splat):
    content = bytearray(splat.read_bytes())
    content[32 * 7 + 12 : 32 * 7 + 16] = struct.pack("<f", float("nan"))
    splat.write_bytes(content)
    assert rules(report(splat)) == [("non-finite", "scales", [7])]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"1" * 45, "13 over"), (b"", "empty"), (b"version https://git-lfs".ljust(128), "Git LFS")],
)
def test_what_only_has_that_name(tmp_path, content, cause):
    (tmp_path / "a.SPLAT").write_bytes(content)
    assert_refused(tmp_path / "a.SPLAT", cause)


def test_spz_is_read_as_it_is_stored():
    assert_holds_the_scene(SPZ_4, SPZ_TOLERANCES)


def test_an_spz_that_names_its_axes_is_turned_to_those_of_a_ply(tmp_path):
    content = bytearray(gzip.decompress(SPZ_3.read_bytes()))
    content[14] |= 2
    (tmp_path / "a").write_bytes(gzip.compress(content + struct.pack("<III", 0xADBE0003, 4, 4)))
    assert_holds_the_scene(tmp_path / "a", SPZ_TOLERANCES)
    assert read(tmp_path / "a")["means"].equal(read(SPZ_3)["means"] * torch.tensor([1, -1, -1]))


@pytest.mark.parametrize("version", [1, 2])
def test_the_first_versions_of_spz(tmp_path, version):
    """Both leave out the w of a rotation, and the first has positions in float16."""
    found = read(SPZ_4)
    if version == 1:
        positions = found["means"].half().numpy()
    else:
        positions = (found["means"] * 4096).int().numpy().view(np.uint8).reshape(-1, 4)[:, :3]
    rotations = found["rotations"][:, 1:] * found["rotations"][:, :1].sign()
    others = (found["opacities"] * 255, torch.full((60, 3), 128.0))
    others += ((found["scales"].log() + 10) * 16, (rotations + 1) * 127.5)
    content = b"NGSP" + struct.pack("<IIBBBB", version, 60, 0, 12, 0, 0) + positions.tobytes()
    content += b"".join(each.round().byte().numpy().tobytes() for each in others)
    (tmp_path / "a").write_bytes(gzip.compress(content))
    again = read(tmp_path / "a")
    for role in ("means", "scales", "opacities"):
        torch.testing.assert_close(again[role], found[role], rtol=1e-3, atol=1e-5)
    assert torch.cosine_similarity(again["rotations"], found["rotations"]).abs().min() > 0.99


@pytest.mark.parametrize(
    ("at", "number", "cause"),
    [
        (4, 5, "version 5"),
        (8, 2**31, "at most 50,000,000"),
        (8, 10**7, "far more"),
        (8, 61, "table"),
    ],
)
def test_an_spz_header_that_lies(tmp_path, at, number, cause):
    content = bytearray(SPZ_4.read_bytes())
    struct.pack_into("<I", content, at, number)
    (tmp_path / "a").write_bytes(content)
    assert_refused(tmp_path / "a", cause)


def test_sog_zipped_unzipped_and_zipped_again(folder, tmp_path):
    assert_holds_the_scene(SOG, {"means": 2e-4, "scales": 0.002, "opacities": 0.004})
    decoded = read(STORED / "splat-transform-from-sog.ply")  # By the same tool.
    torch.testing.assert_close(read(SOG), decoded)
    assert_same(folder / "meta.json", SOG)
    assert_same(shutil.make_archive(tmp_path / "again", "zip", tmp_path, "scene"), SOG)


def test_sog_of_version_3():
    assert_holds_the_scene(SOG_3, {"means": 2e-4, "scales": 0.002, "opacities": 0.005})
    torch.testing.assert_close(read(SOG_3), read(STORED / "splat-transform-from-sog-3.ply"))


def test_merged_gaussians_may_have_opacities_above_1(tmp_path):
    shutil.unpack_archive(SOG_3, tmp_path, "zip")
    image = Image.open(tmp_path / "sh0.webp").convert("RGBA")
    image.putalpha(255)
    image.save(tmp_path / "sh0.webp", lossless=True)
    linear = {**columns(RAW), "opacity_linear": np.full(60, 1.5625)}
    both = write_ply(tmp_path / "both.ply", linear)
    del linear["opacity"]
    for path in (tmp_path / "meta.json", both, write_ply(tmp_path / "linear.ply", linear)):
        assert (read(path)["opacities"] == 1.5625).all() and not report(path)["findings"]
        saving = inspect(path, "--save", tmp_path / "a.ply", "--force")
        assert "60 opacities were above 1" in saving.text


def test_a_sog_of_2dgs_has_two_scales(folder):
    found = read(change_meta(folder, lambda meta: meta.update(model="2dgs")))
    assert found["scales"].equal(read(SOG)["scales"][:, :2])


def test_the_index_of_a_streamed_sog(tmp_path):
    index = {"version": 1, "lodLevels": 1, "filenames": ["0_0/meta.json"], "tree": {}}
    (tmp_path / "lod-meta.json").write_text(json.dumps(index))
    assert_refused(tmp_path / "lod-meta.json", "the meta.json of each part")


def test_sog_of_version_1_has_ranges_for_its_codebooks(folder):
    def to_version_1(meta):
        del meta["version"]
        meta["means"]["shape"] = [meta.pop("count"), 3]
        meta["scales"].update(mins=[-5, -6, -7], maxs=[-1, -2, -3])
        meta["sh0"].update(mins=[-1, -1, -1, -4], maxs=[1, 1, 1, 4])
        meta["shN"].update(mins=-0.5, maxs=0.5)

    found = read(change_meta(folder, to_version_1))
    scales, colours = (
        torch.tensor(np.array(Image.open(folder / name).convert("RGBA"))).view(-1, 4)[:60] / 255
        for name in ("scales.webp", "sh0.webp")
    )
    torch.testing.assert_close(
        found["scales"], (torch.tensor([-5, -6, -7]) + 4 * scales[:, :3]).exp()
    )
    torch.testing.assert_close(found["opacities"], (8 * colours[:, 3:] - 4).sigmoid())
    assert found["means"].equal(read(SOG)["means"]) and found["sh"][:, 1:].abs().max() <= 0.5


def test_null_in_a_codebook_is_the_nan_that_its_writer_had(folder):
    first = int(np.array(Image.open(folder / "scales.webp"))[0, 0, 0])
    path = change_meta(folder, lambda meta: meta["scales"]["codebook"].__setitem__(first, None))
    ((rule, field, gaussians),) = rules(report(path))
    assert (rule, field, gaussians[0]) == ("non-finite", "scales", 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda meta: meta.update(version=4), "version 4"),
        (lambda meta: meta.update(count=9999), "too few pixels"),
        (lambda meta: meta.update(count=10**9), "at most"),
        (lambda meta: meta.pop("scales"), "lacks a key"),
        (lambda meta: meta["quats"].update(files=["../quats.webp"]), "not beside"),
        (lambda meta: meta["quats"].update(files=["gone.webp"]), "gone.webp is not beside it"),
        (lambda meta: meta["quats"].update(files=["meta.json"]), "truncated or damaged"),
        (lambda meta: meta["quats"].update(files=["sh0.webp"]), "rotations are invalid"),
        (lambda meta: meta["shN"].update(count=3), "its palette lacks"),
    ],
)
def test_a_sog_that_is_not_sound(folder, change, cause):
    assert_refused(change_meta(folder, change), cause)


def test_a_huge_image_is_refused_before_it_is_decoded(folder, tmp_path):
    Image.new("RGB", (4000, 4000)).save(huge := io.BytesIO(), "WEBP", lossless=True, method=0)
    with zipfile.ZipFile(tmp_path / "a.sog", "w") as archive:
        for file in folder.iterdir():
            is_replaced = file.name == "scales.webp"
            archive.writestr(file.name, huge.getvalue() if is_replaced else file.read_bytes())
    assert_refused(tmp_path / "a.sog", "far larger")


@pytest.mark.parametrize("path", [SPZ_4, SOG, SOG_3], ids=["spz", "sog", "sog 3"])
def test_conversion_to_a_ply(path, tmp_path):
    assert inspect(path, "--save", tmp_path / "a.ply").status == 0
    found, wanted = read(tmp_path / "a.ply"), read(path)
    for role in wanted:
        torch.testing.assert_close(found[role], wanted[role])
