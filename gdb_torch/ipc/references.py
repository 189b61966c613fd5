"""The reference that `--against` names."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

_TITLES = {"cpu": "itself on the CPU", "float64": "itself in float64", "eager": "eager mode"}


@dataclass(frozen=True)
class Against:
    name: str  # That of the user's function, or else one of _TITLES.
    file: str = ""
    function: Callable[..., Any] | None = None  # A watch in the program may be given the function.

    @classmethod
    def of(cls, text: str) -> Against:
        file, _, name = text.rpartition(":")
        return cls(name, os.path.abspath(file) if file else "")

    @classmethod
    def named(cls, text: str | Callable[..., Any]) -> Against:
        """Raises ValueError if the user has named none. The file is not run."""
        if callable(text):
            file = getattr(getattr(text, "__code__", None), "co_filename", "FILE.py")
            return cls(getattr(text, "__name__", "FUNCTION"), file, text)
        found = cls.of(text)
        if text in _TITLES:
            return found
        if not (found.file.endswith(".py") and found.name.isidentifier()):
            raise ValueError(f"a reference is FILE.py:FUNCTION, cpu, float64 or eager, not {text}")
        try:
            source = Path(found.file).read_bytes()
        except OSError as error:
            raise ValueError(f"cannot read {found.file}: {error.strerror}") from None
        if not re.search(rb"(?<!\w)%s(?!\w)|import \*" % found.name.encode(), source):
            raise ValueError(f"{found.file} has no function {found.name}")
        return found

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.file else self.name

    @property
    def mode(self) -> str:
        """It is empty for a function of the user's, which may be called `cpu` too."""
        return "" if self.file else self.name

    @property
    def title(self) -> str:
        return f"{os.path.basename(self.file)}:{self.name}" if self.file else _TITLES[self.name]

    def as_options(self) -> list[str]:
        return ["--against", str(self)]
