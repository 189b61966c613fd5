"""From a gdb value or an expression to a decoded tensor."""

from __future__ import annotations

from typing import Callable, Iterator, TypeVar

import gdb

from ...cpython import pypaths
from ...errors import Error, Unavailable
from ...system import log
from ...tensors import decode, slicing
from ...tensors.tensor import NotATensorImpl, Tensor, UndefinedTensor, UnusableTensor
from ..gdbapi import values
from ..gdbapi.values import WrongType
from ..inferior import cuda, frames, layouts, lazy_symbols, memory, python
from . import adapters, names, python_paths, this
from .adapters.adapter import corrupt

T = TypeVar("T")

_LOWEST_ADDRESS = 1 << 16  # Linux maps nothing below it.
HANDLES = ("at::Tensor", "at::TensorBase")
STABLE_TENSOR = "torch::stable::Tensor"
# The classes of the stable ABI and of Inductor. Each has a pointer to an at::Tensor, which their
# debug info knows only as an AtenTensorOpaque.
_STABLE_HANDLES = (
    STABLE_TENSOR,
    "torch::aot_inductor::RAIIAtenTensorHandle",
    "torch::aot_inductor::MaybeOwningAtenTensorHandle",
    "torch::aot_inductor::ConstantHandle",
)
OPTIONALS = ("std::optional", "c10::optional", "tvm::ffi::Optional")
# Classes that hold one tensor, or one pointer to it, and the member that does.
_HOLDERS = {
    "c10::intrusive_ptr": "target_",
    "c10::MaybeOwned": "own_",
    "c10::ExclusivelyOwned": "repr_",
    "at::OptionalTensorRef": "ref_",
    "at::TensorRef": "ref_",
    "at::TensorArg": "tensor",
    "std::reference_wrapper": "_M_data",
    "std::shared_ptr": "_M_ptr",
}


def is_tensor_type(kind: gdb.Type) -> bool:
    """Whether it is a tensor of torch or of another library, an optional one, or a reference."""
    return is_torchs_tensor_type(kind) or adapters.for_type(_without_optional(kind)) is not None


def is_torchs_tensor_type(kind: gdb.Type) -> bool:
    name = values.plain_type(kind).tag or ""
    if values.template_name(kind) in OPTIONALS:
        name = name.partition("<")[2].rstrip("> ").replace("const ", "")
    return name in (*HANDLES, *_STABLE_HANDLES) or _is_opaque_pointer(kind)


def _without_optional(kind: gdb.Type) -> gdb.Type:
    """The type that an optional holds, if the debug info says, or else the type itself."""
    if values.template_name(kind) in OPTIONALS:
        with log.expected(RuntimeError):
            content = values.plain_type(kind).template_argument(0)
            if isinstance(content, gdb.Type):
                return content
    return kind


def adapter_title(kind: gdb.Type) -> str:
    """What another library calls this type of tensor. It is empty for any other type."""
    adapter = adapters.for_type(_without_optional(kind))
    return adapter.title if adapter else ""


def _is_opaque_pointer(kind: gdb.Type) -> bool:
    kind = values.plain_type(kind)
    is_pointer = kind.code == gdb.TYPE_CODE_PTR
    return is_pointer and values.plain_type(kind.target()).tag == "AtenTensorOpaque"


def from_value(value: gdb.Value) -> Tensor:
    """The tensor that a value is, holds or points to.

    Raises WrongType for a value of another type, and UnusableTensor for one that holds no tensor.
    """
    refuse_if_not_reached(value)
    return _held_tensor(value)


def at_impl(address: int) -> Tensor:
    """The tensor whose TensorImpl is at `address`. Raises UnusableTensor if there is none."""
    try:
        decode.impl_class(memory.objects, address)  # Garbage is no reason to calibrate.
    except NotATensorImpl as error:
        raise corrupt(str(error)) from None
    return decode.decode(memory.objects, layouts.current(), address)


def from_expression(expression: str, convert: Callable[[gdb.Value], T]) -> T | Tensor:
    """Like `evaluate`, but also knows `this` in torch's own code, and Python's variables.

    Those give a Tensor directly, with no call of `convert`.
    """
    if is_this_without_debug_info(expression):
        return at_impl(this.impl_address())
    found = in_python(expression)
    return _python_value(found, convert) if found else evaluate(expression, convert)


def is_this_without_debug_info(expression: str) -> bool:
    return expression.replace(" ", "") in ("this", "*this") and frames.selected().function() is None


def in_python(expression: str) -> python_paths.Found | None:
    """The value of a Python path. None if the expression is no path, or its first name is C++'s."""
    path = pypaths.parse(expression)
    if path is None or is_compiled_name(path.root):
        return None
    return python_paths.lookup(path, names.key)


def is_compiled_name(name: str) -> bool:
    """Whether the selected frame or, from a kernel, one of its launching frames has the name."""
    if names.is_in_scope(name):
        return True
    if not cuda.focus():
        return False
    with frames.selection_kept():
        return any(names.is_in_scope(name) for _ in _select_each_launching_frame())


def _python_value(found: python_paths.Found, convert: Callable[[gdb.Value], T]) -> T | Tensor:
    """The tensor or the number. An int may be an address, as from data_ptr(), so that is tried."""
    number = found.number
    if isinstance(number, int) and _LOWEST_ADDRESS <= number < 1 << 63:
        with log.expected(Unavailable):
            return convert(gdb.Value(number))
    return found.tensor()


def evaluate(expression: str, convert: Callable[[gdb.Value], T]) -> T:
    """Convert an expression's value. In a kernel, the launching host frames' names are in scope."""
    if slicing.has_comma_operator(expression):
        raise Error(f"{expression} is a list, where one value is needed")
    if not cuda.focus():
        return convert(names.evaluate(expression))
    in_kernel = None
    if names.are_in_scope(expression):
        try:
            return convert(gdb.parse_and_eval(expression))
        except (gdb.error, WrongType) as error:
            in_kernel = error
    with frames.selection_kept():
        for _ in _select_each_launching_frame():
            with log.expected(gdb.error, WrongType):  # A frame further out may have it.
                if names.are_in_scope(expression):
                    return convert(gdb.parse_and_eval(expression))
    if in_kernel:
        raise in_kernel
    return convert(names.evaluate(expression))


def _select_each_launching_frame() -> Iterator[gdb.Frame]:
    """From a kernel, the host frames that have debug info. Use it under `selection_kept`."""
    if lazy_symbols.enter_host():
        for frame in frames.outwards(gdb.newest_frame()):
            if frame.function():
                frame.select()
                yield frame


def in_frame(frame: gdb.Frame) -> Iterator[tuple[str, gdb.Value]]:
    """The frame's tensor variables whose declarations have run, parameters first."""
    found: dict[str, gdb.Symbol] = {}
    for symbol in frames.symbols(frame):
        if symbol.type and is_tensor_type(symbol.type) and not frames.not_reached(symbol, frame):
            found.setdefault(symbol.name, symbol)
    for name, symbol in sorted(found.items(), key=lambda item: not item[1].is_argument):
        value = _variable(symbol, frame)
        if value is not None:
            yield name, value


def _variable(symbol: gdb.Symbol, frame: gdb.Frame) -> gdb.Value | None:
    with log.expected(gdb.error):
        return symbol.value(frame)
    return None


def _is_stored_at(symbol: gdb.Symbol, frame: gdb.Frame, place: gdb.Value) -> bool:
    with log.expected(gdb.error):
        address = symbol.value(frame).address
        return address is not None and int(address) == int(place)
    return False


def refuse_if_not_reached(value: gdb.Value) -> None:
    """Raise UnusableTensor if the value is a local tensor whose declaration has not run yet.

    Such a variable may hold the stale address of a live tensor, which would pass every check.
    """
    try:
        frame, place = gdb.selected_frame(), values.location(value)
    except gdb.error:
        return
    if place is None:
        return
    is_reference = value.type.strip_typedefs().code in values.REFERENCES
    ahead = None
    for symbol in frames.symbols(frame):
        if symbol.type is None or not is_tensor_type(symbol.type):
            continue
        if (symbol.type.strip_typedefs().code in values.REFERENCES) != is_reference:
            continue
        if _is_stored_at(symbol, frame, place):
            if not frames.not_reached(symbol, frame):
                return  # Variables of different scopes can share a place, and this one is alive.
            ahead = symbol
    if ahead:
        raise UnusableTensor(
            f"uninitialised tensor (its declaration, on line {ahead.line}, has not run)"
        )


def _held_tensor(value: gdb.Value) -> Tensor:
    value = values.present(value)
    kind, name = values.plain_type(value.type), values.template_name(value.type)
    if adapter := adapters.for_type(kind):
        return adapter.read(value)
    if name in OPTIONALS:
        return _held_tensor(optional_content(value))
    if name in _HOLDERS and (held := values.member(value, _HOLDERS[name])) is not None:
        return _held_tensor(held)
    if kind.code == gdb.TYPE_CODE_PTR:
        if not int(value):
            raise UnusableTensor("null pointer")
        is_handle = python_object(value) or _is_opaque_pointer(kind)
        target = values.plain_type(kind.target())
        if not is_handle and target.code in (gdb.TYPE_CODE_PTR, *values.RECORDS):
            return _held_tensor(value.dereference())
    return at_impl(_impl_address(value))


def _impl_address(value: gdb.Value) -> int:
    kind, name = values.plain_type(value.type), values.template_name(value.type)
    address = python_object(value)
    if address is not None:
        return python.objects().tensor_impl(address)
    if name in _STABLE_HANDLES or _is_opaque_pointer(kind):
        return _behind_stable_handle(value)
    if kind.code == gdb.TYPE_CODE_PTR:
        target = values.plain_type(kind.target())
        if target.code == gdb.TYPE_CODE_VOID or target.name == "char":
            return _impl_at_bare_address(values.address(value))
    elif kind.code == gdb.TYPE_CODE_INT:
        return _impl_at_bare_address(values.address(value))
    elif name.endswith("TensorImpl") or values.derives_from(kind, ("c10::TensorImpl",)):
        if value.address is not None:
            return values.address(value.address)
    elif values.derives_from(kind, HANDLES):
        return _handle_target(value)
    elif name == "c10::IValue" and str(values.required(value, "tag")).endswith("::Tensor"):
        return _handle_target(values.required(value, "as_tensor"))
    raise WrongType(value, "a tensor")


def _behind_stable_handle(handle: gdb.Value) -> int:
    pointer = next((leaf for leaf in values.leaves(handle) if _is_opaque_pointer(leaf.type)), None)
    if pointer is None:
        raise Unavailable(f"the debug info does not describe {handle.type}")
    address = values.address(values.present(pointer))
    if not address:
        raise UndefinedTensor("null handle")
    return _impl_in_tensor_at(address)


def _impl_in_tensor_at(address: int) -> int:
    try:
        return memory.objects.pointer(address)
    except Unavailable as error:
        raise corrupt(str(error)) from None


def python_object(value: gdb.Value) -> int | None:
    """The address in a PyObject* or in one of pybind11's handles."""
    kind = values.plain_type(value.type)
    if kind.code == gdb.TYPE_CODE_PTR and values.plain_type(kind.target()).tag == "_object":
        return values.address(values.present(value))
    is_pybind = (kind.tag or "").startswith("pybind11::")
    if is_pybind and values.derives_from(kind, ("pybind11::handle",)):
        return values.address(values.required(value, "m_ptr"))
    return None


def _handle_target(handle: gdb.Value) -> int:
    """The address of the TensorImpl behind a Tensor, which is nothing but one pointer to it."""
    if handle.address is not None:
        return _impl_in_tensor_at(values.address(handle.address))
    target = values.member(handle, "target_")
    if target is None:
        raise Unavailable(f"the debug info does not describe {handle.type}; give its address")
    return values.address(values.present(target))


def optional_content(optional: gdb.Value) -> gdb.Value:
    """The value in a std::optional or a c10::optional. Raises UndefinedTensor if it is empty."""
    flag = values.member(optional, "_M_engaged", "__engaged_", "init_")
    content = values.member(optional, "_M_value", "__val_", "value_")
    # A c10::optional of an ArrayRef has no flag. It is empty if it has a size but no pointer.
    spare = values.member(optional, "uninitialized_")
    if content is not None and flag is None and spare is not None:
        flag = gdb.Value(bool(int(spare["p"]) or not int(spare["sz"])))
    if flag is None or content is None:
        raise Unavailable(f"the debug info does not describe {optional.type}")
    engaged = int(values.present(flag))
    if not engaged:
        raise UndefinedTensor("empty optional (nullopt)")
    if engaged != 1:
        raise UnusableTensor(f"uninitialised or destroyed optional (its flag is {engaged})")
    return content


def _impl_at_bare_address(address: int) -> int:
    """The TensorImpl at `address`, or behind the Tensor there."""
    impl = this.impl_at(address)
    if impl is None:
        raise Unavailable(f"there is neither a Tensor nor a TensorImpl at {address:#x}")
    return impl
