"""The evidence about each of autograd's common errors. It is gathered under its class's KEY."""

from __future__ import annotations

from dataclasses import dataclass, field

from .context import PastCall
from .records import Record


@dataclass
class ChangedTensor(Record):
    """A tensor that was written after a call had saved it for the backward pass."""

    KEY = "changed_tensor"

    saver: PastCall
    writer: PastCall  # The latest.
    is_result: bool  # Whether it is known to be what the saver returned.
    changes: int
    parameter: str = ""  # Its name, if a module holds it.
    variable: str = ""
    # If a loop passes a state on with its graph: the call that has taken it, and its variable.
    joiner: PastCall | None = None
    carrier: str = ""


@dataclass
class FreedGraph(Record):
    """A node of autograd that an earlier backward pass has run."""

    KEY = "freed_graph"

    forward: PastCall  # The call that made the node.
    earlier_pass: PastCall
    this_pass: PastCall
    joiner: PastCall | None = None  # It has joined the old graph to a new one since that pass.
    maker: PastCall | None = None  # It made the tensor with the old graph.
    carrier: str = ""  # The variable that held that tensor.
    is_renewed: bool = False  # Whether that variable has another from the same place by now.


@dataclass
class MissingGraph(Record):
    """A tensor that needs no gradient, at which a backward pass was to begin."""

    KEY = "missing_graph"

    name: str
    made: PastCall | None
    cut: PastCall | None
    cut_how: str
    source: PastCall | None  # With no cut: it made a tensor that this one was computed from.
    is_after_forward: bool = False  # Whether that came after a graph that no pass has run.
    switch: str = ""  # What has gradients off, such as "torch.no_grad() at train.py:7".
    switch_around: str = ""  # The line that it was found around.
    left_off: PastCall | None = None  # With no such block: it has switched them off for good.
    trainable: int = 0  # How many of the program's parameters need a gradient.
    frozen: int = 0
    frozen_models: list[str] = field(default_factory=list)  # Those with none that needs one.


@dataclass
class Recomputation(Record):
    """Where a checkpoint's second run of its function has departed from the first."""

    KEY = "recomputation"

    # The first two calls that are not the same, among those that have added to the graph.
    first_time: PastCall | None = None
    second_time: PastCall | None = None
    # Of the first saved tensor that differs: how it was each time, and the call that made it so.
    before: str = ""
    now: str = ""
    since: PastCall | None = None
