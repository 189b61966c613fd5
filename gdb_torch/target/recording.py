"""`--record` in the program: starts the agent's recorder, and names the places of its calls."""

from __future__ import annotations

import ctypes
import functools
import json
import multiprocessing.util
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

from ..agent import abi, dependants, history_abi, inductor, loading
from ..agent.history import History
from ..diagnosis.past import Past
from ..errors import Error
from ..formats import recording_abi, recording_folders, safetensors
from ..formats.recording_abi import NO_POSITION, SavedTensor
from ..ipc.settings import Record
from ..system import log, native, paths, ranks
from ..system.standard_streams import say
from ..system.wording import counted
from ..tensors import dtypes
from ..tensors.array import HOST, Array, contiguous_strides
from . import checking
from .own_memory import OwnMemory


def start(wanted: Record) -> None:
    """Call this as Python starts."""
    dependants.on_load.append(functools.partial(_switch_on, wanted))
    dependants.on_obstacle.append(_tell_of_obstacle)


def _switch_on(wanted: Record, agent: ctypes.PyDLL, torch: Any) -> None:
    try:
        _Recorder(wanted, agent, torch)
    except Error as error:
        _tell_of_obstacle(str(error))


def _tell_of_obstacle(obstacle: str) -> None:
    say(f"{obstacle}, so --record records nothing")


class _Recorder:
    def __init__(self, wanted: Record, agent: ctypes.PyDLL, torch: Any) -> None:
        self._wanted, self._agent, self._torch = wanted, agent, torch
        self._library = loading.open_check(torch, "record", recording_abi.EXPORTS)
        self._memory = OwnMemory(agent, torch)
        self._modules: dict[tuple[int, int], tuple[str, str]] = {}  # Each one's path and class.
        self._listener = self._catch_up  # The agent has no reference of its own to it.
        request = recording_abi.RecorderRequest(
            wanted.first_step, wanted.last_step, wanted.saved_number
        )
        prefix = os.fsencode(recording_folders.prefix_in(wanted.folder))
        address = self._library.gdb_torch_record(
            prefix, ctypes.byref(request), os.fsencode(wanted.saved_name), self._listener
        )
        self._state = recording_abi.RecorderState.from_address(address)
        inductor.log_graphs(agent, torch)
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)
        multiprocessing.util.register_after_fork(self, _Recorder._finish_at_exit)

    def _begin_process(self) -> None:
        self._began = time.time()
        self._has_header = self._has_told_of_error = self._has_saved = self._has_finished = False
        self._captured_calls, self._gpu = 0, ""
        self._finish_at_exit()

    def _finish_at_exit(self) -> None:
        """Unlike atexit's, this runs in the children of multiprocessing too."""
        multiprocessing.util.Finalize(None, self._finish, exitpriority=-1000)

    def _catch_up(self) -> None:
        """The program may be anywhere, so only its own signals' exceptions may come out."""
        state = self._state
        with inductor.uncompiled():
            if state.folder and not state.obstacle:
                self._write_names(self._news())
            if state.saved_signature and not self._has_saved:
                self._has_saved = True
                self._save_call()
        if state.obstacle:
            self._tell_of_error(native.text_at(state.obstacle))

    def _news(self) -> Iterator[dict[str, Any]]:
        if not self._has_header:
            self._has_header = True
            yield self._header()
        if self._state.captured_calls != self._captured_calls:
            self._captured_calls = self._state.captured_calls
            yield {"captured_calls": self._captured_calls}
        if not self._gpu and self._torch.cuda.is_initialized():
            with log.expected(RuntimeError):  # The GPU may have faulted.
                self._gpu = self._torch.cuda.get_device_name(0)
                yield {"gpu": self._gpu}
        program = OwnMemory(self._agent, self._torch)
        address = program.agent_symbol(history_abi.SYMBOL) or 0
        while number := self._library.gdb_torch_take_new_place():
            with log.expected(Error):
                history = History(program.objects, address)  # Another thread may have added to it.
                yield self._place(number, Past(program, history, self._memory.log))

    def _header(self) -> dict[str, Any]:
        torch = self._torch
        capability = getattr(getattr(torch.backends, "cpu", None), "get_cpu_capability", str)
        return {
            "format": recording_folders.FORMAT,
            "version": recording_abi.RECORDING_FORMAT,
            "rank": _rank(),
            "process": _name_of_process(),
            "is_data_worker": checking.is_data_worker(),
            "began": self._began,
            "torch": str(torch.__version__),
            "instructions": capability(),
            "dtypes": self._memory.dtype_names,
        }

    def _place(self, number: int, past: Past) -> dict[str, Any]:
        place, call = past.history.place(number), past.call_at(abi.Event(number, 0))
        assert place and call
        # A module keeps the name that it had in its first call. Its variable may have gone since.
        holder = place if place.module else past.history.place(place.forward) or place
        context = call.context
        named = context.module, context.module_class
        module, module_class = self._modules.setdefault((holder.module, holder.module_class), named)
        context = replace(context, module=module, module_class=module_class, step=None)
        _, name, _, arguments = native.text_at(place.signature).split("\t")
        return {
            "place": number,
            "name": name,
            "arguments": list(filter(None, arguments.split(","))),
            "node": call.node,
            "line": context.line,
            "library_line": context.library_line,
            "source": call.source,
            "module": context.module,
            "module_class": context.module_class,
        }

    def _write_names(self, entries: Iterator[dict[str, Any]]) -> None:
        text = "".join(f"{json.dumps(each)}\n" for each in entries)
        try:
            with open(Path(os.fsdecode(self._state.folder), recording_folders.NAMES), "a") as file:
                file.write(text)
        except OSError as error:
            self._library.gdb_torch_end_recording(False)
            self._tell_of_error(error.strerror or "")

    def _tell_of_error(self, reason: str) -> None:
        if not self._has_told_of_error:
            self._has_told_of_error = True
            calls = counted(self._state.calls, "call")
            say(f"the recording ends after {calls} ({reason}). The program goes on")

    def _save_call(self) -> None:
        state = self._state
        names = native.text_at(state.saved_signature).rpartition("\t")[2].split(",")
        arrays = {}
        for each in SavedTensor.read_many(
            self._memory.objects.read, state.saved, state.saved_count
        ):
            dtype = self._memory.dtype_names.get(each.view.dtype, "")
            if each.view.start and dtype in safetensors.CODES:
                shape = tuple(each.view.sizes[: each.view.dims])
                array = Array(
                    each.view.start, HOST, dtypes.named(dtype), shape, contiguous_strides(shape)
                )
                argument = None if each.argument == NO_POSITION else each.argument
                arrays[
                    recording_folders.key_of(names, argument, each.item, bool(each.is_result))
                ] = array
        file = Path(
            self._wanted.folder, recording_folders.saved_call_of(_rank(), _name_of_process())
        )
        try:
            with paths.replacing(file) as draft, open(draft, "wb") as output:
                output.write(safetensors.header(arrays, {"format": "pt"}))
                for array in arrays.values():
                    output.write((ctypes.c_char * array.span).from_address(array.address))
            say(f"saved {', '.join(arrays)} in {file}")
        except OSError as error:
            say(f"cannot save the call in {file}: {error.strerror}")

    def _finish(self) -> None:
        if self._has_finished:
            return
        self._has_finished = True
        self._library.gdb_torch_end_recording(True)
        self._catch_up()
        state = self._state
        if not state.folder or self._has_told_of_error:
            return
        self._write_names(iter([{"has_ended": True}]))
        if not checking.is_data_worker():
            captured = state.captured_calls
            missed = f", but not {captured:,} in CUDA graphs" if captured else ""
            say(f"recorded {counted(state.calls, 'call')} in {self._wanted.folder}{missed}")


def _rank() -> int:
    with log.expected(Error):
        if rank := ranks.current():
            return rank.number
    return 0


def _name_of_process() -> str:
    """It is empty for any that multiprocessing has not started."""
    name = multiprocessing.current_process().name
    return "" if name == "MainProcess" else name
