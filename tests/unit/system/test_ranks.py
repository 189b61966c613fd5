"""The rank is read from the variables of torchrun, Slurm or MPI."""

import os

import pytest

from tests.support.processes import without_launcher


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ("RANK=5 WORLD_SIZE=8 SLURM_PROCID=1 SLURM_NTASKS=2", (5, 8)),
        ("RANK=5 SLURM_PROCID=5 SLURM_NTASKS=8", (5, 8)),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 SLURM_PROCID=0", (3, 4)),
        ("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8", None),
        ("ENVIRONMENT=BATCH SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_ID=0", (1, 8)),
        ("RANK=-1", (0, 1)),
    ],
)
def test_the_rank_comes_from_the_innermost_launcher(monkeypatch, variables, wanted):
    from gdb_torch.system import ranks

    given = dict(pair.split("=") for pair in variables.split())
    monkeypatch.setattr(os, "environ", without_launcher(**given))
    assert ranks.current() == wanted
