"""Build tiny_rasterizer. DEBUG=1 makes a debug build; WITH_CUDA=0 or 1 overrides detection."""

from __future__ import annotations

import os
from glob import glob

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension


def flag(name: str, default: bool) -> bool:
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise SystemExit(f"{name} must be 0 or 1, but is {value!r}")
    return value == "1" if value else default


def extension() -> Extension:
    debug = flag("DEBUG", False)
    sources = ["src/bindings.cpp", "src/forward_cpu.cpp", "src/backward_cpu.cpp"]
    headers = sorted(glob("src/*.h"))
    cxx = ["-g", "-O0"] if debug else ["-O3", "-g0"]
    if not flag("WITH_CUDA", CUDA_HOME is not None and torch.cuda.is_available()):
        return CppExtension("tiny_rasterizer._C", sources, depends=headers, extra_compile_args=cxx)

    nvcc = ["-g", "-G"] if debug else ["-O3"]
    # Otherwise CUB's static variables are shared with every other library that contains CUB.
    nvcc += ["-Xcompiler", "-fno-gnu-unique"]
    return CUDAExtension(
        "tiny_rasterizer._C",
        [*sources, "src/forward_cuda.cu", "src/backward_cuda.cu"],
        depends=headers,
        define_macros=[("WITH_CUDA", None)],
        extra_compile_args={"cxx": cxx, "nvcc": nvcc},
    )


setup(
    name="tiny_rasterizer",
    version="0.1.0",
    description="A small Gaussian-splatting rasterizer to debug with gdb-torch",
    python_requires=">=3.9",
    install_requires=["torch"],
    packages=["tiny_rasterizer"],
    ext_modules=[extension()],
    cmdclass={"build_ext": BuildExtension},
    # Setuptools compares only timestamps, and would miss a change of DEBUG or WITH_CUDA.
    # Ninja still skips the objects that are up to date.
    options={"build_ext": {"force": True}},
)
