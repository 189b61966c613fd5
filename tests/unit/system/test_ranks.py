"""The rank is read from the variables of torchrun, Slurm or MPI."""

import os
import socket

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


def test_ranks_that_all_have_local_rank_0_share_a_folder(monkeypatch, tmp_path):
    """That is what "torchrun --virtual-local-rank" gives them. A restart may renumber the ranks."""
    from gdb_torch.system import ranks

    folders = []
    for rank in ("2", "3", "0", "1"):
        given = {"RANK": rank, "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2", "WORLD_SIZE": "4"}
        monkeypatch.setattr(os, "environ", without_launcher(TORCHELASTIC_RUN_ID="job", **given))
        folders.append(ranks.report_folder(tmp_path))
    assert folders == [tmp_path, tmp_path, tmp_path / "restart-1", tmp_path / "restart-1"]


def test_a_machine_that_joins_late_follows_the_others(monkeypatch, tmp_path):
    from gdb_torch.system import ranks

    def start(host, rank, size):
        given = {"RANK": str(rank), "WORLD_SIZE": str(size), "GROUP_WORLD_SIZE": str(size)}
        given.update(LOCAL_WORLD_SIZE="1", TORCHELASTIC_RUN_ID="job")
        monkeypatch.setattr(os, "environ", without_launcher(**given))
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        return ranks.claim_attempt(tmp_path)

    assert [start("a", 0, 2), start("b", 1, 2)] == [0, 0]
    assert [start("a", 0, 3), start("late", 2, 3), start("b", 1, 3)] == [1, 1, 1]
    assert [start("late", 2, 3), start("a", 0, 3), start("in-place-of-b", 1, 3)] == [2, 2, 2]
