"""Collects the variables that may describe Gaussians from the selected frame and its callers."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Sequence

import gdb

from ...diagnosis import current_call, rasterizers
from ...errors import Error
from ...failures.calls import Call
from ...failures.evidence import Evidence
from ...program.program import Program
from ...splats import profiles, releases
from ...splats.profiles import Profile
from ...splats.scope import ABSENT, GRADIENT, Pointer, Problem, Scope, Stack, Variable
from ...system import binaries, log
from ...tensors import slicing
from ...tensors.array import HOST, Array
from ...tensors.tensor import UndefinedTensor
from ..data import in_place, numbers, tensors
from ..gdbapi import values
from ..inferior import cuda, debugged, frames, lazy_symbols, memory, process
from . import callers


def collect(
    known: dict[str, Profile], overrides: dict[str, str], calls: Sequence[Call] = ()
) -> Stack:
    """`overrides` has the expression that the user gave for each field that they named.

    `calls` are those behind the stop, if they are known already.
    """
    in_kernel = cuda.focus() is not None
    given = {role: (text, _given(text)) for role, text in overrides.items()}
    thread = _gpu_thread() if in_kernel else None
    with frames.selection_kept():
        found = _stack(frames.selected(), known, in_kernel)
        launch = _earlier_launch() if in_kernel else None
        if launch is not None:
            logged = rasterizers.from_log(list(calls) or launch, known)
            return Stack([*found, logged] if logged else found, given, thread, True)
        is_on_host = not in_kernel or lazy_symbols.enter_host()
        if in_kernel and is_on_host:
            found += _stack(gdb.newest_frame(), known, in_kernel=False)
        if is_on_host and not ("means" in given or _has_inputs(found, known)):
            in_python = callers.from_python(known)
            if in_python:
                found.append(in_python)
    # Without cuda-gdb, the copy that reads device memory waits for the kernels.
    return Stack(found, given, thread, in_kernel or process.launches_block() or not cuda.can_read())


def _earlier_launch() -> list[Call] | None:
    """The calls that launched the kernel, if the host has left them. Otherwise None."""
    with log.expected(Error):
        chain = current_call.find(debugged.current())
        return chain.calls if chain.has_host_moved_on else None
    return None


def as_evidence(program: Program, evidence: Evidence) -> dict[str, object] | None:
    """The scopes of the stop, for the splat explainer, if it is inside a known rasterizer."""
    known = profiles.load()
    stack = collect(known, {}, evidence.calls)
    signatures = [set(names) for profile in known.values() for names in profile.signature]
    for scope in stack.scopes:
        if scope.profile or any(names <= scope.variables.keys() for names in signatures):
            return stack.to_json()
    return rasterizers.as_evidence(program, evidence)


def _has_inputs(scopes: list[Scope], known: dict[str, Profile]) -> bool:
    names = {name for profile in known.values() for name in profile.names["means"]}
    host = (scope.variables for scope in scopes if not scope.in_kernel)
    return any(isinstance(found.get(name), (Array, Pointer)) for found in host for name in names)


def _given(text: str) -> Variable:
    text = in_place.unquoted(text)
    parts = slicing.subscript(text)
    is_slice = parts and (":" in parts[1] or "..." in parts[1])
    return in_place.resolve(text).elements() if is_slice else tensors.evaluate(text, _required)


def _required(value: gdb.Value) -> Variable:
    variable = describe(value)
    if variable is None:
        raise values.WrongType(value, "a tensor, a number or a pointer to numbers")
    return variable


def _gpu_thread() -> list[list[int]] | None:
    with log.expected(gdb.error):
        built_ins = map(gdb.parse_and_eval, ("blockIdx", "threadIdx", "blockDim"))
        return [[int(value[axis]) for axis in "xyz"] for value in built_ins]
    return None


def _stack(top: gdb.Frame, known: dict[str, Profile], in_kernel: bool) -> list[Scope]:
    found: list[Scope] = []
    names = profiles.variable_names(known)
    for frame in frames.outwards(top):
        function = frames.function_name(frame)
        if found and frames.is_interpreter(frame):  # The call began here.
            break
        if frame.function() is None:
            arguments = None if in_kernel else callers.from_registers(frame, known)
            found.append(arguments or Scope(function, in_kernel, False, {}))
            continue
        frame.select()  # cuda-gdb finds a variable in a register only in the selected frame.
        variables = _variables(frame, names)
        scope = Scope(function, in_kernel, True, variables)
        if variables:
            source = frame.function().symtab
            library = source.objfile.filename or ""
            scope = replace(
                scope,
                passed=_passed(frame),
                parameters=[symbol.name for symbol in frames.symbols(frame) if symbol.is_argument],
                release=releases.of_file(library) or releases.of_file(source.fullname()),
            )
        found.append(scope)
    return found


def _variables(frame: gdb.Frame, names: set[str]) -> dict[str, Variable]:
    """Those among `names`, which may be members, as in geomState.depths; gradients; and tensors."""
    paths: dict[str, list[str]] = {}
    for name in names:
        paths.setdefault(name.partition(".")[0], []).append(name)
    variables: dict[str, Variable] = {}
    is_entry = any(
        symbol.name == "means3D" and symbol.type and tensors.is_tensor_type(symbol.type)
        for symbol in frames.symbols(frame)
    )
    for symbol in frames.symbols(frame):
        is_tensor = symbol.is_argument and symbol.type and tensors.is_tensor_type(symbol.type)
        is_saved = is_entry and symbol.is_argument  # A fork's replay needs its numbers too.
        others = [symbol.name] if is_tensor or is_saved or GRADIENT.match(symbol.name) else []
        wanted = paths.pop(symbol.name, others)
        if not wanted or frames.not_reached(symbol, frame):
            continue
        for name in wanted:
            try:
                variable = _member(symbol.value(frame), name.partition(".")[2])
            except (Error, gdb.error) as error:
                variable = Problem(str(error))
            if variable is not None:
                variables[name] = variable
    return variables


def _member(value: gdb.Value, name: str) -> Variable | None:
    if not name:
        return describe(value)
    is_record = values.plain_type(value.type).code in values.RECORDS
    found = values.member(values.present(value), name) if is_record else None
    return None if found is None else describe(found)


def _passed(frame: gdb.Frame) -> str:
    """The whole statements of the frame's function that come before the running one."""
    function, here = frame.function(), frame.find_sal()
    if not (function and here.symtab and function.symtab.filename == here.symtab.filename):
        return ""
    path = here.symtab.fullname()
    with log.expected(OSError), open(path, errors="replace") as file:
        if not binaries.staleness(here.symtab.objfile.filename or "", path):
            text = "".join(file.readlines()[function.line - 1 : here.line - 1])
            return re.sub(r"//.*", "", text).partition("{")[2].rpartition(";")[0]
    return ""


def describe(value: gdb.Value) -> Variable | None:
    """A tensor, a pointer to numbers or a number; None for anything else."""
    if tensors.is_tensor_type(value.type):
        try:
            return tensors.from_value(value).elements()
        except UndefinedTensor:
            return ABSENT
    kind = values.plain_type(value.type)
    if kind.code == gdb.TYPE_CODE_BOOL and int(values.present(value)) not in (0, 1):
        return Problem("its register holds something else by now")
    if kind.code in (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM):
        return int(values.present(value))
    if kind.code == gdb.TYPE_CODE_FLT:
        return float(values.present(value))
    if kind.code == gdb.TYPE_CODE_PTR and (dtype := numbers.scalar(kind.target())):
        address = cuda.untagged(values.address(values.present(value)))
        return Pointer(address, memory.space_of(address) if address else HOST, dtype)
    return None
