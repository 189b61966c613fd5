"""What the launcher asks of the debugger."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Hold:
    """A process that standby holds. ipc/holding.py has the reasons."""

    reason: int
    since: float
    release: int  # The address of the word that lets the held thread go on.
    attendant: int  # A pipe, on which one byte tells the attendant that the failure is explained.
    streams: list[int]  # The real standard output and error, if the debugger starts without them.
    settings: str  # The JSON of its `Standby`.
    account: int  # A file with the failure, as it was found with no debugger.
    is_shown: bool  # Whether the attendant has printed that.


@dataclass(frozen=True)
class Plan:
    python: str  # The launcher's interpreter, which also runs the worker.

    # What to debug. With neither `opening` nor `attach`, the debugger starts the program.
    opening: list[str] = field(default_factory=list)  # The commands that open a core file.
    attach: int = 0  # The id of the process to attach to.
    hold: Hold | None = None
    resume: bool = False  # Whether the process goes on after the attach.
    command_line: str = ""  # As the user gave it.
    exec_wrapper: str = ""  # The command that gives the program back its own environment.
    wrapper: str = ""  # The first executable, which may be a shell that starts the real program.

    # Where to stop, and what to do there.
    breakpoints: list[str] = field(default_factory=list)
    loads_agent: bool = False  # Whether the program has been asked to.
    catches: list[str] = field(default_factory=list)  # The arguments of each torch-catch.
    hang_after: float = 0
    commands: list[str] = field(default_factory=list)  # They run from the first stop.
    echo: bool = False  # Whether each command is shown as if it had been typed.
    batch: bool = False

    # What to write.
    report: str = ""  # The folder for this rank's report.
    syscalls: str = ""  # The file to log system calls in.
    scratch: list[str] = field(default_factory=list)  # The folders to remove at the end.

    # Each process of a program has a debugger of its own.
    shared: str = ""  # The folder through which they write to each other.
    first_debugger: int = 0  # The id of the one that started the program.
    is_child: bool = False  # Whether this one is for a child of the program.
    is_reported: bool = False  # Whether the first one puts this child's failure in a report.
    is_worker: bool = False  # Whether that child is a worker of multiprocessing.

    @property
    def starts_program(self) -> bool:
        return not (self.attach or self.opening)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        fields = json.loads(text)
        return cls(**{**fields, "hold": fields["hold"] and Hold(**fields["hold"])})
