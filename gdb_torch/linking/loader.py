"""Finds libraries as the dynamic loader of the failed process would."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..errors import Unavailable
from ..system import log
from .attempts import Attempt
from .libraries import Library
from .torches import Torch

_SYSTEM_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64")
_OTHER_SYSTEM_FOLDERS = ("/lib", "/usr/lib")
_LOADED_BY_IMPORT = ("libtorch_global_deps.so", "libtorch_python.so")


@dataclass
class Dependencies:
    """All that a library needs, directly or through others."""

    found: dict[str, Library] = field(default_factory=dict)  # By the name that was asked for.
    missing: dict[str, Library] = field(default_factory=dict)  # Each name, with what needs it.


class Loader:
    """It answers for the process of one attempt, and reads each file only once."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._opened: dict[str, Library | None] = {}
        self.program = self.open(attempt.program)
        self.loaded = {each.soname: each for each in map(self.open, attempt.loaded) if each}

    def open(self, path: str | Path) -> Library | None:
        """The library at that path, or None if there is none that can be read."""
        path = os.path.join(self.attempt.folder, path)
        if path not in self._opened:
            self._opened[path] = None
            if os.path.isfile(path):
                with log.expected(Unavailable):
                    self._opened[path] = Library(path)
        return self._opened[path]

    @property
    def module_folders(self) -> list[Path]:
        """The folders in which Python looks for modules."""
        return [Path(self.attempt.folder, entry) for entry in self.attempt.module_path]

    @cached_property
    def torch(self) -> Torch | None:
        """The torch that is loaded or, if none is, the one that Python would import."""
        if "libc10.so" in self.loaded:
            return Torch(Path(self.loaded["libc10.so"].path).parent)
        for folder in self.module_folders:
            if os.path.isfile(folder / "torch/lib/libc10.so"):
                return Torch(folder / "torch/lib")
        return None

    @cached_property
    def brought_by_torch(self) -> dict[str, Library]:
        """The libraries that `import torch` loads."""
        brought = {}
        for name in _LOADED_BY_IMPORT:
            library = self.open(self.torch.folder / name) if self.torch else None
            if library:
                brought.update({name: library, **self.dependencies(library).found})
        return brought

    @cached_property
    def system_libraries(self) -> list[str]:
        """The paths in the loader's cache."""
        with log.expected(OSError):
            cache = Path("/etc/ld.so.cache").read_bytes()
            return [os.fsdecode(path) for path in re.findall(rb"(?<=\0)/[^\0]+", cache)]
        return []

    def search_folders(self, user: Library | None, root: Library | None = None) -> list[str]:
        """Where the needs of `user` are looked for, in order, before the system's folders."""
        folders = []
        if not (user and user.runpath):
            for library in (user, root, self.program):
                folders += library.rpath if library else []
        folders += [folder for folder in self.attempt.library_path.split(":") if folder]
        return folders + (user.runpath if user else [])

    def find(self, name: str, user: Library | None, root: Library | None = None) -> Library | None:
        """The library that `user` gets when it asks for that name, while `root` is being loaded."""
        if name in self.loaded:
            return self.loaded[name]
        if "/" in name:
            return self.open(name)
        paths = [os.path.join(folder, name) for folder in self.search_folders(user, root)]
        paths += [path for path in self.system_libraries if path.endswith(f"/{name}")]
        paths += [f"{folder}/{name}" for folder in (*_SYSTEM_FOLDERS, *_OTHER_SYSTEM_FOLDERS)]
        return next(filter(None, map(self.open, paths)), None)

    def dependencies(self, root: Library) -> Dependencies:
        """They are in the order in which the loader meets them."""
        result, queue = Dependencies(), [root]
        for user in queue:
            for name in user.needed:
                if name in result.found or name in result.missing:
                    continue
                library = self.find(name, user, root)
                if library:
                    result.found[name] = library
                    queue.append(library)
                else:
                    result.missing[name] = user
        return result

    def unresolved(self, library: Library) -> list[str]:
        """The library's symbols that neither its dependencies nor anything loaded defines."""
        dependencies = self.dependencies(library)
        if dependencies.missing:  # One of those might define them.
            return []
        remaining = library.undefined
        for provider in (*dependencies.found.values(), self.program, *self.loaded.values()):
            if provider and remaining:
                remaining = [symbol for symbol in remaining if symbol not in provider.exported]
        return remaining
