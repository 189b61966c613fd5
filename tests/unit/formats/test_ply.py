"""PLY files are read in the forms that real files take, or refused with the cause."""

import random

import numpy as np
import plyfile
import pytest
import torch
from PIL import Image

from tests.support.paths import DATA, STORED
from tests.support.splat_files import (
    activated,
    columns,
    inspect,
    parameters,
    read,
    report,
    rules,
    write_ply,
)


def assert_holds(path, raw):
    found = read(path)
    for role, wanted in activated(raw).items():
        torch.testing.assert_close(found[role], wanted, msg=role)
    assert inspect(path).status == 0 and not report(path)["findings"]


@pytest.mark.parametrize("seed", range(24))
def test_random_variants(tmp_path, seed):
    rng = random.Random(seed)
    raw = parameters(rng.choice([1, 40]), degree=seed % 4, seed=seed)
    if rng.random() < 0.3:
        raw["scales"] = raw["scales"][:, :2]
    named = [pair for pair in columns(raw).items() if rng.random() < 0.5 or pair[0][0] != "n"]
    if rng.randint(0, 1):
        named.append(("filter_3D", named[0][1]))
    if rng.random() < 0.5:
        rng.shuffle(named)
    options = rng.choice([{}, {"text": True}, {"byte_order": ">"}, {"comments": ["element x 1"]}])
    path = write_ply(tmp_path / "no suffix", dict(named), rng.choice(["f4", "f8"]), **options)
    if rng.random() < 0.4:
        header, end, body = path.read_bytes().partition(b"end_header\n")
        body = body.replace(b"\n", b"\r\n") if "text" in options else body
        path.write_bytes((header + end).replace(b"\n", b"\r\n") + body)
    assert_holds(path, raw)
    assert report(path)["profile"] == ("2dgs" if raw["scales"].shape[1] == 2 else "inria")


def test_gsplats_exporter(tmp_path):
    from gsplat.exporter import export_splats

    export_splats(**parameters(), format="ply", save_to=str(tmp_path / "a.ply"))
    assert_holds(tmp_path / "a.ply", parameters())


@pytest.mark.parametrize("writer", ["gsplat", "splat-transform"])
def test_compressed(tmp_path, writer):
    """The stored file is splat-transform's, from `write_ply` of the same parameters."""
    from gsplat.exporter import export_splats

    raw, path = parameters(300, degree=1), STORED / "splat-transform.compressed.ply"
    raw["opacities"][:2] = torch.tensor([30.0, 4])
    if writer == "gsplat":
        path = tmp_path / "a.ply"
        export_splats(**raw, format="ply_compressed", save_to=str(path))
    found, wanted = read(path), activated(raw)
    order = torch.cdist(found["means"], wanted["means"]).argmin(1)  # Both sort the Gaussians.
    assert len(order.unique()) == len(order) > 290
    tolerances = {"means": 0.005, "scales": 0.001, "opacities": 0.003, "sh": 0.02}
    for role, tolerance in tolerances.items():
        assert (found[role] - wanted[role][order]).abs().max() < tolerance, role
    turns = torch.nn.functional.cosine_similarity(found["rotations"], wanted["rotations"][order])
    assert turns.abs().min() > 0.9999 and found["opacities"].max() == 1
    assert not report(path)["findings"]


def test_a_real_file():
    path = DATA / "three-splats.ply"
    if not path.exists():
        pytest.skip("needs the shared data folder")
    vertex = plyfile.PlyData.read(path)["vertex"]
    assert read(path)["sh"][:, 2, 1].tolist() == vertex["f_rest_16"].tolist()
    assert report(path)["count"] == 3 and inspect(path).status == 0


def test_what_brings_a_viewer_down(tmp_path):
    raw = parameters(50)
    raw["scales"][[3, 4, 5, 6], 1] = torch.tensor([float("inf"), 200, 12, -float("inf")])
    raw["quats"][9], raw["shN"][11, 7, 2], raw["opacities"][20] = 0, float("nan"), float("inf")
    path = write_ply(tmp_path / "a.ply", columns(raw))
    assert inspect(path).status == 1
    assert rules(report(path)) == [
        ("non-finite", "scales", [3, 4]),
        ("non-finite", "sh", [11]),
        ("quaternion-norm", "rotations", [9]),
        ("non-finite", "scales", [6]),
        ("huge-scale", "scales", [5]),
        ("non-finite", "opacities", [20]),
    ]
    assert report(path, "--where", "scales>1000")["ids"] == [3, 4, 5]
    assert "rot is zero" in report(path, "--id", "9")["faults"]
    assert "no camera" in inspect(path, "--top", "radius").text
    assert "offenders are in view" in inspect(path, "--show", tmp_path / "a.png").text
    assert (np.array(Image.open(tmp_path / "a.png")) == (255, 0, 255)).all(axis=2).any()


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}])
@pytest.mark.parametrize(
    ("name", "value", "field"),
    [("scale_2", -np.inf, "scales"), ("filter_3D", np.inf, "extra"), ("ny", np.nan, "extra")],
)
def test_a_stored_value_that_no_field_shows_is_found(tmp_path, options, name, value, field):
    named = {**columns(parameters(20, degree=0)), "filter_3D": np.ones(20)}
    named[name][[3, 19]] = value
    path = write_ply(tmp_path / "a.ply", named, **options)
    assert rules(report(path)) == [("non-finite", field, [3, 19])]
    assert inspect(path).status == 1 and report(path, "--id", "19")["faults"]
    assert field != "extra" or f"{name} holds NaN or Inf for 2 Gaussians" in inspect(path).text


def test_a_large_double_in_an_extra_property_is_finite(tmp_path):
    raw = parameters(20)
    assert_holds(write_ply(tmp_path / "a", {**columns(raw), "t": np.full(20, 1e300)}, "f8"), raw)


@pytest.mark.parametrize("options", [{}, {"text": True}])
@pytest.mark.parametrize(
    ("right", "wrong"), [(b"vertex 20", b"vertex 19"), (b"property float ny\n", b"")]
)
def test_data_that_the_header_does_not_count_is_refused(tmp_path, options, right, wrong):
    path = write_ply(tmp_path / "a.ply", columns(parameters(20)), **options)
    path.write_bytes(path.read_bytes().replace(right, wrong))
    answer = inspect(path)
    cause = "columns" if options and not wrong else "more data than its header counts"
    assert answer.status == 2 and cause in answer.text


def test_converted_line_ends_are_blamed_only_if_they_are_there(tmp_path):
    path = write_ply(tmp_path / "a.ply", columns(parameters(20)))
    header, end, body = path.read_bytes().partition(b"end_header\n")
    path.write_bytes((header + end + body).replace(b"\n", b"\r\n"))
    assert "line ends had been converted" in inspect(path).text
    path.write_bytes((header + end).replace(b"\n", b"\r\n") + body + body)
    assert "more data than its header counts" in inspect(path).text


def test_cloudcompares_prefixes(tmp_path):
    raw = parameters(20)
    named = {n if n in "xyz" else f"scalar_{n}": values for n, values in columns(raw).items()}
    assert_holds(write_ply(tmp_path / "a.ply", named), raw)


def test_blank_lines_in_text_and_a_line_end_after_binary(tmp_path):
    raw = parameters(20)
    path = write_ply(tmp_path / "a.ply", columns(raw), text=True)
    header, end, body = path.read_bytes().partition(b"end_header\n")
    path.write_bytes(b"\xef\xbb\xbf" + header + end + b"\n" + body.replace(b"\n", b" \n \r\n"))
    assert_holds(path, raw)
    path.write_bytes(write_ply(path, columns(raw)).read_bytes() + b"\n")
    assert_holds(path, raw)


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}])
@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize("order", [1, -1], ids=["faces first", "faces last"])
def test_faces_beside_the_gaussians(tmp_path, options, count, order):
    raw = parameters(20)
    path = write_ply(tmp_path / "a.ply", columns(raw))
    vertex = plyfile.PlyData.read(path, mmap=False)["vertex"]
    faces = np.zeros(count, [("flag", "u1"), ("vertex_indices", "O"), ("area", "f8")])
    for row in range(count):
        faces["vertex_indices"][row] = np.arange(3 + row, dtype="i4")
    face = plyfile.PlyElement.describe(faces, "face", len_types={"vertex_indices": "u2"})
    plyfile.PlyData([face, vertex][::order], **options).write(str(path))
    assert_holds(path, raw)
    path.write_bytes(path.read_bytes() + b"1 2 3 4\n")
    assert "more data than its header counts" in inspect(path).text


@pytest.mark.parametrize(
    ("spelling", "value"),
    [
        ("-nan(ind)", np.nan),
        ("nan(snan)", np.nan),
        ("1.#QNAN0", np.nan),
        ("-1.#IND00e+000", np.nan),
        ("-1.#INF00", -np.inf),
        ("Infinity", np.inf),
    ],
)
def test_how_other_c_libraries_print_what_is_not_finite(tmp_path, spelling, value):
    named = columns(parameters(3))
    named["y"][1] = 12345
    path = write_ply(tmp_path / "a.ply", named, text=True)
    path.write_text(path.read_text().replace(" 12345 ", f" {spelling} "))
    np.testing.assert_equal(read(path)["means"][1, 1].item(), value)
    assert rules(report(path)) == [("non-finite", "means", [1])]


def test_anchors_are_not_taken_for_gaussians(tmp_path):
    groups = {"f_offset": 30, "f_anchor_feat": 32, "scale": 6, "rot": 4}
    names = [*"xyz", "opacity", *(f"{g}_{n}" for g, size in groups.items() for n in range(size))]
    answer = inspect(write_ply(tmp_path / "a.ply", dict.fromkeys(names, np.ones(7))))
    assert answer.status == 2 and "7 anchors of Scaffold-GS" in answer.text
    renamed = {name.replace("anchor_", ""): np.ones(7) for name in names}
    answer = inspect(write_ply(tmp_path / "a.ply", renamed))
    assert answer.status == 2 and "have 6 scales each" in answer.text


def test_values_that_were_stored_activated(tmp_path):
    raw = parameters(50)
    raw.update(scales=raw["scales"].exp(), opacities=raw["opacities"].sigmoid())
    found = rules(report(write_ply(tmp_path / "a.ply", columns(raw))))
    assert [each[:2] for each in found] == [("activated-twice", f) for f in ("opacities", "scales")]


def test_any_variant_can_be_saved_in_the_standard_layout(tmp_path):
    raw = parameters(40)
    source = write_ply(tmp_path / "a.ply", dict(sorted(columns(raw).items())), "f8", text=True)
    assert inspect(source, "--save", tmp_path / "b.ply").status == 0
    vertex = plyfile.PlyData.read(tmp_path / "b.ply")["vertex"]
    assert [each.name for each in vertex.properties] == list(columns(raw))
    for name, column in columns(raw).items():
        np.testing.assert_allclose(vertex[name], column, atol=1e-5)
    assert "--force" in inspect(source, "--save", tmp_path / "b.ply").text


HEADER = "ply\nformat ascii 1.0\nelement vertex 1\n" + "".join(
    f"property float {n}\n" for n in "xyz"
)
FACES = "element face 1\nproperty list uchar int vertex_indices\n"


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (f"{HEADER}end_header\n1 2 3\n", "a plain point cloud of 1 points"),
        (f"{HEADER}{FACES}end_header\n1 2 3\n3 0 0 0\n", "a mesh"),
        (f"{HEADER}property float scale_0\nend_header\n1 2 3 4\n", "lacks the property scale_1"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "a Git LFS pointer"),
        (HEADER.replace("\n", "\r"), "carriage returns"),
        ("", "it is empty"),
    ],
)
def test_other_files_are_named(tmp_path, content, what):
    (tmp_path / "point_cloud.ply").write_text(content)
    answer = inspect(tmp_path / "point_cloud.ply")
    assert answer.status == 2 and what in answer.text and answer.text.count("\n") == 1


def test_a_header_in_utf8(tmp_path):
    named = {**columns(parameters(3)), "extra": np.array([0, np.inf, 0])}
    path = write_ply(tmp_path / "a.ply", named)
    path.write_bytes(path.read_bytes().replace(b"extra", "densità_0".encode()))
    assert "densità_0 holds NaN or Inf" in inspect(path).text
