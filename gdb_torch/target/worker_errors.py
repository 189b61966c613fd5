"""Under standby, sends the explanation of a worker's C++ exception to its parent, with the error.

By the time that the parent raises the error again, the worker's tensors have gone. But the parent
may also handle it, so the worker is not held and says nothing.
"""

from __future__ import annotations

import ctypes
import functools
import json
import sys
import time
import traceback
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Iterator

from ..errors import Error
from ..ipc.holding import FROM_A_WORKER
from ..system import import_hooks, log

# Each module has a class that a worker puts an exception in, to send it.
_ENVELOPES = {
    "torch._utils": "ExceptionWrapper",
    "multiprocessing.pool": "ExceptionWithTraceback",
    "concurrent.futures.process": "_ExceptionWithTraceback",
}
_ATTRIBUTE = "_gdb_torch_failure"
_FREE_SECONDS, _SHARE_OF_TIME = 10, 0.02  # For a job that handles many such errors.


class WorkerErrors:
    def __init__(self, agent: Any, torch: Any) -> None:
        self._agent, self._torch = agent, torch
        self._started, self._spent = time.monotonic(), 0.0

    def start(self) -> None:
        for name in _ENVELOPES:
            import_hooks.when_imported(name, self._watch)

    def _watch(self, module: ModuleType) -> None:
        envelope = getattr(module, _ENVELOPES[module.__name__], None)
        if envelope is None:
            return
        initialise = envelope.__init__

        @functools.wraps(initialise)
        def initialise_and_explain(made: Any, *arguments: Any, **keywords: Any) -> None:
            initialise(made, *arguments, **keywords)
            error = sys.exc_info()[1]
            is_torchs = module.__name__ == "torch._utils"  # It sends only the error's text.
            if error is None or (is_torchs and not self._torch.utils.data.get_worker_info()):
                return
            try:
                if account := self._explain_in_time(error):
                    vars(made if is_torchs else error)[_ATTRIBUTE] = account
            except Exception as bug:
                log.unexpected(bug)

        envelope.__init__ = initialise_and_explain

    def _explain_in_time(self, error: BaseException) -> str:
        began = time.monotonic()
        if self._spent > _FREE_SECONDS + _SHARE_OF_TIME * (began - self._started):
            return ""
        try:
            with log.expected(Error, MemoryError), as_last_exception(error):
                return self._explain()
            return ""
        finally:
            self._spent += time.monotonic() - began

    def _explain(self) -> str:
        """The failure as JSON, or nothing if it did not begin in C++."""
        from ..diagnosis import throw_matching
        from ..diagnosis.investigation import Investigation
        from .own_memory import OwnMemory

        program = OwnMemory(self._agent, self._torch)
        program.is_at_final_exception = True
        throws = throw_matching.kept_in(program.log)
        if not (throws and throw_matching.behind_final_exception(program, throws).throw):
            return ""
        return json.dumps(Investigation(program).of_held_exception().to_json())


@contextmanager
def with_account_of(error: BaseException) -> Iterator[None]:
    """Meanwhile diagnosis finds what a worker has sent with this error."""
    account = ctypes.create_string_buffer(_sent_with(error).encode())
    setattr(sys, FROM_A_WORKER, ctypes.addressof(account))
    try:
        yield
    finally:
        delattr(sys, FROM_A_WORKER)


def _sent_with(error: BaseException) -> str:
    """The failure that a worker has sent with this error, as JSON, or nothing."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_from_envelope = frames and frames[-1].f_code.co_name == "reraise"
    carrier = frames[-1].f_locals.get("self") if is_from_envelope else error
    return str(getattr(carrier, "__dict__", {}).get(_ATTRIBUTE, ""))


@contextmanager
def as_last_exception(error: BaseException) -> Iterator[None]:
    """Diagnosis finds an exception where Python leaves the one that has ended a program."""
    names = {"last_value": error, "last_traceback": error.__traceback__}
    before = {name: vars(sys)[name] for name in names if name in vars(sys)}
    vars(sys).update(names)
    try:
        yield
    finally:
        for name in names:
            del vars(sys)[name]
        vars(sys).update(before)
