"""Matches the parameters of a kernel that has no debug info to the tensors that they point into."""

from __future__ import annotations

from ..failures.calls import Argument

_MOST_WORDS = 12  # A kernel with more has structures among them, and only its tensors are listed.


def pointed_at(word: int, arguments: list[Argument]) -> Argument | None:
    """The tensor that begins at this address, or else one that holds it."""
    inside = None
    for argument in arguments:
        array = argument.array
        if array and array.numel and array.address == word:
            return argument
        if array and inside is None and 0 <= word - array.address < array.span:
            inside = argument
    return inside


def name_of(argument: Argument) -> str:
    """A tensor that is neither an argument nor a variable, such as a result, has only its type."""
    assert argument.tensor
    kind = f"{argument.tensor.dtype.name}{list(argument.tensor.shape or ())}"
    return argument.label or f"an unnamed {kind}"


def describe(words: list[int], arguments: list[Argument]) -> str:
    """A sentence that lists them. Two 32-bit parameters share a word, which is shown in hex."""
    parts = []
    for word in words:
        argument = pointed_at(word, arguments)
        if argument and argument.array:
            offset = word - argument.array.address
            parts.append(f"{name_of(argument)} + {offset} bytes" if offset else name_of(argument))
        elif len(words) <= _MOST_WORDS:
            parts.append(f"{word:#x}" if word >> 24 else str(word))
    if len(words) <= _MOST_WORDS:
        return f"the kernel's parameters: {', '.join(parts)}"
    return (
        f"the kernel's parameters point to: {', '.join(dict.fromkeys(parts)) or 'no known tensor'}"
    )
