"""What the launcher asks of the debugger."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

SHARED_FOLDER = "GDB_TORCH_SESSION"  # The variable that tells children where their debuggers meet.
STARTUP = "GDB_TORCH_STARTUP"  # The one that gdb_torch.pth adds to Python's path.
WATCH = "GDB_TORCH_WATCH"  # The one that tells the program to watch its rasterizer, as JSON.


@dataclass(frozen=True)
class Plan:
    python: str  # The launcher's interpreter, for the worker.
    breakpoints: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)  # To run from the first stop.
    batch: bool = False
    echo: bool = False  # Show each command as if it had been typed.
    exec_wrapper: str = ""
    wrapper: str = ""  # The shell or `env` that starts the real program, if one does.
    catches: list[str] = field(default_factory=list)  # The arguments of each torch-catch.
    command_line: str = ""
    opening: list[str] = field(default_factory=list)  # What opens a core, in place of `run`.
    attach: int = 0
    resume: bool = False  # After attaching.
    report: str = ""  # The folder for this rank's report.
    syscalls: str = ""  # The file to log them in.
    scratch: list[str] = field(default_factory=list)  # Folders to remove at the end.
    hang_after: float = 0
    shared: str = ""  # The folder through which debuggers of one program take turns.
    is_child: bool = False  # Whether another debugger started the program's first process.
    first_debugger: int = 0  # Its process id.
    is_worker: bool = False  # Whether that child is one of multiprocessing's.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        return cls(**json.loads(text))
