"""`set torch ...` and `show torch ...`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import gdb

from . import caches


@dataclass
class Setting:
    """One `set torch NAME`. Defining it in this module is enough to have it registered."""

    name: str
    kind: int
    default: Any
    subject: str
    help: str
    _parameter: gdb.Parameter | None = None

    @property
    def value(self) -> Any:
        return self.default if self._parameter is None else self._parameter.value

    def register(self) -> None:
        def changed(_: object) -> str:
            caches.forget_all()
            return ""

        members = {
            "__doc__": self.help,
            "set_doc": f"Set {self.subject}.",
            "show_doc": f"Show {self.subject}.",
            "get_set_string": changed,
            "get_show_string": lambda _, shown: f"torch {self.name} is {shown or 'automatic'}.",
        }
        parameter = type("Setting", (gdb.Parameter,), members)
        self._parameter = parameter(f"torch {self.name}", gdb.COMMAND_DATA, self.kind)
        self._parameter.value = self.default


python = Setting(
    "python",
    gdb.PARAM_OPTIONAL_FILENAME,
    "",
    "the Python that runs gdb-torch's analyses",
    "It needs NumPy. When empty, the first that works is used: the launcher's, the one\n"
    "behind gdb-torch on PATH, that of the checkout or installation, the debugged program's.",
)
may_call = Setting(
    "may-call",
    gdb.PARAM_BOOLEAN,
    True,
    "whether commands may call functions in the debugged program",
    "They do so only as a last resort, and say that they did. Printers never do.",
)
share_gpu = Setting(
    "share-gpu",
    gdb.PARAM_BOOLEAN,
    True,
    "whether large tensors on a GPU are read through a second process",
    "That is hundreds of times as fast as the debugger. It needs the agent, and room on the GPU\n"
    "for another CUDA context, which ends when the program goes on.",
)
layout = Setting(
    "layout",
    gdb.PARAM_OPTIONAL_FILENAME,
    "",
    "the layout by which tensors are decoded",
    'Give a torch release, such as 2.13, or a file written by "gdb-torch calibrate" with the\n'
    "program's torch. When empty, the layout is found, or measured, for the loaded libc10.so.",
)
lazy_symbols = Setting(
    "lazy-symbols",
    gdb.PARAM_BOOLEAN,
    True,
    "whether the symbols of torch's large libraries are read only when needed",
    "They are read for a stack that passes through them, and for a breakpoint that names one\n"
    'of their functions. "sharedlibrary libtorch" reads them at once.',
)
safe_path = Setting(
    "safe-path",
    gdb.PARAM_BOOLEAN,
    True,
    "whether gdb-torch adds to the auto-load safe path",
    "It adds single files that the running program has loaded: extensions that carry the helper,\n"
    "and the interpreter's own gdb script.",
)
why = Setting(
    "why",
    gdb.PARAM_BOOLEAN,
    True,
    "whether torch-why runs by itself at a failure",
    "It does so in programs that use torch. Under cuda-gdb a failed launch counts as a failure.",
)
record_throws = Setting(
    "record-throws",
    gdb.PARAM_BOOLEAN,
    True,
    "whether C++ exceptions are recorded as they are thrown",
    "The record is what shows the origin of an exception that proves fatal later. It costs\n"
    "a millisecond or more a throw, and nothing in between.",
)
traceback = Setting(
    "traceback",
    gdb.PARAM_BOOLEAN,
    False,
    "whether a fault in gdb-torch itself shows its traceback",
    "Turn it on to report a bug.",
)


class _Prefix(gdb.Command):
    """Settings of gdb-torch."""

    def __init__(self, verb: str) -> None:
        super().__init__(f"{verb} torch", gdb.COMMAND_DATA, gdb.COMPLETE_NONE, True)
        self._verb = verb

    def invoke(self, argument: str, from_tty: bool) -> None:
        if argument or self._verb == "set":
            names = ", ".join(setting.name for setting in everything())
            raise gdb.GdbError(f'"{self._verb} torch" takes one of: {names}')
        for setting in everything():
            gdb.execute(f"show torch {setting.name}")


def everything() -> list[Setting]:
    """Every setting of this module, in the order of definition."""
    return [value for value in globals().values() if isinstance(value, Setting)]


def register() -> None:
    _Prefix("set")
    _Prefix("show")
    for setting in everything():
        setting.register()
