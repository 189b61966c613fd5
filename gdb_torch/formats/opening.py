"""Opens a file of tensors by its content, whatever its name."""

from __future__ import annotations

import os
from collections import deque
from contextlib import contextmanager
from typing import Any, Iterable, Iterator

from ..errors import Error, escape_controls
from ..tensors.array import Array
from . import archives, registry
from .pickles import Record
from .registry import Contents
from .source import Damaged, Source, Unreadable

DEEPEST, MOST_VALUES = 32, 100_000
# What to say about a file that no format recognises, by its first bytes.
_MISTAKEN_FILES = {
    archives.MARK: "it is a zip file, but not one of torch.save, numpy.savez or SOG",
    b"version https://git-lfs": 'it is a Git LFS pointer, not the file; run "git lfs pull"',
    b"/annex/objects/": 'it is a git-annex pointer, not the file; run "git annex get"',
    b"\x1f\x8b": "it is compressed with gzip; unpack it first",
    b"\x7fELF": 'it is a program or a core file; for a core, use "gdb-torch core"',
    b"<!DOCTYPE": "it is a web page: the download went wrong",
    b"ply\r": "it is a PLY whose lines end in carriage returns alone; convert them",
    b"<!doctype": "it is a web page: the download went wrong",
    b"\xff\xfe": "it is text in UTF-16, as a redirection in PowerShell writes; copy it as bytes",
    b"\xfe\xff": "it is text in UTF-16; save it as ASCII or UTF-8",
    b"```": "it is inside a Markdown fence; remove the lines of backticks",
    b"glTF": "it is a glTF model",
}


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Source]:
    """Open a file. Damaged or MemoryError within the block becomes an Error that names it."""
    try:
        try:
            source = Source(path)
        except OSError as error:
            raise Damaged(str(error.strerror).lower()) from None
        with source.file:
            try:
                yield source
            except MemoryError:
                raise Damaged("there is not enough memory to read it") from None
    except Damaged as error:
        raise Error(escape_controls(f"{os.fspath(path)}: {error}", keep="")) from None


def load(source: Source, also_tried: Iterable[str] = ()) -> Contents:
    """Read the file with the first format that recognises it, or raise Damaged.

    `also_tried` names the formats that the caller has ruled out itself, for that message.
    """
    readers = registry.readers()
    for reader in readers:
        if reader.recognises(source):
            if reader.load is None:
                raise Damaged(f'it is a {reader.name} file, which only "gdb-torch inspect" reads')
            return reader.load(source)
    if not source.head:
        raise Damaged("it is empty")
    for start, problem in _MISTAKEN_FILES.items():
        if source.head.startswith(start):
            raise Damaged(problem)
    names = [reader.name for reader in readers]
    raise Damaged(f"it is not a file of {registry.alternatives([*names, *also_tried])}")


def begins_like_another_format(source: Source, at_least: int) -> bool:
    """Whether the file begins with the mark, of that many bytes, of one that is often mistaken."""
    return any(source.head.startswith(mark) for mark in _MISTAKEN_FILES if len(mark) >= at_least)


def children(value: Any) -> list[tuple[str, Any]]:
    """The named parts of a dict, a sequence or an object."""
    if isinstance(value, Record):
        states = value.state[:2] if isinstance(value.state, tuple) else [value.state]
        holders = [*(value.arguments or ())[:3], *states, value.entries]
        named = [
            pair for holder in holders if isinstance(holder, dict) for pair in children(holder)
        ]
        return named or children(value.items or value.arguments)
    if isinstance(value, dict):
        return [(str(key)[:200], item) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [(str(index), item) for index, item in enumerate(value)]
    return []


def walk(root: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every value with the names that lead to it, shallowest first. Cycles are followed once."""
    waiting: deque[tuple[tuple[str, ...], Any]] = deque([((), root)])
    seen, count = set(), 0
    while waiting:
        path, value = waiting.popleft()
        yield path, value
        if id(value) not in seen and (parts := children(value)):
            seen.add(id(value))
            count += len(parts)
            if len(path) == DEEPEST or count > MOST_VALUES:
                raise Damaged(
                    f"it nests deeper than {DEEPEST}, or holds over {MOST_VALUES:,} values"
                )
            waiting += [((*path, name), part) for name, part in parts]


@contextmanager
def one_tensor(path: str, name: str) -> Iterator[tuple[Source, Array]]:
    """The file's only tensor, or the one with this name, such as "model.weight"."""
    with opened(path) as source:
        found = {
            ".".join(at): value
            for at, value in walk(load(source).root)
            if isinstance(value, (Array, Unreadable))
        }
        if not found:
            raise Damaged("it holds no tensor")
        if not name and len(found) == 1:
            (name,) = found
        elif list(found) == [""]:
            raise Damaged(f"its only tensor has no name, so leave out :{name}")
        elif name not in found:
            listed = ", ".join(list(found)[:8]) + (", ..." if len(found) > 8 else "")
            raise Damaged(f"name one of its tensors as FILE:NAME: {listed}")
        tensor = found[name]
        if isinstance(tensor, Unreadable):
            raise Damaged(f"{name or 'its tensor'} cannot be read: {tensor.reason}")
        yield source, tensor
