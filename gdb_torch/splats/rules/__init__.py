"""A rule is a function that yields findings about a Study. It may raise Unavailable.

The modules run in this order, because later rules blame what earlier ones found.
"""

from __future__ import annotations

from typing import Callable, Iterator

from ...failures.findings import Finding
from ..study import Study
from . import arguments, buffers, camera, others, prediction, projected, results, values

Rule = Callable[[Study], Iterator[Finding]]

RULES: list[Rule] = [
    function
    for module in (arguments, values, others, camera, prediction, buffers, projected, results)
    for name, function in vars(module).items()
    if name.startswith("check_")
]
