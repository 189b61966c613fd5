"""Describes a graph of Dynamo's. This has all that is known of Dynamo's own classes.

Dynamo examines a variable only when it is first used, and then guards on it. Even `isinstance`
counts as a use, so its variables are read here only through `vars`.
"""

from __future__ import annotations

import functools
import math
import re
import sys
import traceback
from typing import Any, Iterable, NamedTuple

import torch
from torch import fx, nn
from torch.utils import _pytree

from ...cpython import pypaths
from ...failures import stacks
from ...failures.stacks import PYTHON, Frame
from ...formats.regions import APPLY, WHOLE, Graph, Input, Level, Module, Node, Region
from ...system import log
from .stand_ins import NAMESPACES

_MACHINERY = re.compile(r"/torch/(_dynamo/|nn/modules/module\.py$)")
_TRACEBACK_LINE = re.compile(r'File "(.*)", line (\d+), in (\S+)')
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Traced(NamedTuple):
    """One of the frames that Dynamo was tracing as it made a node."""

    frame: Frame
    module: Any  # Its `self`, if that is a module.
    variables: dict[str, Any]  # Those that hold one of the node's inputs, each with that input.
    is_root: bool
    applied: str = ""  # The class of the autograd.Function that it applies, if the node is that.


class _Unwritable(Exception):
    """No line of Python gives this value."""


def _fields_of(variable: Any) -> dict[str, Any]:
    fields: dict[str, Any] = vars(variable)
    if lazy := fields.get("_cache"):
        fields = vars(lazy if lazy.vt is None else lazy.vt)
    return fields


def place_of(node: fx.Node, translator: Any) -> list[Traced]:
    """The frames, outermost first. `translator` is Dynamo's for the innermost."""
    found, inputs = [], set(node.all_input_nodes)
    while translator is not None:
        code, outer = translator.f_code, getattr(translator, "parent", None)
        variables, own = translator.symbolic_locals, None
        has_other_name = code.co_name == "forward" and code.co_argcount and "self" not in variables
        first = code.co_varnames[0] if has_other_name else "self"
        if first in variables:
            own = _fields_of(variables[first]).get("value")
        given = {}
        for name, variable in variables.items() if stacks.is_users_python(code.co_filename) else ():
            proxy: Any = _fields_of(variable).get("proxy")
            if type(proxy) is fx.Proxy and proxy.node in inputs and _is_written(name):
                given[name] = proxy.node
        if not _MACHINERY.search(code.co_filename):
            frame = Frame(
                PYTHON, stacks.as_written(code.co_name), code.co_filename, translator.lineno
            )
            module = own if issubclass(type(own), nn.Module) else None
            found.append(Traced(frame, module, given, outer is None))
        translator = outer
    if found and getattr(node.target, "__name__", "") == APPLY:
        found[0] = found[0]._replace(applied=_class_being_applied())
    return found[::-1]


def _class_being_applied() -> str:
    """The node has only the graphs of its two passes. Dynamo's running method has the class."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "call_apply":
            return str(getattr(_fields_of(frame.f_locals["self"]).get("fn_cls"), "__name__", ""))
    return ""


def _place_in_words(node: fx.Node) -> list[Traced]:
    """Dynamo copies some nodes, such as those of an autograd.Function's `backward`."""
    found = _TRACEBACK_LINE.findall(node.meta.get("stack_trace") or "")
    frames = [Frame(PYTHON, function, file, int(line)) for file, line, function in found]
    return [Traced(each, None, {}, False) for each in frames if not _MACHINERY.search(each.file)]


def region_of(output: Any, graph: fx.Graph, places: dict[fx.Node, list[Traced]]) -> Region:
    """`output` is Dynamo's OutputGraph. The graph need not be finished."""
    describer = _Describer(places)
    describer.add_graph(WHOLE, graph)
    code = output.root_tx.f_code
    given = (each for each in graph.nodes if each.op == "placeholder")
    inputs = [describer.input_of(each, code.co_filename) for each in given]
    first = next((each[0].frame.function for each in places.values() if each), "function")
    function = first if _MACHINERY.search(code.co_filename) else stacks.as_written(code.co_name)
    backend = getattr(output.compiler_fn, "__name__", "")
    return Region(
        re.sub(r"\W", "", function, flags=re.ASCII) or "function",
        backend if backend.isascii() and backend.isidentifier() else "custom",
        describer.graphs,
        inputs,
        list(describer.frames),
        describer.modules,
    )


def packages_behind(nodes: Iterable[fx.Node]) -> list[str]:
    """The installed modules that define their operators in Python.

    Another process may import those. One of the user's own could do anything as it is imported.
    """
    names = set()
    for target in (node.target for node in nodes):
        if isinstance(target, torch._ops.OpOverload):
            definition = torch._library.custom_ops.OPDEFS.get(target.name())
            function = getattr(definition, "_init_fn", None)
            module = sys.modules.get(getattr(function, "__module__", ""))
            if module and stacks.is_librarys_python(getattr(module, "__file__", None) or ""):
                names.add(module.__name__)
    return sorted(names - {"__main__"})


class _Describer:
    def __init__(self, places: dict[fx.Node, list[Traced]]) -> None:
        self._places = places
        self.graphs: dict[str, Graph] = {}
        self.frames: dict[Frame, int] = {}
        self.modules: list[Module] = []
        self._positions: dict[int, int] = {}  # Of each module, by its id.
        self._holders: dict[int, tuple[int, str]] = {}  # Each tensor's module and key, by its id.
        self._graph_names: dict[fx.Node, str] = {}

    def add_graph(self, name: str, traced: fx.Graph) -> None:
        graph = Graph([], [], "()")
        for node in traced.nodes:
            if node.op == "placeholder":
                graph.parameters.append(node.name)
            elif node.op == "output":
                graph.result = self._text_of(node.args[0])
            elif inner := self._graph_behind(node):
                self._graph_names[node] = f"{name}_{node.name}"
                self.add_graph(f"{name}_{node.name}", inner)
            else:
                graph.nodes.append(self._node(node))
        self.graphs[name] = graph

    @staticmethod
    def _graph_behind(node: fx.Node) -> fx.Graph | None:
        is_attribute = node.op == "get_attr"
        held = getattr(node.graph.owning_module, str(node.target), None) if is_attribute else None
        return held.graph if isinstance(held, fx.GraphModule) else None

    def _node(self, node: fx.Node) -> Node:
        levels, variables = [], []
        target = node.target if isinstance(node.target, str) else _name_of(node.target)
        if node.op == "get_attr":
            target = "a value that Dynamo has built into the graph"
        for depth, traced in enumerate(self._places.get(node) or _place_in_words(node)):
            position = None if traced.module is None else self._position_of(traced)
            is_call = traced.frame.function == "forward" and not traced.is_root
            frame = self.frames.setdefault(traced.frame, len(self.frames))
            levels.append(Level(frame, position if is_call else None))
            variables += [(depth, name, given.name) for name, given in traced.variables.items()]
            target = f"{traced.applied}.apply" if traced.applied else target
        code = ""
        with log.expected(_Unwritable):
            code = self._code_of(node)
        return Node(node.name, code, target, levels, variables, _device_of(node))

    def _position_of(self, traced: Traced) -> int:
        """An outer module is met first, and brings all that is registered in it."""
        if id(traced.module) not in self._positions:
            root = len(self.modules)
            for path, module in nn.Module.named_modules(traced.module):
                if id(module) not in self._positions:
                    self._add_module(module, root, path.split(".") if path else [])
            self.modules[root].is_running = traced.is_root
        return self._positions[id(traced.module)]

    def _add_module(self, module: nn.Module, root: int, keys: list[str]) -> None:
        position = self._positions[id(module)] = len(self.modules)
        self.modules.append(Module(type(module).__name__, root, keys))
        for key, tensor in (*module._parameters.items(), *module._buffers.items()):
            self._holders.setdefault(id(tensor), (position, key))

    def input_of(self, node: fx.Node, file: str) -> Input:
        """`file` has the function that was compiled."""
        argument = node.meta["grapharg"]
        name = argument.source.name if argument.source else ""
        example = argument.example
        module, key = self._holders.get(id(example), (None, ""))
        label = _as_written(name() if callable(name) else name)
        if stacks.is_torchs_python(file) or not _is_written(label):
            label = self._variable_of(node)
        is_statistic = bool(node.users) and all(_only_updates(each, node) for each in node.users)
        is_parameter = isinstance(example, nn.Parameter)
        needs_gradient = getattr(example, "requires_grad", False) is True
        is_users = bool(label) and stacks.is_users_python(file)
        return Input(label, module, key, is_parameter, needs_gradient, is_statistic, is_users)

    def _variable_of(self, given: fx.Node) -> str:
        """After a graph break, the function may go on by giving an input to a variable."""
        roots = (
            each for user in given.users for each in self._places.get(user, ()) if each.is_root
        )
        names = (name for each in roots for name, held in each.variables.items() if held is given)
        return next(names, "")

    def _code_of(self, node: fx.Node) -> str:
        if node.op == "call_method" and hasattr(torch.Tensor, str(node.target)):
            callee = f"torch.Tensor.{node.target}"
        elif node.op == "call_function":
            callee = _name_of(node.target)
            if callee.endswith("._get_data_attr"):
                return f"getattr({self._text_of(node.args[0])}, 'data')"
            if callee != "getattr" and _found_at(callee) != node.target:
                raise _Unwritable
        else:
            raise _Unwritable
        keywords = [f"{name}={self._text_of(value)}" for name, value in node.kwargs.items()]
        return f"{callee}({', '.join([*map(self._text_of, node.args), *keywords])})"

    def _text_of(self, value: Any) -> str:
        if isinstance(value, fx.Node):
            return self._graph_names.get(value, value.name)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str) or type(value) in _CONSTANTS:
            return repr(value)
        if value is Ellipsis:
            return "..."
        if isinstance(value, complex):
            return f"complex({self._text_of(value.real)}, {self._text_of(value.imag)})"
        if isinstance(value, torch.device):
            return f"torch.device('{value}')"
        if isinstance(value, slice):
            return f"slice({', '.join(map(self._text_of, (value.start, value.stop, value.step)))})"
        if isinstance(value, list):
            return f"[{', '.join(map(self._text_of, value))}]"
        if isinstance(value, tuple):
            items = ", ".join(map(self._text_of, value))
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, dict):
            pairs = (f"{self._text_of(key)}: {self._text_of(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        raise _Unwritable


def _name_of(function: Any) -> str:
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return f"torch.ops.{function}"
    with log.expected(AttributeError, RuntimeError):
        return re.sub(r"^_operator\.", "operator.", fx.node._get_qualified_name(function))
    return type(function).__name__


def _found_at(name: str) -> Any:
    first, *rest = name.split(".")
    return functools.reduce(lambda at, step: getattr(at, step, None), rest, NAMESPACES.get(first))


def _as_written(source: str) -> str:
    """Dynamo's `L['self']._modules['fc']._parameters['weight']` is `self.fc.weight`."""
    source = re.sub(r"\b[LG]\['(\w+)'\]", r"\1", source)
    source = re.sub(r"\._modules\['(\d+)'\]", r"[\1]", source)
    source = re.sub(r"\._(modules|parameters|buffers)\['(\w+)'\]", r".\2", source)
    return re.sub(rf"\.{pypaths.WRAPPED}\b", "", source)


def _is_written(expression: str) -> bool:
    """Dynamo also has `___stack0`, `f.__closure__[0].cell_contents` and `___from_numpy(rows)`."""
    return pypaths.parse(expression) is not None and not re.search(r"(^|\.)__", expression)


def _device_of(node: fx.Node) -> str:
    results = _pytree.tree_leaves(node.meta.get("example_value"))
    devices = {str(each.device) for each in results if isinstance(each, torch.Tensor)}
    return devices.pop() if len(devices) == 1 else ""


def _only_updates(user: Any, given: fx.Node) -> bool:
    if user.target is nn.functional.batch_norm:
        return given in user.args[1:3] and user.args[5:6] == (True,)
    return user.target == "add_" and user.args == (given, 1) and not user.users
