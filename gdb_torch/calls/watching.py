"""Watches calls from inside the program: `gdb_torch.watch()`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Callable

from ..agent.coverage import Coverage
from ..ipc.references import Against
from ..system.standard_streams import say
from . import catchers
from .alarm import Alarm, Found
from .notices import BadCall, Notices
from .subject import Subject

__all__ = ["BadCall", "watch"]

_for_process = Notices()  # A program may enter a new watch in each step.


class watch:
    """A context in which the first bad call of a known rasterizer is saved, and raises BadCall.

    With `name`, it watches the operators and functions that fit that pattern instead.
    With `against` too, a bad call is one that disagrees with that reference, as for `--against`.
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
        against: str | Callable[..., Any] = "",
    ) -> None:
        if check not in ("", "nan"):
            raise ValueError(f'check must be "nan", not {check!r}')
        if against and not name:
            raise ValueError("against needs the name of the calls to compare")
        self._name, self._watched = name, name or "the rasterizer"
        # The agent tells only the innermost watch, so one that has raised makes way for the next.
        self._ends_at_bad_call = bool(name or check)
        self._alarm = Alarm(Path(folder).absolute(), self._stop_for)
        self._against = Against.named(against) if against else None
        self._subjects = _subjects(self._alarm, name, check, late, self._against)

    @property
    def calls(self) -> int:
        """The forward calls so far, or those that have fitted the name."""
        return sum(subject.calls for subject in self._subjects)

    @property
    def examined(self) -> int:
        """How many of those it has judged, and not skipped."""
        return self._coverage().examined

    def __enter__(self) -> watch:
        self._alarm.begin(catchers.package_of(sys._getframe(1)), self._on_raised)
        for subject in self._subjects:
            subject.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        bad_call = self._end(has_failed=kind not in (None, SystemExit))
        if bad_call and isinstance(error, (BadCall, KeyboardInterrupt)):
            if bad_call is not error:
                say(str(bad_call))
        elif bad_call:
            raise bad_call
        elif kind is None:
            self._say_what_was_missed()

    def _stop_for(self, found: Found) -> bool:
        """Returns whether the program has stopped in a debugger, in the place of BadCall."""
        return False

    def _on_raised(self) -> None:
        if self._ends_at_bad_call:
            for subject in self._subjects:
                subject.stop(waits=False)

    def _end(self, has_failed: bool) -> BaseException | None:
        """Returns the BadCall that the program has yet to be given, if there is one."""
        try:
            for subject in self._subjects:
                subject.stop(waits=not has_failed)
        except BadCall as error:
            return self._alarm.end() or error
        return self._alarm.end()

    def _coverage(self) -> Coverage:
        whole = Coverage()
        for subject in self._subjects:
            part = subject.coverage()
            whole.examined += part.examined
            whole.skipped += part.skipped
            whole.obstacle = part.obstacle or whole.obstacle
        return whole

    def _say_what_was_missed(self) -> None:
        """A block that raises nothing would otherwise seem to have been examined."""
        coverage, title = self._coverage(), f"the watch of {self._watched}"
        if coverage.obstacle:
            _for_process.say_once(coverage.closing_lines(title)[0])
        if self._ends_at_bad_call and self._alarm.has_error:
            _for_process.say_once("BadCall was caught in the block, whose rest was not watched")
        if not self._name:  # A rasterizer's watch has said what it skipped at the time.
            return
        if not self.calls:
            _for_process.say_once(f"{title} saw no call, so it checked nothing")
        for reason, count in coverage.skipped.items():
            text = f"{title} skipped {reason}: {count:,}"
            if self._against and not coverage.examined:  # Each such block would seem to pass.
                say(text)
            else:
                _for_process.say_once(text, topic=(title, reason))


def _subjects(
    alarm: Alarm, name: str, check: str, is_late: bool, against: Against | None
) -> list[Subject]:
    """Each is imported only if it is wanted, since a watch may begin as Python starts."""
    if not (name or check):
        from .rasterizers.judging import Rasterizers

        return [Rasterizers(alarm, is_late)]
    from .by_agent import FirstNan, NamedCalls

    subjects: list[Subject] = [FirstNan(alarm)] if check else []
    if against:
        subjects.append(compared(alarm, name, against))
    elif name:
        subjects.append(NamedCalls(alarm, name))
    return subjects


def compared(alarm: Alarm, name: str, against: Against) -> Subject:
    """This imports torch."""
    if against.mode == "eager":
        from .references.of_regions import ComparedRegions

        return ComparedRegions(alarm, name, against)
    from .references.of_calls import ComparedCalls

    return ComparedCalls(alarm, name, against)
