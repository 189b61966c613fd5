"""A symbol's name as a programmer wrote it, and its parts."""

from __future__ import annotations

import ctypes
import functools
import re

from ..system import log

_LONG_STRING = "std::basic_string<char, std::char_traits<char>, std::allocator<char>>"
_LONG_VIEW = "std::basic_string_view<char, std::char_traits<char>>"
_DEFAULT_ALLOCATOR = re.compile(r", std::allocator<[^<>]*(<[^<>]*>)?>(?=>)")
_SPECIAL = re.compile(r"^([\w -]+ (?:for|to)) ")  # Such as "vtable for" or "virtual thunk to".
_OPERATOR = re.compile(r"\boperator(\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| [\w:]+)")
_ANONYMOUS = "(anonymous namespace)::"


@functools.lru_cache(maxsize=None)
def _runtime() -> ctypes.CDLL | None:
    """The C++ runtime, which has the demangler."""
    with log.expected(OSError):
        return ctypes.CDLL("libstdc++.so.6")
    return None


def demangle(symbol: str) -> str:
    """The symbol in C++'s notation. One that cannot be demangled is returned as it is."""
    runtime = _runtime()
    if runtime is None or not symbol.startswith("_Z"):
        return symbol
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, None)
    if not address:
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text


def _readable(text: str) -> str:
    """Shorten the standard library's names, so that they read alike in both of its ABIs."""
    text = text.replace("__cxx11::", "").replace("[abi:cxx11]", "")
    text = re.sub(r"(?<=>) (?=>)", "", text)
    text = text.replace(_LONG_STRING, "std::string").replace(_LONG_VIEW, "std::string_view")
    return _DEFAULT_ALLOCATOR.sub("", text)


def _outline(text: str) -> str:
    """The text at the same length, with "#" in place of all that is inside brackets."""
    text = _OPERATOR.sub(lambda match: "o" * len(match.group()), text)
    depth, characters = 0, []
    for character in text:
        if character in ">)":
            depth -= 1
        characters.append("#" if depth > 0 else character)
        if character in "<(":
            depth += 1
    return "".join(characters)


class Name:
    """The comments give the parts of `void ops::Scale<float>::run(int) const`."""

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self.text = _readable(demangle(symbol))
        text = self.text.replace(_ANONYMOUS, "")
        special = _SPECIAL.match(text)
        self.special = special.group(1) if special else ""  # Such as "vtable for".
        text = text[special.end() :] if special else text
        outline = _outline(text)
        end = outline.rfind("(") if "(" in outline else len(text)
        # A template's return type comes first. A space can also follow its "operator<<".
        start = outline[:end].replace(" <", "_<").rfind(" ") + 1
        self.parameters = text[end:]  # "(int) const"
        self.instance = text[start:end]  # "ops::Scale<float>::run"
        kept = zip(self.instance, outline[start:end])
        self.qualified = "".join(c for c, mark in kept if mark not in "<#>").strip()
        self.scope, _, self.leaf = self.qualified.rpartition("::")  # "ops::Scale" and "run"

    def __str__(self) -> str:
        return self.text

    @property
    def is_cxx(self) -> bool:
        return self.symbol.startswith("_Z")

    @property
    def is_understood(self) -> bool:
        """A newer compiler may mangle a name in a way that this system cannot demangle."""
        return not self.is_cxx or self.text != self.symbol

    def differs_in_return_type(self, other: Name) -> bool:
        """Whether only one of two like functions has the tag for returning a C++11 ABI's type."""
        return self.text == other.text and self.has_new_abi != other.has_new_abi

    @property
    def is_template(self) -> bool:
        return self.instance != self.qualified

    @property
    def namespace(self) -> str:
        """The outermost namespace or class, or nothing."""
        return self.scope.partition("::")[0]

    @property
    def has_new_abi(self) -> bool:
        """Whether it mentions, or returns, a type that exists only in the C++11 ABI."""
        return "7__cxx11" in self.symbol or "B5cxx11" in self.symbol

    @property
    def words(self) -> list[str]:
        """Identifiers that every mangled form of the qualified name contains."""
        plain = self.qualified.partition("operator")[0]
        return [word for word in re.findall(r"\w+", plain) if word != "std"]
