"""`%load_ext gdb_torch` in a real kernel of Jupyter's."""

import time

import pytest

from tests.support.suites import environment

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")

SECONDS = 120
WATCHED_NAN = """
import gdb_torch
with gdb_torch.watch(check="nan"):
    torch.zeros(3, requires_grad=True).div(0).sum().backward()
"""


class Notebook:
    def __init__(self, folder):
        self._manager = jupyter_client.KernelManager(
            transport="ipc", ip=str(folder / "socket"), connection_file=str(folder / "kernel.json")
        )
        variables = environment(TMPDIR=str(folder), IPYTHONDIR=str(folder / "ipython"))
        self._manager.start_kernel(cwd=folder, env=variables)
        self._connect()

    def _connect(self):
        self._client = self._manager.client()
        self._client.start_channels(hb=False)
        self._client.wait_for_ready(SECONDS)

    def run(self, cell):
        """What the cell writes to its streams."""
        messages = []
        self._client.execute_interactive(cell, timeout=SECONDS, output_hook=messages.append)
        return "".join(each["content"]["text"] for each in messages if each["msg_type"] == "stream")

    def die_in(self, cell):
        """The kernel is then restarted, as Jupyter's server does."""
        self._client.execute(cell)
        deadline = time.monotonic() + SECONDS
        while self._manager.is_alive():
            assert time.monotonic() < deadline
            time.sleep(0.05)
        self._client.stop_channels()
        self._manager.restart_kernel(now=True)
        self._connect()

    def close(self):
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)


@pytest.fixture
def notebook(tmp_path_factory):
    opened = Notebook(tmp_path_factory.mktemp("nb"))  # A socket's path must be short.
    yield opened
    opened.close()


def test_failed_cells_and_dead_kernels(notebook):
    notebook.run("import ctypes, os, torch\ndef look_up(ids):\n    return torch.ones(10)[ids]")
    notebook.run("%load_ext gdb_torch")
    assert notebook.run("%reload_ext gdb_torch") == ""
    assert notebook.run("print(look_up(torch.tensor([9])).item())") == "1.0\n"
    assert notebook.run("1 / 0") == ""
    assert notebook.run(WATCHED_NAN) == ""  # BadCall has its cause, which is that of nothing later.

    shown = notebook.run("tokens = torch.tensor([1, 10])\nlook_up(tokens)")
    assert shown.count("error: index out of range in aten::index, called at In[1]:3") == 1
    assert "return torch.ones(10)[ids]" in shown and "is 10, but self has 10 elements" in shown
    assert "at In[7]:2\n    look_up(tokens)" in shown

    assert "is 11, but self has 10" in notebook.run("%%capture\nlook_up(torch.tensor([11]))")
    notebook.run("%%writefile script.py\nimport torch\ntorch.ones(2)[torch.tensor([12])]")
    assert notebook.run("%run script.py").count("is 12, but self has 2") == 1

    notebook.die_in("x = 1\nctypes.string_at(0)  # Null.")
    shown = notebook.run("%load_ext gdb_torch")
    assert "an earlier kernel" in shown and "error: SIGSEGV" in shown
    assert "asyncio" not in shown  # The kernel's event loop is no frame of the user's.
    assert "at In[11]:2\n    ctypes.string_at(0)  # Null." in shown

    notebook.die_in("import os\nos._exit(1)")
    shown = notebook.run("%load_ext gdb_torch")
    assert "    os._exit(1)" in shown and "no crash that could be examined" in shown
    assert "SIGSEGV" not in shown
