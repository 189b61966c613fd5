"""Checkpoints, snapshots and a real crash's dump are inspected."""

import json
import sys

import numpy as np
import torch

from tests.support.processes import run
from tests.support.splat_files import (
    SNAPSHOT_1,
    activated,
    inspect,
    parameters,
    read,
    report,
    rules,
    saved,
)


def test_a_real_crash_with_no_torch(spring_gaus):
    script = "import sys; sys.modules['torch'] = None; from gdb_torch.cli.main import main; main()"
    finished = run(sys.executable, "-c", script, "inspect", "--json", spring_gaus)
    found = json.loads(finished.stdout)
    assert (finished.returncode, found["profile"], found["count"]) == (1, "inria", 49561)
    assert [(f["rule"], f["count"]) for f in found["findings"]] == [
        ("unwritten-keys", 33999),
        ("non-finite", 39028),
    ]
    assert found["prediction"]["intersections"] == 69304


def test_checkpoints(tmp_path):
    raw = parameters(30)
    raw["scales"][4, 0] = 1000
    model = [torch.nn.Parameter(raw[n]) for n in ("means", "sh0", "shN", "scales", "quats")]
    optimiser = torch.optim.Adam(model)
    sum(each.sum() for each in model).backward()
    torch.optim.Adam(model, lr=0).step()
    state = (
        3,
        *model,
        raw["opacities"][:, None],
        torch.zeros(30),
        optimiser.state_dict(),
        np.float32(5),
    )
    contents = {
        "inria": (state, 7000),
        "gsplat": {"step": 6999, "splats": torch.nn.ParameterDict(raw).state_dict()},
    }
    for profile, content in contents.items():
        path = saved(tmp_path / "chkpnt.pth", content)
        assert report(path)["profile"] == profile
        assert rules(report(path)) == [("non-finite", "scales", [4])]
        torch.testing.assert_close(read(path), activated(raw))


def test_a_snapshot_of_version_1_opens():
    found = report(SNAPSHOT_1)
    assert (found["profile"], found["count"], found["call"]) == ("inria", 20, 3)
    assert rules(found)[-1] == ("non-finite", "scales", [4])
    assert found["fields"][0]["device"] == "cpu"


def test_a_later_version_is_refused(tmp_path):
    content = SNAPSHOT_1.read_bytes().replace(b'"version": "1"', b'"version": "2"')
    (tmp_path / "new").write_bytes(content)
    assert "of version 2, and this gdb-torch reads 1" in inspect(tmp_path / "new").text
