"""Pretty-printers. They read memory only, and never raise."""

from __future__ import annotations

from typing import Callable

import gdb
import gdb.printing

from ...tensors.tensor import NoTensor
from .. import output, tensors
from . import tensor


class _Line:
    """Prints one value as one line."""

    def __init__(self, describe: Callable[[gdb.Value], str], value: gdb.Value) -> None:
        self._describe, self._value = describe, value

    def to_string(self) -> str:
        try:
            return self._describe(self._value)
        except NoTensor as error:
            return f"<{error}>"
        except Exception as error:
            return f"<unavailable: {output.explain(error)}>"


class _Printer(gdb.printing.SubPrettyPrinter):
    def __init__(
        self, name: str, accepts: Callable[[gdb.Type], bool], describe: Callable[[gdb.Value], str]
    ) -> None:
        super().__init__(name)
        self.accepts, self.describe = accepts, describe


class _Printers(gdb.printing.PrettyPrinter):
    def __init__(self, printers: list[_Printer]) -> None:
        super().__init__("gdb-torch", list(printers))
        self._printers = printers

    def __call__(self, value: gdb.Value) -> _Line | None:
        for printer in self._printers:
            if printer.enabled and printer.accepts(value.type):
                return _Line(printer.describe, value)
        return None


def register() -> None:
    printers = [_Printer("Tensor", tensors.is_tensor_type, tensor.describe)]
    gdb.printing.register_pretty_printer(None, _Printers(printers), replace=True)
