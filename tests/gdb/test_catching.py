"""torch-catch filters and logs exceptions, and torch-bt shows the stacks."""

import re

import pytest

from tests.support.debugger import Debugger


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
