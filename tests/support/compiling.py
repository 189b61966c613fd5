"""Compile the C++ and CUDA programs that the tests debug."""

import hashlib
import itertools
import os
import shutil
import site
from pathlib import Path

import torch

from gdb_torch.system import paths
from tests.support.environment import TORCH
from tests.support.paths import CACHE
from tests.support.processes import succeed


def nvcc():
    """The toolkit's nvcc, or else the one from NVIDIA's wheels, which `make test` installs."""
    from_wheel = (Path(folder).glob("nvidia/*/bin/nvcc") for folder in site.getsitepackages())
    return next(itertools.chain(Path("/usr/local/cuda/bin").glob("nvcc"), *from_wheel))


def torch_flags():
    from torch.utils.cpp_extension import include_paths

    standard = "c++20" if torch.__version__ >= (2, 10) else "c++17"
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}"
    chosen = os.environ.get("GDB_TORCH_TEST_FLAGS", "").split()
    return [f"-std={standard}", abi, "-fPIC", *chosen, *(f"-isystem{p}" for p in include_paths())]


def torch_libraries():
    folder = TORCH / "lib"
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltorch_cpu", "-lc10", "-pthread"]


def built(name, *arguments, compiler=None):
    """The compiler's output for these arguments, kept between test runs."""
    compiler = compiler or os.environ.get("GDB_TORCH_TEST_COMPILER", "c++")
    inputs = [argument.read_bytes() for argument in arguments if isinstance(argument, Path)]
    key = hashlib.sha256(
        b"".join([repr((compiler, torch.__version__, arguments)).encode(), *inputs])
    )
    target = CACHE / "programs" / key.hexdigest()[:12] / name
    with paths.locked(target.parent):
        if not target.exists():
            succeed(compiler, "-o", f"{target}.draft", *arguments)
            shutil.move(f"{target}.draft", target)
    return target
