from __future__ import annotations

import json
from collections import Counter
from typing import Any, Iterator

from ...errors import Error
from ...system import paths
from ...tensors import graph
from ...tensors.tensor import Tensor
from ..data import operands
from ..gdbapi import filenames, output
from ..gdbapi.command import FORCE, JSON, Call, Option, command
from ..inferior import layouts, memory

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
            "saved": None if node.saved is None else [*map(_facts, node.saved)],
            "leaf": node.leaf and _facts(node.leaf),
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
        text = "\n".join(
            lines[:_MOST_LINES] + ["... (--dot and --json have all)"] * bool(lines[_MOST_LINES:])
        )
    call.answer({"nodes": nodes}, text)


def _facts(tensor: Tensor) -> dict[str, Any]:
    return {"dtype": tensor.dtype.name, "shape": list(tensor.shape or ()), "device": tensor.device}


def _details(node: dict[str, Any]) -> str:
    listed = ", ".join(
        f"{t['dtype']}{t['shape']}" for t in filter(None, [node["leaf"], *(node["saved"] or ())])
    )
    return listed and f"{'into' if node['leaf'] else 'saves'} {listed}"


def _tree(nodes: list[dict[str, Any]], deepest: int) -> Iterator[str]:
    targets = [target for node in nodes for target in node["next"]]
    repeated, shown, waiting = (
        {t for t, count in Counter(targets).items() if count > 1},
        set(),
        [(0, 0)],
    )
    while waiting:
        number, depth = waiting.pop()
        node = nodes[number]
        label = "  " * depth + node["name"] + f" #{number}" * (number in repeated)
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
    """Arrows point the way that the forward pass went."""
    lines = ["digraph autograd {", "  node [shape=box];"]
    for node in nodes:
        label = json.dumps("\n".join(filter(None, [node["name"], _details(node)])))
        lines.append(f"  n{node['id']} [label={label}{', style=filled' * bool(node['leaf'])}];")
        lines += [f"  n{target} -> n{node['id']};" for target in node["next"] if target is not None]
    return "\n".join([*lines, "}"])
