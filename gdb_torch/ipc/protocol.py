"""Every message between the debugger and its worker.

The debugger sends a `Request`. While the worker is busy it may send `Progress`, and `Read` and
`Share`, which the debugger answers with `Content` or a `Refusal`. The worker ends with a `Result`,
`Content`, a `Refusal` or a `Fault`. Descriptors, evidence and the like travel in the form that
their `to_json` gives.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Dict, Generic, List, Optional, TypedDict, TypeVar

from ..errors import Error, FileError, PtraceDenied, Unavailable
from .channel import Message

Json = Dict[str, Any]
Answer = TypeVar("Answer")


class Request(Message, Generic[Answer]):
    """A job for the worker. `Answer` is the type of its result."""


@dataclass
class Ping(Request[None]):
    """Checks that the worker has started."""


@dataclass
class Fetch(Request[bytes]):
    """Reads a GPU's memory, which the worker can do faster than the debugger."""

    address: int
    size: int


@dataclass
class LeaveGpu(Request[None]):
    """Ends the worker's CUDA contexts, whose memory the program may need."""


@dataclass
class Highlight(Request[str]):
    """Colours a tensor's text or, if `file` is given, lines from that source file."""

    text: str
    file: str = ""


class PythonFrame(TypedDict):
    function: str
    file: str
    line: int
    is_entry: bool  # Whether a call of the C interpreter began with it.
    variables: dict[str, str]


class PythonThread(TypedDict):
    tid: int
    holds_gil: bool
    frames: list[PythonFrame]  # The innermost comes first.


@dataclass
class PythonStacks(Request[List[PythonThread]]):
    """Reads the Python stacks of a process or, if `core` is given, of a core file."""

    pid: int
    with_variables: bool
    core: str = ""
    program: str = ""


@dataclass
class TensorStatistics(Request[Json]):
    array: Json
    dim: int | None = None
    with_histogram: bool = True


@dataclass
class SummariseArrays(Request[List[str]]):
    """Gives a few words on the values of each array, such as its range."""

    arrays: list[Json | None]


@dataclass
class DrawThumbnails(Request[List[Optional[Json]]]):
    """Gives a small picture of each array that can be drawn quickly."""

    arrays: list[Json]


@dataclass
class CompareTensors(Request[Json]):
    """Each operand is a descriptor, or else a file's path and the name of a tensor in it."""

    operands: list[Json | list[str]]
    rtol: float
    atol: float


@dataclass
class SaveTensor(Request[None]):
    """Writes the file `draft` in the format that `suffix` names."""

    array: Json
    draft: str
    suffix: str


@dataclass
class DrawTensor(Request[Json]):
    """`destination` has either `png`, a path, or `screen`, which describes the terminal."""

    array: Json
    layout: str
    extent: list[float] | None
    destination: Json


@dataclass
class AskAboutSplats(Request[Json]):
    """`job` is "inspect", "show" or "save". `subject` is a stack of scopes, or a file's path."""

    job: str
    subject: Json | str
    options: dict[str, str]
    arguments: Json = field(default_factory=dict)


@dataclass
class Explain(Request[Dict[str, Json]]):
    """Runs the explainers. The result has the explanation of each that had something to say."""

    evidence: Json


class RerunInput(TypedDict):
    label: str  # What a message calls it.
    variable: str  # The user's name for it, if it has one.
    is_copy: bool  # Whether that is only an equal tensor on another device.
    array: Json | None  # It is None for a number, and for what is neither that nor a plain tensor.
    value: int | None
    problem: str  # Why its value is not to be had, such as "it has been freed since".
    requires_grad: bool
    has_samples: bool  # Whether it has one row for each sample of the batch.


class RerunOutcome(TypedDict):
    failure: Json | None
    calls: list[Json]  # Those that it failed in.
    obstacle: str  # What has kept it from running to the end.
    is_random: bool  # Whether it has drawn random numbers.
    is_steady: bool  # Whether it fails in the same way with others.
    is_alike: bool  # Whether what a check has seen is in the same elements as in the program.
    has_failed: bool  # That may be so with no `failure`, if it was compiled or is unexplained.
    gradient_positions: dict[str, int]  # Among the gradients, by the position of each one's result.


@dataclass
class Rerun(Request[RerunOutcome]):
    """Runs a compiled region operator by operator. This is for a worker of its own."""

    region: Json
    context: Json
    libraries: list[str]  # These files, and the next modules, have the program's own operators.
    packages: list[str]
    inputs: list[RerunInput]
    gradients: list[RerunInput] | None  # Those that its backward pass was given, if it had one.
    is_backward: bool  # Whether the failure was in that pass.
    frames: list[Json]  # Those around the compiled function, innermost first.
    backward_frames: list[Json]
    module_names: list[str]  # One for each of the region's modules.
    running_module: list[str]  # The name and the class of the one that has called the region.
    step: int | None
    sample_words: list[int]  # The indices of the batch, as the agent takes them.
    uses_gpu: bool
    check: Json | None  # What a check has seen, if that is the failure.
    compiles: bool  # Whether it is to be compiled, to see only whether it fails again.
    marks_inputs: bool  # Whether the history of its calls is to say which input a size comes from.


def mark_of_input(position: int) -> str:
    """The name of the file in which a rerun's history has that input made."""
    return f"<input {position}>"


@dataclass
class Progress(Message):
    text: str


@dataclass
class NewScope(Request[None]):
    """Makes the evaluator forget its copies and its variables."""


class Evaluated(TypedDict, total=False):
    printed: str  # What the code has printed.
    text: str  # The value's repr, unless there is a `tensor`.
    tensor: Json  # The program's own tensor, if the value is one.
    array: Json  # It describes the bytes that `TakeBytes` gives.
    number: Any  # The value, if it is a bool, an int or a float.
    error: str
    is_unknown: bool  # Whether the error is that of a name or an attribute that does not exist.
    is_unfinished: bool  # Whether the statement needs more lines.
    is_exit: bool
    has_copied_from_gpu: bool


@dataclass
class Evaluate(Request[Evaluated]):
    """Evaluates an expression, for its text or, with `as_tensor`, for its elements."""

    source: str
    as_tensor: bool


@dataclass
class TakeBytes(Request[bytes]):
    """Gives the elements of the tensor that was last evaluated."""


@dataclass
class Execute(Request[Evaluated]):
    """Runs what has been typed at the prompt, if that is a whole statement."""

    source: str


INTERRUPTED = "\x03"  # It stands for a line at which the user has pressed Ctrl-C.


@dataclass
class ReadLine(Request[Optional[str]]):
    """Reads from this terminal, with history and completion. None is the input's end."""

    prompt: str
    terminal: str


class Question(Message):
    """The evaluator asks it of the debugger. The answer is `Content` that holds JSON."""


@dataclass
class LookUpName(Question):
    """Asks for a `Description`, as do the next two."""

    name: str
    in_libraries: bool  # Whether any local of a library's function counts, and not only a tensor.


@dataclass
class LookUpAttribute(Question):
    handle: int
    name: str


@dataclass
class LookUpItem(Question):
    """The key is `text`, as it stands between brackets, or else the value with `key_handle`."""

    handle: int
    text: str
    key_handle: int = 0


@dataclass
class ListItems(Question):
    """Asks for a `Description` of each. Those of a dict are its keys and its values in turn."""

    handle: int


@dataclass
class ListNames(Question):
    """Asks for the names of the stop's variables."""


@dataclass
class Read(Message):
    space: str
    address: int
    size: int


@dataclass
class Share(Message):
    """Asks for the `SharedMemory` that has this address. Its descriptor comes through a socket."""

    address: int


@dataclass
class Content(Message):
    """The bytes that were asked for are its payload."""


@dataclass
class Result(Message):
    value: Any


_ERROR_CLASSES = {kind.__name__: kind for kind in (PtraceDenied, Unavailable, FileError, Error)}


@dataclass
class Refusal(Message):
    """An error for the user to read. It keeps its class as it crosses to the other side."""

    kind: str
    message: str

    @classmethod
    def from_error(cls, error: Error) -> Refusal:
        kind = next(name for name, known in _ERROR_CLASSES.items() if isinstance(error, known))
        return cls(kind, error.strerror if isinstance(error, FileError) else str(error))

    def to_error(self) -> Error:
        return _ERROR_CLASSES[self.kind](self.message)


@dataclass
class Fault(Message):
    """A bug in the worker."""

    summary: str
    traceback: str


def value_in(answer: Message) -> Any:
    """The value of a worker's final message. Raises what the worker has raised."""
    if isinstance(answer, Refusal):
        raise answer.to_error()
    if isinstance(answer, Fault):
        raise RuntimeError(answer.traceback)
    assert isinstance(answer, Result)
    return answer.value
