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
