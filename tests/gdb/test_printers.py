"""The printers, the xmethods and the convenience functions."""

import math
import re

import pytest
import torch

from tests.support.debugger import Debugger

OTHER = "Tensor int64[3] cpu {0, 1, 2}"
T = "float32[2, 3, 4] cpu {0, 1, 2, 3, 4, 5, ...}"
PRINTED = {
    "sizes": "[2, 3, 4]",
    "sym_sizes": "[2, 3, 4]",
    "maybe_sizes": "[2, 3, 4]",
    "sym": "-7",
    "real": "0.1",
    "whole": "-3",
    "truth": "True",
    "complex": "1-2j",
    "type": "torch.bfloat16",
    "device": "cuda:1",
    "host": "cpu",
    "options": "TensorOptions(dtype=torch.float16, device=cuda:1, requires_grad=True)",
    "keys": "DispatchKeySet(CPU, Conjugate)",
    "small": "[4, 5, 6]",
    "list": "List of 2 = {7, 8}",
    "tensor_list": f"ArrayRef of 2 = {{{OTHER}, Tensor {T}}}",
    "any_list": f"IListRef of 2 = {{{OTHER}, Tensor {T}}}",
    "indices": f"List of 2 = {{{OTHER}, None}}",
    "none": "None",
    "number": "2.5",
    "text": r'"a\"b"',
    "boxed": OTHER,
    "boxed_list": "List of 2 = {7, 8}",
    "on": "cuda:1",
    "pair": "Tuple of 2 = {1, true}",
    "five": "Tuple of 5 = {1, 2, 3, 4, 5}",
    "accessor": "TensorAccessor float32[4, 3, 2] cpu {0, 12, 4, 16, 8, 20, ...}",
    "packed": f"PackedTensorAccessor {T}",
    "half": "0.099976",
    "brain": "-3.5",
    **({"eighth": "1.25"} if hasattr(torch, "float8_e5m2") else {}),
    "z": "0.5+2j",
}


@pytest.mark.parametrize("name", PRINTED)
def test_each_type(types, name):
    assert types.print(name) == PRINTED[name]


def test_types_whose_text_varies(types):
    assert re.fullmatch(r"Storage of 24 bytes on cpu at 0x\w+ \{0, .*", types.print("storage"))
    assert 'c10::IndexError("Dimension out of range' in types.print("error")
    assert OTHER in types.print("tensors") and "torch.int64" in types.print("maybe_type")
    assert re.search("nullopt|no contained value", types.print("no_type"))


def test_print_elements_is_honoured(types):
    shown = [
        types(f"with print elements 2 -- output {name}") for name in ("sizes", "five", "packed")
    ]
    assert shown[:2] == ["[2, 3, ...]", "Tuple of 5 = {1, 2...}"] and shown[2].endswith(
        "{0, 1, ...}"
    )


def test_each_printer_can_be_disabled_alone(types):
    types("disable pretty-printer global gdb-torch;Device")
    shown = types.print("device"), types.print("type")
    types("enable pretty-printer global gdb-torch;Device")
    assert "index_ = 1" in shown[0] and shown[1] == "torch.bfloat16"


@pytest.mark.parametrize("address", ["0", "8", "&t", "ptr", "&grid", "&text"])
def test_garbage_never_raises(types, address):
    for name in [*PRINTED, "storage", "error"]:
        assert types(f"print *(typeof({name})*){address}".replace("typeof(error)", "c10::Error"))


def test_a_python_object_that_is_a_tensor(gdb):
    gdb.start("t = torch.ones(2); call('python_objects', id(t), id(sys))")
    assert gdb.print("tensor").endswith("Tensor float32[2] cpu {1, 1}")
    assert "Tensor" not in gdb.print("other")
    assert gdb.repr("tensor[1:]") == "tensor([1.])"


def test_xmethods_need_no_call(types):
    wanted = {
        "t.size(0)": 2,
        "t.size(-1)": 4,
        "view.dim()": 3,
        "t.numel()": 24,
        "view.stride(2)": 12,
    }
    assert {call: int(types.print(call)) for call in wanted} == wanted
    assert "there is no dimension 3" in types("print t.size(3)")


@pytest.mark.parametrize(
    ("call", "value"),
    [
        ("numel(t)", 24),
        ("dim(accessor)", 3),
        ("size(view, -1)", 2),
        ("stride(view, 1)", 4),
        ("max(t)", 23),
        ('min("t[1, :, 2:]")', 14),
        ("mean(ptr, P)", 3.5),
        ("item(t, 1, 0, -1)", 15),
        ("has_nan(t)", 0),
        ("all_finite(points, 2)", 1),
    ],
)
def test_convenience_functions(types, call, value):
    assert float(types.print(f"$torch_{call}")) == value


@pytest.mark.parametrize("call", ["size(t)", "size(t, 9)", "max(ptr)", "max(3)", "item(t, 0)"])
def test_a_mistaken_call_gets_a_message(types, call):
    assert f"$torch_{call.partition('(')[0]}: " in types(f"print $torch_{call}")


def test_conditions(types_program):
    with Debugger(types_program) as gdb:
        gdb("break in_round if $torch_has_inf(x) && $torch_size(x, 2) == 2")
        gdb("run")
        assert gdb.print("round") == "2" and float(gdb.print("$torch_max(data, 12)")) == math.inf
        assert "exited normally" in gdb("continue")
