"""Reads the recordings of `gdb-torch run --record`. Nothing is kept in memory for each call."""

from __future__ import annotations

import json
import os
import struct
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..agent.abi import Tag
from ..errors import Error
from ..failures.context import Context, PastCall
from ..formats import recording_folders
from ..formats.recording_abi import (
    NO_POSITION,
    NO_STEP,
    RECORDING_FORMAT,
    CallDetails,
    RecordedCall,
    RecordedScalar,
    RecordedTensor,
)

Calls = NDArray[np.void]
CALL = np.dtype(RecordedCall)
_CALLS_AT_ONCE = 1 << 18
_MOST_PARTS = 1 << 20  # No call has more tensors and scalars.


@dataclass(frozen=True)
class Place:
    """A kind of call at one place in the program."""

    name: str = "a call"  # A process that is killed may not have named its latest places.
    arguments: list[str] = field(default_factory=list)
    node: str = ""
    line: str = ""
    library_line: str = ""
    source: str = ""
    module: str = ""
    module_class: str = ""

    def name_of_argument(self, position: int) -> str:
        return self.arguments[position] if position < len(self.arguments) else f"arg{position}"


class Tensor(NamedTuple):
    facts: RecordedTensor
    dtype: str
    shape: tuple[int, ...]

    @property
    def key(self) -> tuple[int, int]:
        return self.facts.argument, self.facts.item

    @property
    def writer(self) -> int | None:
        return self.facts.writer - 1 if self.facts.writer else None

    @property
    def summary(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def equals(self, other: Tensor) -> bool:
        return self.summary == other.summary and self.facts.fingerprint == other.facts.fingerprint


@dataclass(frozen=True)
class Call:
    position: int
    place: Place
    step: int | None
    summary: RecordedCall
    details: CallDetails
    inputs: dict[tuple[int, int], Tensor]
    results: dict[tuple[int, int], Tensor]
    scalars: dict[int, Any]  # By the position of the argument.

    @property
    def only_gives_memory(self) -> bool:
        return bool(self.details.makes_empty or self.details.adopts_data)

    def describe(self) -> str:
        place, step = self.place, self.step
        context = Context(place.line, place.library_line, place.module, place.module_class, step)
        return PastCall(place.name, context, node=place.node).describe()

    def name_of(self, tensor: Tensor) -> str:
        argument, item = tensor.key
        if argument == NO_POSITION:
            return f"result {item}" if len(self.results) > 1 else "its result"
        is_in_list = item or (argument, 1) in self.inputs
        return self.place.name_of_argument(argument) + (f"[{item}]" if is_in_list else "")


class Process:
    """Each method raises Error if a file is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.places: dict[int, Place] = {}
        self.has_ended = False
        self.captured_calls = 0  # They went into CUDA graphs, and were not recorded.
        self.gpu = ""
        try:
            self._read_names()
        except (ValueError, TypeError, KeyError, AttributeError):
            raise self._damaged(recording_folders.NAMES) from None
        self.count = self._count_calls()

    def _read_names(self) -> None:
        # A kill may have cut the last line short.
        *lines, _ = (self.folder / recording_folders.NAMES).read_bytes().split(b"\n")
        header, *entries = map(json.loads, lines)
        if header["format"] != recording_folders.FORMAT:
            raise ValueError
        if header["version"] != RECORDING_FORMAT:
            raise Error(f"{self.folder} is of format {header['version']!r}; upgrade gdb-torch")
        self.rank, self.name = int(header["rank"]), str(header["process"])
        self.is_data_worker = bool(header["is_data_worker"])
        self.began = float(header["began"])
        self.torch, self.instructions = str(header["torch"]), str(header["instructions"])
        self.dtypes = {int(number): str(name) for number, name in header["dtypes"].items()}
        for entry in entries:
            if "place" in entry:
                number, arguments = int(entry.pop("place")), list(map(str, entry.pop("arguments")))
                texts = {name: str(text) for name, text in entry.items()}
                self.places[number] = Place(arguments=arguments, **texts)
            else:
                self.gpu = str(entry.get("gpu", self.gpu))
                self.has_ended |= bool(entry.get("has_ended"))
                self.captured_calls = int(entry.get("captured_calls", self.captured_calls))

    def _count_calls(self) -> int:
        """After a kill the file ends in zeros."""
        file = self.folder / recording_folders.CALLS
        low, high = 0, file.stat().st_size // CALL.itemsize if file.exists() else 0
        while low < high:
            middle = (low + high) // 2
            if self._summaries(middle, 1)["scalars"][0]:
                low = middle + 1
            else:
                high = middle
        return low

    def _damaged(self, name: str) -> Error:
        return Error(f"{self.folder / name} is damaged, or is not of a recording")

    def _summaries(self, start: int, count: int) -> Calls:
        file = self.folder / recording_folders.CALLS
        return np.fromfile(file, CALL, count, offset=start * CALL.itemsize)

    def parts(self) -> Iterator[tuple[int, Calls]]:
        """All the calls, a part at a time. Each comes with the position of its first."""
        for start in range(0, self.count, _CALLS_AT_ONCE):
            yield start, self._summaries(start, min(_CALLS_AT_ONCE, self.count - start))

    def column(self, compute: Callable[[Calls], NDArray[Any]], dtype: Any) -> NDArray[Any]:
        """A value for each call."""
        found = np.empty(self.count, dtype)
        for start, part in self.parts():
            found[start : start + len(part)] = compute(part)
        return found

    @lru_cache(maxsize=64)  # noqa: B019  A command has few processes, and then ends.
    def call(self, position: int) -> Call:
        if not 0 <= position < self.count:
            raise self._damaged(recording_folders.DETAILS)
        summary = RecordedCall.from_buffer_copy(self._summaries(position, 1).tobytes())
        try:
            with open(self.folder / recording_folders.DETAILS, "rb") as file:
                file.seek(summary.details)
                return self._call(position, summary, lambda _, size: file.read(size))
        except (ValueError, OverflowError, OSError, struct.error):
            raise self._damaged(recording_folders.DETAILS) from None

    def _call(
        self, position: int, summary: RecordedCall, read: Callable[[int, int], bytes]
    ) -> Call:
        details = CallDetails.read(read, 0)
        if max(details.input_count, details.result_count, details.scalar_count) > _MOST_PARTS:
            raise ValueError
        inputs = [self._tensor(read) for _ in range(details.input_count)]
        results = [self._tensor(read) for _ in range(details.result_count)]
        if any(each.facts.writer > position for each in inputs + results):
            raise ValueError
        return Call(
            position,
            self.places.get(summary.place, Place()),
            None if summary.step == NO_STEP else summary.step,
            summary,
            details,
            {each.key: each for each in inputs},
            {each.key: each for each in results},
            _values_of(RecordedScalar.read_many(read, 0, details.scalar_count)),
        )

    def _tensor(self, read: Callable[[int, int], bytes]) -> Tensor:
        facts = RecordedTensor.read(read, 0)
        shape = struct.unpack(f"{facts.dims}q", read(0, 8 * facts.dims))
        return Tensor(facts, self.dtypes.get(facts.dtype, "unknown"), shape)


def _values_of(scalars: list[RecordedScalar]) -> dict[int, Any]:
    found: dict[int, Any] = {}
    for each in scalars:
        value, earlier = _value_of(each), found.get(each.argument)
        if isinstance(earlier, list):
            earlier.append(value)
        else:
            found[each.argument] = earlier + value if isinstance(earlier, str) else value
    return found


def _value_of(scalar: RecordedScalar) -> Any:
    bits = struct.pack("Q", scalar.value)
    if scalar.tag == Tag.TEXT:
        return bits.rstrip(b"\0").decode(errors="replace")
    if scalar.tag == Tag.LIST:
        return []
    forms: dict[int, str] = {Tag.BOOL: "?", Tag.INT: "q", Tag.FLOAT: "d", Tag.DEVICE: "q"}
    return struct.unpack_from(forms[scalar.tag], bits)[0] if scalar.tag in forms else None


def processes_in(folder: Path) -> list[Process]:
    """They are in the order in which they began. Raises Error if there is none."""
    if not folder.is_dir():
        raise Error(f"{folder} is no folder")
    names = (folder / each / recording_folders.NAMES for each in os.listdir(folder))
    found = [Process(each.parent) for each in names if each.is_file() and each.stat().st_size]
    if not found:
        raise Error(f'{folder} has no recorded call; "gdb-torch run --record DIR" records them')
    return sorted(found, key=lambda each: each.began)
