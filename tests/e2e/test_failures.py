"""gdb-torch run explains exceptions, crashes and deadlocks in one process."""

import os
import re
import shlex
import shutil
import signal
import sys

import pytest

from tests.support.compiling import built, torch_flags, torch_libraries
from tests.support.environment import GDB, GDB_TORCH
from tests.support.paths import ROOT
from tests.support.processes import debug, ex_options, last_json, run, succeed
from tests.support.splat_stops import SET_UP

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


def test_an_abort_from_a_worker_thread(failing, tmp_path):
    script = script_file(tmp_path, failing, "ops.in_thread(points)")
    core = tmp_path / "a core"
    commands = ["print rows", f"gcore {tmp_path}/core", "torch-why --json"]
    finished = debug(*ex_options(*commands), script=script)
    why = last_json(finished.stdout)
    assert finished.returncode == 1 and "$1 = 7" in finished.stdout
    assert_is_the_check(why, 7)
    assert why["python_is_main_threads"] and why["python_source"] == ["ops.in_thread(points)"]
    assert re.search(
        rf"error: c10::IndexError: .*\n  nothing caught it(.*\n)+  > +{CHECK_LINE} ",
        finished.stdout,
    )

    (tmp_path / "core").rename(core)
    commands = ex_options("torch-why --json")
    later = last_json(succeed(*GDB_TORCH, "core", "--debugger", GDB, "--batch", *commands, core))
    core.unlink()
    assert_is_the_check(later, 7)
    assert later["python"] == why["python"]


def test_both_shapes_after_fifty_handled_exceptions(failing):
    handled = "for _ in range(50):\n try: ops.mismatch(points, points)\n except RuntimeError: pass"
    output = debug(script=f"{failing}\n{handled}\nops.mismatch_in_thread(points)").stdout
    (report,) = output.split("\nerror: ")[1:]
    assert re.search(r"from errors::mismatch at .*ops.cpp:\d+(.*\n)+ +> .*left.mm\(right\)", report)
    assert f"left = {POINTS}" in report and "right = Tensor float32[4, 6]" in report


def test_a_rethrow_that_terminates_shows_the_original_throw(failing):
    why = last_json(
        debug(*ex_options("torch-why --json"), script=f"{failing}; ops.passed_on(points)").stdout
    )
    assert_is_the_check(why, 9)
    assert why["how"].startswith("thrown in thread 1 and passed on")


def test_a_rethrow_that_terminates_inside_a_handlers_reach(failing, tmp_path):
    body = "try: ops.passed_on(points)\nexcept IndexError: pass"
    script = script_file(tmp_path, failing, body)
    why = last_json(debug(*ex_options("torch-why --json"), script=script).stdout)
    assert (why["frame"]["function"], why["frame"]["line"]) == ("errors::check_rows", CHECK_LINE)
    assert why["how"].startswith("thrown in thread 1 and passed on")
    assert why["operator"]["name"] == "errors::passed_on" and "max 5" in str(why["operator"])
    assert why["python_source"] == ["try: ops.passed_on(points)"]
    assert not why["python_is_main_threads"]


def test_the_fatal_throw_among_handled_ones_and_the_way_back_to_it(failing, tmp_path):
    body = """
import contextlib
for rows in (8, 8, 3, 4, 5, 6):  # They do not use up the time for full records.
    with contextlib.suppress(IndexError): ops.check_rows(points, rows)
torch.set_num_threads(1)
try:
    with torch.no_grad():
        ops.in_parallel(points)
except IndexError as error:
    if "out of memory" not in str(error): raise
finally:
    points.zero_()"""
    commands = ex_options("torch-catch --list", "torch-why --json")
    finished = debug(*commands, script=script_file(tmp_path, failing, body))
    why = last_json(finished.stdout)
    assert re.search(r"threw .* 6 rows, got 2, in <module> at .*train.py:5", finished.stdout)
    assert finished.returncode == 1 and finished.stdout.count("\nerror: ") == 1
    assert_is_the_check(why, 8)
    assert why["python_source"] == ["ops.in_parallel(points)"]

    _, _, *options = shlex.split(why["rerun"])
    again = succeed(
        *GDB_TORCH, "run", "--debugger", GDB, "--batch", *ex_options("torch-bt"), *options
    )
    assert "errors::in_parallel" in again and "Traceback" not in again


def test_an_exception_that_only_seemed_to_be_dropped(failing, tmp_path):
    (tmp_path / "helper.py").write_text("def give_up(): raise")
    body = """
import helper
try: torch.nn.functional.embedding(torch.tensor([0, 7]) + 2, points)
except IndexError: helper.give_up()"""
    finished = debug(*ex_options("torch-why --json"), script=script_file(tmp_path, failing, body))
    why = last_json(finished.stdout)
    assert why["type"] == "c10::IndexError" and "--catch" in why["rerun"]
    assert why["how"] == "thrown in thread 1; it ended the program as IndexError"
    assert why["operator"]["name"] == "aten::embedding" and "{2, 9}" in str(why["operator"])
    assert why["findings"][0]["severity"] == "error"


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
def test_pythons_traceback_gets_the_original_throw(failing, body, function, thread):
    why = last_json(debug(*ex_options("torch-why --json"), script=f"{failing}; {body}").stdout)
    assert function in [frame["function"] for frame in why["stack"]]
    assert (why["thread"] == "1") == thread and "it ended the program" in why["how"]


def test_handled_exceptions_do_not_stop_it(failing):
    body = "try: ops.check_rows(points, 3)\nexcept IndexError: raise SystemExit(5)"
    finished = debug(script=f"{failing}\n{body}")
    assert finished.returncode == 5 and "rows" not in finished.stdout


def test_a_segmentation_fault_and_its_whole_stack(failing, tmp_path):
    body = "def step(): ops.crash(points, 8)\nlist(map(lambda _: step(), [0]))"
    commands = ex_options("torch-bt", "torch-bt --json")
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
    why = last_json(
        debug(*ex_options("torch-why --json"), script=f"{failing}; ops.asserts(points)").stdout
    )
    assert why["kind"] == "abort" and why["message"].endswith("`points.dim() == 5' failed.")
    assert why["frame"]["function"] == "errors::asserts"


def test_a_rasterizers_error_gets_the_verdict(rasterizer):
    scene = "args = scenes.healthy(); rasterize(args._replace(scales=args.scales.bfloat16()))"
    output = debug(
        *ex_options("torch-why --json"), script=f"{SET_UP}\n{scene}", cwd=rasterizer
    ).stdout
    assert "  error: scales is bfloat16, but the rasterizer reads float32" in output
    assert last_json(output)["frame"]["file"].endswith("bindings.cpp")


def test_a_deadlock_names_the_gils_holder(failing):
    script = f"{failing}; import ctypes; ctypes.PyDLL(LIBRARY).deadlock()"
    finished = debug("--hang-after", "1.5", *ex_options("torch-bt --all --json"), script=script)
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
    commands = ex_options("torch-bt --json", "continue", "torch-why")
    output = debug(*commands, script=script, python=python).stdout
    names = [f["function"] for f in last_json(output)["frames"] if f["language"] == "python"]
    assert names == ["breakpoint", "inner", "<lambda>", "<module>"]
    assert "error: OSError: -1099511627776, too many resources requested \u2603\n  hint:" in output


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
