"""The worker opens the program's GPU memory and goes through it there, on the stand-in driver."""

import ctypes
import os
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from gdb_torch.analysis import gpu_moments, ranges, statistics
from gdb_torch.errors import Unavailable
from gdb_torch.ipc import shared_gpu
from gdb_torch.ipc.shared_gpu import SharedGpu
from gdb_torch.ipc.sharing_abi import NO_DESCRIPTOR, SharedMemory
from gdb_torch.tensors import dtypes
from gdb_torch.tensors.array import DEVICE, Array
from gdb_torch.worker.reading import Reading
from tests.support import driver
from tests.support.driver import StandIn, in_own_process
from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import PROGRAMS
from tests.support.processes import ex_options, succeed
from tests.support.programs import shared_tensors
from tests.support.shared_reads import (
    assert_same_statistics,
    counts_in,
    records_in,
    start_counting,
)

pytestmark = driver.needs_no_real_driver

IN_WORKER = "python import gdb_torch.debugger.inferior.worker as w; "


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    stats = "torch-tensor-stats --json --dtype int32 --shape 4194304"
    commands = [start_counting(tmp_path_factory.mktemp("counting")), "set torch may-call off"]
    commands += [f"{stats} segment", f"{stats} pieces", f"{stats},1 --dim 1 pieces"]
    commands += ["python counted('shared')", f"with torch share-gpu off -- {stats} segment"]
    commands += ["continue", IN_WORKER + "print('on the GPU:', w._worker.may_be_on_gpu)"]
    commands += [f"{stats} pieces", f"{stats} segment", "continue"]
    libraries = [driver.driver_library(), driver.segments_library()]
    program = [sys.executable, PROGRAMS / "stand_in_segments.py", *libraries]
    variables = {"LD_LIBRARY_PATH": str(libraries[0].parent), "CUDA_LAUNCH_BLOCKING": "1"}
    options = ["--debugger", GDB, "--batch", *ex_options(*commands)]
    return succeed(*GDB_TORCH, "run", *options, "--", *program, env={**os.environ, **variables})


def test_segments_and_pieces_are_read_with_no_call(output):
    found = [(each["min"], each["max"], each["mean"]) for each in records_in(output)]
    assert found[:3] == [(7, 7, 7), (1, 2, 1.5), (1, 2, 1.5)] and counts_in(output)["shared"] == 0


def test_memory_that_is_mapped_again_or_freed_gives_no_old_values(output):
    assert [(each["min"], each["max"]) for each in records_in(output)[3:]] == [(1, 5)]
    assert output.count('which "may-call off" forbids') == 2  # The first is for "share-gpu off".


def test_the_program_keeps_its_gpu_and_its_descriptors_to_itself(output):
    assert "on the GPU: False" in output and "the limit is as it was: True" in output
    assert "descriptors: 2 and in a child: 0" in output


class Uploaded:
    """A tensor's storage on the stand-in GPU, with both ways to read it."""

    def __init__(self, stand_in, tensor):
        storage = tensor.untyped_storage()
        self._content = ctypes.string_at(storage.data_ptr(), storage.nbytes())
        self._shared = SharedMemory(stand_in.upload(self._content), storage.nbytes(), NO_DESCRIPTOR)
        self._shared.bus_id = b"0000:00:00.0"
        start = ctypes.c_void_p(self._shared.start)
        assert stand_in.driver.cuIpcGetMemHandle(self._shared.handle, start) == 0
        address = start.value + tensor.data_ptr() - storage.data_ptr()
        dtype = dtypes.named(str(tensor.dtype).removeprefix("torch."))
        self.array = Array(address, DEVICE, dtype, tuple(tensor.shape), tensor.stride(), "cuda:0")
        self.gpu = SharedGpu(lambda _: self._shared)

    def read(self, _space, address, size):
        return self._content[address - self._shared.start :][:size]

    def summary(self, gpu):
        return statistics.summarise(self.array, self.read, lambda _: None, gpu=gpu)


@in_own_process
def test_the_kernel_gives_numpys_statistics():
    stand_in, gpu_moments._LEAST_BYTES = StandIn(), 1
    torch.set_num_threads(1)  # OpenMP does not survive a fork.
    for tensor in shared_tensors.samples("cpu", rows=12):
        each = Uploaded(stand_in, tensor)
        launches, held = stand_in.calls_of("cuLaunchKernel"), stand_in.memory_held()
        assert_same_statistics(each.summary(each.gpu), each.summary(None))
        assert stand_in.calls_of("cuLaunchKernel") > launches
        each.gpu.leave()
        assert stand_in.memory_held() == held + 1  # The stand-in's context keeps the results.


@in_own_process
def test_a_report_has_the_range_of_a_tensor_that_is_too_large_to_read():
    gpu_moments._LEAST_BYTES, ranges._MOST_BYTES = 1, 16
    each = Uploaded(StandIn(), torch.arange(100.0))
    negated = replace(each.array, negative=True)  # The kernel does not take that.
    assert ranges.describe_all([each.array, negated], each.read, each.gpu) == ["min 0, max 99", ""]


@pytest.mark.parametrize(
    "function",
    ["cuDevicePrimaryCtxRetain", "cuIpcOpenMemHandle_v2", "cuModuleLoadData", "cuMemAlloc_v2"],
)
@in_own_process
def test_a_gpu_with_no_room_leaves_the_work_to_the_host(function):
    stand_in, gpu_moments._LEAST_BYTES = StandIn(), 1
    each = Uploaded(stand_in, torch.arange(100.0))
    stand_in.fail(function)
    with pytest.raises(Unavailable):
        gpu_moments.measure(each.gpu, each.array)
    assert each.summary(each.gpu) == each.summary(None)


@in_own_process
def test_a_context_that_comes_too_late_is_given_back():
    stand_in, shared_gpu._CONTEXT_SECONDS = StandIn(), 0.05
    each = Uploaded(stand_in, torch.arange(4.0))
    is_let_go, init = threading.Event(), each.gpu._driver.cuInit
    each.gpu._driver.cuInit = lambda flags: is_let_go.wait() and init(flags)
    leaks = stand_in.driver.leaks()
    with pytest.raises(Unavailable, match="no second context"):
        each.gpu.read(each.array.address, 16)
    (maker,) = set(threading.enumerate()) - {threading.current_thread()}
    is_let_go.set()
    maker.join()
    assert stand_in.calls_of("cuDevicePrimaryCtxRetain") == 1 and stand_in.driver.leaks() == leaks
    shared_gpu._CONTEXT_SECONDS = 60
    each.gpu.leave()
    assert each.gpu.read(each.array.address, 16) == each.read(DEVICE, each.array.address, 16)


@in_own_process
def test_a_context_is_made_only_for_much_reading():
    each = Uploaded(StandIn(), torch.arange(2.0**18))
    asker = SimpleNamespace(share=each.gpu.share, read=each.read, count_read=lambda _: None)
    reading, wanted = Reading(asker), (DEVICE, each.array.address, 1 << 20)
    for is_in_parts, reads in ((False, 16), (True, 1)):
        reading.is_in_parts = is_in_parts
        for _ in range(reads):
            assert not reading.gpu.has_context
            assert reading.read(*wanted) == each.read(*wanted)
        assert reading.gpu.has_context
        reading.leave_gpu()
