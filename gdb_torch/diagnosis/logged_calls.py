"""The calls in the agent's operator log, with their arguments as tensors."""

from __future__ import annotations

import itertools
import struct
from dataclasses import replace
from functools import partial
from typing import Any, Callable

from ..agent import abi
from ..agent.operator_log import Copies, LoggedTensor, LoggedThrow, Opaque, OperatorLog, Record
from ..errors import Unavailable
from ..failures import calls
from ..failures.calls import Argument, Call
from ..failures.context import Rows
from ..program import regions
from ..program.program import Program
from ..system import libraries, log
from ..tensors import decode, dtypes, sparse
from ..tensors.array import DEVICE, HOST, Array
from ..tensors.tensor import DENSE, Tensor
from . import past, rasterizers

MAY_DIFFER = "its values may have changed since"
_CONTROL_BLOCK_BYTES = 2048
_SCOPE = "scope"  # The log's kind for what is neither an operator nor a node of autograd.
_ENGINE = "autograd::engine::evaluate_function: "
_TRITONS_OWN_KEYWORDS = ("warmup",)

TensorFinder = Callable[[Program, LoggedTensor], Tensor]  # It raises Unavailable if it cannot.


def open_log(program: Program) -> OperatorLog | None:
    """The log, or None if the program has no agent."""
    address = program.agent_symbol(abi.SYMBOL)
    return OperatorLog(program.objects, address) if address else None


def running(program: Program) -> list[Call]:
    """The calls that the selected thread, or a kernel's launcher, is inside, outermost first."""
    found = open_log(program)
    return to_running_calls(program, found, running_records(program, found)) if found else []


def to_running_calls(program: Program, source: OperatorLog, records: list[Record]) -> list[Call]:
    copies = source.copies_for(records)
    found = to_calls(program, source, records, partial(_as_it_is, copies=copies))
    for argument in (each for call in found for each in call.arguments) if copies else ():
        if argument.tensor:
            argument.tensor = _as_it_was_given(program, argument.tensor, copies)
    arguments = (each for call in found for each in call.arguments)
    past.add_histories(program, (each for each in arguments if each.tensor and each.tensor.address))
    return found


def _as_it_was_given(program: Program, tensor: Tensor, copies: Copies) -> Tensor:
    """The call may have overwritten its own indices. Otherwise they keep their true address."""
    array = tensor.array
    copy = copies.get((array.address, array.span)) if array and array.space == HOST else None
    if not (array and copy):
        return tensor
    with log.expected(Unavailable):
        if program.read(HOST, array.address, array.span) == program.read(HOST, copy, array.span):
            return tensor
    return replace(tensor, array=replace(array, address=copy))


def running_records(program: Program, source: OperatorLog) -> list[Record]:
    pthread = program.pthread()
    records = source.running(pthread)
    if _is_openmp_worker(program, pthread):
        return source.running_from_python(other_than=pthread) + records
    return records


def of_throw(program: Program, source: OperatorLog, throw: LoggedThrow) -> list[Call]:
    """The calls that an exception has left, with their tensors as they were when it was thrown."""
    found = to_calls(program, source, throw.calls, partial(_as_it_was, throw=throw))
    past.add_histories(program, (each for call in found for each in call.arguments), throw.number)
    return found


def to_calls(
    program: Program, source: OperatorLog, records: list[Record], find: TensorFinder
) -> list[Call]:
    """`records` are each inside the one before."""
    made = [_to_call(program, source, record, find) for record in records]
    for call, inner in zip(made, made[1:]):
        _pass_rows_on(call, inner)
    # The engine's scope around a node has the node's name, so one of the two is enough.
    return [
        call
        for call, inner in itertools.zip_longest(made, made[1:])
        if not (inner and inner.kind == calls.AUTOGRAD and inner.name == call.name)
    ]


def _pass_rows_on(call: Call, inner: Call) -> None:
    """The log does not note the samples in the steps of one of torch's operators."""
    by_storage = {each.tensor.storage: each.rows for each in call.arguments if each.tensor}
    for argument in inner.arguments:
        tensor, array = argument.tensor, argument.array
        if tensor and array and not argument.rows and (rows := by_storage.get(tensor.storage)):
            strides = [each * tensor.dtype.size for each in array.strides]
            argument.rows = replace(rows, offset=tensor.needed_bytes - array.span, strides=strides)


def _is_openmp_worker(program: Program, pthread: int) -> bool:
    """Such a thread does a share of an operator that another thread is inside.

    A thread's control block has the address of the function that it was started with.
    """
    if program.is_in_kernel():
        return False
    of_openmp = [each for each in program.mappings() if libraries.is_openmp(each.path)]
    with log.expected(Unavailable):
        block = program.objects.read(pthread, _CONTROL_BLOCK_BYTES)
        return any(regions.holding(of_openmp, word) for (word,) in struct.iter_unpack("<Q", block))
    return False


def _to_call(program: Program, source: OperatorLog, record: Record, find: TensorFinder) -> Call:
    kind, name, overload, _ = record.signature()
    if kind == _SCOPE:
        is_engines = name.startswith(_ENGINE)
        kind, name = (calls.AUTOGRAD, name[len(_ENGINE) :]) if is_engines else (calls.SCOPE, name)
    call = Call(
        name.replace("torch::autograd::", ""),
        kind,
        overload=overload,
        python=list(source.python_frames(record)),
        is_captured=bool(record.header.captured),
        node=record.header.node,
        run=record.header.run,
    )
    with log.expected(Unavailable):
        if known := past.of(program):
            call.past = known.call_at(abi.Event(record.header.place, record.header.step))
            call.python += known.lines_beyond(call.python, record.header.place)
    for position, (label, value) in enumerate(record.named_arguments()):
        if kind == calls.TRITON and label in _TRITONS_OWN_KEYWORDS:
            continue
        if kind == calls.AUTOGRAD:
            label = f"grads[{position}]"
        call.arguments += _arguments(program, label, value, find)
        if isinstance(value, LoggedTensor) and value.sample_layout and record.header.batch:
            strides = [each * value.width for each in value.strides]
            rows = Rows(record.header.batch, value.sample_layout, value.offset, strides)
            call.arguments[-1].rows = rows
    rasterizers.name_arguments(call)
    if record.header.ordinal and kind == calls.GRAPH:
        call.arguments.append(Argument("replay", value=record.header.ordinal))
    return call


def _arguments(program: Program, name: str, value: Any, find: TensorFinder) -> list[Argument]:
    """One argument, or several for a list of tensors and for a sparse tensor."""
    if isinstance(value, Opaque):
        return [Argument(name, value=value.description, is_known=False)]
    if isinstance(value, LoggedTensor):
        return _tensor_arguments(program, name, value, find)
    if isinstance(value, list) and any(isinstance(item, (LoggedTensor, Opaque)) for item in value):
        items = (_arguments(program, f"{name}[{at}]", item, find) for at, item in enumerate(value))
        return list(itertools.chain(*items))
    return [Argument(name, value=value)]


def _tensor_arguments(
    program: Program, name: str, logged: LoggedTensor, find: TensorFinder
) -> list[Argument]:
    try:
        tensor = find(program, logged)
    except Unavailable as error:
        return [Argument(name, value=f"unavailable: {error}", is_known=False)]
    found = [Argument(name, tensor)]
    if tensor.kind == "sparse":
        with log.expected(Unavailable):
            parts = sparse.parts(program.objects, program.layout(), tensor)
            found += [Argument(f"{name}.{part}", each) for part, each in parts.items()]
            is_coalesced = sparse.is_coalesced(program.objects, program.layout(), tensor)
            if is_coalesced is not None:
                found.append(Argument(f"{name}.is_coalesced", value=is_coalesced))
    return found


def _as_it_is(program: Program, logged: LoggedTensor, copies: Copies) -> Tensor:
    """A call may free an argument before it returns, and then another tensor may take its place."""
    layout = program.layout()
    if not logged.storage:
        return decode.decode(program.objects, layout, logged.impl)
    with log.expected(Unavailable):
        tensor = decode.decode(program.objects, layout, logged.impl)
        if tensor.storage == logged.storage:
            return tensor
    tensor = as_logged(program, logged)
    if tensor.array and (tensor.array.address, tensor.array.span) in copies:
        return tensor
    problem = "it has been freed, replaced or overwritten since the call began"
    return replace(tensor, array=None, problem=problem, needed_bytes=0)


def _as_it_was(program: Program, logged: LoggedTensor, throw: LoggedThrow) -> Tensor:
    """The agent has copied the small CPU tensors. Another is shown only if it is unchanged."""
    tensor = as_logged(program, logged) if logged.storage else None
    if tensor and tensor.array:
        copy = throw.copies.get((tensor.array.address, tensor.array.span))
        if copy and tensor.array.space == HOST:
            return replace(tensor, array=replace(tensor.array, address=copy))
    elif tensor:
        return tensor
    if throw.is_untouched:
        return _as_it_is(program, logged, {})
    problem = "other operators have run since the exception, and may have changed it"
    if tensor is None:
        raise Unavailable(problem)
    return replace(tensor, array=None, problem=problem, needed_bytes=0)


def as_logged(program: Program, logged: LoggedTensor) -> Tensor:
    """Its elements are whatever its memory holds now."""
    dtype_name = program.dtype_names.get(logged.dtype)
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


def without_values(program: Program, logged: LoggedTensor) -> Tensor:
    """For a call that has returned long ago. A tensor with no elements has none to lose."""
    tensor = as_logged(program, logged)
    if 0 in logged.shape:
        return tensor
    return replace(tensor, array=None, problem=MAY_DIFFER, needed_bytes=0)
