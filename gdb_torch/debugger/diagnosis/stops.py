"""Classifies a stop: why the program is stopped, and what that is called."""

from __future__ import annotations

import re
import signal
from dataclasses import dataclass, replace
from enum import Enum, auto

import gdb

from ...diagnosis import checks, faults
from ...errors import Error, Unavailable
from ...failures import cxx
from ...failures.check_reports import CheckReport
from ...failures.failure import Failure
from ...system import log
from ..inferior import cuda, debugged, memory, process, python, symbols, x86_64
from . import stacks

FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGSYS")
_SENT_BY_THE_THREAD = -6  # SI_TKILL


class Kind(Enum):
    FAILED_LAUNCH = auto()
    KERNEL_FAULT = auto()
    FAILED_CHECK = auto()  # A check or the watch has a report.
    ABORT = auto()
    FATAL_SIGNAL = auto()
    HANG = auto()  # The program has made no progress for as long as --hang-after allows.
    INTERRUPTED_KERNEL = auto()  # Ctrl-C has found a kernel running.
    PYTHON_ERROR = auto()  # Standby holds the program for an uncaught exception.
    THROW = auto()  # One that the user asked to catch.
    PYTHON_BREAKPOINT = auto()  # gdb_torch.breakpoint(), or one on a line, operator or module.
    OTHER = auto()  # A breakpoint, a step, Ctrl-C and the like.


_NO_FAILURES = (Kind.INTERRUPTED_KERNEL, Kind.THROW, Kind.PYTHON_BREAKPOINT, Kind.OTHER)


@dataclass(frozen=True)
class Stop:
    kind: Kind
    signal: str = ""  # The name of the signal that stopped the program, if one did.
    meaning: str = ""  # The debugger's words for that signal, or ours for a hang or a launch.
    thrown: cxx.Thrown | None = None  # The C++ exception behind a throw or an abort.
    report: CheckReport | None = None

    @property
    def is_failure(self) -> bool:
        return self.kind not in _NO_FAILURES


def classify(caught: cxx.Thrown | None, failed_launch: str, stuck_for: float) -> Stop:
    """The arguments say whether gdb-torch itself has stopped the program, and for what."""
    if debugged.is_at_final_exception:
        return Stop(Kind.PYTHON_ERROR)
    if stuck_for:
        return Stop(Kind.HANG, meaning=f"no progress for {stuck_for:g} s")
    if caught:
        return Stop(Kind.THROW, thrown=caught)
    if failed_launch:
        return Stop(Kind.FAILED_LAUNCH, meaning=failed_launch)
    if report := checks.posted(debugged.current()):
        return Stop(Kind.FAILED_CHECK, report=report)
    name, meaning = _stop_signal()
    is_from_device = name.startswith("CUDA_EXCEPTION") or name == "SIGTRAP" or process.is_core()
    if is_from_device and cuda.focus():
        return Stop(Kind.KERNEL_FAULT, name, meaning)
    if name == "SIGINT" and cuda.focus():
        return Stop(Kind.INTERRUPTED_KERNEL, name, meaning)
    if name == "SIGABRT" and (report := checks.aborted_for(debugged.current())):
        return Stop(Kind.FAILED_CHECK, name, meaning, report=report)
    if name == "SIGABRT":
        return Stop(Kind.ABORT, name, meaning, thrown=_uncaught_exception())
    if name in FATAL_SIGNALS:
        return Stop(Kind.FATAL_SIGNAL, name, meaning)
    if name == "SIGTRAP" and is_python_breakpoint():
        return Stop(Kind.PYTHON_BREAKPOINT, name, meaning)
    return Stop(Kind.OTHER, name, meaning)


def _stop_signal() -> tuple[str, str]:
    if process.is_core():
        number = _signal_field("si_signo") if process.has_host() else 0
        names = {known.value: known.name for known in signal.Signals}
        if number in names:
            return names[number], signal.strsignal(number) or ""
        return "", ""
    with log.expected(gdb.error):
        said = gdb.execute("info program", to_string=True)
        if found := re.search(r"It stopped (?:at|with) signal (\w+), (.*)\.", said):
            return found.group(1), found.group(2)
    return "", ""


def _signal_field(name: str) -> int | None:
    with log.expected(gdb.error):
        return int(gdb.parse_and_eval(f"$_siginfo.{name}"))
    return None


def signal_code() -> int | None:
    """The si_code of the signal that stopped the selected thread, which tells how it was sent."""
    return _signal_field("si_code")


def is_python_breakpoint() -> bool:
    """Whether a SIGTRAP is that of `gdb_torch.breakpoint()`, and not the program's own."""
    if signal_code() != _SENT_BY_THE_THREAD:
        return False
    with log.expected(Error, gdb.error):
        return any(frame.file.endswith("target/debugging.py") for frame in python.stack()[:1])
    return True


def _uncaught_exception() -> cxx.Thrown | None:
    with log.expected(Unavailable, gdb.error):
        if any("terminate" in frame.function for frame in stacks.compiled(16)):
            return cxx.being_handled(memory.objects, x86_64.thread_pointer(gdb.newest_frame()))
    return None


def describe(stop: Stop) -> Failure:
    """The stop's headline. The evidence is still to be gathered."""
    if stop.report:
        return stop.report.as_failure()
    if stop.thrown:
        return _describe_exception(stop.kind, stop.thrown)
    if stop.kind is Kind.FAILED_LAUNCH:
        return Failure("launch", "a kernel launch failed", stop.meaning)
    if stop.kind is Kind.KERNEL_FAULT:
        return _describe_kernel_fault(stop)
    if stop.kind is Kind.HANG:
        return _with_kernel(Failure("hang", stop.meaning))
    if stop.kind is Kind.INTERRUPTED_KERNEL:
        return _with_kernel(Failure("interrupt", f"{stop.signal} ({stop.meaning})"))
    if stop.kind is Kind.ABORT:
        return Failure("abort", "SIGABRT", _abort_message() or "the program aborted")
    if stop.kind is Kind.FATAL_SIGNAL:
        has_address = stop.signal in ("SIGSEGV", "SIGBUS")
        how = faults.describe_access(debugged.current()) if has_address else ""
        return Failure("signal", stop.signal, stop.meaning, how)
    if stop.kind is Kind.PYTHON_BREAKPOINT:
        return Failure("stop", "gdb_torch.breakpoint()" if stop.signal else stop.meaning)
    if stop.signal:
        return Failure("stop", f"{stop.signal} ({stop.meaning})")
    return Failure("stop", "nothing has failed")


def describe_throw(thrown: cxx.Thrown) -> Failure:
    failure = Failure("exception", thrown.classes[0], (thrown.message or "").strip())
    if thrown.message is None and not failure.type.startswith("std::bad_"):
        note = "its message is unavailable: only a call to what() could tell it"
        return failure.with_notes([note])
    return failure


def _describe_exception(kind: Kind, thrown: cxx.Thrown) -> Failure:
    if kind is Kind.THROW:
        how = "stopped as it is thrown; a handler may yet catch it"
    else:
        thread = stacks.number_of(gdb.selected_thread())
        how = f"nothing caught it in thread {thread}, so std::terminate aborted"
    return replace(describe_throw(thrown), how=how)


def _describe_kernel_fault(stop: Stop) -> Failure:
    meaning = stop.meaning
    if not stop.signal.startswith("CUDA_EXCEPTION"):
        meaning = cuda.exception() or "the kernel trapped"
    name = "device assert" if "Assert" in meaning else "CUDA exception"
    return _with_kernel(Failure("cuda", name, meaning))


def _with_kernel(failure: Failure) -> Failure:
    """Add the kernel, the block and the thread that have the focus, if any has."""
    focus = cuda.focus()
    if focus is None:
        return failure
    block, thread = re.findall(r"\(.*?\)", focus)
    kernel = stacks.compiled()[-1].function
    return replace(failure, cuda={"kernel": kernel, "block": block, "thread": thread})


def _abort_message() -> str:
    """glibc keeps the message of a failed assert, or of a corrupt heap."""
    with log.expected(Unavailable):
        record = memory.objects.pointer(symbols.address_of("__abort_msg") or 0)
        return memory.objects.text(record + 4, 4096).strip()
    return ""
