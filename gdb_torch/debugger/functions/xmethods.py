"""A tensor's inline methods, which the compiler may never have emitted, with no call."""

from __future__ import annotations

import math
from typing import Any, Callable

import gdb
import gdb.xmethod

from ..data import tensors
from ..gdbapi import output, values
from . import convenience

_METHODS: dict[str, Callable[..., int]] = {
    "dim": lambda tensor: len(tensor.sizes()),
    "ndimension": lambda tensor: len(tensor.sizes()),
    "numel": lambda tensor: math.prod(tensor.sizes()),
    "size": lambda tensor, dim: convenience.at_dimension(tensor.sizes(), dim),
    "stride": lambda tensor, dim: convenience.at_dimension(tensor.elements().strides, dim),
}


class _Method(gdb.xmethod.XMethodWorker):
    def __init__(self, name: str) -> None:
        self._name = name

    def get_arg_types(self) -> Any:
        return gdb.lookup_type("long") if self._name in ("size", "stride") else None

    def get_result_type(self, *_: Any) -> gdb.Type:
        return gdb.lookup_type("long")

    def __call__(self, *given: Any) -> gdb.Value:
        try:
            result = _METHODS[self._name](tensors.from_value(given[0]), *map(int, given[1:]))
        except Exception as error:
            output.note(output.explain(error))  # The debugger shows an xmethod's error badly.
            return gdb.parse_and_eval("(void) 0")
        return gdb.Value(result).cast(self.get_result_type())


class _Matcher(gdb.xmethod.XMethodMatcher):
    def match(self, class_type: gdb.Type, method_name: str) -> Any:
        is_tensor = values.plain_type(class_type).tag in (*tensors.HANDLES, tensors.STABLE_TENSOR)
        return _Method(method_name) if is_tensor and method_name in _METHODS else None


def register() -> None:
    gdb.xmethod.register_xmethod_matcher(None, _Matcher("gdb-torch"), replace=True)
