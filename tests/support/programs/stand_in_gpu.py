"""Makes calls on tensors of the stand-in GPU, with the real agent.

Usage: stand_in_gpu.py CASE DRIVER C10_CUDA TORCH_CUDA EXTENSION TENSORS, where the last five are
the libraries of tests/support/driver.
"""

# ruff: noqa: E402
import contextlib
import ctypes
import io
import json
import math
import runpy
import sys
from ctypes import c_size_t, c_void_p
from pathlib import Path

case, *paths = sys.argv[1:]
driver, streams, torch_cuda, extension = map(ctypes.CDLL, paths[:4])  # The agent must find them.
driver.upload.restype = c_void_p
driver.set_device(0)

import torch

import gdb_torch
from gdb_torch.agent import loading, methods, operator_log
from gdb_torch.agent.coverage import Coverage
from gdb_torch.agent.cuda_graphs import CudaGraphs
from gdb_torch.agent.pending_calls import PendingCalls
from gdb_torch.failures import calls
from gdb_torch.target.own_memory import OwnMemory

agent = loading.start(torch)
tensors = ctypes.CDLL(paths[4])


def on_gpu(*values, is_weight=False):
    tensor = torch.tensor(values, requires_grad=is_weight)
    address = driver.upload(c_void_p(tensor.data_ptr()), c_size_t(4 * len(values)))
    tensors.move_to_gpu(c_void_p(tensor._cdata), c_void_p(address))
    tensor.address = c_void_p(address)
    return tensor


class Kernel:
    """The agent hears `run` as it does a launch of Triton's."""

    def __init__(self, name, writes=(), threads=32):
        self.name, self.writes, self.threads = name, writes, threads

    def run(self, out, step=0):
        extension.launch(self.name.encode(), self.threads)
        values = (ctypes.c_float * len(self.writes))(*self.writes)
        driver.cuMemcpyAsync(out.address, values, c_size_t(ctypes.sizeof(values)), None)


def describe(kernel):
    return operator_log.signature(calls.TRITON, kernel.name, ["out", "step"]), 0


methods.log_method(agent, Kernel, "run", describe)


def step_of(record):
    return dict(record.named_arguments())["step"]


def pending_calls():
    """Each call puts a mark and a write on the stream. The GPU gets through 1, 4 and 7 of those."""
    out = on_gpu(0.0)
    for step in range(5):
        Kernel("fill", [step]).run(out, step)
    seen = []
    for _ in range(3):
        driver.let_run(None, c_size_t(3 if seen else 1))
        candidates = PendingCalls(OwnMemory(agent, torch).log).candidates()
        seen.append([step_of(each.chain[-1]) for each in candidates])
    return seen


def failed_launches():
    out, seen = on_gpu(0.0), {}
    functions = ["cuKernelGetFunction", "cuKernelGetName", "cuFuncGetName", "cuFuncGetAttribute"]
    for function in ["none", *functions]:
        driver.fail(function.encode(), 0, 999)
        Kernel("too_wide", threads=2000).run(out)
        Kernel("fine").run(out)
        driver.mend()
        found = OwnMemory(agent, torch).log.failed_launch()
        seen[function] = {
            "is_named": bool(found.name) and ctypes.string_at(found.name) == b"too_wide",
            "call": found.calls[-1].signature()[1],
            "block": list(found.launch.block),
            "most_threads": found.launch.most_threads,
        }
    return seen


def full_ring():
    out, kernel = on_gpu(0.0), Kernel("fill")
    for step in range(30_000):
        kernel.run(out, step)
    (ring,) = (list(each) for each in OwnMemory(agent, torch).log.recent() if each)
    steps = sorted(map(step_of, ring))
    is_whole = steps == list(range(steps[0], steps[-1] + 1))
    return {"first": steps[0], "last": steps[-1], "is_whole": is_whole}


def torchs_own_launches():
    before = driver.calls_of(b"cuStreamWriteValue64_v2")
    agent.gdb_torch_limit_run_ahead(False, None)
    for _ in range(320):
        torch_cuda.launch(b"add", 32)
    return driver.calls_of(b"cuStreamWriteValue64_v2") - before


def watched(function):
    driver.fail(function, 0, 999)
    said = io.StringIO()
    with contextlib.redirect_stderr(said), gdb_torch.watch(name="fill"):
        Kernel("fill", [1, 2]).run(on_gpu(0.0, 0.0))
    driver.mend()
    return said.getvalue()


def train():
    global weight
    weight = on_gpu(1.0, 1.0, 1.0, is_weight=True)
    for step in range(4):
        Kernel("update", [step, 2, math.nan if step == 3 else 3]).run(weight, step)


def coverage_when_one_launch_works():
    driver.fail(b"cuLaunchKernel", 1, 999)
    train()
    loading.checks["nan"].gdb_torch_finish_nan_check(None)
    coverage = Coverage.at(loading.checks["nan"].gdb_torch_nan_coverage())
    return {"examined": coverage.examined, "skipped": coverage.skipped}


STREAM = c_void_p(7)


class Graph:
    def capture_begin(self):
        self.number = driver.capture(STREAM)

    def capture_end(self):
        driver.end_capture(STREAM)

    def replay(self):
        driver.replay(self.number, STREAM)


class Loader:
    """Its kernel fills a new tensor from memory that the agent knows nothing of."""

    name = "load"

    def __init__(self):
        self.source = on_gpu(1.0, 2.0).address

    def run(self, out=None):
        result = on_gpu(0.0, 0.0)
        driver.cuMemcpyAsync(result.address, self.source, c_size_t(8), STREAM)
        return result


def captured(work):
    graph = Graph()
    graph.capture_begin()
    result = work()
    graph.capture_end()
    return graph, result


def graphs():
    torch.cuda.CUDAGraph = Graph
    CudaGraphs(agent, torch).start()
    methods.log_method(agent, Loader, "run", describe)
    streams.set_stream(STREAM)
    loader = Loader()

    healthy = loader.run()
    graph, result = captured(lambda: loader.run(healthy))
    for _ in range(4):
        graph.replay()

    freed = loader.run()
    graph, result = captured(lambda: loader.run(freed))
    freed = loader.run()  # This frees it.
    graph.replay()

    batches = [loader.run() for _ in range(3)]
    rebound = batches[0]
    graph, result = captured(lambda: loader.run(rebound))
    for rebound in batches:  # noqa: B007
        graph.replay()

    def run():
        graph.replay()
        return result

    graph, result = captured(loader.run)
    collected = []
    for _ in range(4):
        collected.append(run())

    graph, result = captured(loader.run)
    sized = run()
    kept = run()
    latest = run()
    assert [kept, latest, sized.shape]

    global weight
    weight = on_gpu(1.0, 1.0, is_weight=True)
    graph, _ = captured(lambda: Updater().run(weight, loader))
    for value in (3.0, 4.0, math.nan):
        values = (ctypes.c_float * 2)(1.0, value)
        driver.cuMemcpyAsync(loader.source, values, c_size_t(8), STREAM)
        graph.replay()


class Updater:
    name = "update"

    def run(self, out, loader):
        driver.cuMemcpyAsync(out.address, loader.source, c_size_t(8), STREAM)


methods.log_method(agent, Updater, "run", describe)


def recorded(is_second):
    """Each kernel writes what the host gives it, so the recorder cannot know why they differ."""
    out, shaped = on_gpu(0.0, 0.0), []
    for step in range(30):
        Kernel("fill", [step, 1 + (is_second and step == 20)]).run(out, step)
    for source in runpy.run_path(str(Path(__file__).with_name("two_runs.py")))["seeded_tensors"]():
        size = source.untyped_storage().nbytes()
        address = driver.upload(c_void_p(source.untyped_storage().data_ptr()), c_size_t(size))
        tensors.move_to_gpu(c_void_p(source._cdata), c_void_p(address))
        shaped.append(source)
    Kernel("read").run(out, shaped)
    driver.queued.restype = c_size_t
    print("still queued:", driver.queued(None))


def launches():
    return {"failed": failed_launches(), "marks for torch": torchs_own_launches()}


if case == "all":
    seen = {"pending": pending_calls(), "launches": launches(), "ring": full_ring()}
    print(json.dumps({**seen, "watch": [watched(b"none"), watched(b"cuLaunchKernel")]}))
elif case == "launches":
    print(json.dumps(launches()))
elif case in ("first", "second"):
    recorded(case == "second")
elif case == "graphs":
    graphs()
elif case == "refused":
    print(json.dumps(coverage_when_one_launch_works()))
else:
    train()
