"""The worker's jobs that read arrays from the program's memory."""

from __future__ import annotations

from contextlib import ExitStack
from functools import singledispatch
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

from .. import explainers
from ..analysis import comparison, images, ranges, statistics, thumbnails
from ..analysis.arrays import row_major_bytes
from ..failures.evidence import Evidence
from ..formats import exports, opening
from ..ipc import protocol
from ..ipc.channel import Message
from ..ipc.protocol import Json
from ..ipc.shared_gpu import SharedGpu
from ..tensors.array import Array, Reader

Progress = Callable[[str], None]


def carry_out(
    request: Message, read: Reader, progress: Progress, gpu: SharedGpu | None = None
) -> Any:
    """With `gpu`, statistics are worked out there."""
    with np.errstate(all="ignore"):  # NaN and Inf are ordinary input here.
        if isinstance(request, protocol.TensorStatistics):
            array, dim, bins = Array.from_json(request.array), request.dim, request.with_histogram
            return statistics.summarise(array, read, progress, dim, bins, gpu)
        if isinstance(request, protocol.SummariseArrays):
            arrays = [Array.from_json(each) if each else None for each in request.arrays]
            return ranges.describe_all(arrays, read, gpu)
        return _job(request, read, progress)


@singledispatch
def _job(request: Message, read: Reader, progress: Progress) -> Any:
    raise NotImplementedError(type(request).__name__)


@_job.register(protocol.DrawThumbnails)
def _thumbnails(request: protocol.DrawThumbnails, read: Reader, _progress: Progress) -> Any:
    return thumbnails.draw_all([*map(Array.from_json, request.arrays)], read)


@_job.register(protocol.CompareTensors)
def _compare(request: protocol.CompareTensors, read: Reader, progress: Progress) -> Json:
    with ExitStack() as files:
        arrays = []
        for operand in request.operands:
            if isinstance(operand, list):
                source, array = files.enter_context(opening.one_tensor(*operand))
                read = source.reader(otherwise=read)
            else:
                array = Array.from_json(operand)
            arrays.append(array)
        first, second = arrays
        return comparison.compare(first, second, read, progress, request.rtol, request.atol)


@_job.register(protocol.SaveTensor)
def _save(request: protocol.SaveTensor, read: Reader, progress: Progress) -> None:
    array, draft = Array.from_json(request.array), Path(request.draft)

    def content() -> Iterator[bytes]:
        done = 0
        for piece in row_major_bytes(array, read, draft.parent):
            done += len(piece)
            progress(f"writing: {100 * done // (array.numel * array.dtype.size)}%")
            yield piece

    exports.write(draft, request.suffix, array, content())


@_job.register(protocol.DrawTensor)
def _draw(request: protocol.DrawTensor, read: Reader, progress: Progress) -> Json:
    array = Array.from_json(request.array)
    pixels, caption = images.draw(array, read, progress, request.layout, request.extent)
    return {"caption": caption, "picture": images.deliver(pixels, **request.destination)}


@_job.register(protocol.AskAboutSplats)
def _ask_about_splats(request: protocol.AskAboutSplats, read: Reader, progress: Progress) -> Json:
    from ..splats import service

    job, subject, options = request.job, request.subject, request.options
    return service.serve(read, progress, job, subject, options, **request.arguments)


@_job.register(protocol.Explain)
def _explain(request: protocol.Explain, read: Reader, _progress: Progress) -> dict[str, Json]:
    explanations = explainers.explain(Evidence.from_json(request.evidence), read)
    return {name: explanation.to_json() for name, explanation in explanations.items()}
