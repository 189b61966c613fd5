"""Loading gdb-torch with .gdbinit, and finding and losing the worker."""

import os
import shutil
import signal
import sys

import pytest

from tests.support.debugger import PRINT_WORKER_PID, WORKER, Debugger
from tests.support.paths import ROOT
from tests.support.processes import exits_soon, succeed
from tests.support.splat_stops import stop_in

WHICH = WORKER + "w.ask(w.protocol.Ping()); print(w._worker.python)"


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a chéckout's copy"
    shutil.copytree(ROOT / "gdb_torch", folder / "gdb_torch")
    shutil.copy(ROOT / ".gdbinit", folder)
    (folder / "setup.py").touch()
    return folder


def test_sourcing_twice_through_a_link_changes_nothing_else(tmp_path, checkout):
    (tmp_path / "link").symlink_to(checkout / ".gdbinit")
    (tmp_path / ".gdbinit").write_text(f"source {tmp_path}/link\n")
    state = "python import os, sys; print(sys.path, dict(os.environ), sorted(globals()))"
    with Debugger(source=False) as gdb:
        gdb(state)
        before = gdb(state)
        assert gdb(f"source {tmp_path}/.gdbinit") == ""
        gdb("set torch may-call off")
        assert gdb(f"source {checkout}/.gdbinit") == ""
        assert gdb(state) == before
        assert gdb("show torch may-call") == "torch may-call is off."
        assert gdb("info pretty-printer global gdb-torch").count("gdb-torch") == 1
        assert "Example: splat-inspect" in gdb("help splat-inspect")
        assert gdb("complete splat-inspect --js") == "splat-inspect --json"
        assert gdb("splat-inspect").startswith("the program is not stopped")


def test_where_the_worker_is_looked_for(tmp_path, checkout):
    def python_named(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        path.chmod(0o755)
        return str(path)

    (tmp_path / "bin").mkdir()
    debugger = {"env": {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}, "source": False}
    with Debugger(**debugger) as gdb:
        gdb(f"source {checkout}/.gdbinit")
        attempt = WORKER + "exec('try: w.ask(w.protocol.Ping())\\nexcept Exception as e: print(e)')"
        assert "python3 -m pip install" in gdb(attempt)

        def found():
            gdb(WORKER + "w.stop()")
            return gdb(WHICH)

        gdb(f"file {sys.executable}")
        assert found() == sys.executable
        own = python_named(checkout / ".venv/bin/python")
        assert found() == own
        command = tmp_path / "bin/gdb-torch"
        behind = python_named(tmp_path / "behind")
        command.write_text(f"#!/bin/sh\necho {behind}\n")
        command.chmod(0o755)
        assert found() == behind
        gdb(WORKER + f"w.launcher_python = {python_named(tmp_path / 'launcher')!r}")
        assert found() == f"{tmp_path}/launcher"
        gdb(f"set torch python {python_named(tmp_path / 'chosen')}")
        assert gdb(WHICH) == f"{tmp_path}/chosen"


def test_without_a_worker_printing_still_works(gdb, tmp_path):
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    gdb(f"set torch python {tmp_path}/bin/python")
    stop_in(gdb, "args = scenes.healthy(count=9)")
    assert gdb.repr("background") == "tensor([0.0500, 0.0600, 0.1000])"
    message = gdb("splat-inspect")
    assert "it has no NumPy" in message and "pip install" in message and "\n" not in message


def test_a_killed_worker_is_replaced(gdb):
    stop_in(gdb, "args = scenes.healthy(count=9)")
    os.kill(int(gdb(PRINT_WORKER_PID)), signal.SIGKILL)
    assert gdb.json("splat-inspect --json")["count"] == 9


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_worker_ends_with_the_debugger(ending):
    with Debugger() as gdb:
        worker = int(gdb(PRINT_WORKER_PID))
        assert not exits_soon(worker, seconds=0)
        gdb.process.send_signal(ending)
    assert exits_soon(worker)
