"""Watches any call by its name, or the whole program for NaN. The agent does the watching."""

from __future__ import annotations

import ctypes
import shlex
import sys
from typing import Any, Callable

from ..errors import Error
from ..failures import calls
from ..formats import saved_call
from ..formats.saved_call import SavedCall
from ..ipc.operator_log import Record
from ..system.wording import counted
from ..tensors.array import Reader
from .agent import loading
from .checks import nan
from .own_memory import OwnMemory
from .rasterizers.notices import BadCall, first_line, log_failure

Save = Callable[[Callable[[Any], None], str, "list[str]"], "str | None"]
Alarm = Callable[[BadCall, str, "list[str]"], None]


_callbacks: list[Any] = []  # Another thread may be inside one, so none is freed.


class _Account(ctypes.Structure):
    """This is BadCall in csrc/agent/call_watch.h."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("record", "number", "argument", "is_nan", "count")),
        ("copies", ctypes.POINTER(ctypes.c_int64 * 3)),
        ("copy_count", ctypes.c_int64),
    )


class CallWatch:
    """`save` writes a file under a free name, and `alarm` stops the program or raises."""

    def __init__(self, pattern: str, checks_nan: bool, save: Save, alarm: Alarm) -> None:
        self._pattern, self._checks_nan, self._save, self._alarm = pattern, checks_nan, save, alarm
        self._library: ctypes.PyDLL | None = None
        self._calls_before = 0
        self._raised: BadCall | None = None  # A watch raises only once.

    @property
    def calls(self) -> int:
        return self._watched_so_far() - self._calls_before if self._library else 0

    def _watched_so_far(self) -> int:
        assert self._library
        self._library.gdb_torch_watched_calls.restype = ctypes.c_int64
        return int(self._library.gdb_torch_watched_calls())

    def start(self, torch: Any) -> None:
        self._library = loading.start(torch)
        if self._library is None:
            raise Error("the watch needs the agent, which could not be loaded")
        self._torch, self._memory = torch, OwnMemory(self._library, torch)
        self._calls_before, self._raised = self._watched_so_far(), None
        if self._pattern:
            on_bad_call = self._for_agent(self._on_bad_call, ctypes.POINTER(_Account))
            self._library.gdb_torch_watch_calls(self._pattern.encode(), on_bad_call)
        if self._checks_nan:
            nan.switch_on(self._library, torch, self._for_agent(self._on_nan))

    def stop(self, has_failed: bool) -> None:
        if self._library and self._pattern:
            self._library.gdb_torch_watch_calls(None, None)
        if self._library and self._checks_nan:
            nan.switch_off(waits=not has_failed)

    def _for_agent(self, action: Callable[..., None], *types: Any) -> Any:
        """No exception can pass through an operator, so BadCall is raised once that returns."""
        library = self._library
        assert library

        def act(*arguments: Any) -> None:
            try:
                if self._raised is None:
                    action(*arguments)
            except BadCall as error:
                self._raised = error.with_traceback(None)
                ctypes.c_void_p.in_dll(library, "gdb_torch_exception").value = id(error)
            except Exception as error:
                log_failure(error)

        _callbacks.append(ctypes.CFUNCTYPE(None, *types)(act))
        return _callbacks[-1]

    def _on_nan(self) -> None:
        report, text = nan.explain(self._memory)
        backward = report["operator"]["kind"] == calls.AUTOGRAD
        raise BadCall(text, 0, backward, None, report)

    def _on_bad_call(self, pointer: Any) -> None:
        account = pointer.contents
        record = self._memory.log.record_at(account.record)
        name = record.signature()[1]
        written = (
            "a result" if account.argument < 0 else record.named_arguments()[account.argument][0]
        )
        bad = counted(account.count, "element")
        message = f"call {account.number:,} of {name} made {'NaN' if account.is_nan else 'Inf'}"
        notes: list[str] = [f"{written} has it in {bad}"]
        file = report = None
        try:
            saved = saved_call.from_record(record, self._memory.dtype_names)
            saved.number, saved.line = account.number, self._memory.log.line_of(record.frames())
            copies = [tuple(account.copies[at]) for at in range(account.copy_count)]
            read = _with_copies(self._memory.read, copies)
            stem = f"{name.rpartition(':')[2].rpartition('.')[2]}-{account.number}"
            file = self._save(lambda draft: saved_call.write(draft, saved, read), stem, notes)
            report, listing = _listing(saved, read)
            notes.insert(1, listing)
        except (Error, ImportError) as error:
            if not file:
                notes.append(f"it could not be saved: {first_line(error)}")
        if file:
            again = shlex.join(["gdb-torch", "replay", *self._module_option(record), file])
            notes += [f"saved: {file}", f"again: {again}"]
        whole = "\n".join([message, *notes])
        self._alarm(BadCall(whole, account.number, False, file, report), message, notes)

    def _module_option(self, record: Record) -> list[str]:
        kind, name, *_ = record.signature()
        if name.startswith("aten::"):
            return []
        module = loading.module_with(name) if kind == calls.FUNCTION else None
        if module:
            is_importable = sys.modules.get(module.__name__) is module and _can_be_found(module)
            return ["--module", module.__name__ if is_importable else str(module.__file__)]
        libraries = list(self._torch.ops.loaded_libraries) if kind == calls.OPERATOR else []
        return ["--module", libraries[0] if len(libraries) == 1 else "ITS_MODULE"]


def _can_be_found(module: Any) -> bool:
    """cpp_extension.load makes a module from a file that is on no path."""
    return "." in module.__name__ or any(
        str(module.__file__).startswith(f"{each}/") for each in sys.path if each
    )


def _with_copies(read: Reader, copies: list[tuple[int, ...]]) -> Reader:
    """Each copy is an input's address and size, and the address of what it held before the call."""

    def read_as_it_was(space: str, address: int, size: int) -> bytes:
        content = bytearray(read(space, address, size))
        for original, length, copy in copies:
            start, end = max(address, original), min(address + size, original + length)
            if start < end:
                content[start - address : end - address] = read(
                    space, copy + start - original, end - start
                )
        return bytes(content)

    return read_as_it_was


def _listing(saved: SavedCall, read: Reader) -> tuple[Any, str]:
    from ..analysis import call_listing  # It needs NumPy.

    found = call_listing.describe(saved, read)
    return found["json"], found["text"].partition("\n")[2]
