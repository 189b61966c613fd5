"""Names the operator of a failure, and summarises its arguments."""

from __future__ import annotations

import re
from dataclasses import replace

from ..agent import abi
from ..errors import Error, Unavailable
from ..failures import calls
from ..failures.calls import Argument, Call, Operator, Shown
from ..failures.context import ATTRIBUTE
from ..failures.evidence import Evidence
from ..failures.failure import Failure
from ..failures.stacks import PYTHON, Frame
from ..ipc import protocol
from ..program.program import Program
from ..system import log
from ..tensors.array import Array
from ..tensors.tensor import Tensor
from . import current_call, modules, pictures, python_values

_ON_THE_STACK = {
    calls.OPERATOR: re.compile(r"(at::_ops::\w+)::(call|redispatch)$"),
    calls.AUTOGRAD: re.compile(r"torch::autograd::generated::(\w+)::apply$"),
}
_DYNAMOS_RANGE = "Torch-Compiled Region"  # It is also around what runs eagerly at a graph break.
_LARGEST_COMPARED = 8 << 20
_NO_LOG = 'its arguments are unavailable: only "gdb-torch run" logs them, in a Python program'
_NOT_LOGGED = "its arguments are unavailable: they could not be found in the operator log"


def name_arguments(program: Program, failure: Failure, evidence: Evidence) -> None:
    """Give the calls' tensors the names that the user has for them."""
    name_parameters(program, evidence.variables)
    if not evidence.calls:
        return
    users = _users_variables(program)
    line = _users_line(failure)
    for call in evidence.calls:
        # An operator that is written in Python has lines of its own, whose names say little.
        is_its_line = line is None or call.called_at is None or call.called_at.place == line.place
        known = [*evidence.variables, *users] if is_its_line or evidence.calls_note else users
        for argument in call.arguments:
            if argument.tensor:
                argument.variable = _name_among(known, argument.tensor)
        name_copies(program, call.arguments, evidence.variables)
        name_parameters(program, call.arguments, call.past.context.module if call.past else "")


def name_variables(program: Program, arguments: list[Argument]) -> None:
    """Give live tensors the names that they have in the user's frames and modules."""
    users = _users_variables(program)
    for argument in arguments:
        if argument.tensor:
            argument.variable = _name_among(users, argument.tensor)
    name_parameters(program, arguments)


def name_copies(program: Program, arguments: list[Argument], on_line: list[Argument]) -> None:
    """One with no name may be a copy of a tensor that the user's line mentions."""
    for argument in arguments:
        if argument.array and not argument.variable:
            argument.variable = _original_of(program, argument.array, on_line)
            argument.is_copy = bool(argument.variable)


def name_parameters(program: Program, arguments: list[Argument], running: str = "") -> None:
    """A parameter or a buffer is known by its path from the whole model, whatever else holds it."""
    for argument in arguments:
        held = (
            modules.of(program).parameter_of(argument.tensor, running) if argument.tensor else None
        )
        argument.parameter = held
        if held and not held.is_view and (held.kind != ATTRIBUTE or not argument.variable):
            argument.variable, argument.is_copy = held.name, False


def _users_variables(program: Program) -> list[Argument]:
    found = []
    with log.expected(Unavailable):
        reader = program.python.objects
        for namespace in program.python.namespaces():
            for name, address in namespace.variables.items() if namespace.is_users else ():
                try:
                    impl = reader.tensor_impl(address)
                    found.append(Argument(name, python_values.tensor_at(program, impl)))
                except Unavailable:  # Most variables are not tensors.
                    continue
    return found


def _name_among(variables: list[Argument], tensor: Tensor) -> str:
    """A tensor of an earlier call has no address of its own, so it is known by its place."""
    for variable in variables:
        assert variable.tensor
        if tensor.address and tensor.address == variable.tensor.address:
            return variable.name
        if tensor.needed_bytes and _place_of(tensor) == _place_of(variable.tensor):
            return variable.name
    return ""


def _place_of(tensor: Tensor) -> object:
    strides = tensor.array.strides if tensor.array else None
    in_storage = (tensor.storage, tensor.storage_address, tensor.needed_bytes)
    return in_storage, tensor.dtype, tensor.shape, strides


def _original_of(program: Program, array: Array, variables: list[Argument]) -> str:
    """The line's one tensor on another device with the same bytes, as `x` has for `x.cuda()`."""
    if not (array.is_contiguous and array.numel > 1 and array.span <= _LARGEST_COMPARED):
        return ""
    names = []
    for variable in variables:
        other = variable.array
        if other is None or other.device == array.device or not other.is_contiguous:
            continue
        if (other.dtype, other.shape) == (array.dtype, array.shape):
            with log.expected(Unavailable):
                contents = (each.fetch(program.read, 0, each.numel) for each in (array, other))
                if len(set(contents)) == 1:
                    names.append(variable.name)
    return names[0] if len(names) == 1 else ""


def presented(
    program: Program, failure: Failure, evidence: Evidence, with_statistics: bool
) -> Failure:
    """The failure with its operator and its variables. Call this once it has its findings."""
    position = _choose(evidence.calls, failure)
    call = None if position is None else evidence.calls[position]
    arguments = call.arguments if call else []
    named = {argument.variable for argument in arguments if argument.variable}
    variables = [each for each in evidence.variables if not named & {each.name, each.variable}]
    shown = show(program, [*arguments, *variables], with_statistics)
    arrays = {each.label: argument.array for each, argument in zip(shown, (*arguments, *variables))}
    drawn = pictures.draw(program, arrays) if with_statistics else {}
    operator = None
    if position is not None:
        operator = _from_log(failure, evidence, position, shown[: len(arguments)])
    elif not evidence.calls_note and current_call.is_host_at_launch(program):
        operator = _from_stack(program, failure)
    return replace(
        failure,
        operator=operator,
        variables=shown[len(arguments) :],
        pictures={**failure.pictures, **drawn},
    )


def _from_log(failure: Failure, evidence: Evidence, position: int, shown: list[Shown]) -> Operator:
    call = evidence.calls[position]
    # A thread that runs none of the user's lines may pass its exception on to one that does.
    is_whole_thread = any(frame.function == "_bootstrap" for frame in call.python[-1:])
    is_elsewhere = evidence.calls_note or is_whole_thread
    callers = [each.name for each in evidence.calls[:position]]
    return Operator(
        name=call.name,
        kind=call.kind,
        overload=call.overload,
        called_at=call.called_at or (None if is_elsewhere else _users_line(failure)),
        arguments=shown,
        callers=[each for each in callers if not each.startswith(_DYNAMOS_RANGE)],
        callees=[each.name for each in evidence.calls[position + 1 :]],
        note=evidence.calls_note,
    )


def _choose(chain: list[Call], failure: Failure) -> int | None:
    """The position of the call that a finding is about, or else of the one that Python began."""
    names = [call.name for call in chain]
    for finding in failure.findings:
        if finding.operator in names:
            return names.index(finding.operator)
    for position, call in enumerate(chain):
        is_last_from_python = call.python[:1] == chain[-1].python[:1]
        if is_last_from_python and (call.kind != calls.SCOPE or call is chain[-1]):
            return position
    return None


def _users_line(failure: Failure) -> Frame | None:
    return next((frame for frame in failure.python if frame.is_users), None)


def _from_stack(program: Program, failure: Failure) -> Operator | None:
    """Without the log, the dispatcher's frames still give the name of one of torch's operators."""
    has_log = program.agent_symbol(abi.SYMBOL)
    found, note = None, _NOT_LOGGED if has_log else _NO_LOG
    for frame in failure.stack:
        if frame.language == PYTHON:
            break
        for kind, pattern in _ON_THE_STACK.items():
            if match := pattern.match(frame.function):
                found = Operator(match.group(1), kind, called_at=_users_line(failure), note=note)
    return found


def show(program: Program, arguments: list[Argument], with_statistics: bool) -> list[Shown]:
    statistics = [""] * len(arguments)
    if with_statistics and any(argument.array for argument in arguments):
        arrays = [argument.array.to_json() if argument.array else None for argument in arguments]
        with log.expected(Error):  # With no worker there are only dtypes and shapes.
            statistics = program.ask(protocol.SummariseArrays(arrays))
    shown = []
    for argument, figures in zip(arguments, statistics):
        if argument.tensor and argument.tensor.kind == "dense" and argument.array is None:
            figures = argument.tensor.problem
        each = Shown.from_argument(argument, figures)
        if argument.name == "dtype" and isinstance(argument.value, int):
            with log.expected(Unavailable):
                each.summary = program.layout().dtypes.get(argument.value, each.summary)
        shown.append(each)
    return shown
