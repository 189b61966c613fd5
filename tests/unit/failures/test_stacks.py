"""Stacks are merged, names are shortened, and the user's frames are recognised."""

import random

import pytest

from gdb_torch.failures import stacks
from gdb_torch.failures.stacks import NATIVE, Frame


def test_merging_keeps_every_frame_in_order():
    generator = random.Random(0)
    for _ in range(300):
        names = generator.choices(["f", "_PyEval_EvalFrameDefault", "PyObject_Call"], k=6)
        native = [stacks.Frame("c++", name, level=n) for n, name in enumerate(names)]
        python = [(stacks.Frame("python", str(n)), generator.random() < 0.5) for n in range(4)]
        merged = stacks.merge(native, python)
        assert [f for f in merged if f.language == "c++"] == native
        assert [f for f in merged if f.language == "python"] == [f for f, _ in python]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void a::(anonymous namespace)::f<b<int>, 3>(int (*)(int)) [clone .cold]", "a::f"),
        ("a::f(int)::{lambda(long)#1}::operator()(long) const", "a::f::{lambda#1}::operator()"),
        (
            "void c10::function_ref<void (char**)>::callback_fn<at::native::AVX2::VectorizedLoop2d<"
            "at::native::(anonymous namespace)::mul_kernel(at::TensorIteratorBase&)::{lambda()#2}>"
            " >(long, char**)",
            "at::native::mul_kernel",
        ),
        (
            "_ZN3c1012function_refIFvPPcEE11callback_fnIZN2at6native16div_trunc_kernelEvEUlvE_EEvl",
            "at::native::div_trunc_kernel",
        ),
        ("f()::{lambda()#2}::operator()() const::{lambda()#1}::operator()() const", "f::{lambda}"),
        ("c10::operator<<(std::ostream&, c10::Device const&)", "c10::operator<<"),
        ("operator new(unsigned long)", "operator new"),
    ],
)
def test_short_names(name, short):
    assert stacks.short_name(name) == short


@pytest.mark.parametrize(
    ("library", "file", "is_users"),
    [
        ("/home/me/libtorch_program", "", True),
        ("/home/me/libtorch_scatter.so", "", True),
        ("/home/me/libcuda_rasterizer.so", "", True),
        ("/home/me/libcustom.so", "", True),
        ("/home/me/python3_embedder", "", True),
        ("/home/me/ops.so", "/home/me/gsplat/cuda/include/Utils.cuh", True),
        ("/home/me/ops.so", "/usr/local/cuda/bin/../targets/x86_64-linux/include/a.h", False),
        ("/env/torch/lib/libtorch_cpu.so", "", False),
        ("/env/torch/lib/libgomp-a34b3233.so.1", "", False),
        ("/env/nvidia/lib/libcublasLt.so.13", "", False),
        ("/lib/libc-2.31.so", "", False),
        ("/env/bin/python3.11", "", False),
    ],
)
def test_a_similar_name_does_not_make_a_library_torchs(library, file, is_users):
    assert Frame(NATIVE, "render", file, 1, library).is_users == is_users
