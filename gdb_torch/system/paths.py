"""Where gdb-torch keeps and finds its files."""

from __future__ import annotations

import fcntl
import itertools
import os
import re
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator

from ..errors import Error, FileError

PACKAGE = Path(__file__).resolve().parents[1]
LOADER = PACKAGE / "loader.py"


def bundled(name: str) -> Path:
    """The `examples` or `csrc` folder: inside the package in a wheel, beside it in a checkout."""
    inside = PACKAGE / name
    return inside if inside.is_dir() else PACKAGE.parent / name


def executable(name: str, search: str | None = None) -> str | None:
    """As `which`, but good from any folder. Links are kept: an environment's Python is one."""
    found = shutil.which(name, path=search)
    return found and str(Path(found).absolute())


def cache() -> Path:
    """The folder for calibrations and demo builds. It may not exist, or be writable."""
    chosen = os.environ.get("GDB_TORCH_CACHE")
    shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen or f"{shared}/gdb-torch").absolute()


def writable_cache(name: str) -> Path:
    """A folder in the cache or, where that is read-only, a new temporary one."""
    folder = cache() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    folder = Path(tempfile.mkdtemp(prefix="gdb-torch-")) / name
    folder.mkdir()
    return folder


def environment_python(installed: Path) -> Path | None:
    """The interpreter of the environment in whose `lib/pythonX.Y` folder `installed` lies."""
    for folder in installed.parents:
        if re.fullmatch(r"python3\.\d+t?", folder.name):
            for name in (folder.name, "python3"):
                python = folder.parent.parent / "bin" / name
                if python.exists():
                    return python
    return None


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[Path]:
    """A draft, which replaces `path` if the block ends well and otherwise disappears."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gdb-torch-") as folder:
        draft = Path(folder) / path.name
        yield draft
        if mode or path.exists():
            draft.chmod(mode or path.stat().st_mode)
        draft.replace(path)


def write_atomically(path: Path, content: bytes, mode: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, mode) as draft:
        draft.write_bytes(content)


def unused(name: str) -> Path:
    """The first that does not exist of NAME.png, NAME-2.png and so on."""
    path = Path(name).absolute()
    others = (path.with_name(f"{path.stem}-{n}{path.suffix}") for n in itertools.count(2))
    return next(each for each in itertools.chain([path], others) if not os.path.lexists(each))


@contextmanager
def saving(name: str | Path, force: bool) -> Iterator[Path]:
    """`replacing`, for a file that the user named."""
    path = Path(os.path.realpath(os.path.expanduser(name)))
    if path.exists() and not (force and path.is_file()):
        raise Error(
            f"{path} exists; --force replaces it" if path.is_file() else f"{path} is no file"
        )
    try:
        with replacing(path) as draft:
            yield draft
    except (OSError, FileError) as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The folder, made if need be, for one process at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_CLOEXEC)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
