"""The whole agent, on calls whose tensors are on the stand-in driver's GPU."""

import re
import sys

import pytest
import torch

from gdb_torch.agent import building
from gdb_torch.runs import comparison
from tests.support import differences, driver
from tests.support.paths import PROGRAMS, ROOT
from tests.support.processes import last_json, succeed
from tests.support.standing_by import stand_by, why_with_no_debugger

pytestmark = driver.needs_no_real_driver


def program(case, launch="__cudaLaunchKernel"):
    libraries = [driver.driver_library(), driver.streams_library()]
    libraries += [*driver.launching_libraries(launch), driver.tensors_library()]
    return [sys.executable, PROGRAMS / "stand_in_gpu.py", case, *libraries]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return last_json(succeed(*program("all"), cwd=tmp_path_factory.mktemp("watch")))


def test_the_ring_and_the_marks_give_the_call_that_the_gpu_has_got_to(seen):
    assert seen["pending"] == [[0], [1], [3]]


def test_a_full_ring_keeps_the_latest_calls_whole(seen):
    ring = seen["ring"]
    assert ring["is_whole"] and 0 < ring["first"] < 20_000 and ring["last"] == 29_999


def check_launches(launches, gives_name, gives_limit):
    """Those two are the driver's functions without which a failed launch lacks that."""
    assert launches["marks for torch"] == 320 // 32
    assert len(launches["failed"]) == 5
    for failing, launch in launches["failed"].items():
        assert launch == {
            "call": "too_wide",
            "block": [2000, 1, 1],
            "is_named": failing != gives_name,
            "most_threads": 0 if failing in gives_limit else 1024,
        }


def test_launches_are_heard_from_cuda_13(seen):
    check_launches(
        seen["launches"], "cuKernelGetName", ["cuKernelGetFunction", "cuFuncGetAttribute"]
    )


def test_launches_are_heard_before_cuda_13():
    launches = last_json(succeed(*program("launches", "cudaLaunchKernel")))
    check_launches(launches, "cuFuncGetName", ["cuFuncGetAttribute"])


def test_the_debugger_knows_the_hook_by_the_name_that_it_has():
    """Only cuda-gdb on a GPU looks for that frame."""
    source = (ROOT / "gdb_torch/debugger/diagnosis/launches.py").read_text()
    (name,) = re.findall(r'"(gdb_torch::\w+)"', source)
    assert f" {name}(" in succeed("nm", "--demangle", building.library_for(torch))


def test_a_watch_whose_search_fails_says_so(seen):
    examined, refused = seen["watch"]
    assert examined == ""
    assert "the watch of fill could not run: the CUDA driver gave an error" in refused


def test_the_nan_check_blames_a_kernel_that_runs_long_after_its_call():
    report = why_with_no_debugger("--check", "nan", script=program("train"))
    assert "error: update made NaN at [2]" in report["text"]
    assert report["operator"]["arguments"][1]["value"] == 3


def test_a_search_that_cannot_start_is_counted_and_is_not_taken_for_finite():
    finished = stand_by("--check", "nan", script=program("refused"))
    # Of the weight's six searches one has worked, and so has that of its values on the host.
    skipped = {"searches that the GPU could not do": 5}
    assert last_json(finished.stdout) == {"examined": 2, "skipped": skipped}
    assert "the NaN check could not run: the CUDA driver gave an error" in finished.stdout
    assert finished.returncode == 2


@pytest.fixture(scope="module")
def with_graphs():
    return why_with_no_debugger("--check", "nan", script=program("graphs"))


def test_a_nan_in_a_graph_is_laid_on_its_call_and_its_replay(with_graphs):
    assert "error: update made NaN at [1]" in with_graphs["text"]
    assert with_graphs["operator"]["note"].endswith("that graph's third replay")


def test_each_silent_mistake_with_a_graph_gets_one_warning(with_graphs):
    warnings = re.findall(r"gdb-torch: warning: (\w+)", with_graphs["text"])
    assert warnings == ["freed", "rebound", "collected", "kept"]
    assert "freed it: freed = loader.run()\n" in with_graphs["text"]


def test_a_recording_has_the_gpus_fingerprints_and_does_not_wait_for_them(tmp_path):
    for each in ("first", "second"):
        finished = differences.record(tmp_path / each, *program(each)[1:])
        assert finished.returncode == 0, finished.stdout
        assert int(finished.stdout.partition("still queued:")[2].split()[0]) > 90
    (found,) = comparison.compare(tmp_path / "first", tmp_path / "second").compared
    process = found.processes[0]
    _, *shaped = process.call(process.count - 1).inputs.values()
    assert [each.facts.fingerprint for each in shaped] == differences.seeded_fingerprints()
    assert found.doubtful.first.scalars[1] == 20 and found.doubtful.size == 1
