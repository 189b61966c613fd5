"""Why a library's own function, or that of a library beside it, is not found."""

from __future__ import annotations

from ..failures.findings import Finding
from . import abi
from .libraries import Library, containing, namesakes
from .names import Name
from .wording import cause, comparison


def near_miss(wanted: Name, user: Library, provider: Library) -> Finding | None:
    """The cause if `provider`, which may be `user` itself, has nearly what is needed."""
    symbols = provider.defined if provider is user else provider.exported
    others = namesakes(wanted, symbols)
    return (
        abi.against(wanted, user, provider)
        or _private(wanted, others, provider)
        or _other_linkage(wanted, symbols, user, provider)
        or _other_signature(wanted, others, user, provider)
    )


def _private(wanted: Name, others: list[Name], provider: Library) -> Finding | None:
    """A static function, or one in an anonymous namespace, serves only its own source file."""
    is_static = any(
        (other.instance, other.parameters, other.has_new_abi)
        == (wanted.instance, wanted.parameters, wanted.has_new_abi)
        and not provider.exports(other.symbol)
        for other in others
        if other.is_cxx and not other.is_template
    )
    if not (is_static or provider.hides(wanted.symbol)):
        return None
    lines = [f"{provider.name} defines {wanted}, but keeps it private"]
    fix = "do not make it static or hidden, and keep it out of an anonymous namespace"
    return cause("symbol-not-exported", wanted.symbol, lines, fix)


def _other_linkage(
    wanted: Name, symbols: set[str], user: Library, provider: Library
) -> Finding | None:
    if wanted.is_cxx:
        if not wanted.parameters or wanted.instance not in symbols:
            return None
        others, called, defined = [Name(wanted.leaf)], "C++", "C"
    else:
        similar = containing([wanted.leaf], symbols)
        others = [name for name in similar if name.qualified == wanted.leaf and name.parameters]
        called, defined = "C", "C++"
    if not others:
        return None
    definer = "defines it" if provider is user else f"{provider.name} defines it"
    lines = [
        f"{user.name} calls {wanted.leaf} as a {called} function, but {definer} as a {defined} one",
        *comparison(wanted, others),
    ]
    fix = 'write extern "C" on both its declaration and its definition, or on neither'
    return cause("extern-C-mismatch", wanted.symbol, lines, fix)


def _other_signature(
    wanted: Name, others: list[Name], user: Library, provider: Library
) -> Finding | None:
    inline = provider.exported - provider.strong  # Such as a constructor that the compiler wrote.
    others = [each for each in others if each.is_template or each.symbol not in inline]
    others = [each for each in others if each.is_cxx]
    if not others:
        return None
    if wanted.is_template and all(other.instance != wanted.instance for other in others):
        return _not_instantiated(wanted, others, provider)
    definer = "defines it" if provider is user else f"{provider.name} defines it"
    lines = [
        f"{user.name} calls {wanted.qualified} with one signature, but {definer} with another",
        *comparison(wanted, others),
    ]
    fix = "make the declaration and the definition agree or, for an overload, link its source file"
    return cause("signature-mismatch", wanted.symbol, lines, fix)


def _not_instantiated(wanted: Name, others: list[Name], provider: Library) -> Finding:
    lines = [
        f"{provider.name} has no instance of the template {wanted.qualified} for these arguments",
        *comparison(wanted, others),
    ]
    fix = (
        "define the template in a header, or instantiate it explicitly in a source file that is "
        "part of the build"
    )
    return cause("template-not-instantiated", wanted.symbol, lines, fix)


def left_out(wanted: Name, user: Library) -> Finding:
    """The cause when nothing in reach defines the symbol, or anything of the same name."""
    if wanted.is_template and not wanted.special:
        return _not_instantiated(wanted, [], user)
    lines = [
        f"{user.name} uses {wanted}, which is defined nowhere",
        "it is not in that file, in the libraries that it links to, or in torch",
    ]
    fix = "add the source file that defines it to the build, or link the library that has it"
    if wanted.special in ("vtable for", "typeinfo for"):
        lines.append("it comes with the definition of the class's first virtual function")
        fix = f"define every virtual function of {wanted.instance}, and add their file to the build"
    elif wanted.symbol.startswith("__cudaRegisterLinkedBinary"):
        fix = "it was compiled with -rdc=true, so add a device link (dlink=True in CUDAExtension)"
    elif wanted.parameters:
        for other in containing([wanted.leaf], user.defined):
            if (other.leaf, other.parameters) == (wanted.leaf, wanted.parameters):
                lines.append(f"it does define {other}, which is in another scope")
                break
    return cause("definition-left-out-of-the-link", wanted.symbol, lines, fix)
