"""The log of the errors that gdb-torch met and went on from.

`GDB_TORCH_DEBUG=1` writes it to standard error, and `GDB_TORCH_DEBUG=/some/file` appends it to that
file. With `GDB_TORCH_STRICT=1`, which the tests set, an unexpected error is raised again.
"""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from types import TracebackType

_FORMAT = "gdb-torch[%(process)d] %(module)s.py:%(lineno)d %(funcName)s: %(message)s"


def _make_logger(destination: str) -> logging.Logger:
    """It is not among the program's loggers, so the program's own settings do not reach it."""
    made = logging.Logger("gdb_torch")
    made.disabled = destination in ("", "0")
    handler = logging.StreamHandler()
    if "/" in destination:
        try:
            handler = logging.FileHandler(destination)  # type: ignore[assignment]
        except OSError as error:
            made.warning("gdb-torch: cannot write the log to %s: %s", destination, error.strerror)
    handler.setFormatter(logging.Formatter(_FORMAT))
    made.addHandler(handler)
    return made


logger = _make_logger(os.environ.get("GDB_TORCH_DEBUG", ""))


def close_file() -> None:
    """Call this before closing every descriptor. The next entry opens the log's file again."""
    for handler in logger.handlers:
        handler.close()


class expected(suppress):
    """Skips the rest of the block after one of these errors, and logs it.

    Name only the errors that the outside world causes, such as `Unavailable`, `gdb.error` or
    `OSError`. One that a mistake in our code could raise, such as `KeyError`, would hide it.
    """

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        is_expected = super().__exit__(kind, error, trace)
        if is_expected:
            logger.debug("went on after %r", error, stacklevel=2)
        return is_expected


def unexpected(error: Exception) -> None:
    """Log a fault of our own with its traceback. Call this wherever `Exception` is caught."""
    logger.error("internal error", exc_info=error, stacklevel=2)
    if os.environ.get("GDB_TORCH_STRICT") == "1":
        raise error
