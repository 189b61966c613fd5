from __future__ import annotations

import re
import string
from collections import defaultdict
from typing import Any, Iterator, NamedTuple

import gdb

from ...cpython.pysearch import Place, Search
from ...errors import Unavailable
from ...failures import stacks
from ...program.interpreter import Namespace
from ...system import log
from ...system.deadline import Deadline
from ...tensors.summary import autograd_label, in_units, table
from ...tensors.tensor import Tensor, from_array
from ..data import arguments, numbers, sequences, tensors
from ..diagnosis.stops import Kind
from ..gdbapi import output, values
from ..gdbapi.command import JSON, Call, command
from ..gdbapi.values import WrongType
from ..inferior import cuda, debugged, frames, lazy_symbols, python
from ..session.state import Session

_MOST_OF_A_LIST, _MOST_OF_A_VARIABLE = 32, 12
_SECONDS_FOR_SEARCH = 2
_NAMES_A_TENSOR = re.compile(r"(at|stable|ffi)::Tensor|AtenTensor")
_HEADER = ["name", "type", "device", "size", "strides", "autograd", "shares"]


class _Listing(NamedTuple):
    title: str
    tensors: dict[str, Tensor | str]  # In place of one that cannot be read is the reason.
    omitted: int = 0


@command("torch-tensors", "", JSON)
def torch_tensors(call: Call) -> None:
    """List the tensors of the selected frame and of the Python frame, and mark shared storage.

    It includes accessors, and the first tensors in each list, dict and object. In a kernel it adds
    those of the launcher, and at a failure those of the failing call.
    Each is listed under a name that the tensor commands take.

    Example: torch-tensors
    """
    with frames.selection_kept():
        selected = frames.function_name(frames.selected())
        found = (*_compiled_listings(), _kernel_listing(), _python_listing())
        failing = _failing_call_listing()
        listings = [each for each in (failing, *found) if each.tensors]
    labels = _label_shared_storages([each for one in listings for each in one.tensors.values()])
    described, parts = [], []
    for title, listed, omitted in listings:
        records = [_record(name, tensor, labels) for name, tensor in listed.items()]
        described.append({"frame": title, "tensors": records, "omitted": omitted})
        parts.append(f"{title}:\n{table([_HEADER, *map(_row, records)])}")
        if omitted:
            parts[-1] += f"\n  ... and {omitted:,} more inside those; torch-memory counts them all"
    of_call = described.pop(0) if failing.tensors else None
    text = "\n\n".join(parts) or f"no tensors in {selected}"
    call.answer({"call": of_call, "frames": described}, text)
    if call.from_tty and not listings and frames.selected().function() is None:
        output.note("this frame has no debug info; select one of yours")


def _label_shared_storages(found: list[Tensor | str]) -> dict[int, str]:
    """A letter for each storage that several tensors use. After Z come A', B' and so on."""
    storages = [tensor.storage for tensor in found if isinstance(tensor, Tensor)]
    shared = [at for at in dict.fromkeys(storages) if at and storages.count(at) > 1]
    labels = {}
    for number, storage in enumerate(shared):
        primes, letter = divmod(number, 26)
        labels[storage] = string.ascii_uppercase[letter] + "'" * primes
    return labels


def _failing_call_listing() -> _Listing:
    """It is left out once the user has selected a Python frame."""
    stop = Session.current().classify()
    has_failed = stop.is_failure or stop.kind is Kind.THROW
    if has_failed and python.selected_level() is None:
        for failing in arguments.running_calls():
            found = {f"call.{each.name}": each.tensor for each in failing.arguments if each.tensor}
            if found:
                return _Listing(f"the call of {failing.name}", dict(found))
    return _Listing("", {})


def _compiled_listings() -> Iterator[_Listing]:
    """That of the selected frame and, from a kernel, that of the first launching frame with any."""
    yield _compiled_listing(frames.selected())
    if cuda.focus() and lazy_symbols.enter_host():
        for frame in frames.outwards(gdb.newest_frame()):
            if frame.function() and any(_values(frame)):
                frame.select()
                yield _compiled_listing(frame)
                return


def _compiled_listing(frame: gdb.Frame) -> _Listing:
    found = {name: _decoded(value) for name, value in _values(frame)}
    for symbol in frames.symbols(frame):
        is_accessor = symbol.type is not None and numbers.is_accessor(symbol.type)
        if is_accessor and not frames.not_reached(symbol, frame):
            found.setdefault(symbol.name, _from_accessor(symbol, frame))
    return _Listing(frames.function_name(frame), found)


def _from_accessor(symbol: gdb.Symbol, frame: gdb.Frame) -> Tensor | str:
    try:
        return from_array(numbers.array_from_accessor(values.present(symbol.value(frame))))
    except (Unavailable, gdb.error) as error:
        return str(error)


def _values(frame: gdb.Frame) -> Iterator[tuple[str, gdb.Value]]:
    """The frame's tensor variables, and then the first items of its lists of tensors."""
    yield from tensors.in_frame(frame)
    for symbol in frames.symbols(frame):
        with log.expected(Unavailable, gdb.error):  # A list may be optimised out or corrupt.
            yield from _list_items(symbol, frame)


def _list_items(symbol: gdb.Symbol, frame: gdb.Frame) -> Iterator[tuple[str, gdb.Value]]:
    if symbol.type is None or not _NAMES_A_TENSOR.search(str(symbol.type.strip_typedefs())):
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


def _kernel_listing() -> _Listing:
    """In a kernel of torch.compile's, those of its arguments that the user has names for."""
    program = debugged.current()
    with log.expected(Unavailable, gdb.error):
        stack = program.python.places_of(program.python.running_frames()[:1])
        if any(stacks.is_generated(frame.file) for frame in stack):
            from ...diagnosis import generated_code  # It would slow the debugger's start.

            if running := generated_code.running_launch(program):
                run, launch = running
                named = [each for each in launch.inputs(run) if each.variable]
                found = {each.variable: each.tensor or "" for each in named}
                return _Listing(f"{launch.kernel or 'a call'}, in {run.title}", dict(found))
    return _Listing("", {})


def _python_listing() -> _Listing:
    """That of the selected frame, or of the user's innermost function or module that has any.

    A library's function comes last. It has the tensors if the program itself is installed.
    """
    with log.expected(Unavailable, gdb.error):
        if python.selected_level() is not None:
            return _namespace_listing(python.selected_namespace())
        namespaces = [each for each in python.namespaces() if each.is_users or not each.is_module]
        for namespace in sorted(namespaces, key=lambda each: (not each.is_users, each.is_module)):
            listing = _namespace_listing(namespace)
            if listing.tensors:
                return listing
    return _Listing("Python", {})


def _namespace_listing(namespace: Namespace) -> _Listing:
    variables = [
        Place(address, name, namespace.title)
        for name, address in sorted(namespace.variables.items())
        if address and name.isidentifier() and not name.startswith("__")
    ]
    reader = debugged.current().python.caching_objects()
    impls: dict[str, list[tuple[str, int]]] = defaultdict(list)  # By the variable's name.
    for place, impl in Search(reader, Deadline(_SECONDS_FOR_SEARCH)).tensors(variables):
        if "[<" not in place.path:  # Such an item has no path that could be typed.
            impls[place.lineage[0].step].append((place.path, impl))
    found: dict[str, Tensor | str] = {}
    omitted = 0
    for name in sorted(impls):
        for path, impl in impls[name][:_MOST_OF_A_VARIABLE]:
            try:
                found[path] = tensors.at_impl(impl)
            except Unavailable as error:
                found[path] = str(error)
        omitted += len(impls[name][_MOST_OF_A_VARIABLE:])
    return _Listing(f"{namespace.title} (Python)", found, omitted)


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
        "requires_grad": None
        if name.startswith("call.") and tensor.is_from_log
        else tensor.requires_grad,
        "grad_fn": tensor.grad_fn,
        "shares": labels.get(tensor.storage),
    }


def _row(record: dict[str, Any]) -> list[str]:
    if "unavailable" in record:
        reason = record["unavailable"].partition(" (")[0][:40]
        return [record["name"], f"<{reason}>", "", "", "", "", ""]
    requires_grad = record["requires_grad"]
    return [
        record["name"],
        f"{record['dtype']}{'' if record['shape'] is None else record['shape']}",
        record["device"],
        "" if record["bytes"] is None else in_units(record["bytes"]),
        "" if record["contiguous"] in (True, None) else str(record["strides"]),
        "not logged" if requires_grad is None else autograd_label(record["grad_fn"], requires_grad),
        record["shares"] or "",
    ]
