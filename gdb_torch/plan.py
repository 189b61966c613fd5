"""What the launcher asks of the debugger."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Plan:
    python: str  # The launcher's interpreter, for the worker.
    breakpoints: list[str]
    commands: list[str]  # To run from the first stop.
    batch: bool
    echo: bool  # Show each command as if it had been typed.
    exec_wrapper: str
    wrapper: str  # The shell or `env` that starts the real program, if one does.
    follow_children: bool

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Plan:
        return cls(**json.loads(text))
