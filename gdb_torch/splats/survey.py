"""One pass over the Gaussians, a part at a time, for all that the rules want to know of them.

Each part is read and projected once, and then forgotten, so a scene of any size fits in memory.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable, Optional, Tuple, TypeVar

import numpy as np

from ..errors import Unavailable
from .findings import Mask
from .study import Part, Study, Values

T = TypeVar("T")
Packed = Tuple[int, Optional[Values]]  # A mask's length, and its bits unless none is set.

_measures: list[Callable[[Part], Any]] = []


def each_part(measure: Callable[[Part], T]) -> Callable[[Study], list[T]]:
    """Turn a function of a part into a function of a study, which lists the parts' results.

    All such functions run in one shared pass, and their results are kept, so keep them small.
    """
    _measures.append(measure)

    def results(study: Study) -> list[T]:
        study.surveyed = study.surveyed or _survey(study)
        found = study.surveyed[measure]
        if isinstance(found, Unavailable):
            raise found
        return found

    return results


def each_gaussian(test: Callable[[Part], Any]) -> Callable[[Study], Mask]:
    """Turn a test that gives a part's mask into one that gives the mask of a whole study."""
    results = each_part(lambda part: pack(test(part)))
    return lambda study: join(results(study))


def pack(mask: Mask) -> Packed:
    return len(mask), np.packbits(mask) if mask.any() else None


def join(parts: Iterable[Packed]) -> Mask:
    """Unpack the parts' masks into one. Stretches that stay False take no memory."""
    parts = list(parts)
    mask, start = np.zeros(sum(length for length, _ in parts), bool), 0
    for length, bits in parts:
        if bits is not None:
            mask[start : start + length] = np.unpackbits(bits, count=length)
        start += length
    return mask


def _survey(study: Study) -> dict[Any, list[Any] | Unavailable]:
    results: dict[Any, Any] = {measure: [] for measure in _measures}
    for part in study.parts():
        for measure, found in results.items():
            try:
                if isinstance(found, list):
                    found.append(measure(part))
            except Unavailable as error:
                results[measure] = error.with_traceback(None)  # That would keep the part alive.
    return results
