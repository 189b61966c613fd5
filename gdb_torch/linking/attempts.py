"""A failed attempt to load a library, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

# Code that handles a failed import raises these when it gives up. Others come from its own bugs.
_RAISED_ON_PURPOSE = ("RuntimeError", "OSError", "Exception")


def stands_for_context(class_name: str, is_from_handler: bool) -> bool:
    """Whether an exception only reports the one that was being handled when it was raised.

    A fallback that fails for reasons of its own also has a context, which is not its cause.
    `is_from_handler` says that the function with the `except` clause raised it itself.
    """
    if class_name in ("ImportError", "ModuleNotFoundError"):
        return True
    return is_from_handler and class_name in _RAISED_ON_PURPOSE


@dataclass
class LoadError:
    """One exception of a chain."""

    message: str
    file: str = ""  # The library that was being loaded, if the exception tells.


@dataclass
class Attempt:
    """The errors, and the state of the Python process in which they were raised."""

    errors: list[LoadError]  # Each was caused by the next.
    python: str  # The release, such as "3.11".
    program: str = ""  # The interpreter's file.
    folder: str = "/"  # The working directory.
    module_path: list[str] = field(default_factory=list)  # This is `sys.path`.
    library_path: str = ""  # This is LD_LIBRARY_PATH.
    loaded: list[str] = field(default_factory=list)  # The paths of the loaded libraries.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Attempt:
        errors = [LoadError(**error) for error in record["errors"]]
        return cls(**{**record, "errors": errors})
