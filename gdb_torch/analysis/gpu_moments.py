"""Has a GPU go through an array in its memory, with the kernel of csrc/agent/kernels/moments.cu."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, Sequence

import numpy as np
from numpy.typing import NDArray

from ..ipc.shared_gpu import SharedGpu
from ..system import paths
from ..tensors.array import DEVICE, Array, contiguous_strides
from .moments_abi import MOST_EDGES, MOST_MOMENT_AXES, MomentAxis, Moments, MomentsJob, Stored

_BLOCKS, _THREADS = 256, 128
_LEAST_BYTES = 16 << 20  # For less it does not pay to make a context.
_STORED = {"bool": Stored.UINT8, **{kind.name.lower(): kind for kind in Stored}}


def suits(array: Array) -> bool:
    size = array.dtype.size
    is_plain = array.dtype.name in _STORED and not array.negative and array.address % size == 0
    return (
        array.space == DEVICE
        and array.numel * size >= _LEAST_BYTES
        and is_plain
        and min(array.strides) >= 0
        and len(_axes(array)) <= MOST_MOMENT_AXES
    )


def measure(
    gpu: SharedGpu, array: Array, centre: float = 0, edges: Sequence[float] = ()
) -> NDArray[Any]:
    """The `Moments` of each thread, for an array that suits. Raises Unavailable."""
    axes = _axes(array)
    all_edges = (*edges, *[math.inf] * (MOST_EDGES - len(edges)))

    def job_for(start: int, results: int) -> MomentsJob:
        stored = _STORED[array.dtype.name]
        return MomentsJob(results, start, array.numel, stored, len(axes), axes, centre, all_edges)

    size = _BLOCKS * _THREADS * Moments.SIZE
    results = gpu.run(_kernel(), (_BLOCKS, _THREADS), (array.address, array.span), job_for, size)
    return np.frombuffer(results, np.dtype(Moments))


def _axes(array: Array) -> tuple[MomentAxis, ...]:
    """In the order of the memory. Those that continue each other become one."""
    axes: list[MomentAxis] = []
    steps = contiguous_strides(array.shape)
    for stride, step, size in sorted(zip(array.strides, steps, array.shape)):
        last = axes[-1] if axes else None
        if last and (stride, step) == (last.stride * last.size, last.step * last.size):
            last.size *= size
        elif size > 1:
            axes.append(MomentAxis(size, stride, step))
    return tuple(axes)


@lru_cache(maxsize=None)
def _kernel() -> tuple[str, bytes]:
    return "gdb_torch_moments", (paths.bundled("csrc") / "agent/kernels/moments.ptx").read_bytes()
