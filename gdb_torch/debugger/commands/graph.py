from __future__ import annotations

import json
from collections import Counter
from typing import Any, Iterator

from ...diagnosis import modules
from ...errors import Error
from ...system import paths
from ...tensors import graph
from ...tensors.tensor import Tensor
from ..data import operands
from ..gdbapi import filenames, output
from ..gdbapi.command import FORCE, JSON, Call, Option, command
from ..inferior import debugged, layouts, memory

_DOT = Option("--dot", "print it for Graphviz, or write that to FILE.dot")
_DEPTH = Option("--depth", "how deep the tree goes (default 12)", "N")
_MOST_LINES = 200


@command("torch-graph", "EXP [FILE.dot]", JSON, _DOT, _DEPTH, FORCE)
def torch_graph(call: Call) -> None:
    """Print the autograd graph behind a tensor, with the shapes of the saved tensors.

    It is read from memory, so it works in a core file. A node that is reached again is given by
    its number.

    Example: torch-graph loss /tmp/loss.dot
    """
    expression, file = filenames.split_last(call.text, (".dot", ".gv"))
    tensor = operands.resolve(expression if file else call.operand)
    if not tensor.address:
        raise Error(
            f"{expression} is not one of the program's own tensors, so its graph is not known. "
            "That is so for a slice, a logged argument and what is computed from copies"
        )
    if not tensor.node:
        why = "is a leaf" if tensor.requires_grad else "does not require a gradient"
        raise Error(f"{expression} has no graph: it {why}")
    found = graph.GraphReader(memory.objects, layouts.current()).nodes(tensor.node)
    numbers = {address: number for number, address in enumerate(found)}
    nodes = [
        {
            "id": numbers[address],
            "name": node.name,
            "next": [numbers.get(target) for target in node.next],
            "saved": None if node.saved is None else [_facts(saved) for saved in node.saved],
            "leaf": _facts(node.leaf) if node.leaf else None,
        }
        for address, node in found.items()
    ]
    if any(node["saved"] is None for node in nodes):
        output.note("some nodes' saved tensors are unavailable: the heap is not glibc's")
    if file:
        with paths.saving(file, FORCE.flag in call.options) as draft:
            draft.write_text(f"{_dot(nodes)}\n")
        text = f"wrote {file}: {len(nodes):,} nodes"
    elif _DOT.flag in call.options:
        text = _dot(nodes)
    else:
        lines = list(_tree(nodes, int(call.number(_DEPTH, 12))))
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = ["... (--dot and --json have all)"]
        text = "\n".join(lines)
    call.answer({"nodes": nodes}, text)


def _facts(tensor: Tensor) -> dict[str, Any]:
    facts = {"dtype": tensor.dtype.name, "shape": list(tensor.shape or ()), "device": tensor.device}
    held = modules.of(debugged.current()).parameter_of(tensor)
    return {**facts, "name": held.name, "is_view": held.is_view} if held else facts


def _in_words(facts: dict[str, Any]) -> str:
    words = f"{facts['dtype']}{facts['shape']}"
    if "name" not in facts:
        return words
    return f"{words} ({'a view of ' if facts['is_view'] else ''}{facts['name']})"


def _details(node: dict[str, Any]) -> str:
    """The leaf that a node accumulates into, or the tensors that it saves."""
    if node["leaf"]:
        verb, held = "into", [node["leaf"]]
    elif node["saved"]:
        verb, held = "saves", node["saved"]
    else:
        return ""
    return f"{verb} {', '.join(map(_in_words, held))}"


def _tree(nodes: list[dict[str, Any]], deepest: int) -> Iterator[str]:
    """The graph as indented lines, depth first. A node that is reached twice shows its number."""
    times_reached = Counter(target for node in nodes for target in node["next"])
    shown = set()
    waiting = [(0, 0)]  # Each is a node's number and its depth.
    while waiting:
        number, depth = waiting.pop()
        node = nodes[number]
        label = "  " * depth + node["name"]
        if times_reached[number] > 1:
            label += f" #{number}"
        following = [target for target in node["next"] if target is not None]
        if number in shown:
            yield f"{label}, as above"
        elif following and depth >= deepest:
            yield f"{label}  {_details(node)} ..."
        else:
            shown.add(number)
            yield f"{label}  {_details(node)}".rstrip()
            waiting += [(target, depth + 1) for target in reversed(following)]


def _dot(nodes: list[dict[str, Any]]) -> str:
    """The graph in Graphviz's language. Arrows point the way that the forward pass went."""
    lines = ["digraph autograd {", "  node [shape=box];"]
    for node in nodes:
        details = _details(node)
        label = f"{node['name']}\n{details}" if details else node["name"]
        style = ", style=filled" if node["leaf"] else ""
        lines.append(f"  n{node['id']} [label={json.dumps(label)}{style}];")
        lines += [f"  n{target} -> n{node['id']};" for target in node["next"] if target is not None]
    return "\n".join([*lines, "}"])
