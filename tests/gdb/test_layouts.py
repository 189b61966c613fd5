"""Where layouts come from: calibration, the cache and the shipped table; cores and LibTorch."""

import json
import resource
import shutil
import sys

import pytest
import torch

from gdb_torch.tensors import layout
from tests.support.debugger import TRANSPOSED, Debugger, stopped
from tests.support.environment import GDB, GDB_TORCH, TORCH
from tests.support.processes import ex_options, exits_soon, run, succeed

LINE = "Tensor float32[4, 3] cpu {0, 4, 8, 1, 5, 9, ...}"


@pytest.fixture(scope="module")
def record():
    return json.loads(succeed(*GDB_TORCH, "calibrate", "--python", sys.executable))


def unknown_c10(folder):
    """A copy of libc10.so with a build id that no table knows."""
    folder.mkdir(parents=True)
    content = (TORCH / "lib/libc10.so").read_bytes()
    start = content.index(b"\3\0\0\0GNU\0") + 8
    (folder / "libc10.so").write_bytes(content[:start] + b"unknown!" + content[start + 8 :])
    return folder / "libc10.so"


def test_the_shipped_table_agrees_with_a_calibration(record):
    measured = layout.parse(json.dumps(record), "")
    shipped = layout.shipped()[layout.release_of(torch.__version__)]
    assert (shipped.keys, shipped.dtypes) == (measured.keys, measured.dtypes)
    assert (shipped.offsets == measured.offsets) == (shipped.cxx11_abi == measured.cxx11_abi)


def test_an_unknown_torch_calibrates_itself_once(tmp_path, probe):
    script = (
        "import ctypes, torch; t = torch.arange(12.0).reshape(3, 4).t();"
        f"ctypes.CDLL({str(probe)!r}).show(ctypes.byref(ctypes.c_void_p(t._cdata)), 1)"
    )
    env = {"GDB_TORCH_CACHE": str(tmp_path / "cache")}
    preload = ["-ex", f"set environment LD_PRELOAD={unknown_c10(tmp_path / 'lib')}"]
    with Debugger(*preload, "--args", sys.executable, "-c", script, env=env) as gdb:
        gdb("set print frame-arguments none")
        gdb("break stop_here")
        gdb("run")
        gdb("up")
        assert "measuring the layout" in gdb("print t")
        assert gdb("output t") == LINE
        (cached,) = (tmp_path / "cache/layouts").iterdir()
        forget = "python import gdb_torch.program.layouts as m; m._calibrations.clear()"
        gdb(forget)
        gdb("set torch layout")
        assert gdb("output t") == LINE
        cached.write_text(cached.read_text()[:100])
        gdb("set torch layout")
        assert "measuring the layout" in gdb("print t")
        assert gdb.repr("t") == TRANSPOSED


def test_a_libtorch_program(libtorch_program):
    with stopped(libtorch_program) as gdb:
        assert "libpython" not in gdb("info sharedlibrary")
        assert gdb.repr("t") == TRANSPOSED
        assert gdb.print("t").endswith(LINE)


def test_libtorch_of_another_build_is_known_by_its_release(tmp_path, libtorch_program):
    library = unknown_c10(tmp_path / "libtorch/lib")
    with Debugger(libtorch_program) as gdb:
        gdb(f"set environment LD_PRELOAD={library}")
        gdb("break stop_here")
        gdb("run")
        gdb("up")
        refusal = gdb("torch-tensor-repr t")
        assert refusal.startswith("this torch's layout is unknown: no Python belongs to")
        assert "set torch layout" in refusal
        (tmp_path / "libtorch/build-version").write_text(f"{torch.__version__}\n")
        assert gdb.repr("t") == TRANSPOSED


@pytest.fixture(scope="module")
def core(tmp_path_factory, libtorch_program):
    path = tmp_path_factory.mktemp("core") / "core"
    with stopped(libtorch_program) as gdb:
        gdb(f"gcore {path}")
    yield path
    path.unlink()


def test_a_core_file(libtorch_program, core):
    with Debugger(libtorch_program, core) as gdb:
        gdb("up")
        assert gdb.repr("t") == TRANSPOSED
        assert gdb.print("t") == LINE


@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
def test_a_truncated_core(tmp_path, libtorch_program, core, share):
    with open(core, "rb") as whole:
        (tmp_path / "core").write_bytes(whole.read(int(share * core.stat().st_size)))
    commands = ex_options("up", "torch-tensor-repr t", "torch-why", "torch-memory")
    finished = run(*GDB_TORCH, "core", "--debugger", GDB, "--batch", *commands, tmp_path / "core")
    assert "truncated" in finished.stdout and "Traceback" not in finished.stdout
    assert "internal error" not in finished.stdout
    assert "tensor(" not in finished.stdout or TRANSPOSED in finished.stdout


def test_a_core_file_without_torchs_libraries(tmp_path, libtorch_program, core, record):
    with Debugger("-iex", f"set sysroot {tmp_path}", libtorch_program, core) as gdb:
        gdb("up")
        if record["build"] not in [known.build for known in layout.shipped().values()]:
            (tmp_path / "layout.json").write_text(json.dumps(record))
            gdb(f"set torch layout {tmp_path}/layout.json")
        assert gdb.repr("t") == TRANSPOSED


def test_a_core_of_python_never_shows_unsaved_memory_as_zeros(tmp_path, probe):
    script = f"""
import ctypes, mmap, torch
pages = mmap.mmap(-1, 8192, flags=mmap.MAP_PRIVATE)
unsaved = torch.frombuffer(pages, dtype=torch.uint8).fill_(1)
pages.madvise(mmap.MADV_DONTDUMP)
t = torch.ones(2, requires_grad=True).exp()
ctypes.CDLL({str(probe)!r}).show((ctypes.c_void_p * 2)(t._cdata, unsaved._cdata), 2)
"""
    path = tmp_path / "core"
    with open("/proc/sys/kernel/core_pattern") as pattern:
        kernel_writes_it = pattern.read().strip() == "core"
    with stopped(sys.executable, "-c", script, cwd=tmp_path) as gdb:
        pid = int(gdb("python print(gdb.selected_inferior().pid)"))
        limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
        if kernel_writes_it and limit:
            resource.prlimit(pid, resource.RLIMIT_CORE, (limit, limit))
            gdb("queue-signal SIGABRT")
            gdb("detach")
            assert exits_soon(pid)
            shutil.move(next(tmp_path.glob("core*")), path)
        else:
            gdb(f"gcore {path}")
    with Debugger(sys.executable, path) as gdb:
        gdb("up")
        assert gdb.repr("t") == "tensor([2.7183, 2.7183], grad_fn=<ExpBackward0>)"
        assert gdb.print("all[1]").endswith("were not saved in the core file>")
    path.unlink()


def test_the_layout_of_another_release_is_refused(gdb):
    gdb.start("show(torch.ones(3, 4), torch.ones(3, 4, dtype=torch.complex64).conj())")
    right = [gdb.repr("all[0]"), gdb.repr("all[1]")]
    refused = 0
    for name in layout.shipped():
        gdb(f"set torch layout {name}")
        for index in (0, 1):
            text = gdb(f"torch-tensor-repr all[{index}]")
            refused += "does not fit this program" in text
            assert "does not fit this program" in text or text.endswith(right[index]), name
    assert refused > len(layout.shipped())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 99}, "it has format 99"),
        ({"offsets": {}}, "it lacks 'refcount'"),
        ({"keys": ["CPU CUDA", "A B C"]}, "do not cover each backend"),
    ],
)
def test_an_unusable_layout_file(gdb, tmp_path, record, change, cause):
    gdb.start("show(torch.ones(1))")
    (tmp_path / "layout.json").write_text(json.dumps({**record, **change}))
    gdb(f"set torch layout {tmp_path}/layout.json")
    assert cause in gdb("torch-tensor-repr t")
    assert gdb.print("t").startswith("<unavailable: the tensor layout from")


def test_a_corrupt_key_set_never_leads_to_a_call(gdb, record):
    gdb.start("show((torch.ones(3, 4, 5, requires_grad=True) * 2)[1:])")
    impl = int(gdb.print("/d (long) t.impl_.target_"))
    for bit in range(64):
        flip = f"set var *(unsigned long *) {impl + record['offsets']['key_set']} ^= 1UL << {bit}"
        gdb(flip)
        shown = gdb("torch-tensor-repr t")
        gdb(flip)
        assert "in the process" not in shown, bit
