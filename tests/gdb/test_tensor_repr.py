"""torch-tensor-repr against Python's repr, on tensors that it has to decode from memory."""

import pytest
import torch

from tests.support.debugger import REPR_USAGE


def assert_reprs(gdb, expected):
    for index, text in enumerate(expected):
        assert gdb.repr(f"all[{index}]") == text, f"tensor {index}"


@pytest.mark.parametrize("first_seed", range(0, 800, 200))
def test_random_tensors(gdb, first_seed):
    gdb.start(f"""
        import samples
        tensors, texts = samples.printable(range({first_seed}, {first_seed} + 200))
        record(texts)
        show(*tensors)
    """)
    assert len(gdb.recorded()) > 170
    assert_reprs(gdb, gdb.recorded())


def test_every_bit_pattern_of_the_small_types(gdb):
    gdb.start("""
        import samples
        patterns = torch.arange(256, dtype=torch.uint8)
        small = [d for d in samples.DTYPES if d != torch.bool and torch.empty(0, dtype=d).element_size() == 1]
        tensors = [patterns.view(dtype) for dtype in small]
        record([repr(t) for t in tensors])
        show(*tensors)
    """)  # noqa: E501
    assert_reprs(gdb, gdb.recorded())


AUTOGRAD = """
    leaf = torch.ones(2, 3, requires_grad=True)

    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

    class Points(torch.Tensor):
        pass

    def view_of_changed_base(base, make_view):
        view = make_view(base)
        base.mul_(leaf[0, 0])
        return view

    def assigned():
        t = torch.zeros(3)
        t[1:] = leaf[0, :2]
        return t

    no_grad_row = torch.no_grad()(lambda t: t[0])
"""


@pytest.mark.parametrize(
    "expression",
    [
        "leaf.sum()",
        "leaf.t()[1:]",
        "leaf.unbind()[1]",
        "leaf.double()",
        "Twice.apply(leaf)",
        "assigned()",
        "no_grad_row(leaf)",
        "view_of_changed_base(leaf * 1, lambda t: t[0])",
        "view_of_changed_base(torch.ones(3), lambda t: t[1:])",
        "view_of_changed_base(leaf * 1j, torch.view_as_real)",
        "torch.nn.Linear(30, 40).weight",
        "torch.rand(3, 30).as_subclass(Points)",
        "torch.inference_mode()(torch.ones)(2)",
        "torch._efficientzerotensor((2, 3))",
        "torch.tensor([1 + 2j]).conj().imag",
        "torch.ones(1).expand(10**6, 10**6)",
        "torch.arange(10.0).unfold(0, 4, 1)",
        "torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)",
        "torch.zeros([1] * 12)",
        "torch.empty(0, 3, dtype=torch.int64)",
        "torch.empty(2, 3, device='meta', dtype=torch.int64)",
        "torch.arange(4.0).share_memory_()",
    ],
)
def test_particular_tensors(gdb, expression):
    # repr comes second, because it brings a view's grad_fn up to date.
    gdb.start(f"{AUTOGRAD}\n    t = {expression}; show(t); record(repr(t))")
    shown = gdb.repr("t")
    gdb.finish()
    assert shown == gdb.recorded()


def test_the_heading_is_pytorchs(gdb):
    gdb.start("show(torch.ones(2))")
    assert gdb("torch-tensor-repr t") == "Python-level repr of t:\ntensor([1., 1.])"
    assert gdb('torch-tensor-repr "all[1 - 1]"').startswith("Python-level repr of all[1 - 1]:")
    assert gdb("torch-tensor-repr") == REPR_USAGE


def test_nothing_is_called_in_the_process(gdb):
    gdb.start("show(torch.ones(2, requires_grad=True) * 2)")
    shown = gdb("with may-call-functions off -- torch-tensor-repr t")
    assert shown.endswith("tensor([2., 2.], grad_fn=<MulBackward0>)")
    assert "incomplete type" in gdb("ptype *t.impl_.target_")


def test_freed_and_shrunk_storage(gdb):
    gdb.start("""
        freed, shrunk = torch.ones(100), torch.ones(100)
        getattr(freed, "untyped_storage", freed.storage)().resize_(0)
        shrunk.storage().resize_(10)
        show(freed, shrunk)
    """)
    assert gdb("torch-tensor-repr all[0]") == (
        "Tensor float32[100] cpu: values unavailable: its storage was freed, or never allocated"
    )
    assert "it needs 400 bytes, but its storage holds 40" in gdb.print("all[1]")


def test_opaque_dtypes_show_no_numbers(gdb):
    gdb.start("show(torch.quantize_per_tensor(torch.ones(2), 0.1, 3, torch.quint8))")
    assert gdb.print("t").startswith("Tensor (quantized) quint8[2] cpu <values unavailable")
    if hasattr(torch, "bits8"):
        gdb.start("show(torch.empty(2, dtype=torch.bits8))")
        assert "no numeric values for bits8" in gdb("torch-tensor-repr t")
