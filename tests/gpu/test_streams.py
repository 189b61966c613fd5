"""`--check streams` and `--check kernels` on a GPU, alone and beside the other checks."""

import sys

import pytest
import torch

import gdb_torch
from tests.support.checked_cases import check_finding, outcomes
from tests.support.compiling import built, nvcc, torch_flags
from tests.support.environment import GDB_TORCH, TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import succeed

ERRORS = {
    "read_of_a_view": ("missing-wait", "aten::sum reads", "aten::zero_", "wait_stream(side)"),
    "write_after_a_read": ("missing-wait", "aten::add_ writes x while aten::sum may still read"),
    "early_reuse": ("early-reuse", "scratch ", "the memory of weights", "record_stream(side)"),
    "wrong_stream": ("wrong-stream", "turn_kernel is launched on the default stream"),
    "pinned_overwritten": ("unfinished-copy", "aten::fill_ overwrites staging before its copy"),
    "pinned_changed_by_numpy": ("unfinished-copy", "staging was changed outside torch"),
    "early_list": ("unfinished-copy", "tolist() reads total before"),
    "early_reuse_after_the_default_stream": ("early-reuse", "record_stream(torch.cuda.default_"),
    "early_item": ("unfinished-copy", "aten::item reads"),
    "missing_barrier_beside_handles": ("not-repeatable", "with_handles gives other results"),
    "missing_barrier": ("not-repeatable", "fickle_gpu::turn gives other results"),
}
HEALTHY = [
    *("other_columns", "recorded", "each_kind_of_wait", "right_extensions", "prefetcher"),
    *("graphed", "compiled"),
]


def fickle_gpu(runtime):
    flags = [f"-Xcompiler={each}" if each == "-fPIC" else each for each in torch_flags()]
    flags = [each.replace("-isystem", "-I") for each in flags]
    linking = [f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-lc10", "-lc10_cuda", f"--cudart={runtime}"]
    source = PROGRAMS / "fickle.cu"
    return built(
        "fickle_gpu.so", "-shared", "-arch=native", *flags, source, *linking, compiler=nvcc()
    )


@pytest.fixture(scope="module")
def library():
    return fickle_gpu("shared")


@pytest.mark.parametrize("checks", ["streams,kernels", "all"])
@pytest.mark.parametrize("cases", [list(ERRORS), HEALTHY], ids=["mistakes", "healthy"])
def test_cases(library, checks, cases):
    found = outcomes(checks, "stream_cases.py", cases, library)
    print(found["text"])
    for case in cases:
        if case in ERRORS:
            check_finding(found[case], *ERRORS[case])
        else:
            assert found[case]["streams"]["summary"].startswith("found no race"), found[case]


@pytest.mark.parametrize("runtime", ["shared", "static"])
def test_the_kernel_check_harms_no_job(runtime):
    cases = ["state_on_the_gpu", "kernel_on_pinned_memory"]
    found = outcomes("kernels", "stream_cases.py", cases, fickle_gpu(runtime))
    assert found["state_on_the_gpu"]["said"] == [[1, 2, 3]] * 6, found["text"]
    assert sum(found["state_on_the_gpu"]["kernels"]["skipped"].values()) == 12
    assert found["kernel_on_pinned_memory"]["kernels"]["examined"], found["text"]


def test_a_nan_that_may_be_the_memory_checks_filler_says_so(library):
    found = outcomes("nan,memory", "stream_cases.py", ["adds_to_fresh_memory"], library)
    check_finding(found["adds_to_fresh_memory"], "first-nan", "the call used unwritten memory")


def test_an_extensions_static_tensor_outlives_cuda(library):
    code = f"import torch; torch.ops.load_library({str(library)!r}); "
    code += "torch.ops.fickle_gpu.keep_zeros(torch.ones(9, device='cuda'))"
    options = ["--batch", "--standby", "--check", "all"]
    output = succeed(*GDB_TORCH, "run", *options, "--", sys.executable, "-c", code)
    assert "the memory check found no mistake" in output


@pytest.mark.parametrize(("how", "failed"), [(0, []), (4, []), (1, ["side stream", "graph"])])
def test_kernelcheck(library, how, failed):
    torch.ops.load_library(str(library))
    inputs = [torch.rand(8, 1024, device="cuda"), how]
    report = gdb_torch.kernelcheck(torch.ops.fickle_gpu.turn, inputs, folder=None)
    assert [each.trial.kind for each in report.failures] == failed, report
