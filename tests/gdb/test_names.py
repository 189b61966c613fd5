"""A name, a quoted operand and an index mean what they would to the stopped code."""

import numpy as np
import pytest
import torch

from tests.support.debugger import Debugger

LIBC_NAMES = ["T", "R", "result", "data", "labels", "index", "step", "ret", "tid", "timezone"]


def test_python_variables_win_over_the_symbols_of_libc(gdb):
    gdb.start(f"""
        import gdb_torch
        globals().update({{name: torch.tensor([n]) for n, name in enumerate({LIBC_NAMES})}})
        gdb_torch.breakpoint()
        show(torch.ones(1))
    """)
    for _ in ("in libc", "in the user's C++"):
        assert [gdb.repr(name) for name in LIBC_NAMES] == [f"tensor([{n}])" for n in range(10)]
        gdb.resume()


def test_a_symbol_of_libc_is_never_shown_in_place_of_a_missing_name(gdb):
    gdb.start("show(torch.ones(3))")
    for operand in ("T", "result", "t[timezone]", "t[1 + optind]"):
        assert "tensor(" not in gdb(f"torch-tensor-repr {operand}")


def test_the_frames_own_variables_win_over_pythons(gdb):
    gdb.start("t, count = torch.zeros(3), 2; show(torch.arange(3))")
    assert (gdb.repr("t"), gdb.repr("t[count]")) == ("tensor([0, 1, 2])", "tensor(1)")


SCOPES = """
    import gdb_torch, types
    other = types.ModuleType("other")
    source = "def stop(): gdb_torch.breakpoint()"
    vars(other).update(gdb_torch=gdb_torch, shadowed=torch.tensor(1))
    exec(compile(source, "other.py", "exec"), vars(other))
    shadowed, hidden, captured, late = (torch.tensor(n) for n in (2, 3, 4, 5))

    def outer():
        hidden, captured, only_in_caller = torch.tensor(6), torch.tensor(7), torch.tensor(8)
        def inner():
            step, names, rows = 1, ["a"], torch.arange(6).view(3, 2)
            gdb_torch.breakpoint()
            late = captured
        inner()
        shadowed = torch.tensor(9)
        other.stop()
    outer()
"""


def test_python_scopes(gdb):
    gdb.start(SCOPES)
    assert gdb.repr("hidden") == "tensor(3)"  # The global, not the caller's local.
    assert gdb.repr("captured") == "tensor(7)"
    assert gdb.repr("only_in_caller") == "tensor(8)"
    assert gdb.repr("late") == "<late has no value yet in inner>"
    assert gdb.repr("rows[step + 1, step]") == "tensor(5)"
    assert gdb("torch-tensor-stats names") == "names is of type list, not a tensor"
    assert "names is of type list, not a number" in gdb("torch-tensor-repr rows[names]")
    gdb.resume()
    assert gdb.repr("shadowed") == "tensor(1)"  # The global of the stopped frame's own module.


QUOTED = {
    'max("t[0]")': 11,
    'numel("t")': 24,
    'numel("t[1]")': 12,
    'dim("t[1, 0]")': 1,
    'size("t[:, 1:]", 1)': 2,
    'stride("view[0]", 0)': 4,
    'item("t[1]", 2, 3)': 23,
    'max("ptr", 4)': 3,
    'mean("doubles")': 1,
    "max($operand)": 11,
    "max({1.5, 7.0, 2.0})": 7,
}


def test_quoted_operands_live_and_in_a_core(types_program, tmp_path):
    """Calls are allowed here, so the debugger could copy a string into the process."""

    def answers(gdb):
        gdb('set $operand = "t[0]"')
        return {call: float(gdb.print(f"$torch_{call}")) for call in QUOTED}

    with Debugger(types_program) as gdb:
        for command in ("break stop_here", "run", "up"):
            gdb(command)
        gdb("python gdb.events.inferior_call.connect(lambda _: print('a call was made'))")
        assert answers(gdb) == QUOTED
        for operand in ('"t[0, 1]"', "'t[0, 1]'", '"t[0]"[1]', '("t[0, 1]")'):
            assert gdb.json(f"torch-tensor-stats --json {operand}")["max"] == 7
        gdb("call (int) madvise((long) huge.data_ptr() & -4096, 1L << 30, 16)")  # MADV_DONTDUMP
        gdb(f"gcore {tmp_path}/core")
    with Debugger(types_program, tmp_path / "core") as gdb:
        gdb("up")
        assert answers(gdb) == QUOTED


T = torch.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("operand", "wanted"),
    [
        ("t[(0, 1)]", T[(0, 1)]),
        ("t[((1, 2, 3))]", T[1, 2, 3]),
        ("t[(1,)]", T[1]),
        ("t[()]", T[()]),
        ("t[(0), (1 + 1)]", T[0, 2]),
        ("t[(0, ...)]", T[0]),
        ("--shape (2,3) ptr", T.flatten()[:6].view(2, 3)),
    ],
)
def test_a_tuple_is_read_as_in_python(types, operand, wanted):
    assert types.json(f"torch-tensor-repr --json {operand}")["repr"] == repr(wanted)


@pytest.mark.parametrize("operand", ["t[(0, 1), :]", "t[[1, 0]]", "t[0, (1, 2)]"])
def test_a_list_of_indices_is_read_as_in_python(types, operand):
    assert types.repr(operand) == repr(eval(operand, {"t": torch.arange(24.0).view(2, 3, 4)}))


def test_a_list_is_refused_rather_than_cut_to_its_last_item(types):
    assert " is a list" in types("torch-tensor-repr t[:(0, 1)]")
    for operand in ("t, other", "(t, other)"):
        assert "is of type tuple, not a tensor" in types(f"torch-tensor-stats {operand}")


def float4_values(packed):
    """By the OCP microscaling specification: a sign, two exponent bits and one mantissa bit."""
    codes = np.stack([packed & 15, packed >> 4], axis=-1).astype(int)
    exponent, mantissa = codes >> 1 & 3, codes & 1
    magnitude = np.where(exponent, 2.0 ** (exponent - 1) * (1 + mantissa / 2), mantissa / 2)
    return np.where(codes & 8, -magnitude, magnitude)


def test_packed_float4_is_unpacked(gdb):
    gdb.start("""
        packed = torch.arange(33, 243, dtype=torch.uint8).view(14, 15)
        changed = packed.clone(); changed[2, 3] ^= 0x80
        show(*(each.view(torch.float4_e2m1fn_x2) for each in (packed, changed)))
    """)
    values = float4_values(np.arange(33, 243).reshape(14, 15))
    found = gdb.json("torch-tensor-stats --json --dim -1 t")
    assert (found["min"], found["max"], found["finite"]) == (-6, 6, 420)
    assert (found["mean"], found["std"]) == pytest.approx((values.mean(), values.std(ddof=1)))
    assert [row["mean"] for row in found["along"]] == pytest.approx(values.mean(axis=(0, 2)))
    assert gdb.print("t").startswith("Tensor float4_e2m1fn_x2[14, 15] cpu {(0.5, 1), (1, 1), ")
    assert float(gdb.print('$torch_max("t[0, :2]")')) == values[0, :2].max()
    differences = gdb.json("torch-tensor-diff --json t all[1]")
    assert (differences["worst_index"], differences["max_abs"]) == ([2, 3, 1], 2 * values[2, 3, 1])
    for command in ("print $torch_item(t, 0, 0)", "torch-tensor-show --terminal t"):
        assert "holds two numbers" in gdb(command)
