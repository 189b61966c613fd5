"""The graph that Dynamo has captured for a compiled region, with the user's lines and modules.

Each node is one line of Python. The description may come from a file, so a line is accepted only if
it calls one of torch's functions for tensors, with other nodes and literals as its arguments.
"""

from __future__ import annotations

import ast
import keyword
import re
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ..failures.stacks import PYTHON, Frame
from .source import matching

WHOLE = "region"  # The name of the outermost graph. The others are such as a checkpoint's.
BACKENDS = ("inductor", "aot_eager", "eager", "cudagraphs")  # Those that come with torch.
GRADIENT = "gradient_"  # With the position of its result, it names a saved call's argument.
APPLY = "autograd_function_apply"  # The operator that Dynamo makes of an autograd.Function.

_CHECKPOINT = "torch.ops.higher_order.tag_activation_checkpoint"  # It takes no plain function.
_NAME = re.compile(r"[A-Za-z_]\w{0,511}", re.ASCII)
_RESERVED = ("torch", "operator", "math", "getattr", "slice", "float", "complex")
_CALLEES = re.compile(
    r"torch(\.Tensor|\.nn\.functional|\.functional|\._C\._(nn|linalg|fft|special|functorch))?\.\w+"
    r"|torch\.ops\.\w+\.\w+(\.\w+)?"
    r"|torch\._C\._(set_grad_enabled|log_api_usage_once|set_fwd_grad_enabled)"
    r"|torch\._C\._autograd\._saved_tensors_hooks_(dis|en)able"
    r"|torch\._functorch\.(predispatch|vmap)\.\w+"
    r"|torch\.amp\.autocast_mode\._(enter|exit)_autocast"
    r"|torch\.autograd\.grad_mode\._(enter|exit)_inference_mode"
    r"|torch\.nn\.attention\._(sdpa_kernel|backend_from_string)"
    r"|operator\.(i?(add|sub|mul|truediv|floordiv|mod|pow|matmul|lshift|rshift|xor)|[gs]etitem)"
    r"|operator\.(iand|ior|and_|or_|not_|neg|pos|abs|invert|eq|ne|lt|le|gt|ge)"
    r"|math\.[a-z]\w*|getattr|slice|float|complex",
    re.ASCII,
)
# These touch files, run other code, or give objects that can.
_REFUSED = re.compile(
    r"load|load_library|import_module|save|from_file|_?compile|_?import\w*|_register\w*|register\w*"
    r"|apply_|map2?_|numpy|\w*storage|\w*Storage|PyTorchFile\w+|Script\w+|\w*ompilationUnit"
    r"|_?c10d\w*|symm_mem|_load\w*|_preload\w*|_?print|__(?!i?(and|or|xor|lshift|rshift)__)\w*"
)
_CONSTANTS = re.compile(
    r"torch\.(bool|u?int\d+|b?float\w+|complex\d+|strided|sparse_\w\w\w|\w+_format|channels_last\w*)"
)
_LITERALS = (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.UnaryOp, ast.USub, ast.Load)


class Level(NamedTuple):
    """One Python frame on the way to a node."""

    frame: int  # Its position among the region's frames.
    module: int | None  # If it is a module's `forward`, the position of that among the region's.


@dataclass
class Node:
    name: str
    code: str  # It is empty if the node cannot be made again.
    target: str  # What it calls, in words.
    levels: list[Level]  # The outermost is first.
    # For each of the user's variables that it is given: its level, its name and its node.
    variables: list[tuple[int, str, str]] = field(default_factory=list)
    device: str = ""  # That of the tensors that it gives, if they share one.


@dataclass
class Graph:
    parameters: list[str]
    nodes: list[Node]
    result: str


@dataclass
class Module:
    class_name: str
    root: int  # The position of the outermost of the region's modules that holds it.
    keys: list[str]  # The way from there, through registered modules.
    is_running: bool = False  # Whether the compiled function is one of its methods.


@dataclass
class Input:
    label: str  # The expression for it inside the compiled function, or nothing if it has none.
    module: int | None = None  # The position of the module that has it as a parameter or buffer.
    key: str = ""
    is_parameter: bool = False
    needs_gradient: bool = False
    is_statistic: bool = False  # Whether the region only updates it, as a batch norm does.
    is_users: bool = False  # Whether the label is the user's own, and not a library's.


@dataclass
class Region:
    function: str  # The one that was compiled.
    backend: str
    graphs: dict[str, Graph]
    inputs: list[Input]
    frames: list[Frame]
    modules: list[Module]

    @property
    def title(self) -> str:
        """The name of its call, in the log and in reports."""
        return f"the compiled {self.function}()"

    def frames_of(self, node: Node) -> list[Frame]:
        """The innermost is first."""
        return [self.frames[level.frame] for level in reversed(node.levels)]

    def module_of(self, node: Node) -> int | None:
        return next((each.module for each in node.levels[::-1] if each.module is not None), None)

    def nodes(self) -> list[Node]:
        return [node for graph in self.graphs.values() for node in graph.nodes]

    def source(self) -> str:
        """A Python function for each graph."""
        functions = []
        for name, graph in self.graphs.items():
            lines = [f"def {name}({', '.join(graph.parameters)}):"]
            for node in graph.nodes:
                refusal = f"raise NotImplementedError({node.target!r})"
                code = node.code.replace(_CHECKPOINT, "torch.utils.checkpoint.checkpoint")
                lines.append(f"    {node.name} = {code}" if code else f"    {refusal}")
            functions.append("\n".join([*lines, f"    return {graph.result}"]))
        return "\n\n\n".join(functions)

    def to_json(self) -> dict[str, Any]:
        frames = [[each.function, each.file, each.line] for each in self.frames]
        graphs = {
            name: {**vars(graph), "nodes": [vars(node) for node in graph.nodes]}
            for name, graph in self.graphs.items()
        }
        inputs, modules = map(asdict, self.inputs), map(asdict, self.modules)
        parts = {"frames": frames, "graphs": graphs, "inputs": [*inputs], "modules": [*modules]}
        return {**vars(self), **parts}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Region:
        """Raises ValueError, LookupError or TypeError if it is damaged."""
        names = [_variable(name) for name in record["graphs"]]
        region = cls(
            matching(_NAME, record["function"]),
            matching(_NAME, record["backend"]),
            {name: _graph(record["graphs"][name], names) for name in names},
            [Input(**each) for each in record["inputs"]],
            [Frame(PYTHON, str(name), str(file), int(at)) for name, file, at in record["frames"]],
            [Module(**each) for each in record["modules"]],
        )
        if len(region.graphs[WHOLE].parameters) != len(region.inputs):
            raise ValueError("its inputs")
        return region


def names_in(code: str) -> set[str]:
    """The nodes, parameters and graphs that a line uses."""
    found = (each.id for each in ast.walk(ast.parse(code)) if isinstance(each, ast.Name))
    return set(found).difference(_RESERVED)


def _variable(name: Any) -> str:
    if matching(_NAME, name) in _RESERVED or keyword.iskeyword(name):
        raise ValueError("a name")
    return str(name)


def _graph(record: dict[str, Any], graphs: list[str]) -> Graph:
    parameters = [_variable(each) for each in record["parameters"]]
    known, nodes = {*graphs, *parameters}, []
    for each in record["nodes"]:
        code = each["code"] if _is_accepted(each["code"], known) else ""
        levels = [Level(int(frame), module) for frame, module in each["levels"]]
        variables = [(int(level), str(name), str(node)) for level, name, node in each["variables"]]
        target, device = str(each["target"]), str(each.get("device", ""))
        nodes.append(Node(_variable(each["name"]), code, target, levels, variables, device))
        known.add(each["name"])
    if not _is_accepted(record["result"], known):
        raise ValueError("a graph's result")
    return Graph(parameters, nodes, record["result"])


def _is_accepted(code: str, known: set[str]) -> bool:
    try:
        return code.isprintable() and _is_plain(ast.parse(code, mode="eval").body, known)
    except SyntaxError:
        return False


def _is_plain(part: ast.AST, known: set[str]) -> bool:
    if isinstance(part, ast.Name):
        return part.id in known
    if isinstance(part, ast.Attribute):
        return bool(_CONSTANTS.fullmatch(_dotted(part)))
    if isinstance(part, ast.Call):
        arguments = [*part.args, *(each.value for each in part.keywords)]
        return _may_call(part) and all(_is_plain(each, known) for each in arguments)
    children = ast.iter_child_nodes(part)
    return isinstance(part, _LITERALS) and all(_is_plain(each, known) for each in children)


def _may_call(call: ast.Call) -> bool:
    callee = _dotted(call.func)
    names = callee.split(".")
    if callee == "getattr":
        attribute = call.args[1] if len(call.args) == 2 else None
        if not (isinstance(attribute, ast.Constant) and str(attribute.value)[:1].isalpha()):
            return False
        names.append(str(attribute.value))
    return bool(_CALLEES.fullmatch(callee)) and not any(map(_REFUSED.fullmatch, names))


def _dotted(part: ast.AST) -> str:
    if isinstance(part, ast.Attribute):
        return f"{_dotted(part.value)}.{part.attr}"
    return part.id if isinstance(part, ast.Name) else "?"
