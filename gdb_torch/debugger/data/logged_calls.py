"""The calls in the agent's operator log, with their arguments as tensors."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace
from typing import Any, Iterator

import gdb

from ...errors import Unavailable
from ...failures import calls
from ...failures.calls import Argument, Call
from ...failures.stacks import PYTHON, Frame
from ...ipc import operator_log
from ...ipc.operator_log import LoggedTensor, Opaque, OperatorLog, Record
from ...system import libraries, log
from ...tensors import decode, dtypes, sparse
from ...tensors.array import DEVICE, HOST, Array
from ...tensors.pycode import PyCode
from ...tensors.tensor import DENSE, Tensor
from ..inferior import cuda, frames, layouts, memory, python, symbols

_THREAD_START = re.compile(r"/lib(c|pthread)[.-]|^$")
_SCOPE = "scope"  # The log's kind for what is neither an operator nor a node of autograd.
_ENGINE = "autograd::engine::evaluate_function: "
_TRITONS_OWN_KEYWORDS = ("warmup",)
_TAG_BITS = 3  # From Python 3.14 a frame keeps flags in the low bits of its code's address.


def open_log() -> OperatorLog | None:
    """The log, or None if the program has no agent."""
    address = symbols.address_of(operator_log.SYMBOL)
    return OperatorLog(memory.objects, address) if address else None


def running() -> list[Call]:
    """The calls that the selected thread, or a kernel's launcher, is inside, outermost first."""
    found = open_log()
    if found is None:
        return []
    pthread = python.pthread()
    records = found.running(pthread)
    if _is_openmp_worker():
        records = found.running_from_python(other_than=pthread) + records
    made = [to_call(found, record, is_running=True) for record in records]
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


def to_call(source: OperatorLog, record: Record, is_running: bool) -> Call:
    """The tensors of a running call are read as they are now. Others are as the log has them."""
    kind, name, overload, parameters = record.signature()
    if kind == _SCOPE:
        is_engines = name.startswith(_ENGINE)
        kind, name = (calls.AUTOGRAD, name[len(_ENGINE) :]) if is_engines else (calls.SCOPE, name)
    call = Call(
        name.replace("torch::autograd::", ""),
        kind,
        overload=overload,
        python=list(_python_frames(source, record)),
        is_captured=bool(record.header.is_captured),
    )
    for position, (keyword, value) in enumerate(record.arguments()):
        if kind == calls.TRITON and keyword in _TRITONS_OWN_KEYWORDS:
            continue
        unnamed = f"grads[{position}]" if kind == calls.AUTOGRAD else f"arg{position}"
        is_named = position < len(parameters) and parameters[position] != f"_{position}"
        label = keyword or (parameters[position] if is_named else unnamed)
        call.arguments += _arguments(label, value, is_running)
    if record.header.ordinal:
        call.arguments.append(Argument("replay", value=record.header.ordinal))
    return call


def _python_frames(source: OperatorLog, record: Record) -> Iterator[Frame]:
    code = PyCode(memory.objects, python.objects(), source.python_minor)
    for address, instruction in record.frames():
        with log.expected(Unavailable):  # The interpreter has frames of its own, with no code.
            place = code.place_of_frame(address & ~_TAG_BITS, instruction)
            if place.file != "<shim>":
                yield Frame(PYTHON, *place)


def _arguments(name: str, value: Any, is_running: bool) -> list[Argument]:
    """One argument, or several for a list of tensors and for a sparse tensor."""
    if isinstance(value, Opaque):
        return [Argument(name, value=value.description, is_known=False)]
    if isinstance(value, LoggedTensor):
        return _tensor_arguments(name, value, is_running)
    if isinstance(value, list) and any(isinstance(item, (LoggedTensor, Opaque)) for item in value):
        items = (_arguments(f"{name}[{at}]", item, is_running) for at, item in enumerate(value))
        return list(itertools.chain(*items))
    return [Argument(name, value=value)]


def _tensor_arguments(name: str, logged: LoggedTensor, is_running: bool) -> list[Argument]:
    try:
        tensor = _as_it_is(logged) if is_running else _as_logged(logged)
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
    return replace(_as_logged(logged), array=None, problem=problem)


def _as_logged(logged: LoggedTensor) -> Tensor:
    dtype_name = layouts.current().dtypes.get(logged.dtype)
    if not logged.storage or dtype_name is None:
        raise Unavailable("the log describes only plain, dense tensors")
    dtype = dtypes.named(dtype_name)
    tensor = Tensor(0, DENSE, dtype, logged.shape, logged.device, 0, None, "it has no elements")
    if not logged.address:
        return tensor
    space = HOST if logged.device == "cpu" else DEVICE
    array = Array(logged.address, space, dtype, logged.shape, logged.strides, logged.device)
    return replace(tensor, array=array, problem="")
