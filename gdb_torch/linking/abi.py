"""Code that was compiled with different values of _GLIBCXX_USE_CXX11_ABI."""

from __future__ import annotations

import re

from ..failures.findings import Finding
from . import torches
from .libraries import Library, namesakes
from .names import Name
from .torches import Torch
from .wording import cause

_RULE = "C++-ABI-mismatch"
_MACRO = "_GLIBCXX_USE_CXX11_ABI"


def _twin(wanted: Name, symbols: set[str]) -> Name | None:
    """The same function in the other ABI."""
    for name in namesakes(wanted, symbols):
        if name.text == wanted.text and name.has_new_abi != wanted.has_new_abi:
            return name
    return None


def _is_only_return_type(wanted: Name, twin: Name, user: Library, provider: Library) -> bool:
    """A function that returns a std::string has a tag, and one that returns an int has none.

    So where the tag is the only difference, the side without it may well have the new ABI.
    """
    if "7__cxx11" in wanted.symbol + twin.symbol:
        return False
    return (provider if wanted.has_new_abi else user).has_only_new_abi


def against_torch(wanted: Name, user: Library, torch: Torch) -> Finding | None:
    """The finding if torch has the function in the other ABI."""
    if wanted.has_new_abi == torch.has_new_abi:
        return None
    for provider in torch.libraries:
        twin = _twin(wanted, provider.exported)
        if twin and not _is_only_return_type(wanted, twin, user, provider):
            ours, theirs = int(wanted.has_new_abi), int(twin.has_new_abi)
            lines = [
                f"{user.name} was compiled with {_MACRO}={ours}, but {torch} with "
                f"{_MACRO}={theirs}",
                f"needed: {wanted}",
                f"{provider.name} has that function, but only in the other ABI",
                torches.required_by(user),
            ]
            fix = (
                f"rebuild it against this torch with -D{_MACRO}={theirs}, "
                "or install a wheel that was built so"
            )
            return cause(_RULE, wanted.symbol, lines, fix)
    return None


def remark(wanted: Name, torch: Torch) -> str | None:
    """A sentence for a symbol that has another cause, if it shows the other ABI as well."""
    shows_abi = wanted.has_new_abi or re.search(r"std::string\b", wanted.text)
    if shows_abi and wanted.has_new_abi != torch.has_new_abi:
        return f"it also has the other C++ ABI: this torch has {_MACRO}={int(torch.has_new_abi)}"
    return None


def against(wanted: Name, user: Library, provider: Library) -> Finding | None:
    """The finding if `provider`, which may be `user` itself, has the function in the other ABI."""
    twin = _twin(wanted, provider.defined if provider is user else provider.exported)
    if twin is None or _is_only_return_type(wanted, twin, user, provider):
        return None
    ours, theirs = int(wanted.has_new_abi), int(twin.has_new_abi)
    if provider is user:
        lines = [
            f"the object files of {user.name} were compiled with different values of {_MACRO}",
            f"needed: {wanted}",
            f"it is called with {_MACRO}={ours}, but defined with {_MACRO}={theirs}",
        ]
    else:
        lines = [
            f"{user.name} was compiled with {_MACRO}={ours}, but {provider.name} with "
            f"{_MACRO}={theirs}",
            f"needed: {wanted}",
            f"{provider.path} has that function, but only in the other ABI",
        ]
    fix = f"compile all of them with the {_MACRO} that torch.compiled_with_cxx11_abi() gives"
    return cause(_RULE, wanted.symbol, lines, fix)
