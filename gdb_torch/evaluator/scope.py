"""The names that the user's code sees: its own, then the program's, then the usual ones."""

from __future__ import annotations

import ast
import builtins
import importlib
import sys
from typing import Any, Dict

from ..ipc import descriptions
from ..ipc.descriptions import Description
from . import chains
from .copies import Copies

# These are at hand even where the program has not imported them.
LIBRARIES = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "np": "numpy",
    "math": "math",
}
_CALLABLE = (descriptions.OBJECT, descriptions.LIBRARY)


class _Key:
    def __getitem__(self, key: Any) -> Any:
        return key


class Scope(Dict[str, Any]):
    """The globals of the user's code. It holds only the variables that this code has made."""

    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self.last_result: Any = None  # It is `_` at the prompt.
        self[chains.FOLLOW] = self._follow
        self[chains.REACH] = self._reach
        self[chains.FIND] = self._find
        self[chains.CALLEE] = self._callee
        self[chains.INDEX] = _Key()

    def __missing__(self, name: str) -> Any:
        return self.copies.whole(self._find(name))

    def _find(self, name: str) -> Any:
        if name in self:
            return self[name]
        if name == "_" and self.last_result is not None:
            return self.last_result
        found = None if name.startswith("__") else self.copies.find(name, in_libraries=False)
        if found:
            return found
        if name in LIBRARIES:
            return importlib.import_module(LIBRARIES[name])
        if name in ("exit", "quit"):  # Python's own would close the standard input.
            return sys.exit
        if name == "isinstance":
            return self._is_instance
        if hasattr(builtins, name):
            return getattr(builtins, name)
        if found := self.copies.find(name, in_libraries=True):
            return found
        raise NameError(f"there is no variable {name} here")

    def _is_instance(self, value: Any, wanted: Any) -> bool:
        """A copy may have another class than the original, so their names are compared too."""
        if isinstance(wanted, tuple):
            return any(self._is_instance(value, each) for each in wanted)
        original, of_class = self.copies.original_of(value), self.copies.original_of(wanted)
        classes = original.classes if original else []
        if of_class and "type" in of_class.classes:
            return of_class.value in classes
        if isinstance(value, wanted):
            return True
        return isinstance(wanted, type) and f"{wanted.__module__}.{wanted.__name__}" in classes

    def _callee(self, name: str) -> Any:
        """An operator's argument such as `max` does not hide the function of that name."""
        found = self._find(name)
        is_data = isinstance(found, Description) and found.kind not in _CALLABLE
        if is_data and hasattr(builtins, name):
            return getattr(builtins, name)
        return self.copies.whole(found)

    def _follow(self, start: Any, *steps: tuple[str, Any]) -> Any:
        return self.copies.whole(self._reach(start, *steps))

    def _reach(self, value: Any, *steps: tuple[str, Any]) -> Any:
        for kind, key in steps:
            value = self.copies.step(value, kind, key)
        return value

    def evaluate(self, source: str) -> Any:
        """The value of an expression. That of a name or a chain may be left as a Description."""
        tree = ast.parse(source.strip(), chains.FILE, "eval")
        if isinstance(tree.body, ast.Name):
            return self._find(tree.body.id)
        return eval(chains.compiled(tree, "eval", self), self)

    def execute(self, source: str) -> None:
        """Run a statement as Python's own prompt does."""
        exec(chains.compiled(ast.parse(source + "\n", chains.FILE, "single"), "single", self), self)
