"""Runs a region's graph inside stand-ins for the user's frames, modules and variables.

The agent and diagnosis then find the same lines and names as in the program, with no help.
"""

from __future__ import annotations

import ast
import functools
import importlib
import math
import operator
from typing import Any, Callable

import torch
from torch import fx, nn

from ...cpython import pypaths
from ...errors import Unavailable
from ...failures.stacks import Frame
from ...formats import regions
from ...formats.regions import Graph, Node, Region
from ...system import log

Action = Callable[[], Any]

NAMESPACES = {"torch": torch, "operator": operator, "math": math}  # What a node's code may name.

_NEXT = "__next"  # No search of variables looks at such a name.
# Each of these only calls its first argument. Compiled, it may also save memory or time.
_WRAPPERS = ("tag_activation_checkpoint", "wrap_activation_checkpoint", "wrap")


def compiled(region: Region) -> Any:
    """The region as a function, which torch.compile is to compile as it did in the program."""
    names: dict[str, Any] = dict(NAMESPACES)
    exec(region.source(), names)
    return torch.compile(names[regions.WHOLE], backend=region.backend)


class CannotRun(Unavailable):
    """The graph cannot be run any further."""


def in_frame(frame: Frame, variables: dict[str, Any], action: Action) -> Action:
    """The action, as if that line of the user's called it."""
    return functools.partial(
        eval, _code_at(frame), {"__name__": "__main__", **variables, _NEXT: action}
    )


@functools.lru_cache(maxsize=None)
def _code_at(frame: Frame) -> Any:
    code = compile(f"{_NEXT}()", frame.file, "eval")
    return code.replace(co_name=frame.function, co_firstlineno=max(frame.line, 1))


class Models:
    """Empty modules, each of which is reached by the same expression as the program's."""

    def __init__(self) -> None:
        self.variables: dict[str, Any] = {}
        self._by_name: dict[str, Any] = {}

    def add(self, name: str, class_name: str) -> Any:
        """No variable leads to it if it has no name, or one whose containers cannot be made."""
        path, module = pypaths.parse(name), _class_named("Module", False)()
        with log.expected(ValueError, SyntaxError):
            module = self._at(path) if path else module
        module.__class__ = _class_named(class_name, isinstance(module, nn.ModuleList))
        return module

    def _at(self, path: pypaths.Path) -> Any:
        if str(path) not in self._by_name:
            module = self._by_name[str(path)] = _class_named("Module", False)()
            if path.steps:
                self._attach(module, pypaths.Path(path.root, path.steps[:-1]), path.steps[-1])
            else:
                self.variables[path.root] = module
        return self._by_name[str(path)]

    def _attach(self, module: Any, above: pypaths.Path, step: pypaths.Step) -> None:
        if step.is_attribute:
            self._at(above)._modules[step.text] = module
        elif above.steps and above.steps[-1] == pypaths.Step(True, "_modules"):
            holder = self._at(pypaths.Path(above.root, above.steps[:-1]))
            holder._modules[ast.literal_eval(step.text)] = module
        elif step.text.isdigit():
            holder = self._at(above)
            holder.__class__ = _class_named(type(holder).__name__, True)
            for position in range(len(holder._modules), int(step.text)):
                holder._modules[str(position)] = None
            holder._modules[step.text] = module
        else:
            self._dictionary_at(above)[ast.literal_eval(step.text)] = module

    def _dictionary_at(self, path: pypaths.Path) -> Any:
        if not path.steps:
            return self.variables.setdefault(path.root, {})
        above, last = pypaths.Path(path.root, path.steps[:-1]), path.steps[-1]
        if last.is_attribute:
            return vars(self._at(above)).setdefault(last.text, {})
        if last.text.isdigit():
            raise ValueError("a list of dictionaries")
        return self._dictionary_at(above).setdefault(ast.literal_eval(last.text), {})


@functools.lru_cache(maxsize=None)
def _class_named(name: str, is_numbered: bool) -> type:
    def forward(_module: Any, action: Action) -> Any:
        return action()

    return type(name, (nn.ModuleList if is_numbered else nn.Module,), {"forward": forward})


class Interpreter:
    """`modules` stand for the region's. `before_use` gets each value that a node is given, and
    `on_result` each node with what it has given."""

    def __init__(
        self, region: Region, modules: list[Any], before_use: Callable[[Any], None], has_gpu: bool
    ) -> None:
        self._region, self._modules = region, modules
        self._before_use, self._has_gpu = before_use, has_gpu
        self.on_result: Callable[[Node, Any], None] = lambda _node, _value: None
        self.node: Node | None = None  # The latest that has begun.

    def run(self, graph: Graph, *arguments: Any) -> Any:
        values = dict(zip(graph.parameters, arguments))
        uses = [regions.names_in(node.code) for node in graph.nodes]
        last_uses = {name: at for at, names in enumerate(uses) for name in names}
        results = regions.names_in(graph.result)
        for at, node in enumerate(graph.nodes):
            self.node = node
            values[node.name] = self._run_node(node, self._given(uses[at], values))
            self.on_result(node, values[node.name])
            for name in uses[at] - results:
                if last_uses[name] == at:
                    values.pop(name, None)
        return eval(graph.result, {**NAMESPACES, **self._given(results, values)})

    def _given(self, names: set[str], values: dict[str, Any]) -> dict[str, Any]:
        given = {}
        for name in names:
            if name in values:
                given[name] = values[name]
                self._before_use(values[name])
            else:
                given[name] = self._as_module(self._region.graphs[name])
        return given

    def _as_module(self, graph: Graph) -> fx.GraphModule:
        """torch's operators that take graphs want them in this form."""

        def run_graph(*arguments: Any) -> Any:
            return self.run(graph, *arguments)

        around = fx.Graph()
        parameters = tuple(around.placeholder(name) for name in graph.parameters)
        around.output(around.call_function(run_graph, parameters))
        module = fx.GraphModule(nn.Module(), around)
        # It has a class of its own. Called as a module, it would be taken for one of the user's.
        type(module).__call__ = staticmethod(run_graph)
        return module

    def _run_node(self, node: Node, given: dict[str, Any]) -> Any:
        action = self._prepared(node, given)
        for depth, level in reversed(list(enumerate(node.levels))):
            module = None if level.module is None else self._modules[level.module]
            variables = {name: given.get(each) for at, name, each in node.variables if at == depth}
            if module is not None:
                variables["self"] = module
            action = in_frame(self._region.frames[level.frame], variables, action)
            if module is not None:
                action = functools.partial(module, action)
        return action()

    def _prepared(self, node: Node, given: dict[str, Any]) -> Action:
        """The node's function with its arguments. Their names in the graph are not the user's."""
        if not node.code:
            raise CannotRun(f"it needs {node.target}, which only the program has")
        callee, _, listed = node.code.partition("(")
        arguments, keywords = eval(f"{_NEXT}({listed}", {**NAMESPACES, **given, _NEXT: _parts})
        if callee.rpartition("higher_order.")[2] in _WRAPPERS:
            return functools.partial(*arguments)
        if callee.startswith(("torch.ops.higher_order.", "torch._functorch.")):
            importlib.import_module("torch._dynamo")  # It is slow, but defines most of those.
        try:
            function = eval(callee, dict(NAMESPACES))
        except (SyntaxError, AttributeError):
            raise CannotRun(f"{node.target} cannot be called outside the program") from None
        if callee.endswith(regions.APPLY) and node.target.endswith(".apply"):
            function = functools.partial(_apply_as, node.target.rpartition(".")[0], function)
        if not self._has_gpu:
            function = torch.Tensor.cpu if function is torch.Tensor.cuda else function
            arguments = tuple(map(_on_host, arguments))
            keywords = {name: _on_host(value) for name, value in keywords.items()}
        return functools.partial(function, *arguments, **keywords)


def _apply_as(name: str, apply: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """torch first makes a class for the autograd.Function, which is to have the user's name."""
    metaclass: Any = torch.autograd.function.FunctionMeta
    initialise = metaclass.__init__

    def initialise_renamed(made: type, _name: str, *others: Any) -> None:
        metaclass.__init__ = initialise
        made.__name__ = name
        initialise(made, name, *others)

    metaclass.__init__ = initialise_renamed
    try:
        return apply(*arguments, **keywords)
    finally:
        metaclass.__init__ = initialise


def _parts(*arguments: Any, **keywords: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return arguments, keywords


def _on_host(value: Any) -> Any:
    is_gpu = isinstance(value, (str, torch.device)) and str(value).partition(":")[0] == "cuda"
    return type(value)("cpu") if is_gpu else value
