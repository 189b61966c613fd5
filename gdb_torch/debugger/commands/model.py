from __future__ import annotations

from typing import Any

from ...cpython import pypaths
from ...cpython.pycontainers import PyRef
from ...errors import Error
from ...system.wording import listed, plural
from ...tensors.summary import short, table
from ..data import tensors
from ..gdbapi.command import JSON, Call, command
from ..inferior import debugged, frames, memory, worker

_HEADER = ["name", "type", "device", "range", "grad norm", "optimiser"]


@command("torch-model", "[EXP]", JSON)
def torch_model(call: Call) -> None:
    """List a module's parameters, with their ranges, their gradients' norms and their optimisers.

    With no EXP it lists each model that your variables lead to. A tied parameter is listed once.

    Example: torch-model model.blocks[2]
    """
    from ...diagnosis import parameter_tables  # It would slow the debugger's start.

    frames.selected()  # It raises if there is no stopped program.
    program = debugged.current()
    models = _named_module(call.operand) if call.operand else parameter_tables.models(program)
    if not models:
        raise Error("no variable leads to an nn.Module; name one, as in: torch-model run.model")
    optimisers = parameter_tables.optimisers(program)
    with memory.reader() as read:
        records = [
            parameter_tables.of_model(
                program, name, address, optimisers, lambda request: worker.ask(request, read)
            )
            for name, address in models.items()
        ]
    text = "\n\n".join(_text(each, bool(optimisers)) for each in records)
    if not optimisers:
        text += "\nno variable leads to an optimiser"
    call.answer({"models": records, "optimisers": list(optimisers)}, text)


def _named_module(text: str) -> dict[str, int]:
    found = tensors.in_python(text)
    if found is None:
        raise Error(f"{text} is no Python variable here, and no path from one")
    value = found.value
    if not (
        isinstance(value, PyRef)
        and found.follower.classes.is_instance(value.address, pypaths.MODULE)
    ):
        raise Error(f"{found.name} is of type {found.type_name}, not an nn.Module")
    return {found.name: value.address}


def _text(model: dict[str, Any], has_optimisers: bool) -> str:
    parameters = model["parameters"]
    title = f"{model['name']} ({model['class']})"
    if not parameters:
        return f"{title} has no parameters"
    elements = sum(each["elements"] or 0 for each in parameters)
    counts = f"{len(parameters):,} {plural(len(parameters), 'parameter')}, {elements:,} elements"
    columns = len(_HEADER) if has_optimisers else len(_HEADER) - 1
    rows = [row[:columns] for row in (_HEADER, *map(_row, parameters))]
    return f"{title}: {counts}\n{table(rows)}"


def _row(parameter: dict[str, Any]) -> list[str]:
    name = parameter["name"] + ("" if parameter["is_registered"] else " (not registered)")
    return [
        name,
        f"{parameter['dtype']}{'' if parameter['shape'] is None else parameter['shape']}",
        parameter["device"],
        _range(parameter["values"]),
        _norm(parameter),
        listed(parameter["optimisers"]) if parameter["optimisers"] else "none",
    ]


def _not_finite(values: dict[str, Any]) -> list[str]:
    return [
        f"{values[key]:,} {word}" for key, word in (("nan", "NaN"), ("inf", "Inf")) if values[key]
    ]


def _range(values: dict[str, Any]) -> str:
    if "unavailable" in values:
        return "<unavailable>"
    finite = [] if values["min"] is None else [f"{short(values['min'])} to {short(values['max'])}"]
    return ", ".join(finite + _not_finite(values)) or "empty"


def _norm(parameter: dict[str, Any]) -> str:
    gradient = parameter["gradient"]
    if gradient is None:
        return "None" if parameter["requires_grad"] else "None (frozen)"
    if "unavailable" in gradient:
        return "<unavailable>"
    norm = "inf" if gradient["norm"] is None else short(gradient["norm"])
    return ", ".join(_not_finite(gradient)) or norm
