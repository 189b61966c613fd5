from __future__ import annotations

import string
from typing import Any, Iterator

import gdb

from ...errors import Unavailable
from ...system import log
from ...tensors.summary import autograd_label, in_units, table
from ...tensors.tensor import Tensor
from ..data import sequences, tensors
from ..diagnosis import stacks
from ..gdbapi import output
from ..gdbapi.command import JSON, Call, command
from ..gdbapi.values import WrongType
from ..inferior import cuda, frames, lazy_symbols, python

_MOST_OF_A_LIST = 32


@command("torch-tensors", "", JSON)
def torch_tensors(call: Call) -> None:
    """List the tensors of the selected frame, and mark those that share storage.

    In a kernel it lists those of the launcher, and in the interpreter the Python frame's.

    Example: torch-tensors
    """
    with frames.selection_kept():
        title, found = _nearest_tensors()
    labels = _label_shared_storages(found)
    records = [_record(name, tensor, labels) for name, tensor in found.items()]
    header = ["name", "type", "device", "size", "strides", "autograd", "shares"]
    if records:
        text = f"{title}:\n{table([header, *map(_row, records)])}"
    else:
        text = f"no tensors in {title}"
    call.answer({"frame": title, "tensors": records}, text)
    if call.from_tty and not records and frames.selected().function() is None:
        output.note("this frame has no debug info; select one of yours")


def _label_shared_storages(found: dict[str, Tensor | str]) -> dict[int, str]:
    """A letter for each storage that several tensors use. After Z come A', B' and so on."""
    storages = [tensor.storage for tensor in found.values() if isinstance(tensor, Tensor)]
    shared = [at for at in dict.fromkeys(storages) if at and storages.count(at) > 1]
    labels = {}
    for number, storage in enumerate(shared):
        primes, letter = divmod(number, 26)
        labels[storage] = string.ascii_uppercase[letter] + "'" * primes
    return labels


def _nearest_tensors() -> tuple[str, dict[str, Tensor | str]]:
    """The title of the frame to list, and each of its tensors or the reason it cannot be read."""
    frame = frames.selected()
    if cuda.focus() and lazy_symbols.enter_host():
        candidates = [each for each in frames.outwards(gdb.newest_frame()) if each.function()]
        frame = next((each for each in candidates if any(_values(each))), frame)
        frame.select()
    found = {name: _decoded(value) for name, value in _values(frame)} if frame.is_valid() else {}
    if not found and not stacks.describe(frame, "c++").is_users:
        with log.expected(Unavailable):
            in_python = _python_tensors()
            if in_python:
                return in_python
    return frames.function_name(frame), found


def _values(frame: gdb.Frame) -> Iterator[tuple[str, gdb.Value]]:
    """The frame's tensor variables, and then the first items of its lists of tensors."""
    yield from tensors.in_frame(frame)
    for symbol in frames.symbols(frame):
        with log.expected(Unavailable, gdb.error):  # A list may be optimised out or corrupt.
            yield from _list_items(symbol, frame)


def _list_items(symbol: gdb.Symbol, frame: gdb.Frame) -> Iterator[tuple[str, gdb.Value]]:
    if symbol.type is None or "at::Tensor" not in str(symbol.type.strip_typedefs()):
        return
    if frames.not_reached(symbol, frame):
        return
    items = sequences.items_of(symbol.value(frame))
    if items:
        for index in range(min(items.length, _MOST_OF_A_LIST)):
            yield f"{symbol.name}[{index}]", items.at(index)


def _decoded(value: gdb.Value) -> Tensor | str:
    try:
        return tensors.from_value(value)
    except (Unavailable, WrongType, gdb.error) as error:
        return str(error)


def _python_tensors() -> tuple[str, dict[str, Tensor | str]] | None:
    """The tensors of the innermost Python function that has any, or else those of a module."""
    reader = python.objects()
    for namespace in sorted(python.namespaces(), key=lambda each: each.is_module):
        found: dict[str, Tensor | str] = {}
        for name, address in sorted(namespace.variables.items()):
            try:
                found[name] = tensors.at_impl(reader.tensor_impl(address))
            except Unavailable:  # Most variables are not tensors.
                continue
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
        "bytes": array.numel * array.dtype.size if array else None,
        "strides": list(array.strides) if array else None,
        "contiguous": array.is_contiguous if array else None,
        "requires_grad": tensor.requires_grad,
        "grad_fn": tensor.grad_fn,
        "shares": labels.get(tensor.storage),
    }


def _row(record: dict[str, Any]) -> list[str]:
    if "unavailable" in record:
        reason = record["unavailable"].partition(" (")[0][:40]
        return [record["name"], f"<{reason}>", "", "", "", "", ""]
    return [
        record["name"],
        f"{record['dtype']}{'' if record['shape'] is None else record['shape']}",
        record["device"],
        "" if record["bytes"] is None else in_units(record["bytes"]),
        "" if record["contiguous"] in (True, None) else str(record["strides"]),
        autograd_label(record["grad_fn"], record["requires_grad"]),
        record["shares"] or "",
    ]
