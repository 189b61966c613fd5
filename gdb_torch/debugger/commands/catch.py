from __future__ import annotations

import json
import re
from dataclasses import asdict

from ...errors import Error, escape_controls
from ..diagnosis import throws
from ..gdbapi.command import JSON, Call, Option, command
from ..session.state import Session


@command(
    "torch-catch",
    "[TEXT]",
    Option("--type", "only this class and its subclasses, such as c10::IndexError", "CLASS"),
    Option("--message", "only messages that match", "REGEX"),
    Option("--library", "only throws from a library with this in its path", "NAME"),
    Option("--skip", "let the first N pass", "N"),
    Option("--log", "print a line for each, and go on"),
    Option("--list", "list the catches, and the latest throws"),
    Option("--off", "remove all catches"),
    JSON,
)
def torch_catch(call: Call) -> None:
    """Stop where a c10::Error or another std::exception is thrown, in any thread.

    With TEXT, only if the message contains it. Each use adds a catch. Exceptions that only carry
    Python's own errors through C++ are left out, unless --type names them.

    Example: torch-catch --type c10::IndexError out of range
    """
    options, log = call.options, Session.current().throws
    if "--off" in options:
        log.catches.clear()
    elif "--list" not in options:
        log.catches.append(_catch(call))
        log.start()
    recent = log.failures if "--list" in options else []
    if JSON.flag in options:
        catches = [asdict(catch) for catch in log.catches]
        print(json.dumps({"catches": catches, "throws": [each.to_json() for each in recent]}))
        return
    lines = [_describe(catch) for catch in log.catches] or ["no catches"]
    lines += [throws.describe_briefly(failure, "threw") for failure in recent[-10:]]
    print(escape_controls("\n".join(lines)))


def _catch(call: Call) -> throws.Catch:
    options = call.options
    if call.operand and "--message" in options:
        raise Error("give TEXT or --message, not both")
    pattern, skip = options.get("--message", re.escape(call.operand)), options.get("--skip", "0")
    if not skip.isdecimal():
        raise Error(f"--skip takes a count, not {skip}")
    try:
        re.compile(pattern)
    except re.error as error:
        raise Error(f"--message takes a regular expression: {error}") from None
    kind, library = options.get("--type", ""), options.get("--library", "")
    return throws.Catch(kind, pattern, library, int(skip), "--log" in options)


def _describe(catch: throws.Catch) -> str:
    action = "logging" if catch.logs else "stopping at"
    text = f"{action} each {catch.type or 'std::exception'}"
    if catch.message:
        text += " that matches " + catch.message.replace("\\ ", " ")
    if catch.library:
        text += f" from {catch.library}"
    if catch.skip:
        text += f" after the first {catch.skip}"
    if catch.hits:
        text += f" ({catch.hits} so far)"
    return text
