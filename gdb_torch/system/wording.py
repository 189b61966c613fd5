"""Plurals and lists, for messages."""


def plural(count: int, noun: str) -> str:
    """The noun as it is written after that number: "tensor" or "tensors"."""
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """The number with its noun, such as "1 tensor" or "2,000 tensors"."""
    return f"{count:,} {plural(count, noun)}"


def listed(items: "list[str]") -> str:
    """Such as "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def ordinal(number: int) -> str:
    words = {1: "first", 2: "second", 3: "third"}
    is_teen = number % 100 in (11, 12, 13)
    suffix = "th" if is_teen else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return words.get(number, f"{number:,}{suffix}")
