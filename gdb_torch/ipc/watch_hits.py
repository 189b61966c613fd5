"""How the watch, inside the program, tells the debugger why it has stopped."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class WatchHit:
    """Its file exists for as long as the program is stopped for it."""

    message: str
    notes: list[str]
    snapshot: str | None  # The file that the bad call was saved in.
    explanations: dict[str, Any]  # The JSON of each, by its explainer's name.

    @staticmethod
    def file(folder: str, pid: int) -> Path:
        return Path(folder, f"hit-{pid}.json")

    def write(self, folder: str, pid: int) -> None:
        self.file(folder, pid).write_text(json.dumps(vars(self)))

    @classmethod
    def read(cls, folder: str, pid: int) -> WatchHit | None:
        try:
            return cls(**json.loads(cls.file(folder, pid).read_bytes()))
        except (OSError, json.JSONDecodeError):  # There is none, or the disk was too full for it.
            return None
