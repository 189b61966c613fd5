"""Watches a rasterizer from inside the program: `gdb_torch.watch()` and `run --watch`."""

from __future__ import annotations

import atexit
import json
import multiprocessing
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from .. import paths
from ..errors import Error
from .patching import Patcher

if TYPE_CHECKING:
    from .guard import Call, Guard

_DOUBTS = {
    "inputs": "has bad inputs",
    "outputs": "gave an image that is not finite",
    "outputs, since changed": "gave an image that was not finite; its tensors then changed",
    "gradients": "gave gradients that are not finite",
    "gradients, since changed": "gave gradients that were not finite; its tensors then changed",
    "error": "failed",
}


class BadCall(RuntimeError):
    """A watched call had bad inputs, outputs or gradients."""

    def __init__(
        self, message: str, call: int, backward: bool, snapshot: str | None, report: Any
    ) -> None:
        super().__init__(message)
        self.call = call  # From 1, among the calls in its direction.
        self.backward = backward
        self.snapshot = snapshot  # The file's path, unless it could not be written.
        self.report = report  # As from `gdb-torch inspect --json`, or None.


class watch:
    """A context in which the first bad call of a known rasterizer is saved, and raises BadCall."""

    def __init__(self, folder: str | os.PathLike[str] = ".") -> None:
        self._folder = Path(folder).absolute()
        self._guard: Guard | None = None
        self._patcher = Patcher(self._wrap)

    @property
    def calls(self) -> int:
        """The forward calls so far."""
        return self._guard.counts[False] if self._guard else 0

    def __enter__(self) -> watch:
        self._patcher.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._patcher.stop()
        if self._guard and kind is None:
            self._guard.flush()

    def _wrap(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        from .guard import Guard  # Not before the program has imported torch itself.

        self._guard = self._guard or Guard(self._examine)
        return self._guard.wrap(name, function)

    def _examine(self, call: Call, doubt: str) -> None:
        direction = "backward" if call.backward else "forward"
        notes: list[str] = []
        file = self._save(call, f"{direction}-{call.number}", notes)
        report, text = self._diagnose(file, notes) if file else (None, "")
        is_sound = report and not any(each["severity"] == "error" for each in report["findings"])
        if file and is_sound and doubt in ("inputs", "outputs", "gradients"):
            os.unlink(file)
            return
        message = f"{direction} call {call.number:,} of the rasterizer {_DOUBTS[doubt]}"
        notes += [
            f"saved: {file}",
            f"again: gdb-torch inspect {file}, or gdb-torch replay {file}",
        ] * bool(file)
        error = BadCall(
            "\n\n".join(filter(None, [message, text, "\n".join(notes)])),
            call.number,
            call.backward,
            file,
            report,
        )
        self._alarm(error, message, notes)

    def _alarm(self, error: BadCall, message: str, notes: list[str]) -> None:
        raise error

    def _save(self, call: Call, name: str, notes: list[str]) -> str | None:
        from ..formats import snapshot
        from .bridge import Bridge

        rank = f"rank-{os.environ['RANK']}-" if "RANK" in os.environ else ""
        bridge, file = Bridge(), paths.unused(str(self._folder / f"{rank}{name}.snapshot"))
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with paths.saving(file, force=False) as draft:
                snapshot.write(draft, call.snapshot(bridge), bridge.read)
        except (Error, OSError, RuntimeError) as error:  # After a fault the device gives nothing.
            notes.append(f"it could not be saved: {str(error).splitlines()[0]}")
            return None
        return str(file)

    def _diagnose(self, file: str, notes: list[str]) -> tuple[Any, str]:
        try:
            from ..splats import service

            answer = service.serve(None, lambda _: None, job="inspect", subject=file, options={})
        except (Error, ImportError) as error:  # The program's environment may lack NumPy.
            notes.append(f"it could not be diagnosed here: {error}")
            return None, ""
        return answer["json"], answer["text"]


class _UnderDebugger(watch):
    def __init__(self, wanted: dict[str, str]) -> None:
        super().__init__(wanted["snapshots"])
        self._news = wanted["folder"]

    def _alarm(self, error: BadCall, message: str, notes: list[str]) -> None:
        from . import debugging

        if not debugging.is_debugged():
            raise error
        hit = {
            "message": message,
            "notes": notes,
            "snapshot": error.snapshot,
            "report": error.report,
        }
        file = Path(self._news, f"hit-{os.getpid()}.json")
        file.write_text(json.dumps(hit))
        debugging.breakpoint()
        file.unlink()

    def finish(self) -> None:
        if self._guard:
            with suppress(RuntimeError):
                self._guard.flush()
        if self.calls:
            print(f"gdb-torch: watched {self.calls:,} calls of the rasterizer", file=sys.stderr)
        elif "torch" in sys.modules and multiprocessing.parent_process() is None:
            print("gdb-torch: --watch saw no call of a known rasterizer", file=sys.stderr)


def start_under_debugger(wanted: str) -> None:
    watcher = _UnderDebugger(json.loads(wanted)).__enter__()
    assert isinstance(watcher, _UnderDebugger)
    atexit.register(watcher.finish)
