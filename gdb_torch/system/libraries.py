"""Which loaded files belong to torch, to Python or to the system, going by their exact names.

Anything else is the user's, however similar its name: libtorch_scatter.so, or libcuda_ops.so.
"""

from __future__ import annotations

import re


def _library_pattern(stems: str) -> re.Pattern[str]:
    """Match libSTEM.so, with any version, and with the hash that a wheel may add to the name."""
    return re.compile(rf"(^|/)lib({stems})(-[\da-f]{{8}}|-[\d.]+)?\.so[.\d]*$")


_TORCH_LARGE = r"torch(_cpu|_cuda(_cpp|_cu|_linalg)?|_python|_hip|_xpu)"
_TORCH_SMALL = r"torch(_global_deps|_nvshmem)?|c10(_cuda|_hip|_xpu)?|shm|caffe2_nvrtc"
_MATHS = (
    r"cu(blas(Lt)?|dnn(_[a-z_]+)?|fftw?|rand|solver(Mg)?|sparse(Lt)?|pti|file(_rdma)?)"
    r"|nccl|nvrtc(-builtins)?|nvJitLink|nvshmem_\w+|mkl_\w+"
)
_TORCH = _library_pattern(f"{_TORCH_LARGE}|{_TORCH_SMALL}")
_TORCH_MODULE = re.compile(r"/(func)?torch/_C[^/]*$")
_DEPENDENCY = _library_pattern(f"{_MATHS}|uv")
_LARGE = _library_pattern(rf"{_TORCH_LARGE}|{_MATHS}|triton|(scipy_)?openblas[^/]*")
_OPENMP = _library_pattern("gomp|iomp5|omp")
_AGENT = _library_pattern(r"gdb_torch_agent\w*")
_RUNTIME = _library_pattern(
    r"gdb_torch_(agent\w*|standby)|c|m|pthread|stdc\+\+|gcc_s|gomp|cuda|cudart|cudadebugger"
)
_LINKER = re.compile(r"(^|/)ld-(linux[^/]*|[\d.]+\.so)$")
_INTERPRETER = re.compile(r"(^|/)(python[\d.]*[dmt]*|(_ctypes|_asyncio)\.[^/]*)$")
_INTERPRETER_LIBRARY = _library_pattern(r"python[\d.]+[dmt]*|ffi")


def is_torch(path: str) -> bool:
    """Whether it is one of torch's own libraries, or its Python extension module."""
    return bool(_TORCH.search(path) or _TORCH_MODULE.search(path))


def comes_with_torch(path: str) -> bool:
    """Whether it is one of torch's libraries, or a maths or communication library that they use."""
    return is_torch(path) or bool(_DEPENDENCY.search(path))


def is_large(path: str) -> bool:
    """Whether it is one of the libraries whose symbols take the debugger a long time to read."""
    return bool(_LARGE.search(path))


def is_openmp(path: str) -> bool:
    return bool(_OPENMP.search(path))


def is_agent(path: str) -> bool:
    """Whether it is gdb-torch's own agent, which also counts as a runtime."""
    return bool(_AGENT.search(path))


def is_runtime(path: str) -> bool:
    """Whether it is the runtime of C, C++, OpenMP or CUDA, or the dynamic linker."""
    return bool(_RUNTIME.search(path) or _LINKER.search(path))


def is_interpreter(path: str) -> bool:
    """Whether it is Python itself, or what ctypes or asyncio passes a call through."""
    return bool(_INTERPRETER.search(path) or _INTERPRETER_LIBRARY.search(path))


def is_system(path: str) -> bool:
    """Whether it is a runtime, Python, or one of Python's standard modules."""
    return is_runtime(path) or is_interpreter(path) or "/lib-dynload/" in path
