"""What the watches with a reference share: the thread that compares, the counts and the report."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Callable, Iterator, TypeVar

import torch

from ...agent.coverage import Coverage
from ...errors import first_line
from ...failures.stacks import IN_A_REPEATED_CALL
from ...formats.saved_call import SavedCall
from ...ipc.references import Against
from ...system.standard_streams import say
from ...target import own_work
from ..alarm import Found
from ..notices import log_failure
from . import patterns
from .judging import Disagreement, Unjudged

T = TypeVar("T")

_MOST_REASONS = 12  # An error's text may be another in each call.


class Repeater:
    """Makes calls again, and counts them."""

    def __init__(self) -> None:
        self.coverage = Coverage()

    def skip(self, reason: str) -> None:
        skipped = self.coverage.skipped
        is_new = reason not in skipped and len(skipped) >= _MOST_REASONS
        skipped["calls for other reasons" if is_new else reason] += 1

    def run(self, trial: Callable[[], T]) -> T | None:
        """Returns None if the call had to be skipped. Only a signal's handler raises here.

        A new thread has none of the program's modes, such as autocast or a checkpoint's hooks.
        """
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        outcome: Future[T | None] = Future()
        arguments = trial, gpu, outcome
        thread = threading.Thread(target=self._in_own_thread, args=arguments, daemon=True)
        try:
            thread.start()
            return outcome.result()
        finally:
            if thread.is_alive():
                thread.join()  # It reads the call's memory, so even Ctrl-C waits for it once.

    def _in_own_thread(
        self, trial: Callable[[], T], gpu: int | None, outcome: Future[T | None]
    ) -> None:
        found = None
        try:
            with own_work.unheard(torch), _alone_on(gpu):
                found = trial()
            self.coverage.examined += 1
        except Unjudged as reason:
            self.skip(str(reason))
        except Exception as error:  # Such as a lack of memory for the copies.
            log_failure(error)
            self.skip(f"calls that could not be made again ({first_line(error)})")
        finally:
            outcome.set_result(found)


@contextmanager
def _alone_on(gpu: int | None) -> Iterator[None]:
    """None of the program's work on the GPU overlaps with the block's."""
    if gpu is None:
        yield
        return
    torch.cuda.set_device(gpu)
    torch.cuda.synchronize()
    try:
        yield
    finally:
        try:
            torch.cuda.synchronize()
        except RuntimeError:  # The program's next call will raise it too.
            say(f"a kernel has faulted. {IN_A_REPEATED_CALL}")
            raise


class Comparer(Repeater):
    def __init__(self, against: Against) -> None:
        super().__init__()
        self._against = against

    def compare(self, trial: Callable[[], Disagreement | None]) -> list[str]:
        """Returns the lines about a disagreement, or none."""

        def in_words() -> list[str]:
            found = trial()
            return patterns.lines(found) if found else []

        return self.run(in_words) or []

    def found(self, saved: SavedCall, lines: list[str]) -> Found:
        name = saved.region.title if saved.region else saved.name
        is_backward = bool(saved.region and any(each.is_keyword for each in saved.arguments))
        subject = f"call {saved.number:,} of {name}" if saved.number else f"the call of {name}"
        subject = f"the backward pass of {subject}" if is_backward else subject
        headline = f"{subject} disagrees with {self._against.title}"
        notes = ["\n".join(lines)]
        return Found(headline, saved.number or 0, is_backward, saved.operator, notes=notes)


@functools.lru_cache(maxsize=None)
def _module_at(file: str) -> Any:
    """A file that the program has loaded is not run again. It may be the program itself."""
    for module in list(sys.modules.values()):
        own = vars(module).get("__file__") if type(module) is type(sys) else None
        has_its_name = isinstance(own, str) and os.path.basename(own) == os.path.basename(file)
        if has_its_name and os.path.realpath(str(own)) == os.path.realpath(file):
            return module
    spec = importlib.util.spec_from_file_location("gdb_torch_reference", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folder = os.path.dirname(file)
    sys.path.append(folder)  # It may import its neighbours.
    try:
        with torch.random.fork_rng(devices=[]):
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {first_line(error)}"
    finally:
        sys.path[:] = [each for each in sys.path if each is not folder]
    return module


def users_function(against: Against) -> Callable[..., Any]:
    """Raises Unjudged if it cannot be had."""
    if against.function:
        return against.function
    module = _module_at(against.file)
    file = os.path.basename(against.file)
    if isinstance(module, str):
        raise Unjudged(f"calls with no reference, since {file} raised {module}")
    function = getattr(module, against.name, None)
    if not callable(function):
        raise Unjudged(f"calls made while {file} had no function {against.name}")
    return function  # type: ignore[no-any-return]
