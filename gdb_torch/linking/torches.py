"""What can be told of an installed torch from its files."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path

from ..errors import Unavailable
from ..system import libraries, log
from .libraries import Library


class Torch:
    """`folder` is the one that holds its libraries."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __str__(self) -> str:
        version = self._setting("__version__")
        return f"torch {version}" if version else f"the torch in {self.folder}"

    def _setting(self, name: str) -> str | None:
        with log.expected(OSError):
            text = (self.folder.parent / "version.py").read_text(errors="replace")
            found = re.search(rf"^{name}\b[^=\n]*= *['\"]([^'\"]+)", text, re.MULTILINE)
            return found.group(1) if found else None
        return None

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    @property
    def has_cuda(self) -> bool:
        return self.has("libc10_cuda.so") or self.has("libtorch_cuda.so")

    @property
    def build(self) -> str:
        """What it was built for, as the end of a sentence that begins with "it is"."""
        if self.has_cuda:
            return f"a build for CUDA {self._setting('cuda') or ''}".rstrip()
        return "a ROCm build" if self.has("libc10_hip.so") else "a CPU build"

    @cached_property
    def libraries(self) -> list[Library]:
        """Its own libraries, without those that it bundles."""
        found = []
        for path in sorted(self.folder.glob("*.so")):
            if libraries.is_torch(path.name):
                with log.expected(Unavailable):
                    found.append(Library(path))
        return found

    @cached_property
    def has_new_abi(self) -> bool:
        """Whether it was built with _GLIBCXX_USE_CXX11_ABI=1."""
        symbols = Library(self.folder / "libc10.so").exported
        return any(each.startswith("_ZN3c10") and "cxx11" in each for each in symbols)


def required_by(library: Library) -> str | None:
    """A sentence that names the torch which the library's wheel asks for, if it asks for one."""
    path = Path(library.path)
    for root in path.parents:
        for record in root.glob("*.dist-info/RECORD"):
            with log.expected(OSError):
                if f"\n{path.relative_to(root)}," in "\n" + record.read_text(errors="replace"):
                    metadata = record.with_name("METADATA").read_text(errors="replace")
                    pin = re.search(r"^Requires-Dist: torch ?\(?(==[\w.+*]+)", metadata, re.M)
                    wheel = record.parent.stem.replace("-", " ")
                    return f"{wheel} asks for torch{pin.group(1)}" if pin else None
    return None
