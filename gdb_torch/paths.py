"""Where gdb-torch keeps and finds its files."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
LOADER = PACKAGE / "loader.py"


def bundled(name: str) -> Path:
    """The `examples` or `csrc` folder: inside the package in a wheel, beside it in a checkout."""
    inside = PACKAGE / name
    return inside if inside.is_dir() else PACKAGE.parent / name


def cache() -> Path:
    """The folder for calibrations and demo builds. It may not exist, or be writable."""
    chosen = os.environ.get("GDB_TORCH_CACHE")
    if chosen:
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gdb-torch"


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


def write_atomically(path: Path, content: bytes, mode: int | None = None) -> None:
    """Replace `path` with `content`, or leave it as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gdb-torch-") as folder:
        draft = Path(folder) / path.name
        draft.write_bytes(content)
        if mode or path.exists():
            draft.chmod(mode or path.stat().st_mode)
        draft.replace(path)
