"""What is known of one failure, or of any other stop."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from . import hints, stacks
from .stacks import Frame


@dataclass
class Failure:
    # "exception", "python", "abort", "signal", "cuda", "launch", "watch", "hang" or "stop".
    kind: str
    type: str  # An exception's class, or a signal's name.
    message: str = ""
    how: str = ""  # How it came to light, as a sentence.
    time: float = 0.0
    pid: int = 0
    thread: str = ""
    stack: list[Frame] = field(default_factory=list)
    python_is_main_threads: bool = False
    source: list[tuple[int, str]] = field(default_factory=list)  # Around the user's own frame.
    tensors: dict[str, str] = field(default_factory=dict)
    tensors_of: str = ""  # The function that has them.
    python: list[Frame] = field(default_factory=list)
    python_source: list[str] = field(default_factory=list)
    cuda: dict[str, str] = field(default_factory=dict)  # kernel, block and thread.
    splats: dict[str, Any] | None = None  # As from splat-inspect --json.
    notes: list[str] = field(default_factory=list)
    rerun: str = ""

    @property
    def frame(self) -> Frame | None:
        return stacks.own_frame(self.stack)

    @property
    def headline(self) -> str:
        return ": ".join(filter(None, [self.type, self.message]))

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "stack": [frame.to_json() for frame in self.stack],
            "python": [frame.to_json() for frame in self.python],
            "frame": self.frame and self.frame.to_json(),
            "hints": hints.for_message(self.headline, self.kind),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Failure:
        known = {each.name: record[each.name] for each in fields(cls) if each.name in record}
        frames = {key: [Frame(**frame) for frame in record[key]] for key in ("stack", "python")}
        return cls(**{**known, **frames})
