"""The tensor commands on device data, on a real GPU."""

import pytest

from gdb_torch.system import debuggers
from tests.support.compiling import nvcc, torch_flags
from tests.support.debugger import Debugger
from tests.support.paths import CORES, PROGRAMS
from tests.support.processes import succeed
from tests.support.tensor_checks import (
    check_kernel_operands,
    check_memory,
    check_saving,
    check_statistics,
    random_tensors,
)


@pytest.fixture(params=["cuda_gdb", "gdb"])
def either(request):
    return request.getfixturevalue(request.param)


def test_statistics_and_saved_files(either, tmp_path):
    tensors = random_tensors(either, 40, "cuda")
    check_statistics(either, tensors)
    check_saving(either, tensors[:16], tmp_path)


def test_memory_agrees_with_the_allocator(either):
    found = check_memory(either, "cuda")
    assert [found["allocator"][key] for key in ("allocated", "reserved")] == either.recorded()


def test_a_condition_on_device_data(cuda_gdb):
    cuda_gdb.start("for n in (1, 2, -3, 4): show(torch.tensor([n, 4.0], device='cuda').sqrt())")
    lines = (PROGRAMS / "probe.cpp").read_text().splitlines()
    line = lines.index("  const at::Tensor& t = all[0];") + 2
    cuda_gdb(f"tbreak probe.cpp:{line} if $torch_has_nan(t)")
    cuda_gdb("disable 1")
    cuda_gdb("continue")
    cuda_gdb("enable 1")
    assert cuda_gdb.repr("t") == "tensor([nan, 2.], device='cuda:0')"


def test_accessors_and_shared_and_local_memory(tmp_path):
    flags = [flag.replace("-isystem", "-I") for flag in torch_flags() if flag != "-fPIC"]
    source = CORES / "operands.cu"
    succeed(nvcc(), "-g", "-G", "-arch=native", *flags, "-o", tmp_path / "look", source)
    with Debugger(tmp_path / "look", debugger=debuggers.choose(None)) as gdb:
        gdb("run")
        gdb("cuda block 1 thread 5")
        check_kernel_operands(gdb)
        assert gdb("torch-eval (transposed * count).max().item()") == "44.0"
        assert gdb("torch-eval int(squares.max()) - lane") == "1956"
