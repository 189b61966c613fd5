"""Lists, optionals and IValue."""

from __future__ import annotations

from typing import Any, Iterator

import gdb

from ...tensors.tensor import UndefinedTensor
from ..data import sequences, tensors
from ..gdbapi import values
from ..gdbapi.values import type_named
from ..inferior import memory
from . import scalars, tensor
from .kinds import Kind, View, most_elements

_MOST_INLINE = 1000


def _listed(title: str, items: sequences.Items) -> View:
    def children() -> Iterator[tuple[str, Any]]:
        return ((f"[{n}]", items.at(n)) for n in range(items.length))

    if items.length:
        items.at(items.length - 1).fetch_lazy()  # A stale length would print errors without end.
    return View(f"{title} of {items.length}", children if items.length else None, is_array=True)


def _sequence(value: gdb.Value) -> View | str | None:
    items = sequences.items_of(value)
    if items is None:
        return None
    element = values.plain_type(items.element)
    is_symbolic = element.tag == "c10::SymInt"
    if (element.code == gdb.TYPE_CODE_INT and element.sizeof > 1) or is_symbolic:  # As for sizes.
        shown = [items.at(n) for n in range(min(items.length, most_elements(_MOST_INLINE)))]
        cells = [scalars.sym_int(each) if is_symbolic else str(int(each)) for each in shown]
        if len(cells) < items.length:
            cells.append("...")
        return f"[{', '.join(cells)}]"
    return _listed(values.template_name(value.type).rpartition("::")[2], items)


def _is_tensor_vector(kind: gdb.Type) -> bool:
    tag = values.plain_type(kind).tag or ""
    return tag.startswith(("std::vector<at::Tensor,", f"std::vector<{tensors.STABLE_TENSOR},"))


def _optional(value: gdb.Value) -> View | str:
    if values.template_name(value.type) == "c10::OptionalArrayRef":
        value = values.required(value, "wrapped_opt_array_ref")
    try:
        content = tensors.optional_content(values.present(value))
    except UndefinedTensor:
        return "nullopt"
    return content.format_string()


def _is_optional(kind: gdb.Type) -> bool:
    """Whether it is one of torch's optionals. libstdc++ has its own printer for the others."""
    tag = values.plain_type(kind).tag or ""
    return tag.startswith(("c10::optional<", "c10::OptionalArrayRef<", "std::optional<c10::"))


def _ivalue(value: gdb.Value) -> View | str:
    tag = scalars.enumerator(values.required(value, "tag"))
    payload = values.required(value, "payload")
    plain = {"Int": "as_int", "UInt": "as_uint", "Double": "as_double", "Bool": "as_bool"}
    if tag == "None":
        return tag
    if tag == "Tensor":
        return tensor.view(tensors.from_value(value))
    if tag in plain:
        return str(values.required(payload, plain[tag]))
    if tag == "Device":
        return scalars.device(values.required(payload, "as_device"))
    target = values.address(values.required(payload, "as_intrusive_ptr"))
    if tag == "String":  # A counted object, and then a std::string.
        most = most_elements(4096)
        text = memory.objects.text(memory.objects.pointer(sequences.first_member(target)), most + 1)
        return scalars.quoted(text, most)
    if tag in ("GenericList", "Tuple"):
        return _listed(tag.replace("Generic", ""), sequences.boxed_items(target, tag == "Tuple"))
    return f"<{tag} at {target:#x}>"


KINDS = [
    Kind("ArrayRef", type_named(*sequences.VIEWS), _sequence),
    Kind("SmallVector", type_named("c10::SmallVector", "c10::SmallVectorImpl"), _sequence),
    Kind("List", type_named("c10::List", "c10::IListRef"), _sequence),
    Kind("TensorVector", _is_tensor_vector, _sequence),
    Kind("optional", _is_optional, _optional, is_fallback=True),  # Tensors have their own.
    Kind("IValue", type_named("c10::IValue"), _ivalue),
]
