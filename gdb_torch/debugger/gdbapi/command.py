"""A debugger command is a plain function under the `command` decorator."""

from __future__ import annotations

import glob
import inspect
import json
import math
import os
import re
from dataclasses import dataclass
from typing import Any, Callable

import gdb

from ...errors import Error
from . import output

_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")


@dataclass(frozen=True)
class Option:
    flag: str
    help: str
    value: str = ""  # What its value is called in the help; empty for a switch.

    @property
    def usage(self) -> str:
        return f"{self.flag} {self.value}".strip()


@dataclass(frozen=True)
class Call:
    """One use of a command. Options come first, and all that follows is the operand."""

    operand: str
    options: dict[str, str]
    from_tty: bool
    text: str = ""  # The operand with any quotes around it.

    def answer(self, record: Any, text: str) -> None:
        print(json.dumps(record, allow_nan=False) if JSON.flag in self.options else text)

    def number(self, option: Option, default: float) -> float:
        try:
            value = type(default)(self.options.get(option.flag, default))
            if value == value and abs(value) != math.inf:
                return value
        except ValueError:
            pass
        raise Error(f"{option.flag} takes a number, not {self.options[option.flag]}")


JSON = Option("--json", "print one JSON object on one line")
FORCE = Option("--force", "replace the file if it exists")


@dataclass(frozen=True)
class Command:
    name: str
    operand: str  # As in the usage line: optional if it is in brackets.
    options: tuple[Option, ...]
    function: Callable[[Call], None]

    @property
    def usage(self) -> str:
        words = [self.name, *(f"[{option.usage}]" for option in self.options), self.operand]
        return f"Usage: {' '.join(words).strip()}"

    @property
    def help(self) -> str:
        headline, _, details = inspect.cleandoc(self.function.__doc__ or "").partition("\n")
        options = "".join(f"\n  {option.usage:<18}{option.help}" for option in self.options)
        return f"{headline}\n{self.usage}{options}\n{details}"

    def parse(self, text: str, from_tty: bool) -> Call:
        known = {option.flag: option for option in self.options}
        given = {}
        while flag := re.match(r"\s*(--[a-z][\w-]*|--(?=\s))=?", text):
            text = text[flag.end() :]
            if flag.group(1) == "--":
                break
            option = known.get(flag.group(1))
            if option is None:
                raise Error(f"{self.name} has no option {flag.group(1)}. {self.usage}")
            given[option.flag] = ""
            if option.value:
                word = _WORD.match(text)
                if word is None:
                    raise Error(f"{option.flag} needs a value: {option.usage}")
                given[option.flag], text = word.group(word.lastindex or 0), text[word.end() :]
        operand = text.strip()
        if re.fullmatch(r'"[^"]*"', operand):  # PyTorch's commands need spaces quoted.
            operand = operand[1:-1].strip()
        if bool(operand) != bool(self.operand) and not self.operand.startswith("["):
            raise Error(self.usage)
        return Call(operand, given, from_tty, text.strip())

    def register(self) -> None:
        def invoke(this: gdb.Command, text: str, from_tty: bool) -> None:
            this.dont_repeat()
            try:
                self.function(self.parse(text, from_tty))
            except Exception as error:
                raise gdb.GdbError(output.explain(error)) from None
            except KeyboardInterrupt:
                raise gdb.GdbError("Quit") from None

        def complete(_: gdb.Command, text: str, word: str | None) -> Any:
            last = text.rpartition(" ")[2]
            typed = len(last) - len(word or "")  # The debugger's words end at "-", "/" and ".".
            if last.startswith("--"):
                return [each.flag[typed:] for each in self.options if each.flag.startswith(last)]
            is_second = len(re.sub(r"--\S+", "", f"{text}.").split()) > 1
            takes_file = "FILE" in self.operand.split(" ")[0] or (
                "FILE" in self.operand and is_second
            )
            if not (takes_file or last.startswith(("/", "./", "../", "~"))):
                return gdb.COMPLETE_EXPRESSION
            start = os.path.expanduser(last)
            return [
                (last + path[len(start) :])[typed:] for path in glob.glob(f"{glob.escape(start)}*")
            ]

        members = {"__doc__": self.help, "invoke": invoke, "complete": complete}
        type("Command", (gdb.Command,), members)(self.name, gdb.COMMAND_USER)


def command(
    name: str, operand: str = "", *options: Option
) -> Callable[[Callable[[Call], None]], Command]:
    """The function's docstring is the command's help: a headline, then details and an example."""
    return lambda function: Command(name, operand, options, function)
