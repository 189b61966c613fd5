"""A stand-in for the CUDA driver, and for the parts of torch that only a CUDA build has."""

import ctypes
import functools
import hashlib
import multiprocessing
import re
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import pytest
import torch

from tests.support.compiling import built, torch_flags, torch_libraries
from tests.support.paths import ROOT

HERE = Path(__file__).parent
AGENT = ROOT / "csrc/agent"
UNKNOWN_ERROR = 999

needs_no_real_driver = pytest.mark.skipif(
    bool(torch.version.cuda), reason="the stand-ins cannot be loaded beside a torch for CUDA"
)


def declared_functions():
    """The symbol of each function in the agent's table of the driver, by its name there."""
    return dict(re.findall(r'(cu\w+)\{\s*"(\w+)"\}', (AGENT / "device/driver.h").read_text()))


def _with_its_headers(source):
    names = re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE)
    headers = [HERE / name if (HERE / name).exists() else AGENT / name for name in names]
    return {source}.union(*map(_with_its_headers, headers))


def library(name, source, *options):
    """Built from a file in this folder, and again whenever a header of the agent's changes."""
    contents = b"".join(file.read_bytes() for file in sorted(_with_its_headers(HERE / source)))
    common = ["-shared", "-fPIC", f"-iquote{AGENT}", f"-Wl,-soname,{name}"]
    digest = f"-DDIGEST_{hashlib.sha256(contents).hexdigest()}"
    return built(name, *common, digest, HERE / source, *options)


@functools.cache
def driver_library():
    options = ["-std=c++17", "-O1", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-pthread"]
    return library("libcuda.so.1", "driver.cpp", *options)


@functools.cache
def streams_library():
    return library("libc10_cuda.so", "c10_cuda.cpp", "-std=c++17")


def segments_library():
    """It takes the place of `streams_library`."""
    return library("libc10_cuda.so", "segments.cpp", "-std=c++17", driver_library())


def launching_libraries(function):
    """torch's, and an extension's. `function` is what CUDA's runtime calls a launch."""
    torchs = library("libtorch_cuda.so", "launching.cpp", f"-DLAUNCH={function}", "-DIS_TORCH")
    return torchs, library("extension.so", "launching.cpp", f"-DLAUNCH={function}", torchs)


def tensors_library():
    return library("tensors.so", "tensors.cpp", *torch_flags(), *torch_libraries())


def declare(library, name, result, *parameters):
    function = getattr(library, name)
    function.restype, function.argtypes = result, parameters
    return function


class StandIn:
    """Loads the stand-ins for good. The thread is on the first GPU's default stream, which is 0."""

    def __init__(self):
        self.driver = driver = ctypes.CDLL(str(driver_library()))
        self.set_stream = declare(ctypes.CDLL(str(streams_library())), "set_stream", None, c_void_p)
        self.set_device = declare(driver, "set_device", None, c_int)
        self.capture = declare(driver, "capture", None, c_void_p)
        self.queued = declare(driver, "queued", c_size_t, c_void_p)
        self.memory_held = declare(driver, "memory_held", c_int)
        self.mend = declare(driver, "mend", None)
        declare(driver, "let_run", None, c_void_p, c_size_t)
        declare(driver, "upload", c_void_p, c_char_p, c_size_t)
        declare(driver, "cuMemcpyAsync", c_int, c_void_p, c_char_p, c_size_t, c_void_p)
        self.set_device(0)

    def fail(self, function, after=0):
        """From now on the function fails, once it has worked so many times."""
        self.driver.fail(function.encode(), after, UNKNOWN_ERROR)

    def calls_of(self, function):
        return self.driver.calls_of(function.encode())

    def let_run(self, stream=0, count=2**32):
        """Runs so many of the oldest pieces of work on the stream."""
        self.driver.let_run(stream, count)

    def upload(self, content):
        return self.driver.upload(content, len(content))

    def write_later(self, address, content, stream=0):
        """As a kernel of the program's would."""
        assert self.driver.cuMemcpyAsync(address, content, len(content), stream) == 0


def in_own_process(test):
    """For a test that loads the stand-ins, which no other test must see."""

    def in_child(*arguments, **fixtures):
        torch.set_num_threads(1)  # OpenMP would wait for ever for the threads of the parent.
        test(*arguments, **fixtures)

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        driver_library(), streams_library()
        forking = multiprocessing.get_context("fork")
        process = forking.Process(target=in_child, args=arguments, kwargs=fixtures)
        process.start()
        process.join(timeout=120)
        process.kill()
        assert process.exitcode == 0, "see the captured output"

    return needs_no_real_driver(run)
