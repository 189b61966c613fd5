"""Why the program is stopped: the signal, the exception or the fault."""

from __future__ import annotations

import re
import signal
from contextlib import suppress
from dataclasses import replace

import gdb

from ...errors import Error
from ...failures import cxx
from ...failures.failure import Failure
from ...tensors.array import DEVICE
from ..gdbapi import values
from ..inferior import cuda, frames, memory, process, symbols, x86_64
from . import evidence, launches, stacks, throws, watch_hits

FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGSYS")
_SENT_BY_THE_THREAD = -6  # SI_TKILL


def stop_signal() -> tuple[str, str]:
    """The name and the meaning of the signal that stopped the program, if one did."""
    with suppress(gdb.error, ValueError):
        if process.is_core():
            number = int(gdb.parse_and_eval("$_siginfo.si_signo")) if process.has_host() else 0
            return signal.Signals(number).name, signal.strsignal(number) or ""
        said = gdb.execute("info program", to_string=True)
        if found := re.search(r"It stopped (?:at|with) signal (\w+), (.*)\.", said):
            return found.group(1), found.group(2)
    return "", ""


def is_python_breakpoint() -> bool:
    """Whether the program called gdb_torch.breakpoint()."""
    with suppress(gdb.error):
        if stop_signal()[0] == "SIGTRAP" and not cuda.focus():
            return int(gdb.parse_and_eval("$_siginfo.si_code")) == _SENT_BY_THE_THREAD
    return False


def is_failure() -> bool:
    name = stop_signal()[0]
    in_kernel = name.startswith("CUDA_EXCEPTION") or (name == "SIGTRAP" and cuda.focus())
    return bool(name in FATAL_SIGNALS or in_kernel or launches.stopped_at or watch_hits.hit())


def explain() -> Failure:
    """The stop, with all the evidence."""
    frames.selected()
    name, meaning = stop_signal()
    if throws.stopped_at:
        return evidence.gather(replace(throws.stopped_at, how=_HERE, notes=[], tensors={}))
    if launches.stopped_at:
        return evidence.gather(Failure("launch", "a kernel launch failed", launches.stopped_at))
    if hit := watch_hits.hit():
        failure = Failure("watch", "", hit["message"], notes=hit["notes"], splats=hit["report"])
        return evidence.gather_callers(failure)
    if cuda.focus() and (name or process.is_core()):
        return _in_kernel(name, meaning)
    if name == "SIGABRT":
        return _aborted()
    if name in FATAL_SIGNALS:
        return evidence.gather(Failure("signal", name, meaning, _bad_address(name)))
    if is_python_breakpoint():
        return evidence.gather(Failure("stop", "gdb_torch.breakpoint()"))
    cause = f"{name} ({meaning})" if name else "nothing has failed"
    return evidence.gather(Failure("stop", cause))


_HERE = "stopped as it is thrown; a handler may yet catch it"


def _in_kernel(name: str, meaning: str) -> Failure:
    if not name.startswith("CUDA_EXCEPTION"):
        meaning = cuda.exception() or "the kernel trapped"
    is_assert = "Assert" in meaning
    failure = evidence.gather(
        Failure("cuda", "device assert" if is_assert else "CUDA exception", meaning)
    )
    kernel = [frame for frame in failure.stack if frame.language == "cuda"]
    block, thread = re.findall(r"\(.*?\)", cuda.focus() or "")
    failure.cuda = {"kernel": kernel[-1].function, "block": block, "thread": thread}
    if process.is_live() and process.environment().get("CUDA_LAUNCH_BLOCKING") != "1":
        failure.notes.append(
            "launches are asynchronous, so the host may have moved on from the line that launched "
            "this kernel; CUDA_LAUNCH_BLOCKING=1 holds it there"
        )
    return failure


def _aborted() -> Failure:
    thrown = None
    with suppress(Error, gdb.error, ValueError):
        if any("terminate" in frame.function for frame in stacks.compiled(16)):
            thread_pointer = x86_64.thread_pointer(gdb.newest_frame())
            thrown = cxx.being_handled(memory.objects, thread_pointer)
    if thrown is None:
        return evidence.gather(Failure("abort", "SIGABRT", _last_words() or "the program aborted"))
    failure = evidence.gather(throws.as_failure(thrown))
    failure.how = f"nothing caught it in thread {failure.thread}, so std::terminate aborted"
    record = throws.record_of(thrown)
    is_on_stack = any(frame.function == "__cxa_throw" for frame in failure.stack)
    if record is None or (is_on_stack and record.thread == failure.thread):
        if not is_on_stack:
            failure.notes.append('it was rethrown here; under "gdb-torch run" its origin is kept')
        return replace(failure, rerun=record.rerun if record else "")
    how = f"thrown in thread {record.thread} and passed on; {failure.how}"
    python = {
        key: getattr(failure, key) for key in ("python", "python_source", "python_is_main_threads")
    }
    return replace(recalled(record, how), **({} if record.python else python))


def recalled(record: Failure, how: str) -> Failure:
    """A recorded throw. Its frames have gone, so their numbers mean nothing now."""
    return replace(record, how=how, stack=[replace(f, level=None) for f in record.stack])


def _last_words() -> str:
    """glibc keeps the message of a failed assert, or of a corrupt heap."""
    with suppress(Error):
        record = memory.objects.pointer(symbols.address_of("__abort_msg") or 0)
        return memory.objects.text(record + 4, 4096).strip()
    return ""


def _bad_address(name: str) -> str:
    with suppress(gdb.error):
        if name in ("SIGSEGV", "SIGBUS") and 0 < int(gdb.parse_and_eval("$_siginfo.si_code")) < 128:
            address = values.address(gdb.parse_and_eval("$_siginfo._sifields._sigfault.si_addr"))
            if address < 4096:
                return f"it accessed {address:#x}, through a null pointer"
            is_mapped = any(r.start <= address < r.end for r in process.mappings())
            if is_mapped and memory.space_of(address) == DEVICE:
                return f"it accessed {address:#x}, which looks like device memory, from the host"
            return f"it accessed {address:#x}"
    return ""
