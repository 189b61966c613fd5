"""Tensors in an editor's variables pane, over MI and DAP, and init --vscode."""

import contextlib
import json
import os
import select
import shutil
import subprocess

import pytest
from pygdbmi.gdbcontroller import GdbController

from gdb_torch.cli import vscode
from tests.support import views
from tests.support.environment import GDB, GDB_TORCH, OWN_PYTHON
from tests.support.paths import ROOT
from tests.support.processes import new_environment, run, succeed


class Editor:
    """A debugger that is driven over MI."""

    def __init__(self, program):
        self.gdb = GdbController([GDB, "-nx", "-q", "--interpreter=mi3", str(program)], 0.02)

    def ask(self, command, until="done"):
        self.gdb.write(command, read_response=False)
        while True:
            for record in self.gdb.get_gdb_response(timeout_sec=90):
                assert record["message"] != "error", record
                if record["message"] == until:
                    return record["payload"]

    def children(self, name):
        listed = self.ask(f'-var-list-children --all-values "{name}"')["children"]
        return {child["exp"]: child for child in listed}


@contextlib.contextmanager
def stopped_in_an_editor(program):
    """An editor that is stopped in the caller of stop_here."""
    editor = Editor(program)
    try:
        for command in vscode.configurations()[0]["setupCommands"]:
            editor.ask(command["text"])
        editor.ask("-break-insert stop_here")
        editor.ask("-exec-run", until="stopped")
        editor.ask("-stack-select-frame 1")
        yield editor
    finally:
        editor.gdb.exit()


def test_mi(types_program):
    with stopped_in_an_editor(types_program) as editor:
        variable = editor.ask("-var-create view * view")
        assert variable["has_more"] == "1", variable
        rows = editor.children("view")
        assert "Tensor float32[4, 3, 2] cpu {0, 12," in rows["summary"]["value"]
        numbers = editor.children(editor.children(rows["[1]"]["name"])["[2]"]["name"])
        assert {name: child["value"] for name, child in numbers.items()} == {
            "[0]": "9",
            "[1]": "21",
        }

        name = editor.ask("-var-create huge * huge")["name"]
        for part in (
            "[10000:16384]",
            "[16300:16384]",
            "[16383]",
            "[0:10000]",
            "[100:200]",
            "[199]",
        ):
            listed = editor.children(name)
            assert 2 <= len(listed) <= 101
            name = listed[part]["name"]
        assert len(editor.ask("-data-evaluate-expression huge")["value"]) < 10_000


def test_mi_opens_the_tensors_of_cute_and_mdspan():
    wanted = views.as_they_index_themselves(succeed(views.program()))
    with stopped_in_an_editor(views.program()) as editor:
        for name in views.CUTE + views.SPANS:
            editor.ask(f"-var-create {name} * {name}")
            row = editor.children(editor.children(name)["[1]"]["name"])
            assert [float(child["value"]) for child in row.values()] == wanted[name][1].tolist()


class Adapter:
    def __init__(self, debugger):
        command = [debugger, "-nx", "-q", "-i", "dap", "-iex", f"source {ROOT}/.gdbinit"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process, self.events = subprocess.Popen(command, cwd="/", **pipes), []

    def receive(self):
        def read(count):
            assert select.select([self.process.stdout], [], [], 90)[0]
            content = self.process.stdout.read(count)
            assert content
            return content + read(count - len(content)) if len(content) < count else content

        header = b""
        while not header.endswith(b"\r\n\r\n"):
            header += read(1)
        message = json.loads(read(int(header.split()[-1])))
        if message["type"] == "event":
            self.events.append(message)
        return message

    def send(self, command, **arguments):
        body = json.dumps({"seq": 1, "type": "request", "command": command, "arguments": arguments})
        self.process.stdin.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        while (message := self.receive()).get("command") != command:
            pass
        assert message["success"], message
        return message.get("body")

    def variables(self, reference):
        return {
            v["name"]: v for v in self.ask("variables", variablesReference=reference)["variables"]
        }


def test_dap(cuda_gdb_path, types_program):
    """cuda-gdb is built on a gdb that is recent enough."""
    adapter = Adapter(cuda_gdb_path)
    try:
        adapter.ask("initialize", adapterID="test")
        adapter.ask("setFunctionBreakpoints", breakpoints=[{"name": "stop_here"}])
        adapter.send("launch", program=str(types_program))
        adapter.ask("configurationDone")
        while not any(event["event"] == "stopped" for event in adapter.events):
            adapter.receive()
        caller = adapter.ask("stackTrace", threadId=1)["stackFrames"][1]["id"]
        scopes = {s["name"]: s for s in adapter.ask("scopes", frameId=caller)["scopes"]}
        found = adapter.variables(scopes["Locals"]["variablesReference"])
        assert found["huge"]["value"].startswith("Tensor float32[16384, 16384] cpu")
        assert list(adapter.variables(found["huge"]["variablesReference"])) == [
            "summary",
            "[0:10000]",
            "[10000:16384]",
        ]
        variable = found["t"]
        for part in ("[1]", "[2]", "[3]"):
            variable = adapter.variables(variable["variablesReference"])[part]
        assert variable["value"] == "23"
    finally:
        adapter.process.kill()
        adapter.process.communicate()


MINE = '{"name": "mine // [", "type": "debugpy"}'


@pytest.mark.parametrize(
    "before",
    [
        "",
        "{}",
        '{"version": "0.2.0"}',
        '{\r\n // "configurations": [\r\n "configurations": [ /* none */ ]\r\n}',
        f'\ufeff{{"inputs": [{{"configurations": []}}], "configurations": [\n{MINE},\n],}}',
    ],
)
def test_init_vscode_keeps_what_is_there(tmp_path, before):
    file = tmp_path / ".vscode/launch.json"
    file.parent.mkdir()
    file.write_bytes(before.encode())
    succeed(*GDB_TORCH, "init", "--vscode", cwd=tmp_path)
    after = file.read_bytes().decode()
    characters = iter(after)
    assert all(character in characters for character in before)
    names = [each["name"] for each in vscode._parse(after.lstrip("\ufeff"))["configurations"]]
    assert names[0] == "gdb-torch: current Python file" and ("mine // [" in names) == (
        MINE in before
    )
    assert "already set up" in succeed(*GDB_TORCH, "init", "--vscode", cwd=tmp_path)


def first_configuration(folder):
    return vscode._parse((folder / ".vscode/launch.json").read_text())["configurations"][0]


def init_from_a_copy(place, project):
    shutil.copytree(ROOT / "gdb_torch", place / "gdb_torch")
    loader = place / "gdb_torch/loader.py"
    return succeed(OWN_PYTHON, loader, "cli.main", "init", "--vscode", cwd=project)


def assert_loads(configuration):
    """As it is, and as an editor may send it: within the quotes of an MI command."""
    command = configuration["setupCommands"][1]["text"]
    for sent in (command, f'-interpreter-exec console "{command}"'):
        options = {"stdin": None, "input": f"{sent}\nhelp torch-bt\n"}
        assert "Usage: torch-bt" in succeed(GDB, "-nx", "-q", "--interpreter=mi3", **options)


def test_the_launch_file_loads_gdb_torch_from_an_unusual_path(tmp_path):
    init_from_a_copy(tmp_path / "José's ${files}", tmp_path)
    assert_loads(first_configuration(tmp_path))


def test_init_vscode_again_mends_the_paths_of_a_moved_install(tmp_path):
    init_from_a_copy(tmp_path / "old", tmp_path)
    shutil.rmtree(tmp_path / "old")
    file, python = tmp_path / ".vscode/launch.json", first_configuration(tmp_path)["program"]
    mine = '{"name": "mine", "program": "/gone/bin/python"} // kept\n'
    before, _, after = file.read_text().replace(python, "/gone/bin/python").rpartition("]")
    file.write_text(f"{before}, {mine}]{after}".replace("${file}", "train.py"))
    assert "updated" in succeed(*GDB_TORCH, "init", "--vscode", cwd=tmp_path)
    mended = first_configuration(tmp_path)
    assert (mended["program"], mended["args"]) == (python, ["train.py"])
    assert mine in file.read_text()
    assert_loads(mended)


def test_init_uses_the_python_of_the_active_environment(tmp_path):
    python = new_environment(tmp_path / "env")
    env = {**os.environ, "VIRTUAL_ENV": str(tmp_path / "env")}
    succeed(*GDB_TORCH, "init", "--vscode", cwd=tmp_path, env=env)
    assert first_configuration(tmp_path)["program"] == str(python)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    assert f"safe-path {packages}\n" in succeed(*GDB_TORCH, "init", "--print", "--python", python)
    refused = run(*GDB_TORCH, "init", "--vscode", "--python", "/gone/python", cwd=tmp_path)
    assert refused.returncode == 2 and first_configuration(tmp_path)["program"] == str(python)


def test_a_damaged_launch_file_is_left_alone(tmp_path):
    file = tmp_path / ".vscode/launch.json"
    file.parent.mkdir()
    file.write_text('{"configurations": [')
    assert run(*GDB_TORCH, "init", "--vscode", cwd=tmp_path).returncode == 2
    assert file.read_text() == '{"configurations": ['
