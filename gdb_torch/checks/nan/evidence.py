"""What the NaN check has found. It is evidence for its explainer."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from ...failures.context import PastCall, past_call_in
from .records import Making


@dataclass
class Value:
    """What one of a call's arguments was, at the element that made the first bad one."""

    argument: str
    label: str  # Such as "x[7]". It is empty for a plain number.
    text: str


@dataclass
class Sighting:
    """A tensor that held NaN or Inf, and the call that gave it or first took it."""

    operator: str  # It is empty for what was found as the program ended.
    line: str
    making: Making
    tensor: str  # Such as "its result".
    dtype: str
    shape: list[int]
    argument: str  # The tensor's name among the call's arguments, if it is one.
    value: str  # "NaN", "Inf" or "-Inf".
    count: int  # A complex element's two parts count separately.
    index: list[int] | None
    last_index: list[int] | None = None
    values: list[Value] = field(default_factory=list)
    has_every_value: bool = False
    was_given_inf: bool = False
    names: dict[str, str] = field(default_factory=dict)  # The user's, for the call's arguments.
    made_at: str = ""  # The line that made an empty tensor, or one of the data.
    node: str = ""  # This and the next two are for a call in the backward pass.
    forward: str = ""  # The operator that made the node.
    forward_line: str = ""
    call: PastCall | None = None  # It has the module and the step.

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Sighting:
        values = [Value(**value) for value in record["values"]]
        making, call = Making(record["making"]), past_call_in(record["call"])
        return cls(**{**record, "making": making, "values": values, "call": call})


@dataclass
class Elements:
    """Some elements of a call's input, which all have one value."""

    name: str  # The user's for the tensor, if it has one.
    subscript: str  # Such as "[5, 19]". It is empty for all of the tensor.
    value: str
    count: int
    kind: str  # That of its dtype.
    argument: str
    operator: str
    user: PastCall | None  # The same call.

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Elements:
        return cls(**{**record, "user": past_call_in(record["user"])})


@dataclass
class LostNumber:
    """A call was given a number that is not 0, but is in the type of its result."""

    text: str
    dtype: str
    is_epsilon: bool  # Whether the line of that call names it so.


@dataclass
class Root:
    """Where the zero or the masked row has come from that the origin could not take."""

    role: str  # What it is to the origin, such as "the divisor".
    value: str
    # From the origin's input backwards. Each follows from the next, and the last has been read.
    path: list[Elements]
    writer: PastCall | None  # The call that had written the last.
    lost: LostNumber | None = None  # One of that call's numbers.
    index: Elements | None = None  # If the last is a row of an embedding: what has chosen it.
    is_padding_index: bool = False

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Root:
        parts: dict[str, Any] = {
            "path": [Elements.from_json(each) for each in record["path"]],
            "writer": past_call_in(record["writer"]),
            "lost": LostNumber(**record["lost"]) if record["lost"] else None,
            "index": Elements.from_json(record["index"]) if record["index"] else None,
        }
        return cls(**{**record, **parts})


@dataclass
class Overflow:
    needed: float  # The first bad element, as float64 has it.
    greatest: float  # What its type holds.
    argument: str = ""  # If there is one, `needed` is of this input, which autocast has narrowed.


@dataclass
class Rise:
    """The greatest magnitude in a loss, or in a module's gradients, has grown until now."""

    is_loss: bool
    owner: str  # The line of the loss's `backward`, or the module.
    bound: float  # It had always been below this before it began.
    began: str  # Such as "step 11".
    top: float  # It was at least this in the end.
    ended: str


@dataclass
class FirstNan:
    origin: Sighting
    in_backward: Sighting | None  # Where the backward pass took it up from the forward pass.
    mask: Sighting | None  # An Inf that was meant, and that the origin turned into NaN.
    rivals: list[Sighting]  # It may have come from one of these instead.
    has_unread_input: bool  # Whether the origin had an input that could not be searched.
    reached: str = ""
    is_nan_there: bool = True
    skipped_steps: int = 0
    process: str = ""  # Such as "rank 1", in what one process tells another.
    senders: list[FirstNan] = field(default_factory=list)
    root: Root | None = None
    overflow: Overflow | None = None
    rises: list[Rise] = field(default_factory=list)
    is_scaled: bool = False  # Whether a loss scaler has multiplied what has risen.
    reached_by: str = ""  # The step and the line of the stop, if the step is not the origin's.
    may_be_filler: bool = False  # Whether it may be what another check has put in fresh memory.

    @property
    def is_certain(self) -> bool:
        has_origin = self.origin.making is not Making.UNSEEN and not self.has_unread_input
        return has_origin and not self.rivals and all(each.is_certain for each in self.senders)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> FirstNan:
        parts: dict[str, Any] = {
            "rivals": [Sighting.from_json(each) for each in record["rivals"]],
            "senders": [cls.from_json(each) for each in record["senders"]],
            "root": Root.from_json(record["root"]) if record["root"] else None,
            "overflow": Overflow(**record["overflow"]) if record["overflow"] else None,
            "rises": [Rise(**each) for each in record["rises"]],
        }
        for key in ("origin", "in_backward", "mask"):
            parts[key] = Sighting.from_json(record[key]) if record[key] else None
        return cls(**{**record, **parts})
