"""Starts the memory check, keeps torch's statistics true under it, and says what it has covered."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, Callable

from ...ipc.plan import Checks
from ...system import debuggers
from ...system.wording import counted
from ..rasterizers.notices import say
from .coverage import Coverage

_HOST = -1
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


class _Totals(ctypes.Structure):
    """See csrc/agent/guarded_heap.h."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("guarded", "unguarded", "unchecked", "left_open", "left_cushioned"),
            *("in_use", "peak_in_use", "held", "peak_held"),
        )
    )


def start(library: ctypes.PyDLL, torch: Any, checks: Checks) -> Callable[[], Coverage]:
    """Returns the function that ends the check."""
    library.gdb_torch_check_memory(ctypes.c_size_t(checks.budget), checks.guard == "start")
    methods = (vars(torch.Tensor.__base__)[name] for name in ("tolist", "numpy", "data_ptr"))
    library.gdb_torch_listen_to_tensors(*map(ctypes.py_object, methods))
    library.gdb_torch_check_gpu_memory.restype = ctypes.c_bool
    check = _MemoryCheck(library, torch, checks)
    if torch.version.cuda and library.gdb_torch_check_gpu_memory():
        check.stand_in_for_cuda_allocator()
    elif torch.version.cuda and debuggers.has_gpu():
        say("the memory check covers only CPU tensors, because this torch is older than 2.0")
    return check.finish


class _MemoryCheck:
    def __init__(self, library: ctypes.PyDLL, torch: Any, checks: Checks) -> None:
        self._library, self._torch, self._checks = library, torch, checks

    def _totals(self, device: int, resets_peaks: bool = False) -> _Totals:
        totals = _Totals()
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
        self._library.gdb_torch_finish_memory_check.restype = ctypes.c_char_p
        maker_of_nan = self._library.gdb_torch_finish_memory_check()
        cuda = self._torch.cuda
        devices = [_HOST, *range(cuda.device_count() if cuda.is_initialized() else 0)]
        lines = self._coverage([self._totals(device) for device in devices])
        if maker_of_nan:
            name = maker_of_nan.decode(errors="replace").split("\t")[1]
            other_side = "start" if self._checks.guard == "end" else "end"
            lines.append(
                f"guess: {name} made NaN from finite inputs. Reading an unwritten element does "
                f"that, as does reading just outside a tensor; try --guard {other_side}"
            )
        uncovered = "not covered: memory from NumPy, overruns inside one buffer, and shared memory"
        if len(devices) > 1:
            command = (
                f"PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer {self._checks.command_line}"
            )
            uncovered += f". A slower check is: {command}"
        return Coverage(all_clear=lines[0], notes=[*lines[1:], uncovered])

    @staticmethod
    def _coverage(totals: list[_Totals]) -> list[str]:
        guarded, unguarded, unchecked, left_open, left_cushioned = (
            sum(getattr(each, name) for each in totals)
            for name in ("guarded", "unguarded", "unchecked", "left_open", "left_cushioned")
        )
        count = counted(guarded + unguarded + unchecked, "tensor")
        lines = [f"found no mistake; {guarded:,} of {count} had a guard"]
        if unguarded:
            lines.append(
                f"{unguarded:,} had only a pattern, which shows writes, because the budget of "
                "mappings or of --guard-budget had run out"
            )
        if unchecked:
            lines.append(f"{unchecked:,} had no check, such as those of CUDA graphs")
        if left_open:
            lines.append(f"{left_open:,} were not watched after they were freed, to save time")
        if left_cushioned:
            lines.append(
                f"{left_cushioned:,} inputs had a pattern before their guard, to save time"
            )
        return lines


def _refuse_to_share(*_: object, **__: object) -> None:
    raise RuntimeError(
        "under gdb-torch's memory check a CUDA tensor cannot go to another process; "
        "send it as a CPU tensor"
    )
