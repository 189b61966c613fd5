"""Watches calls from inside the program: `gdb_torch.watch()` and `run --watch`."""

from __future__ import annotations

import atexit
import importlib
import json
import multiprocessing
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from ...errors import Error
from ...failures import splat_reports
from ...ipc.watch_hits import WatchHit
from ...splats.profiles import UNKNOWN
from ...system import log, paths, ranks
from .. import import_hooks
from .notices import BadCall, Notices, first_line, log_failure, say
from .patching import Patcher

if TYPE_CHECKING:
    from ...formats.snapshot import Snapshot
    from ...splats.inspection import Inspection
    from ...tensors.array import Reader
    from ..call_watch import CallWatch
    from .guard import Call, Guard

__all__ = ["BadCall", "start_under_debugger", "watch"]

DOUBTS = {
    "inputs": "has bad inputs",
    "inputs, since changed": "had bad inputs; its tensors then changed",
    "oddity": "has bad inputs",
    "outputs": "gave an image that is not finite",
    "outputs, since changed": "gave an image that was not finite; its tensors then changed",
    "gradients": "gave gradients that are not finite",
    "gradients, since changed": "gave gradients that were not finite; its tensors then changed",
    "memory": "failed",
    "error": "failed",
}
# A healthy program can give these: a fork has its own shapes, and a trainer may retry with less.
_NEED_PROOF = ("oddity", "memory")
# Here the rules see what the screen saw, so they can clear the call.
_CAN_BE_CLEARED = (*_NEED_PROOF, "inputs", "outputs", "gradients")


class watch:
    """A context in which the first bad call of a known rasterizer is saved, and raises BadCall.

    With `name`, it watches the operators and functions that fit that pattern instead.
    With `check="nan"`, it raises BadCall for the first NaN or Inf that matters, in any call.
    With `late` it is faster, but a rasterizer gets its inputs before they have been checked.
    Once it has begun it raises nothing else. A failure of its own is one line on standard error.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = ".",
        *,
        name: str = "",
        check: str = "",
        late: bool = False,
    ) -> None:
        if check not in ("", "nan"):
            raise ValueError(f'check must be "nan", not {check!r}')
        self._folder = Path(folder).absolute()
        self._is_late = late
        self._guard: Guard | None = None
        self._notices = Notices()
        self._patcher = Patcher(self._wrap, self._notices)
        self._by_agent: CallWatch | None = None
        if name or check:
            from .. import call_watch

            self._by_agent = call_watch.CallWatch(name, bool(check), self._write, self._alarm)

    @property
    def calls(self) -> int:
        """The forward calls so far, or those that have fitted the name."""
        if self._by_agent:
            return self._by_agent.calls
        return self._guard.counts[False] if self._guard else 0

    def __enter__(self) -> watch:
        if self._by_agent:
            self._by_agent.start(sys.modules.get("torch") or importlib.import_module("torch"))
        else:
            self._patcher.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._by_agent:
            self._by_agent.stop(has_failed=kind is not None)
        self._patcher.stop()
        if self._guard:
            self._guard.stop_listening()
        if self._guard and kind is None:
            self._notices.shielded(self._guard.flush)

    def _wrap(self, module: str, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        from .guard import Guard  # Not before the program has imported torch itself.

        self._guard = self._guard or Guard(self._examine, self._notices, self._is_late)
        return self._guard.wrap(module, name, function)

    def _examine(self, call: Call, doubt: str) -> None:
        """Gives the call to the rules in memory, so that only a bad one touches the disk."""
        from ..bridge import Bridge

        direction, bridge = "backward" if call.backward else "forward", Bridge()
        title = f"{direction} call {call.number:,} of the rasterizer"
        notes: list[str] = []
        found = result = None
        try:
            found = call.snapshot(bridge)
            result = self._diagnose(found, bridge.read)
        except Exception as error:
            log_failure(error)
            notes.append(f"it could not be diagnosed here: {first_line(error)}")
        if result is None and doubt in _NEED_PROOF:
            self._notices.say_once(f"{title} is unusual, but {notes[0]}", topic=doubt)
            return
        if result and doubt in _CAN_BE_CLEARED and not _explains(result, doubt):
            return
        file = None
        if found:
            file = self._save(found, bridge.read, f"{direction}-{call.number}", notes)
        if file:
            is_usual = call.module in ([] if call.profile.name == UNKNOWN else call.profile.modules)
            module = "" if is_usual else f" --module {call.module}"
            notes.append(f"saved: {file}")
            notes.append(f"again: gdb-torch inspect {file}, or gdb-torch replay{module} {file}")
        report, text = _describe(result, file) if result else (None, "")
        message = f"{title} {DOUBTS[doubt]}"
        whole = "\n\n".join(part for part in (message, text, "\n".join(notes)) if part)
        self._alarm(BadCall(whole, call.number, call.backward, file, report), message, notes)

    def _alarm(self, error: BadCall, message: str, notes: list[str]) -> None:
        raise error

    def _diagnose(self, found: Snapshot, read: Reader) -> Inspection:
        from ...splats import service

        assert self._guard
        return service.inspect_call(found, read, self._guard.known)

    def _save(self, found: Snapshot, read: Reader, name: str, notes: list[str]) -> str | None:
        from ...formats import snapshot

        return self._write(lambda draft: snapshot.write(draft, found, read), name, notes)

    def _write(self, write: Callable[[Path], None], name: str, notes: list[str]) -> str | None:
        rank = None
        with log.expected(Error):  # If the rank is not a number, the file's name goes without it.
            rank = ranks.current()
        if rank:
            name = f"rank-{rank.number}-{name}"
        file = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            file = _claim(self._folder / f"{name}.snapshot")
            with paths.replacing(file) as draft:
                write(draft)
        except Exception as error:  # Whatever it is, the bad call must still be reported.
            log_failure(error)
            notes.append(f"it could not be saved: {first_line(error)}")
            if file:
                with log.expected(OSError):
                    file.unlink()
            return None
        return str(file)


def _explains(result: Inspection, doubt: str) -> bool:
    """Whether the rules found what makes the call a bad one."""
    return any(
        finding.severity == "error"
        or (doubt == "memory" and finding.rule == "too-many-intersections")
        for finding in result.findings
    )


def _describe(result: Inspection, file: str | None) -> tuple[Any, str]:
    """The JSON and the text that `gdb-torch inspect` gives for the file."""
    from ...splats import report

    result.scene.function = os.path.basename(file) if file else "a call that was not saved"
    result.scene.is_file = True
    return result.to_json(), report.text(result, colour=False)


def _claim(wanted: Path) -> Path:
    """Creates an empty file of that name or the next free one. No other process gets the same."""
    while True:
        file = paths.unused(str(wanted))
        try:
            file.touch(exist_ok=False)
        except FileExistsError:
            continue
        return file


class _UnderDebugger(watch):
    """The watch of `run --watch`, which stops in the debugger instead of raising."""

    def __init__(self, wanted: dict[str, str]) -> None:
        self._name = wanted.get("name", "")
        super().__init__(wanted["snapshots"], name=self._name, late=bool(wanted.get("late")))
        self._session_folder = wanted["folder"]

    def _alarm(self, error: BadCall, message: str, notes: list[str]) -> None:
        from .. import debugging

        if not debugging.is_debugged():
            raise error
        explanations = {}
        if error.report and not self._name:
            explanations[splat_reports.KEY] = splat_reports.to_explanation(error.report).to_json()
        hit = WatchHit(message, notes, error.snapshot, explanations)
        try:
            hit.write(self._session_folder, os.getpid())
        except OSError:  # The debugger cannot be told, so the program reports it.
            raise error from None
        debugging.breakpoint()
        with log.expected(OSError):
            WatchHit.file(self._session_folder, os.getpid()).unlink()

    def start_or_end(self) -> None:
        try:
            self.__enter__()
        except Error as error:
            say(str(error))
            os._exit(2)

    def finish(self) -> None:
        if self._guard:
            try:
                self._notices.shielded(self._guard.flush)
            except BadCall as error:  # The program has ended, so nothing could catch it.
                say(str(error))
        if self.calls:
            say(f"watched {self.calls:,} calls of {self._name or 'the rasterizer'}")
        elif "torch" in sys.modules and multiprocessing.parent_process() is None:
            say(f"--watch saw no call of {self._name or 'a known rasterizer'}")


def start_under_debugger(wanted: str) -> None:
    """Watch until the program exits. `wanted` is the JSON that the launcher put in its variable."""
    settings = json.loads(wanted)
    watcher = _UnderDebugger(settings)
    if settings.get("name"):
        import_hooks.when_imported("torch", lambda _: watcher.start_or_end())
    else:
        watcher.__enter__()
    atexit.register(watcher.finish)
