"""Carries out the debugger's requests, and turns each outcome into plain data."""

from __future__ import annotations

import ast
import codeop
import io
import signal
import traceback
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, Callable

import torch

from ..errors import Error
from ..ipc import descriptions, protocol
from ..ipc.descriptions import Description
from ..ipc.protocol import Evaluated
from ..ipc.workers import Asker
from . import chains, tensor_copies
from .copies import Copies
from .scope import Scope


class Session:
    def __init__(self, debugger: Asker) -> None:
        self._debugger = debugger
        self._scope = Scope(Copies(debugger))
        self._bytes = bytearray()
        self._may_be_interrupted = False
        signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, *_: object) -> None:
        """In the middle of a question, an exception would leave the answer unread."""
        if self._may_be_interrupted and not self._debugger.is_asking:
            self._may_be_interrupted = False
            raise KeyboardInterrupt

    def carry_out(self, request: protocol.Request[Any]) -> Any:
        if isinstance(request, protocol.NewScope):
            self._scope = Scope(Copies(self._debugger))
        elif isinstance(request, protocol.Evaluate):
            evaluate = self._as_tensor if request.as_tensor else self._as_text
            return self._outcome(lambda: evaluate(request.source))
        elif isinstance(request, protocol.TakeBytes):
            taken, self._bytes = self._bytes, bytearray()
            return taken
        elif isinstance(request, protocol.Execute):
            return self._outcome(lambda: self._execute(request.source))
        elif isinstance(request, protocol.ReadLine):
            return self._read_line(request)
        return None

    def _interruptibly(self, work: Callable[[], Any]) -> Any:
        try:
            self._may_be_interrupted = True
            return work()
        finally:
            self._may_be_interrupted = False

    def _read_line(self, request: protocol.ReadLine) -> str | None:
        from . import terminal  # Not every Python has readline.

        try:
            line: str | None = self._interruptibly(
                lambda: terminal.read_line(request.prompt, request.terminal, self._scope)
            )
        except KeyboardInterrupt:
            return protocol.INTERRUPTED
        return line

    def _outcome(self, work: Callable[[], Evaluated]) -> Evaluated:
        printed = io.StringIO()
        outcome: Evaluated
        try:
            with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: print(f"warning: {message}")
                outcome = self._interruptibly(work)
        except SystemExit:
            outcome = {"is_exit": True, "error": "SystemExit"}
        except Error as error:
            outcome = {"error": str(error)}
        except BaseException as error:  # It is the user's code that has failed.
            outcome = {
                "error": _text_of_error(error),
                "is_unknown": isinstance(error, (NameError, AttributeError)),
            }
        outcome["printed"] = printed.getvalue()
        outcome["has_copied_from_gpu"] = self._scope.copies.has_copied_from_gpu
        return outcome

    def _programs_tensor(self, value: Any) -> Evaluated | None:
        """The debugger reads that by itself, and shows its true device."""
        is_tensor = isinstance(value, Description) and value.kind == descriptions.TENSOR
        if is_tensor and not self._scope.copies.is_copied(value):
            return {"tensor": value.value}
        return None

    def _as_text(self, source: str) -> Evaluated:
        return self._text_of(self._scope.evaluate(source))

    def _text_of(self, value: Any) -> Evaluated:
        if found := self._programs_tensor(value):
            return found
        value = self._scope.copies.whole(value)
        outcome: Evaluated = {"text": repr(value)}
        is_one_element = isinstance(value, torch.Tensor) and value.numel() == 1
        has_element = is_one_element and not value.is_meta and value.layout == torch.strided
        is_numpys = type(value).__module__ == "numpy" and getattr(value, "size", 0) == 1
        number = value.item() if has_element or is_numpys else value
        if isinstance(number, (int, float)):
            outcome["number"] = number
        return outcome

    def _as_tensor(self, source: str) -> Evaluated:
        value = self._scope.evaluate(source)
        if found := self._programs_tensor(value):
            return found
        value = self._scope.copies.whole(value)
        if type(value) is int:
            return {"number": value}
        array, self._bytes = tensor_copies.as_bytes(value, source)
        return {"array": array.to_json()}

    def _execute(self, source: str) -> Evaluated:
        if codeop.compile_command(source, chains.FILE) is None:
            return {"is_unfinished": True}
        statements = ast.parse(source, chains.FILE).body
        if len(statements) == 1 and isinstance(statements[0], ast.Expr):
            value = self._scope.evaluate(source.rstrip().rstrip(";"))
            outcome = self._text_of(value)
            if outcome.get("text") != "None":
                self._scope.last_result = value
            return {} if outcome.get("text") == "None" else outcome
        if statements:
            self._scope.execute(source)
        return {}


def _text_of_error(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f"that is not Python: {error.msg}"
    return "".join(traceback.format_exception_only(type(error), error)).strip()
