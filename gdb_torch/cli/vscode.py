"""Adds launch configurations to VS Code's launch.json, which may hold comments."""

from __future__ import annotations

import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any

from .. import debuggers, paths
from ..errors import Error

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/|[][{}]', re.DOTALL)
_EMPTY = '{\n    "version": "0.2.0",\n    "configurations": []\n}\n'


def configurations() -> list[dict[str, Any]]:
    load = f"python import runpy; runpy.run_path({str(paths.LOADER)!a})"
    common = {"request": "launch", "program": sys.executable, "cwd": "${workspaceFolder}"}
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
    """Just inside the list of configurations if there is one, or else inside the whole object."""
    depth, key, first = 0, "", 0
    for token in _TOKEN.finditer(text):
        word = token.group()
        if word == "[" and depth == 1 and key == '"configurations"':
            return token.end(), True
        first = first or (token.end() if word == "{" else 0)
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        key = key if word.startswith("/") else word
    return first, False


def add(file: Path) -> str:
    """What was done. The file's own text stays as it is."""
    try:
        text = file.read_bytes().decode() if file.exists() else ""
        text = text if text.strip() else _EMPTY
        settings = _parse(text.lstrip("\ufeff"))
        existing = [each.get("name") for each in settings.get("configurations", [])]
    except (ValueError, AttributeError, TypeError) as error:
        raise Error(
            f"{file} is not a launch file that can be added to ({error}); mend it first"
        ) from None
    new = [each for each in configurations() if each["name"] not in existing]
    if not new:
        return "already set up"
    at, has_list = _end_of_opening(text)
    block = "\n" + ",\n".join(textwrap.indent(json.dumps(each, indent=4), " " * 8) for each in new)
    block += "," if existing else "\n    "
    if not has_list:
        block = f'\n    "configurations": [{block}]{"," * bool(settings)}'
    if "\r\n" in text:
        block = block.replace("\n", "\r\n")
    paths.write_atomically(file.resolve(), (text[:at] + block + text[at:]).encode())
    return "added " + " and ".join(f'"{each["name"]}"' for each in new)
