"""When things are already broken: a clear message, a usable debugger, an unharmed program."""

import os
import resource
import signal
import sys
import threading
import time

import numpy as np
import pytest

from gdb_torch.tensors import layout
from tests.support.debugger import PRINT_WORKER_PID, TRANSPOSED, Debugger, stopped
from tests.support.environment import OWN_PYTHON
from tests.support.paths import PROGRAMS
from tests.support.processes import exits_soon, last_json, succeed
from tests.support.splat_stops import SET_UP, stop_in

LOOKS = ["print t", "torch-tensor-repr t", "torch-tensor-stats t", "torch-tensor-show --terminal t"]


def test_ten_thousand_corruptions(gdb):
    gdb.start("show((torch.ones(3, 4, 5, requires_grad=True) * 2)[1:])")
    intact = gdb.repr("t")
    gdb("set torch may-call off")
    gdb.send(f"source {PROGRAMS}/corrupting.py")
    found = last_json(gdb.receive(timeout=400))
    assert found["outcomes"].keys() == {"shown", "refused"} and found["kilobytes"] < 50_000
    assert min(found["outcomes"].values()) > 2000 and gdb.repr("t") == intact


def test_freed_storage(gdb):
    gdb.start("t = torch.ones(4, 4); t.storage().resize_(0); show(t)")
    for command in LOOKS:
        assert "storage" in gdb(command) and "1." not in gdb(command), command


def test_a_freed_tensor(gdb):
    gdb.start("""
        kept, freed = torch.ones(1), [torch.ones(4, 4) for _ in range(9)]
        record(freed[4]._cdata); del freed
        show(kept)
    """)
    assert "neither a Tensor nor a TensorImpl" in gdb(f"torch-tensor-repr {gdb.recorded()}")


def test_unmapped_pages_in_the_middle(gdb, tmp_path):
    gdb.start("""
        import mmap
        pages = mmap.mmap(-1, 3 * 4096)
        t = torch.frombuffer(pages, dtype=torch.float32).fill_(7).reshape(3, 1024)
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(t[1].data_ptr()), 4096, 0)
        show(t)
    """)
    for command in (*LOOKS[1:], f"torch-tensor-save t {tmp_path}/t.npy", "torch-tensor-diff t t"):
        assert gdb(command).endswith("are not host memory"), command
    assert not os.listdir(tmp_path) and gdb.json("torch-tensor-stats --json t[2]")["mean"] == 7


@pytest.mark.parametrize(
    "command",
    [
        "torch-tensor-stats colors",
        "torch-tensor-diff colors scales",
        "torch-tensor-save colors FOLDER/a.pt",
        "torch-tensor-show colors FOLDER/a.png",
        "torch-bt",
        "splat-inspect",
        "splat-show FOLDER/a.png",
        "splat-save FOLDER/a.ply",
    ],
)
def test_ctrl_c(gdb, tmp_path, command):
    stop_in(gdb, "args = scenes.healthy(count=9)")
    worker, frame = int(gdb(PRINT_WORKER_PID)), gdb("frame")
    os.kill(worker, signal.SIGSTOP)  # So the command cannot finish.
    gdb.send(command.replace("FOLDER", str(tmp_path)))
    time.sleep(0.5)
    gdb.process.send_signal(signal.SIGINT)
    assert "Quit" in gdb.receive() and exits_soon(worker) and not os.listdir(tmp_path)
    assert gdb("frame") == frame and gdb.json("splat-inspect --json")["count"] == 9


def test_ctrl_c_while_memory_is_searched(gdb):
    gdb.start("""
        import mmap
        much = mmap.mmap(-1, 16 << 30, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
        show(torch.ones(1))
    """)
    gdb.send("torch-memory")
    time.sleep(0.5)
    gdb.process.send_signal(signal.SIGINT)
    assert "Quit" in gdb.receive() and gdb.repr("t") == "tensor([1.])"


def test_the_worker_is_killed_in_the_middle_of_a_save(gdb, tmp_path):
    gdb.start("show(torch.arange(5))")
    worker = int(gdb(PRINT_WORKER_PID))
    os.kill(worker, signal.SIGSTOP)
    threading.Timer(0.5, os.kill, [worker, signal.SIGKILL]).start()
    assert "wrote" in gdb(f"torch-tensor-save t {tmp_path}/t.npy")
    assert np.load(tmp_path / "t.npy").tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "command",
    [
        "torch-tensor-save --force colors a.npy",
        "torch-tensor-save --force colors a.pt",
        "torch-tensor-save --force colors a.safetensors",
        "torch-tensor-show --force colors a.png",
        "splat-show --force a.png",
        "splat-save --force a.ply",
        "splat-save --force a.snapshot",
    ],
)
def test_a_full_disk(gdb, tmp_path, command):
    """A limit on the size of files fails a write part-way, as a full disk does."""
    stop_in(gdb, "args = scenes.healthy(count=900)")
    words, _, name = command.rpartition(" ")
    (tmp_path / name).write_text("precious")
    worker = int(gdb(PRINT_WORKER_PID))
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (1000, 1000))
    answer = gdb(f"{words} {tmp_path / name}")
    os.kill(worker, signal.SIGKILL)
    assert answer == f"cannot write {tmp_path / name}: File too large"
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "precious"


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"format": 1}', None])
def test_a_damaged_or_unusable_cache(tmp_path, libtorch_program, damage):
    (tmp_path / "layouts").mkdir()
    for known in layout.shipped().values():
        (tmp_path / f"layouts/{known.build}.json").write_bytes(damage or b"")
    cache = "/proc/none" if damage is None else str(tmp_path)
    with stopped(libtorch_program, env={"GDB_TORCH_CACHE": cache}) as gdb:
        assert gdb.repr("t") == TRANSPOSED


def test_a_stop_inside_malloc(gdb):
    gdb.start("t = torch.ones(2); s = t.to_sparse(); show(t, s); ctypes.CDLL(None).malloc(123457)")
    gdb("set $dense = (long) all[0].impl_.target_, $sparse = (long) all[1].impl_.target_")
    gdb("tbreak *malloc if $rdi == 123457")
    gdb("continue")
    assert gdb.repr("$dense") == "tensor([1., 1.])"
    assert "could deadlock inside" in gdb("torch-tensor-repr $sparse")


STOPS = """
import os, signal, sys, torch
t = torch.arange(6.0).reshape(2, 3).T
print("AT", t._cdata, repr(repr(t)), flush=True)
os.kill(os.getpid(), signal.SIGTRAP)
"""


def test_run_again_with_another_torch(tmp_path):
    """`make versions` makes the two interpreters differ."""
    (tmp_path / "stop.py").write_text(STOPS)
    with Debugger() as gdb:
        for python in (OWN_PYTHON, sys.executable):
            gdb(f"file {python}")
            _, address, text = next(
                line
                for line in gdb(f"run {tmp_path}/stop.py").splitlines()
                if line.startswith("AT ")
            ).split(" ", 2)
            assert gdb.repr(address) == eval(text)
            gdb("kill")


def test_run_again_after_a_rebuild(tmp_path):
    def build(blank_lines, value):
        source = (
            "\n" * blank_lines + f"int f(void) {{\n  int value = {value};\n  return value;\n}}\n"
        )
        (tmp_path / "f.c").write_text(source)
        succeed("cc", "-g", "-shared", "-o", tmp_path / "new.so", tmp_path / "f.c")
        (tmp_path / "new.so").replace(tmp_path / "f.so")

    build(0, 1)
    script = f"import ctypes; ctypes.CDLL('{tmp_path}/f.so').f()"
    with Debugger("--args", sys.executable, "-c", script) as gdb:
        gdb("break f")
        assert "f.c:2" in gdb("run")
        time.sleep(1.1)  # The debugger compares times in whole seconds.
        build(5, 2)
        stop = gdb("run")
        assert "f.c:7" in stop and "value = 2" in stop and "your edit" not in stop, stop


def test_no_command_changes_the_programs_results(gdb, tmp_path):
    scene = """
from tiny_rasterizer import render
args = scenes.healthy(count=99); means = args.means3D.requires_grad_(); torch.manual_seed(0)
sparse = torch.eye(2).to_sparse(); (folder / "sparse").write_text(str(sparse._cdata))
image = render(args); image.sum().backward()
counts = [means._version, means._use_count(), sys.getrefcount(means)]
record([image.sum().item(), means.grad.tolist(), torch.rand(2).tolist(), counts])
"""
    gdb.start(SET_UP + scene)
    wanted = gdb.recorded()
    gdb.start(SET_UP + scene, at="RasterizeGaussians")
    assert "sparse_coo" in gdb.repr((gdb.folder / "sparse").read_text())
    for command in (
        *(look.replace(" t", " means3D") for look in LOOKS),
        *("torch-tensors", "torch-memory", "torch-bt --all", "torch-why", "torch-graph means3D"),
        *("splat-inspect", f"splat-show {tmp_path}/a.png", f"splat-save {tmp_path}/a"),
    ):
        assert gdb(command), command
    gdb.finish()
    assert gdb.recorded() == wanted
