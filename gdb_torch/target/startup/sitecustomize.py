"""Starts `run --watch`, and gives the Python children of cuda-gdb's program their own debuggers.

It runs in the user's interpreter, where gdb-torch may not be installed.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_SHARED = os.environ.get("GDB_TORCH_SESSION", "")
_HELPERS = ("pip", "compileall", "venv", "setup.py", "ninja", "cmake", "tensorboard", "wandb")


def _is_traced() -> bool:
    with open("/proc/self/status") as status:
        return "TracerPid:\t0\n" not in status.read()


def _allow_tracing(pid: int) -> None:
    """Yama would let only ancestors do so."""
    if os.path.exists("/proc/sys/kernel/yama"):
        import ctypes

        ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(pid), 0, 0, 0)  # PR_SET_PTRACER


def _may_use_torch(arguments: "list[str]") -> bool:
    words = [word for word in arguments[1:] if word in ("-c", "-") or not word.startswith("-")]
    if words[:1] == ["-c"]:
        return len(words) > 1 and any(w in words[1] for w in ("torch", "spawn_main", "forkserver"))
    is_helper = words and (os.path.basename(words[0]) in _HELPERS or "compile_worker" in words[0])
    return bool(words and not is_helper)


def _command(role: str) -> "list[str]":
    with open(os.path.join(_SHARED, role), "rb") as file:
        return os.fsdecode(file.read()).split("\0")


def _restart_under_debugger() -> None:
    """Nothing of the program has run yet, so it can begin again."""
    with open("/proc/self/cmdline", "rb") as file:
        arguments = os.fsdecode(file.read()).split("\0")[:-1]
    if _may_use_torch(arguments) and not _is_traced():
        command = [*_command("program"), sys.executable, *arguments[1:]]
        os.execv(command[0], command)


def _attach_to_fork(_: object) -> None:
    import subprocess

    if os.path.exists(os.path.join(_SHARED, "fork")):
        _allow_tracing(-1)  # Its debugger leaves the family, so that wait() never meets it.
        subprocess.run([*_command("fork"), str(os.getpid())], stdin=subprocess.DEVNULL)


def _load_package() -> None:
    import importlib.util

    package = os.path.dirname(os.path.dirname(_HERE))
    spec = importlib.util.spec_from_file_location(
        "gdb_torch", os.path.join(package, "__init__.py"), submodule_search_locations=[package]
    )
    assert spec and spec.loader
    sys.modules["gdb_torch"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["gdb_torch"])


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    if os.path.isdir(_SHARED):
        _restart_under_debugger()
        _allow_tracing(os.getppid())  # For the worker, which is the debugger's child too.
        if os.path.exists(os.path.join(_SHARED, "fork")):
            import multiprocessing.util

            multiprocessing.util.register_after_fork(sys, _attach_to_fork)
    if os.environ.get("GDB_TORCH_WATCH"):
        _load_package()
        __import__("gdb_torch.target.watching", fromlist=["_"]).start_under_debugger()
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # The one that this file hides.
    except ImportError as error:
        sys.modules["sitecustomize"] = own
        if error.name != "sitecustomize":
            raise


if __name__ == "sitecustomize":
    _start()
