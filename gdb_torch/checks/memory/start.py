"""Starts the memory check, keeps torch's statistics true under it, and says what it has covered."""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, Callable

from ...agent import loading
from ...agent.coverage import Coverage
from ...system import native
from ...system.wording import counted
from .. import Request
from . import records

_STATISTICS = {
    "allocated_bytes": ("in_use", "peak_in_use"),
    "active_bytes": ("in_use", "peak_in_use"),
    "reserved_bytes": ("held", "peak_held"),
}
# While memory is directed to a pool, as for CUDA graphs, it must be torch's own.
_POOL_CHANGES = {
    "_cuda_beginAllocateToPool": 1,
    "_cuda_beginAllocateCurrentStreamToPool": 1,
    "_cuda_beginAllocateCurrentThreadToPool": 1,
    "_cuda_endAllocateToPool": -1,
    "_cuda_endAllocateCurrentStreamToPool": -1,
}


def start(_agent: ctypes.PyDLL, torch: Any, request: Request) -> Callable[[], Coverage]:
    """Returns the function that ends the check."""
    library = loading.open_check(torch, "memory", records.EXPORTS)
    guard, budget = request.options["guard"], request.options["guard_budget"] << 20
    library.gdb_torch_check_memory(budget, guard == "start", guard == "exact")
    _listen_to_exits(library, torch)
    check = _MemoryCheck(library, torch, request)
    if torch.version.cuda and library.gdb_torch_check_gpu_memory():
        check.stand_in_for_cuda_allocator()
    return check.finish


def _listen_to_exits(library: ctypes.PyDLL, torch: Any) -> None:
    """Tell the check of the ways other than a loan in which a tensor's elements leave torch."""
    library.gdb_torch_listen_to_lists(vars(torch.Tensor.__base__)["tolist"])
    reduce = torch.Tensor._reduce_ex_internal

    @functools.wraps(reduce)
    def check_and_reduce(tensor: Any, *arguments: Any) -> Any:
        # copy.copy reduces a tensor too, by way of __reduce_ex__, but nothing leaves the process.
        caller = sys._getframe(1).f_back
        if caller is None or caller.f_globals.get("__name__") != "copy":
            library.gdb_torch_note_saving(tensor._cdata)
        return reduce(tensor, *arguments)

    torch.Tensor._reduce_ex_internal = check_and_reduce


class _MemoryCheck:
    def __init__(self, library: ctypes.PyDLL, torch: Any, request: Request) -> None:
        self._library, self._torch = library, torch
        self._uses_cuda = torch.cuda.is_initialized  # A test may replace it, to feign a GPU.
        self._guard, self._command_line = request.options["guard"], request.command_line
        self._other_side = "exact" if self._guard == "start" else "start"

    def _totals(self, device: int, resets_peaks: bool = False) -> records.Totals:
        totals = records.Totals()
        self._library.gdb_torch_memory_totals(device, ctypes.byref(totals), resets_peaks)
        return totals

    def stand_in_for_cuda_allocator(self) -> None:
        for name in ("_cuda_memoryStats", "_accelerator_getDeviceStats"):
            self._follow(name, self._add_statistics)
        for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            self._follow(name, lambda _, device: self._totals(device, resets_peaks=True))
        for name in ("_cuda_emptyCache", "_accelerator_emptyCache"):
            self._follow(name, lambda _: self._library.gdb_torch_empty_cache())
        for name, change in _POOL_CHANGES.items():
            self._follow(name, functools.partial(self._count_pools, change))
        self._torch.UntypedStorage._share_cuda_ = _refuse_to_share

    def _follow(self, name: str, action: Callable[..., object]) -> None:
        """After each call of this function of torch._C, give `action` its result and arguments."""
        original = getattr(self._torch._C, name, None)
        if original is None:
            return

        @functools.wraps(original)
        def call_and_act(*arguments: Any) -> Any:
            result = original(*arguments)
            action(result, *arguments)
            return result

        for module in (self._torch._C, self._torch.cuda.memory):
            if hasattr(module, name):
                setattr(module, name, call_and_act)

    def _count_pools(self, change: int, *_: object) -> None:
        self._library.gdb_torch_count_pools(change)

    def _add_statistics(self, statistics: dict[str, Any], device: int) -> None:
        totals = self._totals(device)
        for name, (current, peak) in _STATISTICS.items():
            statistics[name]["all"]["current"] += getattr(totals, current)
            statistics[name]["all"]["peak"] += getattr(totals, peak)

    def finish(self) -> Coverage:
        suspects = records.Suspects()
        self._library.gdb_torch_finish_memory_check(self._uses_cuda(), ctypes.byref(suspects))
        coverage = Coverage.at(self._library.gdb_torch_memory_coverage())
        guarded = coverage.seen["guarded"]
        tensors = counted(guarded + coverage.seen["unguarded"], "tensor")
        coverage.all_clear = (
            f"found no mistake; {guarded:,} of {tensors} had a guard, and it examined "
            f"{counted(coverage.examined, 'call')} of extensions"
        )
        maker_of_nan, lost_in = _name_in(suspects.maker_of_nan), _name_in(suspects.lost_in)
        if coverage.seen["makers of NaN"] and not maker_of_nan:
            maker_of_nan = "an extension in a child process"
        coverage.notes += self._guesses(maker_of_nan, _name_in(suspects.maker_of_lost), lost_in)
        coverage.notes += self._not_covered()
        return coverage

    def _not_covered(self) -> list[str]:
        where = "past a tensor's end" if self._guard == "start" else "before a tensor's start"
        lines = [
            "not covered: overruns inside one buffer, or that jump into another",
            f"not covered: reads {where} that leave no NaN; --guard {self._other_side} finds them",
        ]
        if self._guard == "end":
            lines.append(
                "not covered: such reads in the padding after its end; --guard exact finds them"
            )
        if self._torch.cuda.is_initialized():
            lines.append(
                "not covered: a kernel's shared memory. A slower check is: "
                f"PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer {self._command_line}"
            )
        return lines

    def _guesses(self, maker_of_nan: str, maker_of_gap: str, lost_in: str) -> list[str]:
        guesses = []
        if maker_of_nan:
            guesses.append(
                f"guess: {maker_of_nan} made NaN from finite inputs. Reading an unwritten element "
                f"does that, as does reading outside a tensor; try --guard {self._other_side}"
            )
        if lost_in:
            guesses.append(
                f"not covered: the elements that {maker_of_gap} left unwritten could "
                f"not be followed through {lost_in}"
            )
        return guesses


def _name_in(signature: int) -> str:
    return native.text_at(signature).split("\t")[1] if signature else ""


def _refuse_to_share(*_: object, **__: object) -> None:
    raise RuntimeError(
        "under gdb-torch's memory check a CUDA tensor cannot go to another process; "
        "send it as a CPU tensor"
    )
