"""What the NaN check has found. It is evidence for its explainer."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

KEY = "first_nan"  # The name of this evidence, and of its explainer.


@dataclass
class Value:
    """What one of a call's arguments was, at the element that made the first bad one."""

    argument: str
    label: str  # Such as "x[7]". It is empty for a plain number.
    text: str


@dataclass
class Sighting:
    """A tensor that held NaN or Inf, and the call that gave it or first took it."""

    operator: str
    line: str
    making: str  # "computed", "from a constant" or "in the data".
    tensor: str  # Such as "its result, float32[1000]".
    argument: str  # The name of that, if it is one of the call's arguments.
    value: str  # "NaN", "Inf" or "-Inf".
    count: int
    index: list[int] | None
    last_index: list[int] | None = None
    values: list[Value] = field(default_factory=list)
    node: str = ""  # This and the next two are for a call in the backward pass.
    forward: str = ""  # The operator that made the node.
    forward_line: str = ""


@dataclass
class FirstNan:
    origin: Sighting
    in_backward: Sighting | None  # Where the backward pass took it up from the forward pass.
    mask: Sighting | None  # An Inf that was meant, and that the origin turned into NaN.
    reached: str
    skipped_steps: int
    is_certain: bool

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> FirstNan:
        sightings = {
            key: Sighting(**{**each, "values": [Value(**value) for value in each["values"]]})
            for key in ("origin", "in_backward", "mask")
            if (each := record[key])
        }
        return cls(**{**record, **sightings})
