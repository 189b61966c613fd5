"""`--check memory` on a GPU, under cuda-gdb and under standby."""

import subprocess
import sys

import pytest

from tests.support import careless
from tests.support.compiling import nvcc
from tests.support.kernel_faults import report_of
from tests.support.memory_mistakes import FAULTS, FOUND_BY_THE_AGENT, check
from tests.support.paths import PROGRAMS
from tests.support.processes import run, succeed
from tests.support.standing_by import stand_by, why

CHECK = ["--check", "memory"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    library = tmp_path_factory.mktemp("mistakes") / "mistakes.so"
    flags = ["-shared", "-Xcompiler", "-fPIC", "-arch=native", "--cudart=shared"]
    succeed(nvcc(), *flags, "-o", library, PROGRAMS / "mistakes.cu")
    return [sys.executable, PROGRAMS / "mistakes.py", library, "cuda"]


@pytest.mark.parametrize("case", [*FAULTS, *FOUND_BY_THE_AGENT])
def test_each_mistake_under_standby(program, case):
    check(why(*CHECK, script=[*program, case]), case)


@pytest.mark.parametrize("case", ["write_past_end", "read_past_end", "unwritten_in_a_sum"])
def test_under_the_debugger(program, case):
    check(report_of(*program, case, options=CHECK), case)


def test_a_read_before_the_start_is_guessed_and_then_named(program):
    finished = stand_by(*CHECK, script=[*program, "read_before_start"])
    assert "guess: mistakes::double made NaN" in finished.stdout
    report = why(*CHECK, "--guard", "start", script=[*program, "read_before_start"])
    check(report, "read_before_start")


def test_triton(tmp_path):
    script = tmp_path / "unmasked.py"
    script.write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def copy_kernel(source, target, BLOCK: tl.constexpr):\n"
        "    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\n"
        "    tl.store(target + at, tl.load(source + at, mask=at < 1000))\n"
        "x = torch.ones(1000, device='cuda')\n"
        "copy_kernel[(4,)](x, torch.empty_like(x), BLOCK=256)\n"
        "torch.cuda.synchronize()\n"
    )
    report = why(*CHECK, script=script)
    assert report["findings"][0]["field"] == "target" and report["findings"][0]["index"][0] >= 1000


def same_results(*command, options=()):
    finished = stand_by(*CHECK, *options, script=list(command), stderr=subprocess.PIPE)
    print(finished.stderr)
    assert finished.returncode == 0 and "found no mistake" in finished.stderr
    assert finished.stdout == run(*command, stderr=subprocess.DEVNULL).stdout


@pytest.mark.parametrize("options", [[], ["--guard", "exact"], ["--guard-budget", "0"]])
def test_a_healthy_program_has_the_same_results(program, options):
    same_results(*program, "healthy", options=options)


def test_streams_graphs_and_statistics():
    script = """
import torch
x = torch.ones(1000, 100, device="cuda")
print(torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated())
side, sums = torch.cuda.Stream(), []
for number in range(20):
    value = torch.full([1 << 20], float(number), device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000)
        sums.append(value.sum())
    value.record_stream(side)
torch.cuda.synchronize()
print([each.item() for each in sums])
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = (x * 2).sum()
x += 1
graph.replay()
print(y.item())
torch.backends.cudnn.benchmark = True
print(torch.conv2d(torch.ones(4, 3, 33, 33).cuda(), torch.ones(7, 3, 3, 3).cuda()).sum().item())
torch.cuda.empty_cache()
"""
    same_results(sys.executable, "-c", script)


def test_torch_compile():
    script = """
import torch
x = torch.ones(999, device="cuda", requires_grad=True)
for mode in ("default", "reduce-overhead"):
    compiled = torch.compile(lambda x: (x.sin() * 2).sum(), mode=mode)
    for _ in range(4):
        x.grad = None
        compiled(x).backward()
    print(x.grad.sum().item())
"""
    same_results(sys.executable, "-c", script)


def test_a_write_that_does_not_fault_has_its_kernel(program):
    report = why(*CHECK, script=[*program, "write_past_end"])
    assert "was double_kernel, in which thread" in report["findings"][0]["message"]


def test_sharing_is_refused_and_the_accelerators_statistics_are_kept():
    script = """
import torch
x = torch.ones(1024, 128, device="cuda")
print("allocated", torch.accelerator.memory_allocated())
try:
    x.untyped_storage()._share_cuda_()
except RuntimeError as error:
    print(error)
"""
    output = stand_by(*CHECK, script=script).stdout
    assert f"allocated {1024 * 128 * 4}" in output and "send it as a CPU tensor" in output


def test_raw_memory_outside_any_call():
    script = f"""
import ctypes, torch
torch.ones(1, device="cuda")
symbol = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
allocator = ctypes.c_void_p.in_dll(ctypes.CDLL("libc10_cuda.so"), symbol)
print("off by", ctypes.CDLL("{careless.library()}").misalignment_of_raw_memory(100, allocator))
"""
    finished = stand_by(*CHECK, script=script)
    assert finished.returncode == 0 and "off by 0\n" in finished.stdout
    assert "found no mistake" in finished.stdout
