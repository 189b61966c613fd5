"""Compiles the agent against the program's own torch, once for each build of torch.

Each check is a library of its own, which is built when it is first used. So is the part for
standby, which needs nothing of torch.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable

from ..errors import Error
from ..system import elf, paths

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 24 * 3600  # For this long, sources that a compiler has rejected are not retried.
# Only this form says that the sources are at fault. A full disk or a killed compiler gives a "fatal
# error" or none, and may be over by the next try.
_REJECTION = re.compile(rb"^\S.*:\d+:\d+: error: ", re.MULTILINE)
_WITHOUT_CXX_LIBRARY = ["-fno-exceptions", "-fno-threadsafe-statics", "-Wl,--as-needed"]


def library_for(torch: Any) -> Path:
    """The agent for this torch, from the cache or newly built. Raises Error if it cannot be."""
    purpose = f"for torch {torch.__version__}"
    return _library("agent", "agent.cpp", _identity_of(torch), purpose, lambda: options_for(torch))


def library_of_check(torch: Any, check: str) -> Path:
    """It is linked with the agent. Raises Error if either cannot be built."""
    agent = library_for(torch)
    purpose = {"watch": "for the watch", "record": "for --record"}.get(
        check, f"for --check {check}"
    )

    def options() -> list[str]:
        return [*options_for(torch), f"-L{agent.parent}", "-lgdb_torch_agent"]

    source = f"checks/{check}/exports.cpp"
    return _library(f"agent_{check}", source, _identity_of(torch), purpose, options)


def _identity_of(torch: Any) -> str:
    file = Path(torch.__file__).parent / "lib/libc10.so"
    return f"{elf.identity(elf.file_reader(file))} {torch.__version__}"


def standby_library() -> Path:
    """From the cache or newly built. Raises Error if it cannot be."""
    options = ["-std=c++17", *_WITHOUT_CXX_LIBRARY, "-pthread", "-ldl"]
    options.append("-Wl,-z,now")  # A signal handler must not link.
    return _library("standby", "standby/standby.cpp", _libc_version(), "for standby", options.copy)


def children_library() -> Path:
    """From the cache or newly built, which takes a moment. Raises Error if it cannot be."""
    return _library(
        "children", "children/children.cpp", _libc_version(), "", _WITHOUT_CXX_LIBRARY.copy
    )


def early_library() -> Path:
    """From the cache or newly built, which takes a moment. Raises Error if it cannot be."""
    options = _WITHOUT_CXX_LIBRARY.copy
    return _library("agent_early", "early/early.cpp", _libc_version(), "", options)


def _libc_version() -> str:
    return os.confstr("CS_GNU_LIBC_VERSION") or ""


def _library(
    part: str, source: str, identity: str, purpose: str, options: Callable[[], list[str]]
) -> Path:
    sources = paths.bundled("csrc") / "agent"
    digest = hashlib.sha256(identity.encode())
    for file in sorted(sources.rglob("*.*")):
        digest.update(file.read_bytes())
    folder, name = f"agents/{digest.hexdigest()[:16]}", f"libgdb_torch_{part}.so"
    cached = paths.cache() / folder / name
    if cached.exists():
        return cached
    library = paths.writable_cache(folder) / name
    if library.exists():
        return library
    command = [*_compiler(), f"-iquote{sources}", str(sources / source), *options()]
    command.append(f"-Wl,-soname,{name}")  # So a check finds the agent that is loaded already.
    with open(library.with_suffix(".lock"), "w") as lock:
        _wait_for(lock.fileno())  # Another rank may be building it.
        if not library.exists():
            _build(command, library, purpose)
    return library


def _compiler() -> list[str]:
    compiler, *options = shlex.split(os.environ.get("CXX") or "c++")
    path = paths.executable(compiler)
    if path is None:
        raise Error(f"there is no C++ compiler ({compiler}) to build its agent with")
    return [path, *options, "-shared", "-fPIC", "-O2", "-w", "-fvisibility=hidden"]


def options_for(torch: Any) -> list[str]:
    """What the compiler and the linker need for the agent to fit this torch."""
    root = Path(torch.__file__).parent
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    options = ["-std=c++20" if release >= (2, 12) else "-std=c++17"]
    options.append("-DNDEBUG")  # As in the wheels. Without it RecordFunction has another layout.
    options.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}")
    if b"operator_schema(" not in _record_function_header(root):
        options.append("-DGDB_TORCH_NEEDS_DISPATCHER")
    return [*options, f"-isystem{root}/include", f"-L{root}/lib", "-lc10", "-ltorch_cpu", "-ldl"]


def _record_function_header(root: Path) -> bytes:
    try:
        return (root / "include/ATen/record_function.h").read_bytes()
    except FileNotFoundError:
        raise Error("this torch has no C++ headers to build its agent with") from None


def _wait_for(lock: int) -> None:
    """This and `_compile` count as they wait, so that --hang-after sees progress."""
    polls = 0
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            polls += 1
            time.sleep(_POLL_SECONDS)


def _build(command: list[str], library: Path, purpose: str) -> None:
    compiler_version = os.stat(command[0]).st_mtime  # An upgrade deserves a new try.
    key = hashlib.sha256(repr([command, compiler_version]).encode()).hexdigest()[:8]
    rejection = library.with_name(f"failed-{key}.log")
    if not rejection.exists() or time.time() - rejection.stat().st_mtime > _RETRY_SECONDS:
        if purpose:
            print(f"gdb-torch: building its agent {purpose}, once", file=sys.stderr, flush=True)
        draft, messages = library.with_suffix(".draft"), library.with_suffix(".log")
        status = _compile([*command, "-o", str(draft)], messages)
        if status == 0 and draft.exists():
            draft.replace(library)
            return
        draft.unlink(missing_ok=True)
        if status < 0 or not _REJECTION.search(messages.read_bytes()):
            raise Error(f"the build of its agent did not finish (see {messages})")
        messages.replace(rejection)
    raise Error(f"its agent does not compile {purpose} (see {rejection})")


def _compile(command: list[str], messages: Path) -> int:
    in_english = {**os.environ, "LC_ALL": "C"}
    with open(messages, "wb") as log:
        compiler = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=in_english
        )
    polls = 0
    while compiler.poll() is None:
        polls += 1
        time.sleep(_POLL_SECONDS)
    return compiler.returncode
