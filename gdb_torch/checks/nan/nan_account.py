"""The NaN check's account, from the program's memory."""

from __future__ import annotations

from typing import NamedTuple

from ...agent.abi import Sink
from ...agent.accounts import Site, View, site_in, view_in
from ...errors import Unavailable
from ...tensors.objects import Objects
from . import records
from .records import Captured, Making

_LONGEST_SENDERS = 1 << 16
_LAST_POSITION = 2**32 - 1  # On a GPU it stands for any later one too.


class Sighting(NamedTuple):
    record: int
    node: int  # The address of its signature, or 0 outside the backward pass.
    forward: Site
    backward: Site
    made: Site  # Where an empty tensor was made, or where torch took over the data.
    making: Making
    argument: int  # Its position among the call's arguments, or -1 for a result.
    storage: int
    view: View
    is_nan: bool
    is_negative: bool
    amount: int  # This and the next two count real numbers, so a complex element is two.
    first: int | None
    last: int | None
    has_every_value: bool
    captured: list[Captured]


class NanAccount(NamedTuple):
    sink: Sink
    sink_storage: int
    is_nan_at_sink: bool
    skipped_steps: int
    has_unread_input: bool
    may_be_filler: bool
    is_ordinary: bool  # Whether it is the program's own constant, or an overflow of gradients.
    senders: str  # What the processes that sent it have said of it, as a list in JSON.
    origin: Sighting
    in_backward: Sighting | None
    mask: Sighting | None
    rivals: list[Sighting]
    fates: dict[int, int]  # For the storages of the call that is shown, each a records.Fate.
    trail: tuple[int, int]  # The address and the number of its derivations.
    growths: tuple[int, int]  # The same for those.
    passes: int
    is_scaled: bool
    carriers: tuple[int, int]  # The address and the number of the pointers to them.


def _sighting(seen: records.Sighting) -> Sighting | None:
    view = view_in(seen.view)
    if not (seen.record and view):
        return None
    has_position = seen.first != _LAST_POSITION
    return Sighting(
        seen.record,
        seen.node,
        site_in(seen.forward),
        site_in(seen.backward),
        site_in(seen.made),
        Making(seen.making),
        seen.argument,
        seen.storage,
        view,
        bool(seen.is_nan),
        bool(seen.is_negative),
        seen.count,
        seen.first if has_position else None,
        seen.last if seen.last != _LAST_POSITION else None,
        bool(seen.has_every_value) and has_position,
        [value for value in seen.values if value.argument >= 0 and has_position],
    )


def read(memory: Objects, symbol: int) -> NanAccount | None:
    """None if the check has not stopped the program. Raises Unavailable if it cannot be read."""
    address = memory.pointer(symbol)
    return read_at(memory, address) if address else None


def read_at(memory: Objects, address: int) -> NanAccount:
    account = records.NanAccount.read(memory.read, address)
    try:
        origin = _sighting(account.origin)
        rivals = [_sighting(each) for each in account.rivals[: account.rival_count]]
        if account.format == records.NAN_FORMAT and origin:
            return NanAccount(
                Sink(account.sink),
                account.sink_storage,
                bool(account.is_nan_at_sink),
                account.skipped_steps,
                bool(account.has_unread_input),
                bool(account.may_be_filler),
                bool(account.is_ordinary),
                memory.text(account.senders, _LONGEST_SENDERS) if account.senders else "[]",
                origin,
                _sighting(account.in_backward),
                _sighting(account.mask),
                [rival for rival in rivals if rival],
                {each.storage: each.fate for each in account.arguments[: account.argument_count]},
                (account.trail, account.trail_length),
                (account.growths, account.growth_count),
                account.passes,
                bool(account.is_scaled),
                (account.carriers, min(account.carrier_count, records.MOST_CARRIERS)),
            )
    except ValueError:
        pass
    raise Unavailable("the NaN check's account is damaged, or of another release")
