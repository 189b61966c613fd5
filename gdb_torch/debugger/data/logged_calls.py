"""The calls in the agent's operator log, with their arguments as tensors."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any, Callable

import gdb

from ...errors import Unavailable
from ...failures import calls
from ...failures.calls import Argument, Call
from ...ipc import operator_log
from ...ipc.operator_log import LoggedTensor, LoggedThrow, Opaque, OperatorLog, Record
from ...system import libraries, log
from ...tensors import decode, dtypes, sparse
from ...tensors.array import DEVICE, HOST, Array
from ...tensors.tensor import DENSE, Tensor
from ..inferior import cuda, frames, layouts, memory, process, python, symbols

_THREAD_START = re.compile(r"/lib(c|pthread)[.-]|^$")
_SCOPE = "scope"  # The log's kind for what is neither an operator nor a node of autograd.
_ENGINE = "autograd::engine::evaluate_function: "
_TRITONS_OWN_KEYWORDS = ("warmup",)

TensorFinder = Callable[[LoggedTensor], Tensor]  # It raises Unavailable if it cannot.


def address_in_agent(symbol: str) -> int | None:
    """None if the program has no agent. A search for a symbol that is missing is slow."""
    return symbols.address_of(symbol) if process.library("libgdb_torch_agent.so") else None


def open_log() -> OperatorLog | None:
    """The log, or None if the program has no agent."""
    address = address_in_agent(operator_log.SYMBOL)
    return OperatorLog(memory.objects, address) if address else None


def running() -> list[Call]:
    """The calls that the selected thread, or a kernel's launcher, is inside, outermost first."""
    found = open_log()
    return to_running_calls(found, running_records(found)) if found else []


def to_running_calls(source: OperatorLog, records: list[Record]) -> list[Call]:
    return to_calls(source, records, _as_it_is)


def running_records(source: OperatorLog) -> list[Record]:
    pthread = python.pthread()
    records = source.running(pthread)
    if _is_openmp_worker():
        return source.running_from_python(other_than=pthread) + records
    return records


def of_throw(source: OperatorLog, throw: LoggedThrow) -> list[Call]:
    """The calls that an exception has left, with their tensors as they were when it was thrown."""
    return to_calls(source, throw.calls, lambda logged: _as_it_was(logged, throw))


def to_calls(source: OperatorLog, records: list[Record], find: TensorFinder) -> list[Call]:
    """`records` are each inside the one before."""
    made = [_to_call(source, record, find) for record in records]
    # The engine's scope around a node has the node's name, so one of the two is enough.
    return [
        call
        for call, inner in itertools.zip_longest(made, made[1:])
        if not (inner and inner.kind == calls.AUTOGRAD and inner.name == call.name)
    ]


def _is_openmp_worker() -> bool:
    """Such a thread does a share of an operator that another thread is inside."""
    if cuda.focus():
        return False
    loaded_from = [
        gdb.solib_name(frame.pc()) or "" for frame in frames.outwards(gdb.newest_frame())
    ]
    outermost = next((path for path in reversed(loaded_from) if not _THREAD_START.search(path)), "")
    return libraries.is_openmp(outermost)


def _to_call(source: OperatorLog, record: Record, find: TensorFinder) -> Call:
    kind, name, overload, _ = record.signature()
    if kind == _SCOPE:
        is_engines = name.startswith(_ENGINE)
        kind, name = (calls.AUTOGRAD, name[len(_ENGINE) :]) if is_engines else (calls.SCOPE, name)
    call = Call(
        name.replace("torch::autograd::", ""),
        kind,
        overload=overload,
        python=list(source.python_frames(record)),
        is_captured=bool(record.header.is_captured),
    )
    for position, (label, value) in enumerate(record.named_arguments()):
        if kind == calls.TRITON and label in _TRITONS_OWN_KEYWORDS:
            continue
        if kind == calls.AUTOGRAD:
            label = f"grads[{position}]"
        call.arguments += _arguments(label, value, find)
    if record.header.ordinal:
        call.arguments.append(Argument("replay", value=record.header.ordinal))
    return call


def _arguments(name: str, value: Any, find: TensorFinder) -> list[Argument]:
    """One argument, or several for a list of tensors and for a sparse tensor."""
    if isinstance(value, Opaque):
        return [Argument(name, value=value.description, is_known=False)]
    if isinstance(value, LoggedTensor):
        return _tensor_arguments(name, value, find)
    if isinstance(value, list) and any(isinstance(item, (LoggedTensor, Opaque)) for item in value):
        items = (_arguments(f"{name}[{at}]", item, find) for at, item in enumerate(value))
        return list(itertools.chain(*items))
    return [Argument(name, value=value)]


def _tensor_arguments(name: str, logged: LoggedTensor, find: TensorFinder) -> list[Argument]:
    try:
        tensor = find(logged)
    except Unavailable as error:
        return [Argument(name, value=f"unavailable: {error}", is_known=False)]
    found = [Argument(name, tensor)]
    if tensor.kind == "sparse":
        with log.expected(Unavailable):
            parts = sparse.parts(memory.objects, layouts.current(), tensor)
            found += [Argument(f"{name}.{part}", each) for part, each in parts.items()]
            is_coalesced = sparse.is_coalesced(memory.objects, layouts.current(), tensor)
            if is_coalesced is not None:
                found.append(Argument(f"{name}.is_coalesced", value=is_coalesced))
    return found


def _as_it_is(logged: LoggedTensor) -> Tensor:
    """A call may free an argument before it returns, and then another tensor may take its place."""
    layout = layouts.current()
    if not logged.storage:
        return decode.decode(memory.objects, layout, logged.impl)
    with log.expected(Unavailable):
        tensor = decode.decode(memory.objects, layout, logged.impl)
        if tensor.storage == logged.storage:
            return tensor
    problem = "the call has freed or replaced it since it began"
    return replace(as_logged(logged), array=None, problem=problem, needed_bytes=0)


def _as_it_was(logged: LoggedTensor, throw: LoggedThrow) -> Tensor:
    """The agent has copied the small CPU tensors. Another is shown only if it is unchanged."""
    tensor = as_logged(logged) if logged.storage else None
    if tensor and tensor.array:
        copy = throw.copies.get((tensor.array.address, tensor.array.span))
        if copy and tensor.array.space == HOST:
            return replace(tensor, array=replace(tensor.array, address=copy))
    elif tensor:
        return tensor
    if throw.is_untouched:
        return _as_it_is(logged)
    problem = "other operators have run since the exception, and may have changed it"
    if tensor is None:
        raise Unavailable(problem)
    return replace(tensor, array=None, problem=problem, needed_bytes=0)


def as_logged(logged: LoggedTensor) -> Tensor:
    """Its elements are whatever its memory holds now."""
    dtype_name = layouts.current().dtypes.get(logged.dtype)
    if not logged.storage or dtype_name is None:
        raise Unavailable("the log describes only plain, dense tensors")
    dtype = dtypes.named(dtype_name)
    tensor = Tensor(0, DENSE, dtype, logged.shape, logged.device, 0, None, storage=logged.storage)
    space = HOST if logged.device == "cpu" else DEVICE
    array = Array(logged.address, space, dtype, logged.shape, logged.strides, logged.device)
    if not array.numel:
        return replace(tensor, array=array)
    if logged.is_lazy or not logged.device.startswith(("cpu", "cuda")):
        return replace(tensor, problem="its elements are not simply in its storage")
    return decode.in_storage(tensor, array, logged.data, logged.storage_bytes, logged.offset)


def without_values(logged: LoggedTensor) -> Tensor:
    """For a call that has returned long ago."""
    return replace(
        as_logged(logged), array=None, problem="its values may have changed since", needed_bytes=0
    )
