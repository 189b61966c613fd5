"""A check follows a job across its processes, and gives an all-clear only where it has looked."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.support.environment import GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import debug, run, without_launcher
from tests.support.standing_by import stand_by, why

CHECK = ["--check", "nan"]
JOBS = PROGRAMS / "nan_jobs.py"


def job(case):
    return [sys.executable, JOBS, "cpu", case]


def place_of(words):
    lines = JOBS.read_text().splitlines()
    return f"nan_jobs.py:{next(at for at, line in enumerate(lines, 1) if words in line)}"


def as_a_user():
    return {name: value for name, value in os.environ.items() if name != "GDB_TORCH_STRICT"}


@pytest.mark.parametrize("case", ["in_a_worker", "in_a_spawned_worker"])
def test_a_nan_from_a_data_worker_has_the_workers_line(case):
    report = why(*CHECK, script=job(case))
    headline = report["findings"][0]["message"].splitlines()[0]
    assert headline.startswith("NaN came from DataLoader worker 1: aten::div at ")
    assert f"{place_of('is black')} divided 0 by 0 at [0]" in headline
    assert report["context"]["samples"] == [3]
    assert "found none" not in report["text"]


@pytest.mark.parametrize("mode", [[], ["--standby"]], ids=["run", "standby"])
def test_a_nan_from_another_rank_has_that_ranks_line(mode, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    options = [*mode, *CHECK, "--batch", "--report", tmp_path]
    command = [*GDB_TORCH, "run", *options, "--", *torchrun, *job("on_another_rank")[1:]]
    finished = run(*command, env=without_launcher())
    assert finished.returncode == 1, finished.stdout
    message = json.loads((tmp_path / "rank-0.json").read_text())["failure"]["findings"][0][
        "message"
    ]
    assert message.startswith("NaN came from rank 1: aten::div at ")
    assert f"{place_of('seen nothing')} divided 0 by 0 at [1]" in message


def test_a_nan_from_a_pool_has_the_workers_line():
    message = why(*CHECK, script=job("in_a_pool"))["findings"][0]["message"]
    assert message.startswith("NaN came from ForkPoolWorker-1: aten::log at ")
    assert f"{place_of('In a pool')} made NaN at [1]" in message


def test_a_gradient_of_fsdp2():
    report = why(*CHECK, script=job("in_a_sharded_weight"))
    assert report["operator"]["name"] == "SqrtBackward0"
    assert report["findings"][0]["severity"] == "error"


@pytest.mark.parametrize("case", ["in_a_fork", "in_a_subprocess"])
def test_a_childs_finding_leaves_the_parent_no_all_clear(case):
    finished = stand_by(*CHECK, script=job(case))
    assert "divided 0 by 0" in finished.stdout and "found none" not in finished.stdout
    assert finished.stdout.endswith("a check has found a mistake in this process or in a child\n")
    assert finished.returncode == 1


def test_one_jobs_finding_does_not_touch_the_next_in_a_shell_script():
    first, second = (shlex.join(map(str, job(case))) for case in ("zero_by_zero", "partly_unseen"))
    script = f"{sys.executable} -c pass && ! {first} && {second}"
    finished = stand_by(*CHECK, script=["sh", "-c", script], stderr=subprocess.PIPE)
    assert finished.returncode == 0
    closing, skipped, harmless = finished.stderr.splitlines()[-3:]
    assert closing.startswith("gdb-torch: the NaN check found none in 1 loss and 1 gradient; it ")
    assert skipped == "  skipped calls' sparse, nested or otherwise special tensors: 1"
    assert harmless.startswith("  it saw NaN elsewhere; the origin of the latest: aten::sqrt at ")


def test_a_job_that_dies_of_a_nan_gets_its_origin_and_no_all_clear():
    finished = stand_by(*CHECK, script=job("sampled_from"))
    assert finished.returncode == 1 and "found none" not in finished.stdout
    closing, origin = finished.stdout.splitlines()[-2:]
    assert closing.startswith("gdb-torch: the NaN check saw NaN before the program failed")
    assert origin.endswith(f"{place_of('of zero')} divided 2 by 0 at [0], which made Inf")


def test_a_nan_that_comes_back_from_numpy_has_both_origins():
    (finding,) = why(*CHECK, script=job("through_numpy"))["findings"]
    assert finding["severity"] == "warning"
    assert finding["message"].startswith("guess: aten::log made NaN at [1]")
    assert "another guess: NaN came with the data" in finding["message"]


def test_the_memory_checks_filler_misleads_neither_the_nan_check_nor_a_watch():
    script = """
        import torch
        library = torch.library.Library("my", "DEF")
        library.define("first_half(Tensor x) -> Tensor")
        def first_half(x):
            result = torch.empty_like(x)
            result[:3] = x[:3]
            return result
        library.impl("first_half", first_half, "CPU")
        print(torch.ops.my.first_half(torch.ones(6))[:3].sum().item())
    """
    finished = stand_by("--check", "nan,memory", "--watch=first_half", script=script)
    assert finished.returncode == 0 and "examined 1, and found no bad one" in finished.stdout
    assert "made NaN" not in finished.stdout or "left that element unwritten" in finished.stdout


@pytest.mark.parametrize("start", [debug, stand_by])
def test_a_program_with_no_torch_gets_status_2(start):
    finished = start(*CHECK, script="print('done')", env=as_a_user())
    assert finished.returncode == 2
    assert "done\n" in finished.stdout and "the program never imported torch" in finished.stdout


def test_a_python_that_would_not_load_the_check_is_refused():
    finished = stand_by(*CHECK, script=[sys.executable, "-uS", "-c", "print('done')"])
    assert finished.returncode == 2 and "done" not in finished.stdout
    assert "python -S does not load gdb-torch, so --check cannot run" in finished.stdout


@pytest.mark.parametrize("kind", ["nan", "memory"])
def test_a_check_that_fails_as_it_starts_ends_the_program(kind):
    script = (
        f"import gdb_torch.checks.{kind}.start as check; del check.start\n"
        "import torch; print('unchecked')"
    )
    finished = stand_by("--check", kind, script=script, env=as_a_user())
    assert finished.returncode == 2 and "unchecked" not in finished.stdout
    assert "so --check cannot run" in finished.stdout and "Traceback" not in finished.stdout
