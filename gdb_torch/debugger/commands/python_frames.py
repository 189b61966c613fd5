from __future__ import annotations

import linecache

from ...errors import Error, escape_controls
from ...failures import stacks
from ...failures.stacks import Frame
from ..gdbapi.command import JSON, Call, command
from ..inferior import debugged, frames, python


@command("torch-up", "[N]", JSON)
def torch_up(call: Call) -> None:
    """Select the Python frame that called this one, or the one N calls out.

    Names are then looked up there first, and torch-tensors lists its tensors. torch's frames that
    only pass a call on are skipped. With 0 it shows the frame. It lasts until the program goes on.

    Example: torch-up 2
    """
    _move(call, _count(call))


@command("torch-down", "[N]", JSON)
def torch_down(call: Call) -> None:
    """Select the Python frame that this one called, or the one N calls in.

    Example: torch-down
    """
    _move(call, -_count(call))


def _count(call: Call) -> int:
    try:
        return int(call.operand or "1")
    except ValueError:
        raise Error(f"give a number of frames, not {call.operand}") from None


def _move(call: Call, distance: int) -> None:
    frames.selected()  # It raises if there is no stopped program.
    places = debugged.current().python.running_places()
    levels = [level for level, place in enumerate(places) if not stacks.only_relays(place)]
    if not levels:
        raise Error("no Python is running here")
    selected = python.selected_level()
    position = levels.index(selected) if selected in levels else 0
    wanted = min(max(position + distance, 0), len(levels) - 1)
    if distance and wanted == position:
        end = "outermost" if distance > 0 else "innermost"
        raise Error(f"{places[levels[position]]} is the {end} Python frame")
    python.select_level(levels[wanted])
    place = places[levels[wanted]]
    call.answer({"frame": place.to_json()}, _text(place))


def _text(place: Frame) -> str:
    source = linecache.getline(place.file, place.line).rstrip()
    return escape_controls(f"{place}\n{place.line}\t{source}" if source else str(place))
