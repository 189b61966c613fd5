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
from . import caches, output

_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_HELP = "--help"


class _HelpWanted(Exception):
    """The user has asked for the command's help, and not for its work."""


@dataclass(frozen=True)
class Option:
    """An option of a command, such as `--dim D`."""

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
        """Print the command's result: `record` if --json was given, and otherwise `text`."""
        print(json.dumps(record, allow_nan=False) if JSON.flag in self.options else text)

    def number(self, option: Option, default: float) -> float:
        """The option's value, as a finite number of the same type as `default`."""
        given = self.options.get(option.flag)
        if given is None:
            return default
        refusal = f"{option.flag} takes a number, not {given}"
        try:
            value = type(default)(given)
        except ValueError:
            raise Error(refusal) from None
        if isinstance(value, float) and not math.isfinite(value):
            raise Error(refusal)
        return value


JSON = Option("--json", "print one JSON object on one line")
FORCE = Option("--force", "replace the file if it exists")


@dataclass(frozen=True)
class Command:
    """A command's definition, from which its help, parsing and completion all follow."""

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

    def run(self, text: str, from_tty: bool) -> None:
        """Do what the user typed, or print the help if that is among the options."""
        try:
            self.function(self.parse(text, from_tty))
        except _HelpWanted:
            print(self.help.rstrip())

    def parse(self, text: str, from_tty: bool) -> Call:
        """Split what the user typed into options and an operand. Raises Error for wrong usage."""
        known = {option.flag: option for option in self.options}
        given = {}
        if text.strip() == "-h":
            raise _HelpWanted
        while flag := re.match(r"\s*(--[a-z][\w-]*|--(?=\s))=?", text):
            text = text[flag.end() :]
            if flag.group(1) == "--":
                break
            if flag.group(1) == _HELP:
                raise _HelpWanted
            option = known.get(flag.group(1))
            if option is None:
                raise Error(f"{self.name} has no option {flag.group(1)}. {self.usage}")
            given[option.flag] = ""
            if option.value:
                word = _WORD.match(text)
                if word is None:
                    raise Error(f"{option.flag} needs a value: {option.usage}")
                given[option.flag] = word.group(word.lastindex or 0)
                text = text[word.end() :]
        else:
            if text.split()[-1:] == [_HELP]:  # It may also follow the operand.
                raise _HelpWanted
        operand = text.strip()
        if re.fullmatch(r'"[^"]*"', operand):  # PyTorch's commands need spaces quoted.
            operand = operand[1:-1].strip()
        is_optional = self.operand.startswith("[")
        if not is_optional and bool(operand) != bool(self.operand):
            raise Error(self.usage)
        return Call(operand, given, from_tty, text.strip())

    def complete(self, text: str, word: str | None) -> Any:
        """What Tab offers: options, file names, or the debugger's own completion of expressions."""
        last = text.rpartition(" ")[2]
        typed = len(last) - len(word or "")  # The debugger's words end at "-", "/" and ".".
        if last.startswith("--"):
            flags = [*(option.flag for option in self.options), _HELP]
            return [flag[typed:] for flag in flags if flag.startswith(last)]
        if not (self._expects_file(text) or last.startswith(("/", "./", "../", "~"))):
            return gdb.COMPLETE_EXPRESSION
        start = os.path.expanduser(last)
        paths = glob.glob(f"{glob.escape(start)}*")
        return [(last + path[len(start) :])[typed:] for path in paths]

    def _expects_file(self, text: str) -> bool:
        """Whether the word that is being typed at the end of `text` is the usage line's FILE."""
        if "FILE" in self.operand.split(" ")[0]:
            return True
        # The dot stands for the word that is being typed, which may still be empty.
        operands = re.sub(r"--\S+", "", f"{text}.").split()
        return "FILE" in self.operand and len(operands) > 1

    def register(self) -> None:
        """Define the command in the debugger, in place of any other of the same name."""

        def invoke(this: gdb.Command, text: str, from_tty: bool) -> None:
            this.dont_repeat()
            caches.forget_command()
            try:
                self.run(text, from_tty)
            except Exception as error:
                raise gdb.GdbError(output.explain(error)) from None
            except KeyboardInterrupt:
                raise gdb.GdbError("Quit") from None

        def complete(_: gdb.Command, text: str, word: str | None) -> Any:
            return self.complete(text, word)

        # The debugger takes the help from the class's docstring, so each command needs a class.
        members = {"__doc__": self.help, "invoke": invoke, "complete": complete}
        type("Command", (gdb.Command,), members)(self.name, gdb.COMMAND_USER)


def command(
    name: str, operand: str = "", *options: Option
) -> Callable[[Callable[[Call], None]], Command]:
    """Make a function into a command. `operand` is written as in the usage line.

    The function's docstring is the command's help: a headline, then details and an example.
    """
    return lambda function: Command(name, operand, options, function)
