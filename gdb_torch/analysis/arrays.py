"""From an array descriptor to NumPy arrays, whole or in pieces."""

from __future__ import annotations

import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..errors import Unavailable
from ..tensors import dtypes
from ..tensors.array import Array, Reader, contiguous_strides
from ..tensors.slicing import index

_LARGEST_WASTE = 8 << 20
_TILE = 1 << 20  # Elements.


def load(array: Array, read: Reader) -> NDArray[Any]:
    """The array's values. Types that NumPy lacks are widened, exactly, to float32 or complex64."""
    dtype = array.dtype
    if dtype.kind == "opaque":
        raise Unavailable(f"torch defines no numeric values for {dtype.name} elements")
    dtypes.refuse_packed(dtype)
    values = _stored(array, read)
    if dtype.name.startswith("float8"):
        values = np.array(dtypes.float8_values(dtype.name), np.float32)[values]
    elif dtype.name in ("bfloat16", "bcomplex32"):
        values = (values.astype(np.uint32) << 16).view(np.float32)
    if dtype.kind == "complex":
        parts = values.astype(np.promote_types(values.dtype, np.float32), order="C")
        values = parts.view(np.promote_types(parts.dtype, np.complex64))
    values = values[..., 0]
    if array.conjugate:
        values = values.conj()
    return -values if array.negative else values


def load_unpacked(array: Array, read: Reader) -> NDArray[Any]:
    """As `load`, but packed float4 gets a last axis for the two numbers of each element."""
    if array.dtype.name != dtypes.PACKED_FLOAT4:
        return load(array, read)
    pairs = np.array([dtypes.float4_pair(byte) for byte in range(256)], np.float32)
    return np.asarray(pairs[_stored(array, read)[..., 0]])


def load_run(array: Array, read: Reader, start: int, stop: int) -> NDArray[Any]:
    """`load(array).reshape(-1)[start:stop]`, reading little else."""
    stop = min(stop, array.numel)
    if start >= stop or not array.shape:
        return load(index(array, [None]).rows(0, int(start < stop)), read).reshape(-1)
    width = array.numel // array.shape[0]
    first, last = start // width, (stop - 1) // width
    if width <= stop - start:
        values = load(array.rows(first, last + 1), read).reshape(-1)
        return values[start - first * width : stop - first * width]
    return np.concatenate(
        [
            load_run(index(array, [row]), read, max(0, start - row * width), stop - row * width)
            for row in range(first, last + 1)
        ]
    )


def _stored(array: Array, read: Reader) -> NDArray[Any]:
    """The stored numbers, with a last axis for each element's one or two components."""
    component = np.dtype("<" + array.dtype.code)
    shape = (*array.shape, array.dtype.size // component.itemsize)
    if not array.numel:
        return np.empty(shape, component)
    array, reversed_axes = array.forwards()
    if reversed_axes:
        return np.flip(_stored(array, read), reversed_axes)
    if array.span > array.numel * array.dtype.size + _LARGEST_WASTE:
        # A thin slice of something large: halve it along its longest step.
        axis = max((a for a, n in enumerate(array.shape) if n > 1), key=array.strides.__getitem__)
        halves = [_stored(half, read) for half in _halves(array, axis)]
        return np.concatenate(halves, axis)
    raw = array.fetch(read, 0, array.span // array.dtype.size)
    strides = (*(stride * array.dtype.size for stride in array.strides), component.itemsize)
    return np.ndarray(shape, component, raw, strides=strides)


def _halves(array: Array, axis: int) -> list[Array]:
    size = array.shape[axis]
    return [
        replace(
            array,
            address=array.address + start * array.strides[axis] * array.dtype.size,
            shape=(*array.shape[:axis], stop - start, *array.shape[axis + 1 :]),
        )
        for start, stop in ((0, size // 2), (size // 2, size))
    ]


def tiles(*arrays: Array) -> Iterator[tuple[slice, ...]]:
    """Cut arrays of one shape into boxes of bounded size that are compact in each one's memory."""
    shape = arrays[0].shape
    long = [axis for axis, size in enumerate(shape) if size > 1]
    orders = {tuple(sorted(long, key=lambda axis: -abs(a.strides[axis]))) for a in arrays}
    order = orders.pop() if len(orders) == 1 else None
    waiting = [tuple(range(size) for size in shape)] if arrays[0].numel else []
    while waiting:
        box = waiting.pop()
        if math.prod(map(len, box)) <= _TILE:
            yield tuple(slice(side.start, side.stop) for side in box)
            continue
        longest = max(long, key=lambda axis: len(box[axis]))
        axis = next(a for a in order if len(box[a]) > 1) if order else longest
        half = len(box[axis]) // 2
        waiting += [
            (*box[:axis], part, *box[axis + 1 :]) for part in (box[axis][half:], box[axis][:half])
        ]


def bits(array: Array, read: Reader) -> NDArray[Any]:
    """The elements as torch would store them, with lazy negation and conjugation carried out."""
    stored = np.array(_stored(array, read), order="C")
    if array.dtype.kind == "int" and array.negative:
        return -stored
    if array.negative or array.conjugate:
        words = stored.view(f"u{stored.itemsize}")
        signs = [array.negative, array.negative != array.conjugate][: stored.shape[-1]]
        words ^= np.array(signs, words.dtype) << words.dtype.type(8 * stored.itemsize - 1)
    return stored


def row_major_bytes(array: Array, read: Reader, spool: Path) -> Iterator[bytes]:
    """The array's bytes in pieces. One stored in another order passes through a file in `spool`."""
    wanted = replace(array, strides=contiguous_strides(array.shape))
    steps = [abs(stride) for size, stride in zip(array.shape, array.strides) if size > 1]
    if steps == sorted(steps, reverse=True) or array.numel <= _TILE:
        for tile in tiles(wanted):
            yield bits(index(array, tile), read).tobytes()
        return
    with tempfile.TemporaryFile(dir=spool) as file:
        for tile in tiles(array, wanted):
            place = index(replace(wanted, address=0), tile)
            cut = max(axis for axis, size in enumerate(place.shape) if size < array.shape[axis])
            starts = place.offsets([range(size) for size in place.shape[:cut]])
            for start, run in zip(starts, bits(index(array, tile), read).reshape(len(starts), -1)):
                file.seek(place.address + start * array.dtype.size)
                file.write(run.data)
        file.seek(0)
        yield from iter(lambda: file.read(8 * _TILE), b"")


def pieces(
    read: Reader,
    progress: Callable[[str], None],
    *arrays: Array,
    loader: Callable[[Array, Reader], NDArray[Any]] = load,
) -> Iterator[tuple[tuple[slice, ...], list[NDArray[Any]]]]:
    """Each tile, and the values that each array has there.

    The next is read while the caller works on this one, so the caller itself must not read.
    """
    done = 0

    def fetch(tile: tuple[slice, ...]) -> tuple[tuple[slice, ...], list[NDArray[Any]]]:
        nonlocal done
        progress(f"reading: {100 * done // arrays[0].numel}%")
        with np.errstate(all="ignore"):
            values = [np.asarray(loader(index(array, tile), read)) for array in arrays]
        done += index(arrays[0], tile).numel
        return tile, values

    with ThreadPoolExecutor(1) as reader:

        def begin(tile: tuple[slice, ...]) -> Callable[[], Any]:
            try:
                return reader.submit(fetch, tile).result
            except RuntimeError:  # Python starts no thread once the program is ending.
                return lambda: fetch(tile)

        earlier = None
        for coming in map(begin, tiles(*arrays)):
            if earlier:
                yield earlier()
            earlier = coming
        if earlier:
            yield earlier()
