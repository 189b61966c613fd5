"""CUDA tensors behind the stable ABI's handles, and behind DLPack."""

import torch

from tests.support.compiling import built, torch_flags, torch_libraries
from tests.support.paths import PROGRAMS

VIEW = "torch.arange(12.0, device='cuda').view(3, 4).t()[1:]"
SOURCE = """
#include <ATen/dlpack.h>
extern "C" void stop_here() {}
extern "C" void look(DLManagedTensor* managed) { stop_here(); }
"""


def test_the_stable_abi(cuda_gdb):
    source = PROGRAMS / "stable.cpp"
    library = built("stable.so", "-shared", "-g", *torch_flags(), source, *torch_libraries())
    call = f"torch.ops.stable.look({VIEW}, {VIEW}, None)"
    cuda_gdb.start(f"torch.ops.load_library({str(library)!r})\n{call}")
    assert cuda_gdb.repr("input") == cuda_gdb.repr("owned") == repr(eval(VIEW, {"torch": torch}))


def test_dlpack(cuda_gdb, tmp_path):
    (tmp_path / "look.cpp").write_text(SOURCE)
    library = built("look.so", "-shared", "-g", *torch_flags(), tmp_path / "look.cpp")
    cuda_gdb.start(f"""
        capsule, unwrap = {VIEW}.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        unwrap.restype = ctypes.c_void_p
        managed = unwrap(ctypes.py_object(capsule), b"dltensor")
        ctypes.CDLL({str(library)!r}).look(ctypes.c_void_p(managed))
    """)
    assert cuda_gdb.print("managed") == "DLTensor float32[3, 3] cuda:0 {1, 5, 9, 2, 6, 10, ...}"
