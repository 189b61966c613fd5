"""A NaN that a pybind11 CUDA function makes at step 300 is stopped, saved and replayed."""

import sys
import sysconfig

import pytest

from tests.support.compiling import nvcc, torch_flags
from tests.support.environment import GDB_TORCH, TORCH
from tests.support.paths import CACHE, PROGRAMS
from tests.support.processes import ex_options, run, succeed
from tests.support.standing_by import stand_by, why

TRAINING = """
import sys, torch
sys.path.insert(0, {folder!r})
import roots
weight = torch.ones(1000, device="cuda", requires_grad=True)
x = torch.full([1000], 999.0, device="cuda")
x[777] = 299.5
for step in range(1, 400):
    (roots.root(x, shift=-step) * weight).mean().backward()
print("finished")
"""


@pytest.fixture(scope="module")
def library():
    built = CACHE / "roots/roots.so"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        flags = [flag.replace("-isystem", "-I") for flag in torch_flags() if flag != "-fPIC"]
        flags += [
            "-shared",
            "-Xcompiler=-fPIC",
            "-arch=native",
            f"-I{sysconfig.get_path('include')}",
        ]
        libraries = [f"-L{TORCH}/lib", "-lc10", "-ltorch_cpu", "-ltorch_python"]
        succeed(nvcc(), *flags, PROGRAMS / "roots.cu", *libraries, "-o", built)
    return built


def test_the_watch_saves_it_and_a_replay_stops_in_its_kernel(library, tmp_path):
    script = TRAINING.format(folder=str(library.parent))
    finished = stand_by("--watch=roots.root", script=script, cwd=tmp_path)
    assert finished.returncode == 1 and "call 300 of roots.root made NaN" in finished.stdout
    replay = [*GDB_TORCH, "replay", tmp_path / "root-300.snapshot", "--module", library, "--batch"]
    commands = ex_options("torch-tensor-repr x[777]", f"torch-call-save {tmp_path}/again")
    output = run(*replay, "-b", "root_kernel", *commands).stdout
    print(output)
    assert "CUDA kernel 0" in output and "299.5" in output and "a call of roots.root" in output
    succeed(*replay[:-1], "--script", tmp_path / "again.py")
    assert "device='cuda:0'" in succeed(sys.executable, tmp_path / "again.py")


def test_the_nan_check_names_it(library):
    report = why("--check", "nan", script=TRAINING.format(folder=str(library.parent)))
    assert (report["operator"]["name"], report["findings"][0]["index"]) == ("roots.root", [777])
    assert report["operator"]["arguments"][1]["value"] == -300


KERNELS = """
import triton, triton.language as tl
@triton.jit
def root_kernel(source, target, shift, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.sqrt(tl.load(source + at) + shift))
"""


def test_a_triton_kernel_is_saved_and_replayed(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    script = """
import torch, gdb_torch, kernels
x = torch.arange(128.0, device="cuda").flip(0) + 4.5
with gdb_torch.watch(name="root_kernel"):
    for step in range(1, 9):
        kernels.root_kernel[(2,)](x, torch.zeros_like(x), -1.0 * step, BLOCK=64)
"""
    assert (
        "call 5 of root_kernel made NaN" in run(sys.executable, "-c", script, cwd=tmp_path).stdout
    )
    replay = [*GDB_TORCH, "replay", "root_kernel-5.snapshot", "--module", "kernels.py"]
    output = run(*replay, "--batch", "--check", "nan", cwd=tmp_path).stdout
    assert "root_kernel made NaN at [127]" in output
    succeed(*replay, "--script", "again.py", cwd=tmp_path)
    succeed(sys.executable, "again.py", cwd=tmp_path)


def test_with_no_debugger_and_a_check_of_gradients(tmp_path):
    script = """
import torch, gdb_torch
x = torch.tensor([4.0, 0.0, 9.0], device="cuda", requires_grad=True)
def attempt(action, **options):
    try:
        with gdb_torch.watch(**options):
            action()
    except gdb_torch.BadCall as error:
        print(error)
attempt(lambda: x.sqrt().sum().backward(), check="nan")
attempt(lambda: x.log(), name="aten::log")
"""
    output = succeed(sys.executable, "-c", script, cwd=tmp_path)
    assert "sqrt's backward divided 1 by 0 at [1]" in output
    commands = ["--batch", "--check", "grad"]
    output = run(*GDB_TORCH, "replay", tmp_path / "log-1.snapshot", *commands).stdout
    assert "on the GPU" in output and "self: right (3 of 3 elements checked, 1 " in output
