"""`diff` and `--against` on a GPU."""

import json
import sys

import pytest

from tests.support.environment import GDB_TORCH
from tests.support.processes import run
from tests.support.standing_by import stand_by

TRAINING = """
import os, sys, torch
from torch import nn
is_second = os.path.exists("has-run")
open("has-run", "w")
torch.manual_seed(0)
torch.backends.cuda.matmul.allow_tf32 = is_second and "tf32" in sys.argv
model = nn.Sequential(nn.Linear(256, 256), nn.Dropout(), nn.LayerNorm(256)).cuda()
optimiser = torch.optim.AdamW(model.parameters())
for step in range(5):
    if is_second and "draw" in sys.argv:
        torch.rand(3, device="cuda")
    x = model(torch.randn(4096, 256, device="cuda"))
    if "atomic" in sys.argv:
        x = torch.zeros(2, 256, device="cuda").index_add_(0, torch.arange(4096).cuda() % 2, x)
    x.detach().to("cpu", non_blocking=True)
    x.square().mean().backward()
    optimiser.step()
"""


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("equal", None),
        ("atomic", ("not-deterministic", "aten::index_add_")),
        ("tf32", ("setting", "aten::linear")),
        ("draw", ("random-state", "aten::randn")),
    ],
)
def test_two_runs(tmp_path, case, expected):
    (tmp_path / "train.py").write_text(TRAINING)
    finished = run(
        *GDB_TORCH, "diff", "--json", "--", sys.executable, "train.py", case, cwd=tmp_path
    )
    finding = json.loads(finished.stdout.splitlines()[-1])["finding"]
    assert finished.returncode == bool(expected)
    assert (finding and (finding["rule"], finding["operator"])) == expected


@pytest.mark.parametrize("reference", ["cpu", "float64"])
def test_torchs_own_kernels_agree(tmp_path, reference):
    finished = stand_by("--watch=*", "--against", reference, script=TRAINING, cwd=tmp_path)
    assert finished.returncode == 0 and "and found no bad one" in finished.stdout
