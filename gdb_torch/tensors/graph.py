"""The autograd graph, from memory.

Wheels describe no Node, so its parts are found by their look and confirmed by type information.
"""

from __future__ import annotations

import struct
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Iterator

from ..errors import Unavailable
from . import autograd, decode
from .layout import Layout
from .objects import Objects
from .tensor import Tensor

_NODE = "torch::autograd::Node"
_MOST_NODES, _MOST_EDGES, _LARGEST_NODE = 20_000, 1 << 16, 8192


@dataclass
class Node:
    name: str
    next: list[int] = field(default_factory=list)  # The nodes' addresses; 0 needs no gradient.
    saved: list[Tensor] | None = None  # None if they cannot be told.
    leaf: Tensor | None = None


class Reader:
    def __init__(self, objects: Objects, layout: Layout) -> None:
        self._objects, self._layout = objects, layout
        self._classes: dict[int, dict[str, int]] = {}
        self._base_size = 0  # Of a bare Node, part of which is uninitialised.

    def nodes(self, root: int) -> dict[int, Node]:
        """By address, breadth first."""
        found: dict[int, Node] = {}
        waiting = deque([root])
        while waiting:
            address = waiting.popleft()
            if address and address not in found:
                if len(found) == _MOST_NODES:
                    raise Unavailable(f"the graph has more than {_MOST_NODES:,} nodes")
                name = autograd.node_name(self._objects, self._layout.offsets, address)
                found[address] = Node(name, self._edges(address))
                waiting += found[address].next
        for address, node in found.items():
            node.leaf = self._leaf(address) if node.name == "AccumulateGrad" else None
        for address, node in found.items():
            with suppress(Unavailable):
                node.saved = [] if node.leaf else self._saved(address)
        return found

    def _bases(self, address: int) -> dict[str, int]:
        info = self._objects.type_info(address)
        if info not in self._classes:
            self._classes[info] = self._objects.classes(info)
        return self._classes[info]

    def _is_shared(self, node: int) -> bool:
        """Older releases hold nodes by shared_ptr, and newer ones by intrusive_ptr."""
        return "c10::intrusive_ptr_target" not in self._bases(node)

    def _words(self, address: int, size: int) -> tuple[int, ...]:
        return struct.unpack(f"<{size // 8}Q", self._objects.read(address, size // 8 * 8))

    def _vectors(self, words: tuple[int, ...], exact: bool = True) -> Iterator[tuple[int, ...]]:
        """The contents of each std::vector. `exact` asks that it be a heap block of its size."""
        for begin, end, limit in zip(words, words[1:], words[2:]):
            if 0 < begin < end <= limit <= begin + 96 * _MOST_EDGES and not (begin | end) % 8:
                with suppress(Unavailable):
                    if not exact or 0 <= self._block(begin) - (limit - begin) < 48:
                        yield self._words(begin, end - begin)

    def _block(self, address: int) -> int:
        """The bytes that glibc's header gives the heap block at `address`."""
        return (self._objects.pointer(address - 8) & ~15) - 8 if not address % 16 else 0

    def _edges(self, node: int) -> list[int]:
        step = 3 if self._is_shared(node) else 2
        for vector in self._vectors(self._words(node + 48, 96), exact=False):
            with suppress(Unavailable):
                targets = vector[::step]
                if not len(vector) % step and all(_NODE in self._bases(t) for t in targets if t):
                    return list(targets)
        return []

    def _size(self, node: int) -> int:
        """From the header of the heap block, which make_shared begins with its counts."""
        for before in (0, 16) if self._is_shared(node) else (0,):
            size = self._block(node - before) - before
            if 128 <= size <= _LARGEST_NODE:
                return size
        raise Unavailable("the node's size is unknown")

    def _tensor(self, address: int) -> Tensor | None:
        with suppress(Unavailable):
            if address >> 16 and not address % 8:
                return decode.decode(self._objects, self._layout, address)
        return None

    def _leaf(self, node: int) -> Tensor | None:
        """The one member of AccumulateGrad is the tensor that points back to it."""
        with suppress(Unavailable):
            for at, word in reversed(list(enumerate(self._words(node, self._size(node))))):
                if tensor := self._tensor(word):
                    meta = self._objects.pointer(word + self._layout.offsets.autograd_meta)
                    if meta and node in self._words(meta, 128):
                        self._base_size = 8 * at
                        return tensor
        return None

    def _saved(self, node: int) -> list[Tensor]:
        if not self._base_size:
            raise Unavailable("the graph has no leaf to measure a node by")
        own = self._words(node + self._base_size, max(0, self._size(node) - self._base_size))
        holders = [own, *self._vectors(own)]
        if "torch::autograd::PyNode" in self._bases(node):
            context = self._objects.pointer(node + self._layout.offsets.node_pyobj)
            holders = list(self._vectors(self._words(context, 320)))
        # A SavedVariable begins with its tensor, and then an empty pointer to a tangent.
        starts = (
            w for words in holders for w, *rest in zip(words, words[1:], words[2:]) if not any(rest)
        )
        return list(filter(None, map(self._tensor, starts)))
