"""Every way to name a tensor, and the values that hold none."""

import re

import pytest

from tests.support.debugger import REPR_USAGE

TEXT = "tensor([[0., 1., 2.],\n        [3., 4., 5.]])"
LINE = "Tensor float32[2, 3] cpu {0, 1, 2, 3, 4, 5}"
FORMS = (
    "t = torch.arange(6.0).reshape(2, 3); record(torch._C._dispatch_key_set(t)); call('forms', t)"
)


@pytest.fixture
def forms(gdb):
    gdb.start(FORMS)
    return gdb


def test_repr_takes_any_pointer_reference_or_wrapper(forms):
    impl = int(forms.print("/d (long) impl"))
    handle = int(forms.print("/d (long) pointer"))
    expressions = """reference alias rvalue value pointer *pointer twice base &base impl *impl
        untyped some &some borrowed derived layer.weight
        taken global reference.impl_""".split()  # noqa: SIM905
    expressions += [hex(impl), str(handle), "* (pointer + 1 - 1)", f"(Handle *) {handle}"]
    for expression in expressions:
        assert forms.repr(expression) == TEXT, expression


def test_values_that_hold_no_tensor_say_what_they_are(forms):
    undefined = "<undefined tensor (default-constructed or moved from)>"
    assert forms.repr("undefined") == forms.print("undefined") == undefined
    assert forms.repr("moved") == forms.print("moved") == undefined
    assert forms.repr("none") == "<empty optional (nullopt)>"
    assert forms.repr("null") == "<null pointer>"
    assert forms.repr("(Handle *) weights").startswith("<uninitialised or destroyed tensor")


def test_a_stale_stack_slot_is_not_shown_as_a_tensor(forms):
    forms.resume()
    assert forms.repr("later") == forms.repr("later_reference") == TEXT
    forms.resume()  # The second round, before the declarations.
    assert forms.print("&later_reference == &layer.weight") == "true"
    for name in ("later", "later_reference"):
        assert re.fullmatch(r"<uninitialised tensor \(its declaration, .*\)>", forms.repr(name))
        assert forms.print(name) == forms.repr(name)
    assert forms.repr("reference") == TEXT


def test_optimised_out(gdb):
    gdb.start("call('optimised', torch.zeros(1), torch.ones(1))")
    assert gdb.repr("gone") == "<optimised out>"
    assert gdb.repr("kept") == "tensor([1.])"
    assert re.search("gone = <optimi[sz]ed out>", gdb("info args"))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("nonsense", 'No symbol "nonsense" in current context.'),
        ("layer", "that is a value of type Layer, not a tensor"),
        ("1.5", "that is a value of type double, not a tensor"),
        ("number", "there is neither a Tensor nor a TensorImpl at 0x7"),
        ("-1", "there is neither a Tensor nor a TensorImpl at 0xffffffffffffffff"),
        ("--fast value", f"torch-tensor-repr has no option --fast. {REPR_USAGE}"),
    ],
)
def test_a_mistake_gets_one_line(forms, expression, message):
    assert forms(f"torch-tensor-repr {expression}") == message


def test_print_locals_and_backtrace_show_summaries(forms):
    for expression in ("reference", "alias", "rvalue", "value", "*pointer", "base", "global"):
        assert forms.print(expression) == LINE, expression
    assert LINE in forms.print("some")
    assert forms.print("layer") == f"{{weight = {LINE}}}"
    assert f"\ntaken = {LINE}\n" in forms("info locals")
    assert f"with_arguments (reference={LINE}, alias={LINE}, rvalue={LINE}," in forms("bt 2")
    assert "impl_ = " in forms.print("-raw-values -- value")


def test_summaries(gdb):
    gdb.start("""show(
        torch.arange(100).reshape(10, 10).t(),
        torch.tensor([float("nan"), 1e-9], requires_grad=True) * 1,
        torch.nn.Parameter(torch.tensor(1 - 2j)),
        torch.empty(5, 0, dtype=torch.bool),
        torch.empty(2, device="meta"),
        torch.eye(2).to_sparse(),
    )""")
    assert [gdb.print(f"all[{index}]") for index in range(6)] == [
        "Tensor int64[10, 10] cpu {0, 10, 20, 30, 40, 50, ...}",
        "Tensor float32[2] cpu grad_fn=<MulBackward0> {nan, 1e-09}",
        "Parameter complex64[] cpu requires_grad {1-2j}",
        "Tensor bool[5, 0] cpu {}",
        "Tensor float32[2] meta",
        "Tensor (sparse) float32[2, 2] cpu "
        "<values unavailable: the elements of a sparse tensor cannot be read from memory>",
    ]
    assert gdb("with print elements 2 -- output all[0]") == "Tensor int64[10, 10] cpu {0, 10, ...}"


def test_only_what_is_shown_is_read(gdb):
    """All but the first and last pages of the tensor are inaccessible, like a device's memory."""
    gdb.start("""
        import mmap
        pages = mmap.mmap(-1, 100 * 4096, flags=mmap.MAP_PRIVATE)
        t = torch.frombuffer(pages, dtype=torch.int32).fill_(7)
        record(repr(t))
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(t.data_ptr() + 4096), 98 * 4096, 0)
        show(t, t[5000:5004])
    """)
    assert gdb.print("t") == "Tensor int32[102400] cpu {7, 7, 7, 7, 7, 7, ...}"
    assert gdb.repr("t") == gdb.recorded()
    assert gdb.print("all[1]").endswith("are not host memory>")
    assert gdb("torch-tensor-repr all[1]").endswith("are not host memory")


def test_int_array_ref(forms):
    assert forms("torch-int-array-ref-repr sizes") == "[2, 3]"
    assert forms("torch-int-array-ref-repr &sizes") == "[2, 3]"
    assert forms("torch-int-array-ref-repr nothing") == "[]"
    assert (
        forms("torch-int-array-ref-repr floats") == "that is an ArrayRef of float, not of integers"
    )
    assert forms("torch-int-array-ref-repr number").endswith("of type int, not an IntArrayRef")


def test_dispatch_key_set(forms):
    for expression in ("keys", "keys.repr_", "reference"):
        assert forms(f"torch-dispatch-keyset-repr {expression}") == forms.recorded()
    assert forms("torch-dispatch-keyset-repr 0") == "DispatchKeySet()"
    assert forms("torch-dispatch-keyset-repr layer").endswith("not a DispatchKeySet")


def test_key_sets_of_other_tensors(gdb):
    gdb.start("""
        eye = torch.eye(2)
        tensors = [eye.to_sparse(), eye.to_sparse_csr(), eye.to("meta"), (eye * 1j).conj(),
                   torch.quantize_per_tensor(eye, 1, 0, torch.qint8), torch.nested.nested_tensor([eye])]
        record([torch._C._dispatch_key_set(t) for t in tensors])
        show(*tensors)
    """)  # noqa: E501
    assert [gdb(f"torch-dispatch-keyset-repr all[{index}]") for index in range(6)] == gdb.recorded()


def test_this_inside_torch(gdb):
    gdb.start("call('methods', torch.ones(1), torch.full((1,), 2.0))")
    gdb("tbreak at::TensorBase::set_data")
    gdb("break at::TensorBase::variable_data")
    try:
        seen = []
        while "set_data" not in gdb.resume():  # It returns a tensor, so `this` comes second.
            seen.append(gdb.repr("this"))
    finally:
        gdb("delete $bpnum")
    assert [*dict.fromkeys(seen)] == ["tensor([2.])", "tensor([1.])"]
    assert gdb.repr("this") == gdb.repr("$rdi") == "tensor([1.])"
    assert gdb.repr("$rsi") == "tensor([2.])"


def test_this_says_why_it_cannot_be_had(gdb):
    gdb.start("torch.ones(3).flip(0)", at="at::native::flip")
    assert re.fullmatch(
        r"at::native::flip has no debug info, and it is not a method of a tensor; "
        r"these registers point to tensors: .*\$rsi.*",
        gdb("torch-tensor-repr this"),
    )
    assert gdb.repr("$rsi") == "tensor([1., 1., 1.])"
    gdb("up")
    assert "past a function's entry" in gdb("torch-tensor-repr this")
