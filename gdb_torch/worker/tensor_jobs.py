"""What the debugger's tensor commands ask of the worker."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

from ..analysis import comparison, images, statistics
from ..analysis.arrays import row_major_bytes
from ..formats import exports, opening
from ..tensors.array import Array, Reader

Progress = Callable[[str], None]


def stats(read: Reader, progress: Progress, array: Any, **options: Any) -> dict[str, Any]:
    with np.errstate(all="ignore"):
        return statistics.summarise(Array.from_json(array), read, progress, **options)


def diff(read: Reader, progress: Progress, operands: list[Any], **tolerances: float) -> Any:
    """Each operand is a descriptor, or a file's path and the name of a tensor in it."""
    with ExitStack() as stack, np.errstate(all="ignore"):
        arrays = []
        for operand in operands:
            if isinstance(operand, list):
                source, array = stack.enter_context(opening.one_tensor(*operand))
                read = source.reader(otherwise=read)
            arrays.append(array if isinstance(operand, list) else Array.from_json(operand))
        return comparison.compare(arrays[0], arrays[1], read, progress, **tolerances)


def save(read: Reader, progress: Progress, array: Any, draft: str, suffix: str) -> None:
    saved = Array.from_json(array)

    def content() -> Iterator[bytes]:
        done = 0
        for piece in row_major_bytes(saved, read, Path(draft).parent):
            done += len(piece)
            progress(f"writing: {100 * done // (saved.numel * saved.dtype.size)}%")
            yield piece

    exports.write(Path(draft), suffix, saved, content())


def show(
    read: Reader, progress: Progress, array: Any, layout: str, extent: Any, **where: Any
) -> Any:
    with np.errstate(all="ignore"):
        pixels, caption = images.draw(Array.from_json(array), read, progress, layout, extent)
    return {"caption": caption, "picture": images.deliver(pixels, **where)}
