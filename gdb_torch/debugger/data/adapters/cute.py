"""CuTe's `Tensor`. It is shown with one dimension for each mode, as `tensor(i, j)` indexes it."""

from __future__ import annotations

from dataclasses import replace

import gdb

from ....errors import Unavailable
from ....tensors import nested_layouts
from ....tensors.array import Array
from ....tensors.nested_layouts import NestedLayout
from ....tensors.tensor import Tensor, from_array
from ...gdbapi import values
from .. import numbers
from . import templates
from .adapter import Adapter, behind_pointer, check_sizes, element_type, field_names, integers
from .templates import Term

_POINTERS = ("gmem_ptr", "smem_ptr", "rmem_ptr", "swizzle_ptr")
_INTEGER_WORDS = {"int", "long", "short", "char", "signed", "unsigned"}


def _numbers(term: Term, held: list[int]) -> list[int]:
    """The integers of a nested tuple. Each is in its type, or else is taken from `held`."""
    if term.name == "tuple":
        return [number for part in term.arguments for number in _numbers(part, held)]
    first = term.arguments[0].number if term.arguments else None
    if term.name == "C" and first is not None:
        return [first]
    if term.name == "MixedBits" and first is not None and held:
        return [first | held.pop(0)]
    if set(term.name.split()) <= _INTEGER_WORDS and held:
        return [held.pop(0)]
    raise Unavailable(f"its layout has {term.name} where an integer is needed")


def _swizzle(term: Term) -> tuple[int, int, int]:
    given = [each.number for each in term.arguments if each.number is not None]
    if term.name != "Swizzle" or len(given) != 3:
        raise Unavailable(f"its layout is composed with {term.name}, and only a Swizzle is read")
    return given[0], given[1], given[2]


def _layout(term: Term, held: list[int]) -> NestedLayout:
    if term.name == "ComposedLayout":
        outer, offset, inner = term.arguments
        swizzle, (start,) = _swizzle(outer), _numbers(offset, held)
        if inner.name != "Layout":
            raise Unavailable("its layout is composed more than once")
        return replace(_layout(inner, held), start=start, swizzle=swizzle)
    shapes, strides = (
        [_numbers(mode, held) for mode in (part.arguments if part.name == "tuple" else [part])]
        for part in term.arguments
    )
    check_sizes([size for mode in shapes for size in mode], [s for mode in strides for s in mode])
    return NestedLayout([list(zip(*mode)) for mode in zip(shapes, strides)])


def _first_element(engine: Term, storage: gdb.Value) -> Array:
    """Where the engine's elements begin, as an array with no dimensions."""
    if engine.name == "ArrayEngine":
        element = engine.arguments[0]
        if element.name == "bool" or "subbyte" in element.name:  # They are packed into bytes.
            raise Unavailable("its elements are smaller than a byte")
        dtype = element_type(storage.type.strip_typedefs().target())
        array = numbers.array_from_value(storage)
        assert array
        return replace(array, dtype=dtype, shape=(), strides=())
    return behind_pointer(storage, (), ())


def _iterators(engine: Term) -> list[Term]:
    """What an engine wraps around its pointer, outermost first. Raises Unavailable for others."""
    if engine.name == "ArrayEngine":
        return []
    found, iterator = [], engine.arguments[0]
    while iterator.name in _POINTERS:
        found.append(iterator)
        iterator = iterator.arguments[-1]
    if not iterator.name.endswith("*"):
        raise Unavailable(f"its elements come from {iterator.name}, and not straight from memory")
    return found


def _read(value: gdb.Value) -> Tensor:
    """It holds the integers of its layout that are not constants, and then its engine."""
    parts = templates.of_type(value.type).arguments
    engine = next((part for part in parts if part.name.endswith("Engine")), None)
    described = next((part for part in parts if part.name.endswith("Layout")), None)
    if engine is None or described is None:
        raise Unavailable("the debug info does not describe this CuTe tensor")
    iterators = _iterators(engine)
    *found, storage = values.leaves(value)
    first, held = _first_element(engine, storage), integers(found)
    layout = _layout(described, held)
    if held:
        raise Unavailable("the debug info does not describe this CuTe tensor")
    for iterator in iterators:
        if iterator.name == "swizzle_ptr":
            layout = replace(layout, address_swizzle=_swizzle(iterator.arguments[0]))
    return from_array(nested_layouts.view(first, layout))


def _is_cute_tensor(kind: gdb.Type) -> bool:
    """A kernel's debug info leaves out namespaces."""
    return values.template_name(kind) in ("cute::Tensor", "Tensor") and "rep_" in field_names(kind)


ADAPTERS = [Adapter("cute::Tensor", _is_cute_tensor, _read)]
