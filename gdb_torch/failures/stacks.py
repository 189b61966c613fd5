"""CUDA, C++ and Python frames as one stack."""

from __future__ import annotations

import os
import re
from dataclasses import asdict, dataclass
from itertools import dropwhile, groupby, takewhile
from typing import Any, Callable, Iterable, Sequence

from ..system import libraries
from ..system.wording import plural
from ..tensors.objects import name_parts

CUDA, NATIVE, PYTHON = "cuda", "c++", "python"
INTERPRETER = "interpreter"

# What a frame is part of, going by its function or by its library. The first fit counts.
_PLUMBING: list[tuple[str, re.Pattern[str], Callable[[str], bool] | None]] = [
    (INTERPRETER, re.compile(r"_?Py[A-Z_]"), libraries.is_interpreter),
    ("pybind11", re.compile(r"pybind11::|torch::detail::wrap_pybind"), libraries.is_agent),
    (
        "dispatcher",
        re.compile(
            r"c10::(impl::|Dispatcher|KernelFunction|BoxedKernel|callUnboxed|TypedOperator)"
            r"|at::(_ops|redispatch|autocast)::|at::.*wrapper_|torch::(ADInplaceOrView|"
            r"autograd::VariableType)::|torch::jit::(invokeOperator|_get_operation)"
        ),
        None,
    ),
    (
        "runtime",
        re.compile(
            r"std::|__gnu_cxx::|__cxa|_start$|gdb_torch_on_terminate|(__wrapper)?__device_stub"
            r"|__cuda|cudaLaunch|libcudart"
        ),
        libraries.is_runtime,
    ),
]
_FOREIGN_SOURCE = re.compile(
    r"^/usr/(include|lib)/|/include/(c\+\+|ATen|c10|torch|pybind11|cccl|crt|cub|thrust)/"
    r"|(^/(usr/local|opt)/cuda[^/]*|/cuda-?\d[\d.]*|/nvidia/\w+|/targets/\w+-linux|/toolchains)"
    r"/(.*/)?include/|/glm/|^/tmp/tmpxft"
)
_RELAYS = re.compile(r"/torch/(_ops|autograd/function|nn/modules/module)\.py$|^<frozen importlib")
_LIBRARY_PYTHON = re.compile(r"^<eval_with_key>|/(site|dist)-packages/|/lib/python3[^/]*/|^<frozen")
_RESUMED = re.compile(r"^(torch_dynamo_resume_in_)+|(_at_\d+)+$")
_GENERATED = re.compile(r"/(\w\w)/c\1\w{49}\.[\w.]+$")
# pytest calls each test and collector from the first, and IPython each cell from the second.
_RUNNERS = re.compile(r"/(_pytest/runner|IPython/core/interactiveshell)\.py$")

cell_names: dict[str, str] = {}  # Such as "In[3]", for the file of each cell of a notebook.

IN_A_REPEATED_CALL = (
    "gdb-torch was making this call again, on copies, for --check kernels or a reference. "
    "The program's own call had returned"
)


def as_written(function: str) -> str:
    """The part of a function after a graph break is a function of its own, with a longer name."""
    is_resumed = function.startswith("torch_dynamo_resume_in_")
    return _RESUMED.sub("", function) if is_resumed else function


def is_generated(file: str) -> bool:
    """Whether Inductor has written the file, which is Python, C++ or a library."""
    return bool(_GENERATED.search(file))


def is_gdb_torchs_python(file: str) -> bool:
    return "/gdb_torch/" in file


def is_torchs_python(file: str) -> bool:
    return "-packages/torch/" in file


def is_librarys_python(file: str) -> bool:
    """Whether the file is of an installed package other than torch."""
    return "-packages/" in file and not (is_torchs_python(file) or is_gdb_torchs_python(file))


def is_users_python(file: str) -> bool:
    """Whether the file is neither installed nor part of Python's standard library."""
    return not (_LIBRARY_PYTHON.search(file) or is_gdb_torchs_python(file) or is_generated(file))


def is_users_function(function: str, file: str) -> bool:
    """Inductor makes the launcher of each Triton kernel from a string, as `python -c` does."""
    return is_users_python(file) and (function, file) != ("launcher", "<string>")


@dataclass(frozen=True)
class Frame:
    language: str
    function: str
    file: str = ""
    line: int = 0
    library: str = ""
    level: int | None = None  # The debugger's number for it, in its thread or kernel.
    is_stub: bool = False  # The host function that stands for a kernel, and has its name.

    @property
    def plumbing(self) -> str:
        """The machinery that it belongs to, or nothing for a frame worth showing."""
        if self.is_stub:
            return "runtime"
        if self.language == PYTHON:
            return ""
        for part, functions, holds_library in _PLUMBING:
            if functions.match(self.function) or (holds_library and holds_library(self.library)):
                return part
        return ""

    @property
    def is_users(self) -> bool:
        if self.language == PYTHON:
            return is_users_function(self.function, self.file)
        is_foreign = (
            _FOREIGN_SOURCE.search(self.file) or self.is_torchs or is_generated(self.library)
        )
        return not (self.plumbing or is_foreign or self.function.startswith(("at::", "c10::")))

    @property
    def is_torchs(self) -> bool:
        return libraries.comes_with_torch(self.library)

    @property
    def place(self) -> str:
        """Its file and line, with no more of the path than a reader needs."""
        return f"{_short_path(self.file)}:{self.line}"

    def __str__(self) -> str:
        if self.file and not (self.plumbing and self.file.startswith(".")):
            return f"{as_written(self.function)} at {self.place}"
        if self.library:
            return f"{self.function} in {os.path.basename(self.library)}"
        return self.function

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def only_relays(frame: Frame) -> bool:
    """Whether a Python frame is torch's way of passing a call on, or is gdb-torch's own."""
    return bool(_RELAYS.search(frame.file)) or is_gdb_torchs_python(frame.file)


def makes_a_call_again(frame: Frame) -> bool:
    """Whether it is that of `Repeater`'s thread."""
    return frame.function == "_in_own_thread" and is_gdb_torchs_python(frame.file)


def _short_path(path: str) -> str:
    if path in cell_names:
        return cell_names[path]
    here = os.path.join(os.getcwd(), "")
    if here != "/" and path.startswith(here):
        return path[len(here) :]
    return re.sub(r".*/((site|dist)-packages|lib/python3[^/]*)/", "", path)


def short_name(function: str) -> str:
    """The function's name without its return type, parameters and template arguments.

    torch runs a CPU kernel's loop through generic templates, and the kernel's own name survives
    only in their arguments. Such a frame gets that name.
    """
    if function.startswith("_Z"):  # It was too long for the debugger to demangle.
        identifiers = name_parts(function)
        name = "::".join(takewhile(lambda part: part != "<", identifiers))
    else:
        identifiers = re.findall(r"\w+", function)
        name = _without_brackets(function)
    if _GENERIC_LOOP.match(name):
        kernels = [each for each in identifiers if _TORCHS_KERNEL.fullmatch(each)]
        if kernels:
            return f"at::native::{kernels[0]}"
    name = _NESTED_LAMBDAS.sub("::{lambda}", name) or function
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}..."


def _without_brackets(function: str) -> str:
    name = function.replace("(anonymous namespace)::", "")
    name = _OPERATOR_OR_TAG.sub(_hide_operator, name)
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)( const)?", "", name)) != name:
        name = shorter
    return re.sub(r"^.*(?<!operator) ", "", name.rstrip(" &")).translate(_BACK)


_LONGEST_NAME = 160
_NESTED_LAMBDAS = re.compile(r"(::\{lambda#\d+\}::operator\(\)){2,}")
_GENERIC_LOOP = re.compile(
    r"c10::function_ref|at::internal::invoke_parallel|at::TensorIteratorBase::loop_2d_from_1d"
    r"|at::native::(\w+::)?(VectorizedLoop2d|vectorized_loop|basic_loop|execute_op|cpu_kernel)"
)
_TORCHS_KERNEL = re.compile(r"(?!cpu_(serial_)?kernel|binary_kernel_red)\w+_kernel(_\w+)?")
_OPERATOR_OR_TAG = re.compile(r"operator(\(\)|<<|>>|<=|>=|->|<|>)| \[clone[^]]*\]|\[abi:\w+\]")
_HIDDEN = str.maketrans("<>()", "\1\2\3\4")
_BACK = str.maketrans("\1\2\3\4", "<>()")


def _hide_operator(match: re.Match[str]) -> str:
    """An operator's brackets are hidden so that they stay. A clone's or an ABI's tag is dropped."""
    return match.group().translate(_HIDDEN) if match.group(1) else ""


def merge(native: Sequence[Frame], python: Sequence[tuple[Frame, bool]]) -> list[Frame]:
    """Put each run of Python frames where the C interpreter runs it.

    A Python frame comes with whether it began a run. Should the runs not match the interpreter's
    frames, as when a stripped Python has moved code out of line, all go where it first appears.
    """
    loops = [n for n, f in enumerate(native) if f.function.startswith("_PyEval_EvalFrameDefault")]
    runs: list[list[Frame]] = [[]]
    for frame, is_entry in python:
        runs[-1].append(frame)
        if is_entry:
            runs.append([])
    runs = [run for run in runs if run]
    if len(runs) != len(loops):
        inside = (n for n, frame in enumerate(native) if frame.plumbing == INTERPRETER)
        first = loops[0] if loops else next(inside, len(native))
        loops, runs = [first], [[frame for frame, _ in python]]
    merged = list(native)
    for at, run in reversed(list(zip(loops, runs))):
        merged[at:at] = run
    return merged


def own_frame(frames: Iterable[Frame]) -> Frame | None:
    """The innermost compiled frame that is the user's: with source, if any has it."""
    own = [frame for frame in frames if frame.language != PYTHON and frame.is_users]
    with_source = [frame for frame in own if frame.file]
    return next(iter(with_source or own), None)


def python_frames(frames: Iterable[Frame]) -> list[Frame]:
    """The innermost Python frame, the user's that led there, and the caller of that package."""
    python = [f for f in frames if f.language == PYTHON and not only_relays(f)]
    own = [frame for frame in python if frame.is_users]
    outside = [f for f in own if _package_of(f) != _package_of(own[0])]
    return list(dict.fromkeys([*python[:1], *own[:1], *outside[:1]]))


def _package_of(frame: Frame) -> str:
    """Each cell of a notebook counts as one."""
    return cell_names.get(frame.file) or os.path.dirname(frame.file)


def lines_of_failure(frames: Sequence[Frame]) -> list[Frame]:
    """`python_frames`, and the line on each side of a library that runs the model.

    Those are the library's model inside the user's line, or the user's call of a library that has
    called the user's model.
    """
    python = _inside_runner([each for each in frames if each.language == PYTHON])
    chosen = set(python_frames(python))
    inside = list(takewhile(lambda each: not each.is_users, python))
    chosen.update([each for each in inside if is_librarys_python(each.file)][:1])
    outside = dropwhile(lambda each: not is_librarys_python(each.file), python[len(inside) :])
    chosen.update([each for each in outside if each.is_users][:1])
    return [each for each in dict.fromkeys(python) if each in chosen]


def _inside_runner(python: list[Frame]) -> list[Frame]:
    """The script that has started a test runner or a notebook's kernel is no line of the user's."""
    inside = list(takewhile(lambda each: not _RUNNERS.search(each.file), python))
    if len(inside) == len(python):
        return python
    innermost = next((each for each in inside if not is_torchs_python(each.file)), None)
    is_after_it = innermost is None or "/gdb_torch/plugins/" in innermost.file
    return [] if is_after_it and not any(each.is_users for each in inside) else inside


def lines(frames: Sequence[Frame], fold: bool = True) -> list[str]:
    """The stack as text. With `fold`, each run of plumbing frames becomes one line.

    Where there are Python frames they stand for the interpreter's, so those are left out.
    """

    def is_folded(position: int) -> bool:
        return fold and position > 0 and bool(frames[position].plumbing)

    if fold:
        frames = _without_wrappers(frames)
    has_python = any(frame.language == PYTHON for frame in frames)
    shown = []
    for folded, positions in groupby(range(len(frames)), is_folded):
        run = [frames[position] for position in positions]
        parts = list(dict.fromkeys(frame.plumbing for frame in run))
        if not folded:
            for frame in run:
                number = "" if frame.level is None else f"#{frame.level}"
                shown.append(f"{number:<5}{frame.language:<8}{frame}")
        elif not (has_python and (parts == [INTERPRETER] or run[-1] is frames[-1])):
            shown.append(f"{'':<13}... {len(run)} {plural(len(run), 'frame')}: {', '.join(parts)}")
    return shown


def _without_wrappers(frames: Sequence[Frame]) -> list[Frame]:
    """gdb-torch's own Python frames matter only where the program has called one."""
    python = [each for each in frames if each.language == PYTHON]
    outer = dropwhile(lambda each: is_gdb_torchs_python(each.file), python)
    wrappers = [each for each in outer if is_gdb_torchs_python(each.file)]
    return [each for each in frames if each not in wrappers]
