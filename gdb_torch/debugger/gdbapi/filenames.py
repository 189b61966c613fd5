"""File names in a command's text: bare, in quotes, or with a backslash before each space."""

from __future__ import annotations

import re

# Quotes count only around a whole name, so that it's.npy needs none.
QUOTED = r"""(?:"[^"]+"|'[^']+')"""
NAME = rf"(?:{QUOTED}|(?:\\ |\S)+)"


def unquoted(word: str) -> str:
    """The name that a word stands for. Any ~ is left for whoever opens the file."""
    if re.fullmatch(QUOTED, word):
        return word[1:-1]
    return word.replace("\\ ", " ")


def split_last(text: str, suffixes: tuple[str, ...]) -> tuple[str, str]:
    """Split "EXP FILE" into the expression and the file's name, which is empty if there is none.

    The last word is a file's name if it ends in one of `suffixes`, or if there are no suffixes.
    """
    found = re.fullmatch(rf"(.*?\S)\s+({NAME})", text)
    if found is None:
        return text, ""
    name = unquoted(found.group(2))
    if suffixes and not name.lower().endswith(suffixes):
        return text, ""
    return re.sub(r'^"(.*)"$', r"\1", found.group(1)), name
