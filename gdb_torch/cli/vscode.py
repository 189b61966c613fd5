"""Adds launch configurations to VS Code's launch.json, which may hold comments."""

from __future__ import annotations

import json
import os
import re
import sys
import textwrap
from pathlib import Path
from typing import Any, Iterator

from ..errors import Error
from ..system import debuggers, paths

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/|[][{}]', re.DOTALL)
_LOADS = re.compile(r"python import (os, )?runpy; runpy\.run_path\(.*(loader\.py|fromhex).*\)")
_EMPTY = '{\n    "version": "0.2.0",\n    "configurations": []\n}\n'


def _load_command() -> str:
    """Editors put a command in quotes and expand ${...} in it, so an unusual path goes as hex."""
    if re.fullmatch(r"[\w/.+@ -]+", str(paths.LOADER), re.ASCII):
        return f"python import runpy; runpy.run_path('{paths.LOADER}')"
    path = f"os.fsdecode(bytes.fromhex('{os.fsencode(paths.LOADER).hex()}'))"
    return f"python import os, runpy; runpy.run_path({path})"


def configurations(python: str = sys.executable) -> list[dict[str, Any]]:
    """`python` is the interpreter that runs the user's scripts."""
    load = _load_command()
    common = {"request": "launch", "program": python, "cwd": "${workspaceFolder}"}
    found = [
        {
            "name": "gdb-torch: current Python file",
            "type": "cppdbg",
            **common,
            "args": ["${file}"],
            "MIMode": "gdb",
            "miDebuggerPath": paths.executable("gdb") or "gdb",
            "setupCommands": [{"text": "-enable-pretty-printing"}, {"text": load}],
        }
    ]
    cuda_gdb = next((p for p in debuggers.cuda_debuggers() if not debuggers.problem(p)), None)
    if cuda_gdb:
        name = "gdb-torch: current Python file, in cuda-gdb"
        own = {"args": "${file}", "debuggerPath": cuda_gdb}
        commands = [load, "set environment CUDA_LAUNCH_BLOCKING=1"]
        found.append({"name": name, "type": "cuda-gdb", **common, **own, "initCommands": commands})
    return found


def _parse(text: str) -> Any:
    """Comments and trailing commas are allowed."""
    bare = _TOKEN.sub(lambda token: " " if token.group().startswith("/") else token.group(), text)
    return json.loads(re.sub(r'("(?:[^"\\]|\\.)*")|,(?=\s*[]}])', lambda m: m.group(1) or "", bare))


def _end_of_opening(text: str) -> tuple[int, bool]:
    """Where to insert a configuration, and whether that is inside an existing list of them.

    With no such list, it is just inside the outermost object.
    """
    depth, key, first = 0, "", 0
    for token in _TOKEN.finditer(text):
        word = token.group()
        if word == "[" and depth == 1 and key == '"configurations"':
            return token.end(), True
        if word == "{" and not first:
            first = token.end()
        if word in ("[", "{"):
            depth += 1
        elif word in ("]", "}"):
            depth -= 1
        if not word.startswith("/"):  # A comment may stand between a key and its value.
            key = word
    return first, False


def _strings_of_configurations(text: str) -> Iterator[list[re.Match[str]]]:
    """For each object in the list of configurations: its keys and string values, in order."""
    at, has_list = _end_of_opening(text)
    if not has_list:
        return
    depth, strings = 0, []
    for token in _TOKEN.finditer(text, at):
        word = token.group()
        if word.startswith('"'):
            strings.append(token)
        elif word in ("[", "{"):
            depth += 1
        elif word in ("]", "}"):
            depth -= 1
            if depth < 0:
                return
            if depth == 0:
                yield strings
                strings = []


def _with_current_paths(text: str, names: list[str], python: str | None) -> str:
    """The text with today's loader and Python in the configurations of these names.

    An environment that moves, or gets another version of Python, leaves the old paths behind.
    """
    changes = []
    for strings in _strings_of_configurations(text):
        values = [json.loads(token.group()) for token in strings]
        if not any(key == "name" and value in names for key, value in zip(values, values[1:])):
            continue
        for key, value, token in zip(values, values[1:], strings[1:]):
            is_python = key == "program" and re.fullmatch(r"/(.*/)?python[\d.t]*", value)
            if _LOADS.fullmatch(value):
                changes.append((token, _load_command()))
            elif is_python and (python or not os.path.exists(value)):
                changes.append((token, python or sys.executable))
    for token, value in reversed(changes):
        if json.loads(token.group()) != value:
            text = text[: token.start()] + json.dumps(value) + text[token.end() :]
    return text


def add(file: Path, python: str | None = None) -> str:
    """Adds our configurations, or mends their paths, and says what was done.

    The rest of the file's text stays as it is. `python` is the one with torch, if one was found.
    """
    try:
        text = file.read_bytes().decode() if file.exists() else ""
        text = text if text.strip() else _EMPTY
        settings = _parse(text.lstrip("\ufeff"))
        existing = [each.get("name") for each in settings.get("configurations", [])]
    except (ValueError, AttributeError, TypeError) as error:
        raise Error(
            f"{file} is not a launch file that can be added to ({error}); mend it first"
        ) from None
    ours = configurations(python or sys.executable)
    edited = _with_current_paths(text, [each["name"] for each in ours], python)
    done = [] if edited == text else ["updated the paths of gdb-torch's configurations"]
    if new := [each for each in ours if each["name"] not in existing]:
        edited = _with_added(edited, new, settings)
        done.append("added " + " and ".join(f'"{each["name"]}"' for each in new))
    if not done:
        return "already set up"
    paths.write_atomically(file.resolve(), edited.encode())
    return "; ".join(done)


def _with_added(text: str, new: list[dict[str, Any]], settings: dict[str, Any]) -> str:
    at, has_list = _end_of_opening(text)
    block = "\n" + ",\n".join(textwrap.indent(json.dumps(each, indent=4), " " * 8) for each in new)
    block += "," if settings.get("configurations") else "\n    "
    if not has_list:
        block = f'\n    "configurations": [{block}]{"," if settings else ""}'
    if "\r\n" in text:
        block = block.replace("\n", "\r\n")
    return text[:at] + block + text[at:]
