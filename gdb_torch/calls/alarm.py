"""Takes a bad call to the user: it is saved, and then the program stops or gets BadCall."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, Callable

from ..errors import Error, first_line
from ..failures.check_reports import WATCH, CheckReport
from ..failures.context import Context
from ..failures.findings import Explanation
from ..system import log, paths, ranks
from . import catchers
from .notices import BadCall, log_failure
from .safe_raising import Raiser

if TYPE_CHECKING:
    from ..formats.saved_call import SavedCall
    from ..tensors.array import Reader


@dataclass
class Found:
    """A bad call, whatever has found it."""

    headline: str
    number: int = 0
    backward: bool = False
    operator: dict[str, str] | None = None  # Its `name` and its `kind`, if they are known.
    file: str | None = None
    inspected: dict[str, Any] = field(default_factory=dict)  # As from `gdb-torch inspect --json`.
    text: str = ""  # The findings in words, if there are more than the notes say.
    notes: list[str] = field(default_factory=list)
    explanations: dict[str, Explanation] = field(default_factory=dict)  # For a debugger.
    context: Context | None = None  # It is given only if the headline has it in words.
    is_past: bool = False  # Whether the program has gone on, so that its context is another.

    def as_report(self) -> CheckReport:
        seen = {"snapshot": self.file, "is_past": self.is_past}
        return CheckReport(WATCH, self.headline, [], seen, self.explanations, self.notes)

    def as_error(self) -> BadCall:
        context = self.context or (Context() if self.is_past else _context_here())
        where = [] if self.context else context.lines()
        parts = filter(
            None, ["\n  ".join([self.headline, *where]), self.text, "\n".join(self.notes)]
        )
        message = ("\n\n" if self.text else "\n").join(parts)
        report = {"operator": self.operator, "findings": [], **self.inspected}
        return BadCall(message, self.number, self.backward, self.file, report, context.to_json())


def _context_here() -> Context:
    try:
        from ..diagnosis import whereabouts
        from ..target.own_memory import OwnHostMemory

        return whereabouts.of_running(OwnHostMemory())
    except Exception as error:  # Whatever it is, the bad call must still be reported.
        log_failure(error)
        return Context()


class Alarm:
    """`stop_for` stops the program in a debugger, or returns False. BadCall is then raised."""

    def __init__(self, folder: Path, stop_for: Callable[[Found], bool]) -> None:
        self._folder, self._stop_for = folder, stop_for
        self._raiser = Raiser(lambda: None)
        self._own_package = ""
        self._raised: list[BaseException] = []

    def begin(self, own_package: str, on_raised: Callable[[], None]) -> None:
        """Call this where the watched block begins. `own_package` is that of the block's code."""

        def note_raised() -> None:
            assert self._raiser.error
            self._raised.append(self._raiser.error)
            on_raised()

        self._own_package, self._raiser = own_package, Raiser(note_raised)

    def end(self) -> BaseException | None:
        """Returns the BadCall that the program has yet to be given, if there is one."""
        waiting = self._raiser.finish()
        self.forget_handled()
        kept, self._raised = self._raised, []
        return kept[0] if kept else waiting

    @property
    def has_error(self) -> bool:
        """Whether BadCall has been raised, or is waiting to be."""
        return self._raiser.error is not None

    @property
    def is_waiting(self) -> bool:
        return self._raiser.is_waiting

    def forget_handled(self) -> None:
        """Keeps only the first BadCall that a library has caught. Each holds a step's tensors."""
        if self._raised:
            own = self._own_package
            kept = [each for each in self._raised if catchers.was_kept_by_library(each, own)]
            self._raised = kept[:1]

    def deliver(self, found: Found) -> None:
        """Unless a clean-up is under way, BadCall comes out of this method."""
        if not self._stop_for(found):
            self._raiser.raise_here_if_safe(found.as_error())

    def deliver_from_operator(self, found: Found, caller: FrameType | None) -> None:
        """No exception can pass through an operator, so BadCall is raised once that returns."""
        if not self._stop_for(found):
            self._raiser.raise_soon(found.as_error(), caller)

    def pass_on(self, error: BaseException, caller: FrameType | None) -> None:
        """Raises an exception such as Ctrl-C's once the operator has returned."""
        Raiser(lambda: None).raise_soon(error, caller)

    def save(self, saved: SavedCall, read: Reader, stem: str, found: Found) -> None:
        """Gives `found` its file, or a note that says why it has none."""
        from ..formats import saved_call

        with log.expected(Error):  # If the rank is not a number, the file's name goes without it.
            if rank := ranks.current():
                stem = f"rank-{rank.number}-{stem}"
        file = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            file = paths.claim(self._folder / f"{stem}.snapshot")
            with paths.replacing(file) as draft:
                saved_call.write(draft, saved, read)
            found.file = str(file)
        except Exception as error:  # Whatever it is, the bad call must still be reported.
            log_failure(error)
            found.notes.append(f"it could not be saved: {first_line(error)}")
            if file:
                with log.expected(OSError):
                    file.unlink()
