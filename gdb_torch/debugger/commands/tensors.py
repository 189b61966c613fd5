from __future__ import annotations

import string
from contextlib import suppress
from typing import Any, Iterator

import gdb

from ...errors import Error
from ...tensors.summary import in_units, table
from ...tensors.tensor import Tensor
from ..data import sequences, tensors
from ..diagnosis import stacks
from ..gdbapi import output
from ..gdbapi.command import JSON, Call, command
from ..inferior import cuda, frames, lazy_symbols, python

_MOST_OF_A_LIST = 32


@command("torch-tensors", "", JSON)
def torch_tensors(call: Call) -> None:
    """List the tensors of the selected frame, and mark those that share storage.

    In a kernel it lists those of the launcher, and in the interpreter the Python frame's.

    Example: torch-tensors
    """
    with frames.selection_kept():
        title, found = _nearest()
    storages = [tensor.storage for tensor in found.values() if isinstance(tensor, Tensor)]
    shared = [at for at in dict.fromkeys(storages) if at and storages.count(at) > 1]
    labels = {at: string.ascii_uppercase[n % 26] + "'" * (n // 26) for n, at in enumerate(shared)}
    records = [_record(name, tensor, labels) for name, tensor in found.items()]
    header = ["name", "type", "device", "size", "strides", "autograd", "shares"]
    text = (
        f"{title}:\n{table([header, *map(_row, records)])}" if records else f"no tensors in {title}"
    )
    call.answer({"frame": title, "tensors": records}, text)
    if call.from_tty and not records and frames.selected().function() is None:
        output.note("this frame has no debug info; select one of yours")


def _nearest() -> tuple[str, dict[str, Tensor | str]]:
    frame = frames.selected()
    if cuda.focus() and lazy_symbols.enter_host():
        candidates = [each for each in frames.outwards(gdb.newest_frame()) if each.function()]
        frame = next((each for each in candidates if any(_values(each))), frame)
        frame.select()
    found = {name: _decoded(value) for name, value in _values(frame)} if frame.is_valid() else {}
    if not found and not stacks.describe(frame, "c++").is_users:
        with suppress(Error):
            return _of_python() or (frames.function_name(frame), {})
    return frames.function_name(frame), found


def _values(frame: gdb.Frame) -> Iterator[tuple[str, gdb.Value]]:
    yield from tensors.in_frame(frame)
    for symbol in frames.symbols(frame):
        with suppress(Error, gdb.error):
            if "at::Tensor" in str(
                symbol.type and symbol.type.strip_typedefs()
            ) and not frames.not_reached(symbol, frame):
                items = sequences.items_of(symbol.value(frame))
                for n in range(min(items.length, _MOST_OF_A_LIST) if items else 0):
                    assert items
                    yield f"{symbol.name}[{n}]", items.at(n)


def _decoded(value: gdb.Value) -> Tensor | str:
    try:
        return tensors.from_value(value)
    except (Error, gdb.error) as error:
        return str(error)


def _of_python() -> tuple[str, dict[str, Tensor | str]] | None:
    """Of the innermost function that has any, or else of a module."""
    reader = python.objects()
    for namespace in sorted(python.namespaces(), key=lambda each: each.is_module):
        found: dict[str, Tensor | str] = {}
        for name, address in sorted(namespace.variables.items()):
            with suppress(Error):
                found[name] = tensors.at_impl(reader.tensor_impl(address))
        if found:
            return f"{namespace.title} (Python)", found
    return None


def _record(name: str, tensor: Tensor | str, labels: dict[int, str]) -> dict[str, Any]:
    if isinstance(tensor, str):
        return {"name": name, "unavailable": tensor}
    array = tensor.array
    return {
        "name": name,
        "dtype": tensor.dtype.name,
        "shape": None if tensor.shape is None else list(tensor.shape),
        "device": tensor.device,
        "bytes": array and array.numel * array.dtype.size,
        "strides": array and list(array.strides),
        "contiguous": array and array.is_contiguous,
        "requires_grad": tensor.requires_grad,
        "grad_fn": tensor.grad_fn,
        "shares": labels.get(tensor.storage),
    }


def _row(record: dict[str, Any]) -> list[str]:
    if "unavailable" in record:
        return [record["name"], f"<{record['unavailable'].partition(' (')[0][:40]}>", *[""] * 5]
    return [
        record["name"],
        f"{record['dtype']}{'' if record['shape'] is None else record['shape']}",
        record["device"],
        "" if record["bytes"] is None else in_units(record["bytes"]),
        "" if record["contiguous"] in (True, None) else str(record["strides"]),
        record["grad_fn"] or "requires_grad" * record["requires_grad"],
        record["shares"] or "",
    ]
