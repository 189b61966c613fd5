"""torch-why, torch-bt and torch-catch: cases C1 to C3 and C5, in one process."""

import os
import random
import re
import shlex
import shutil
import signal
import sys

import pytest
from harness import (
    GDB,
    GDB_TORCH,
    ROOT,
    Debugger,
    built,
    debug,
    ex,
    last_json,
    run,
    succeed,
    torch_flags,
    torch_libraries,
)
from test_splat_inspect import SET_UP

from gdb_torch.failures import hints, stacks

SOURCE = (ROOT / "examples/errors/ops.cpp").read_text().splitlines()
CHECK_LINE = next(n for n, line in enumerate(SOURCE, 1) if "TORCH_CHECK_INDEX" in line)
POINTS = "Tensor float32[2, 3] cpu {0, 1, 2, 3, 4, 5}"


def script_file(folder, failing, body):
    (folder / "train.py").write_text(f"{failing}\n{body}\n")
    return folder / "train.py"


def assert_is_the_check(why, rows):
    assert (why["type"], why["message"]) == ("c10::IndexError", f"expected {rows} rows, got 2")
    assert (why["frame"]["function"], why["frame"]["line"]) == ("errors::check_rows", CHECK_LINE)
    assert why["tensors"] == {"points": POINTS}


def test_c1_an_abort_from_a_worker_thread(failing, tmp_path):
    script = script_file(tmp_path, failing, "ops.in_thread(points)")
    core = tmp_path / "a core"
    commands = ["print rows", f"gcore {tmp_path}/core", "torch-why --json"]
    finished = debug(*ex(*commands), script=script)
    why = last_json(finished.stdout)
    assert finished.returncode == 1 and "$1 = 7" in finished.stdout
    assert_is_the_check(why, 7)
    assert why["python_is_main_threads"] and why["python_source"] == ["ops.in_thread(points)"]
    assert re.search(
        rf"error: c10::IndexError: .*\n  nothing caught it(.*\n)+  > +{CHECK_LINE} ",
        finished.stdout,
    )

    (tmp_path / "core").rename(core)
    commands = ex("torch-why --json")
    later = last_json(succeed(*GDB_TORCH, "core", "--debugger", GDB, "--batch", *commands, core))
    core.unlink()
    assert_is_the_check(later, 7)
    assert later["python"] == why["python"]


def test_c1_both_shapes_after_fifty_handled_exceptions(failing):
    handled = "for _ in range(50):\n try: ops.mismatch(points, points)\n except RuntimeError: pass"
    output = debug(script=f"{failing}\n{handled}\nops.mismatch_in_thread(points)").stdout
    (report,) = output.split("\nerror: ")[1:]
    assert re.search(r"from errors::mismatch at .*ops.cpp:\d+(.*\n)+ +> .*left.mm\(right\)", report)
    assert f"left = {POINTS}" in report and "right = Tensor float32[4, 6]" in report


def test_c2_a_rethrow_that_terminates_shows_the_original_throw(failing):
    why = last_json(
        debug(*ex("torch-why --json"), script=f"{failing}; ops.passed_on(points)").stdout
    )
    assert_is_the_check(why, 9)
    assert why["how"].startswith("thrown in thread 1 and passed on")


def test_c2_and_c3_the_fatal_throw_among_handled_ones_and_the_way_back_to_it(failing, tmp_path):
    body = """
import contextlib
for rows in (8, 8, 3):
    with contextlib.suppress(IndexError): ops.check_rows(points, rows)
torch.set_num_threads(1)
ops.in_parallel(points)"""
    finished = debug(*ex("torch-why --json"), script=script_file(tmp_path, failing, body))
    why = last_json(finished.stdout)
    assert finished.returncode == 1 and finished.stdout.count("\nerror: ") == 1
    assert_is_the_check(why, 8)
    assert why["python_source"] == ["ops.in_parallel(points)"]

    _, _, *options = shlex.split(why["rerun"])
    again = succeed(*GDB_TORCH, "run", "--debugger", GDB, "--batch", *ex("torch-bt"), *options)
    assert "errors::in_parallel" in again and "Traceback" not in again


@pytest.mark.parametrize(
    ("body", "function", "thread"),
    [
        ("torch.set_num_threads(2); ops.in_parallel(points)", "errors::check_rows", False),
        (
            "x = torch.ones(2, requires_grad=True); y = x.exp(); y += 1; y.sum().backward()",
            "torch::autograd::SavedVariable::unpack",
            True,
        ),
    ],
    ids=["parallel_for", "autograd"],
)
def test_c2_pythons_traceback_gets_the_original_throw(failing, body, function, thread):
    why = last_json(debug(*ex("torch-why --json"), script=f"{failing}; {body}").stdout)
    assert function in [frame["function"] for frame in why["stack"]]
    assert (why["thread"] == "1") == thread and "it ended the program" in why["how"]


def test_c3_handled_exceptions_do_not_stop_it(failing):
    body = "try: ops.check_rows(points, 3)\nexcept IndexError: raise SystemExit(5)"
    finished = debug(script=f"{failing}\n{body}")
    assert finished.returncode == 5 and "rows" not in finished.stdout


def test_a_segmentation_fault_and_its_whole_stack(failing, tmp_path):
    body = "def step(): ops.crash(points, 8)\nlist(map(lambda _: step(), [0]))"
    commands = ex("torch-bt", "torch-bt --json")
    finished = debug(*commands, script=script_file(tmp_path, failing, body), cwd=tmp_path)
    assert (
        "error: SIGSEGV: Segmentation fault\n  it accessed 0x8, through a null" in finished.stdout
    )
    assert f"points = {POINTS}" in finished.stdout
    assert re.search(
        r"#0   c\+\+     errors::crash at .*\n +\.\.\. \d+ frames: dispatcher", finished.stdout
    )
    frames = last_json(finished.stdout)["frames"]
    python = [(f["function"], f["line"]) for f in frames if f["file"].endswith("train.py")]
    assert python == [("step", 2), ("<lambda>", 3), ("<module>", 3)]


def test_a_failed_assert(failing):
    why = last_json(debug(*ex("torch-why --json"), script=f"{failing}; ops.asserts(points)").stdout)
    assert why["kind"] == "abort" and why["message"].endswith("`points.dim() == 5' failed.")
    assert why["frame"]["function"] == "errors::asserts"


def test_a_rasterizers_error_gets_the_verdict(rasterizer):
    scene = "args = scenes.healthy(); rasterize(args._replace(scales=args.scales.bfloat16()))"
    output = debug(*ex("torch-why --json"), script=f"{SET_UP}\n{scene}", cwd=rasterizer).stdout
    assert "  error: scales is bfloat16, but the rasterizer reads float32" in output
    assert last_json(output)["frame"]["file"].endswith("bindings.cpp")


@pytest.fixture
def catching(gdb):
    yield gdb
    gdb("torch-catch --off")


THROWS = """
import contextlib
for throw in (
    lambda: ops.check_rows(points, 3),
    lambda: ops.mismatch(points, points),
    lambda: ops.standard("caf\\xe9 \\x1b[2J"),
    lambda: ops.check_rows(points, 4),
):
    with contextlib.suppress(Exception): throw()
    list(iter(torch._C._jit_get_all_schemas()[0].arguments))
"""


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ("", ["expected 3", "mat1", "caf\xe9", "expected 4"]),
        ("--type c10::Error", ["expected 3", "mat1", "expected 4"]),
        ("--type runtime_error", ["caf\xe9"]),
        ("rows, got", ["expected 3", "expected 4"]),
        ("--skip 1 --message [34].rows", ["expected 4"]),
        ("--library libtorch_cpu", ["mat1"]),
    ],
)
def test_catch_filters(catching, failing, filters, wanted):
    catching(f"torch-catch {filters}")
    stop = catching.start(f"{failing}\n{THROWS}")
    for start in wanted:
        assert catching.json("torch-why --json")["message"].startswith(start)
        assert "\x1b" not in stop and "a handler may yet catch it" in stop
        assert "errors::" in catching("frame")
        stop = catching.resume()
    assert "stop_here" in stop


def test_logging_goes_on_and_the_record_is_bounded(catching, failing):
    catching("torch-catch --log")
    loop = "for n in range(3, 103):\n try: ops.check_rows(points, n)\n except IndexError: pass"
    logged = catching.start(f"{failing}\n{loop}").splitlines()
    assert sum("throws c10::IndexError: expected" in line for line in logged) == 100
    listed = catching.json("torch-catch --list --json")
    assert listed["catches"][0]["hits"] == 100 and len(listed["throws"]) == 64
    assert listed["throws"][-1]["tensors"]["points"].startswith("Tensor float32[2, 3] cpu")


@pytest.mark.parametrize("mistake", ["--skip x", "--message (", "--message a b", "--typo"])
def test_a_mistaken_catch_gets_one_line(catching, mistake):
    assert "\n" not in catching(f"torch-catch {mistake}")
    assert catching("torch-catch --list").startswith("no catches")


def test_c5_a_deadlock_names_the_gils_holder(failing):
    script = f"{failing}; import ctypes; ctypes.PyDLL(LIBRARY).deadlock()"
    finished = debug("--hang-after", "1.5", *ex("torch-bt --all --json"), script=script)
    assert finished.returncode == 1
    assert re.search(
        r"thread 1 holds the GIL, and thread \d+ waits for it.*deadlock", finished.stdout
    )
    report = last_json(finished.stdout)
    assert report["gil_holder"] == "1"
    assert sum(thread["waits_for_gil"] for thread in report["threads"]) == 1


def test_a_slow_loop_at_one_line_is_no_hang():
    script = "import time\ndef train():\n for step in range(12): time.sleep(0.3)\ntrain()"
    assert debug("--hang-after", "1.5", script=script).returncode == 0


def test_threads_are_grouped_by_stack(gdb):
    gdb.start("""
        import threading, time
        done = threading.Event()
        def rest(): done.wait()
        for _ in range(3): threading.Thread(target=rest).start()
        time.sleep(0.3); show(torch.ones(1)); done.set()
    """)
    before = gdb("thread"), gdb("frame")
    assert re.search(r"3 alike: threads [\d, ]+\n(.+\n)+? +python  rest at", gdb("torch-bt --all"))
    assert (gdb("thread"), gdb("frame")) == before


def interpreters():
    """This one, and the system's, which is stripped."""
    others = os.environ.get("GDB_TORCH_TEST_PYTHONS", "/usr/bin/python3").split()
    return [sys.executable, *filter(os.path.exists, others)]


@pytest.mark.parametrize("python", interpreters())
def test_pythons_own_side_in_each_interpreter(python, tmp_path):
    script = f"""
        import sys; sys.path.insert(0, {str(ROOT)!r})
        import gdb_torch
        def inner(): gdb_torch.breakpoint()
        sorted([0], key=lambda _: inner())
        raise OSError(-2 ** 40, "too many resources requested \\u2603")
    """
    assert debug(script=script, python=python).returncode == 0
    commands = ex("torch-bt --json", "continue", "torch-why")
    output = debug(*commands, script=script, python=python).stdout
    names = [f["function"] for f in last_json(output)["frames"] if f["language"] == "python"]
    assert names == ["breakpoint", "inner", "<lambda>", "<module>"]
    assert "error: OSError: -1099511627776, too many resources requested \u2603\n  hint:" in output


def test_a_program_without_python(libtorch_program):
    with Debugger(libtorch_program) as gdb:
        gdb("break stop_here")
        gdb("run")
        assert [line.split()[2] for line in gdb("torch-bt").splitlines()] == [
            "stop_here",
            "show",
            "main",
        ]
        assert gdb("torch-why").startswith("stopped: nothing has failed")


@pytest.mark.parametrize(
    ("message", "hint"),
    [
        ("CUDA out of memory. Tried to allocate 131071.62 GiB", "another GPU"),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", "another GPU"),
        ("numel: integer multiplication overflow", "huge splats"),
        ("CUDA error: invalid configuration argument", "no Gaussians are left"),
        ("invalid gradient at index 2 - got [0, 0, 3] but expected", "no Gaussians are left"),
        ("expected scalar type Float but found BFloat16", "autocast"),
        ("CUDA error: an illegal memory access was encountered", "an earlier kernel"),
        ("cannot import name '_initExtension' from 'torch._C'", "source folder"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error", "/dev/shm"),
    ],
)
def test_misleading_messages(message, hint):
    (found,) = hints.for_message(message, "exception")
    assert hint in found


def test_merging_keeps_every_frame_in_order():
    generator = random.Random(0)
    for _ in range(300):
        names = generator.choices(["f", "_PyEval_EvalFrameDefault", "PyObject_Call"], k=6)
        native = [stacks.Frame("c++", name, level=n) for n, name in enumerate(names)]
        python = [(stacks.Frame("python", str(n)), generator.random() < 0.5) for n in range(4)]
        merged = stacks.merge(native, python)
        assert [f for f in merged if f.language == "c++"] == native
        assert [f for f in merged if f.language == "python"] == [f for f, _ in python]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void a::(anonymous namespace)::f<b<int>, 3>(int (*)(int)) [clone .cold]", "a::f"),
        ("a::f(int)::{lambda(long)#1}::operator()(long) const", "a::f::{lambda#1}::operator()"),
        ("c10::operator<<(std::ostream&, c10::Device const&)", "c10::operator<<"),
        ("operator new(unsigned long)", "operator new"),
    ],
)
def test_short_names(name, short):
    assert stacks.short_name(name) == short


def test_with_no_debugger_the_header_names_the_line(failing, tmp_path):
    source = ROOT / "csrc/uncaught.h"
    library = built(
        "uncaught.so",
        "-shared",
        "-g",
        *torch_flags(),
        "-xc++",
        source,
        "-xnone",
        *torch_libraries(),
    )
    loads = "".join(f"ctypes.CDLL({str(shutil.copy(library, tmp_path / n))!r}); " for n in "ab")
    script = f"{failing}; import ctypes; {loads} ops.in_thread(points)"
    finished = run(sys.executable, "-c", script)
    assert finished.returncode == -signal.SIGABRT
    first, second, third = finished.stdout.splitlines()
    assert first == "error: c10::IndexError: expected 7 rows, got 2" and "nothing caught" in second
    assert third == f"  in errors::check_rows at {ROOT}/examples/errors/ops.cpp:{CHECK_LINE}"
