"""Files that the release wrote. The layout needs a process, so test_debugger.py opens that one."""

import json
import shutil

import pytest

from .product import STORED, gdb_torch, lost_keys, one_object, picked

SNAPSHOT = STORED / "forward-2.snapshot"


def test_the_snapshot_gives_its_call_and_every_input(tmp_path):
    report = one_object(gdb_torch(tmp_path, "inspect", "--json", SNAPSHOT, status=1))
    assert not lost_keys("inspect", report)
    assert picked(report, "profile", "count", "pass", "call") == ["inria", 4, "forward", 2]
    fields = {f["variable"]: picked(f, "field", "shape", "min", "max") for f in report["fields"]}
    assert fields == {
        "means3D": ["means", [4, 3], -1, 4],
        "scales": ["scales", [4, 3], 0.125, 0.125],
        "rotations": ["rotations", [4, 4], 0, 1],
        "opacity": ["opacities", [4, 1], 0.75, 0.75],
        "colors": ["colors", [4, 3], 0, 0.6875],
        "viewmatrix": ["camera", [4, 4], 0, 1],
        "projmatrix": ["camera", [4, 4], -0.125, 2],
        "campos": ["camera", [3], 0, 0],
        "background": ["background", [3], 0.25, 1],
    }
    assert picked(report["prediction"], "visible", "intersections") == [3, 6]
    findings = [picked(each, "rule", "field", "count", "first") for each in report["findings"]]
    assert findings == [["non-finite", "colors", 1, [2]]]


def test_the_snapshot_keeps_its_strides_and_numbers(tmp_path):
    story = one_object(gdb_torch(tmp_path, "inspect", "--json", SNAPSHOT, "--id", "1"))
    assert story["inputs"]["means"] == [0.5, 0, 3]
    assert story["inputs"]["colors"] == [0.0625, 0.3125, 0.5625]
    assert picked(story["model"], "centre", "radius") == [[27.5, 15.5], 5]


@pytest.mark.parametrize(("flag", "file"), [("--save", "out.ply"), ("--show", "out.png")])
def test_the_snapshot_can_be_exported(tmp_path, flag, file):
    answer = one_object(gdb_torch(tmp_path, "inspect", "--json", SNAPSHOT, flag, file))
    assert not lost_keys(f"inspect {flag}", answer)
    assert (tmp_path / file).read_bytes().startswith((b"ply\n", b"\x89PNG"))


def test_the_rank_reports_name_the_first_failure(tmp_path):
    job = one_object(gdb_torch(tmp_path, "report", "--json", STORED / "reports", status=1))
    assert not lost_keys("report", job)
    assert picked(job, "world_size", "odd_ranks", "missing_ranks") == [2, [1], []]
    ranks = [picked(each, "rank", "host", "state", "exit_status") for each in job["ranks"]]
    assert ranks == [[0, "node-0", "exited", 0], [1, "node-0", "failed", 1]]
    failure = job["first_failure"]
    assert picked(failure, "rank", "kind", "type") == [1, "exception", "c10::Error"]
    stored = json.loads((STORED / "reports/rank-1.json").read_text())["failure"]
    assert picked(failure, "message", "time", "pid") == picked(stored, "message", "time", "pid")
    functions = [frame["function"] for frame in stored["stack"]]
    assert [frame["function"] for frame in failure["stack"]] == functions


def test_the_rank_reports_are_told_as_text(tmp_path):
    text = gdb_torch(tmp_path, "report", STORED / "reports", status=1)
    assert "mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)" in text
    assert "train.py:3" in text


def test_report_gives_0_when_every_rank_exited(tmp_path):
    shutil.copy(STORED / "reports/rank-0.json", tmp_path)
    report = json.loads((tmp_path / "rank-0.json").read_text())
    (tmp_path / "rank-1.json").write_text(json.dumps({**report, "rank": 1}))
    assert one_object(gdb_torch(tmp_path, "report", "--json", "."))["first_failure"] is None


def test_doctor_compares_every_stored_fact(tmp_path):
    report = one_object(
        gdb_torch(tmp_path, "doctor", "--json", "--compare", STORED / "doctor.json")
    )
    here, differences = report["facts"], report["differences"]
    assert not lost_keys("doctor --compare", {**report, "facts": {}, "differences": {}})
    checks = {check["name"] for check in report["checks"]}
    assert {"gdb", "cuda-gdb", "ptrace", "safe path", "torch", "CUDA versions"} <= checks
    assert differences["python"] == [here["python"], "3.0.0"]
    for name, value in json.loads((STORED / "doctor.json").read_text())["facts"].items():
        assert differences.get(name, [here[name], here[name]]) == [here[name], value]
