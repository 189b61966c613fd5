"""The tensors that the user's Python statement mentions."""

from __future__ import annotations

import linecache
import re

from ...errors import Unavailable
from ...failures.calls import Argument
from ...failures.failure import Failure
from ...system import log
from ..data import tensors
from ..inferior import python


def of_failure(failure: Failure) -> list[Argument]:
    """Those of the innermost line that is the user's own, each named as the line writes it."""
    own = next((frame for frame in failure.python if frame.is_users), None)
    if own is None:
        return []
    found = []
    names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", linecache.getline(own.file, own.line))
    for name in dict.fromkeys(names):
        with log.expected(Unavailable):  # Most names are not tensors.
            impl = python.objects().tensor_impl(python.variable(name) or 0)
            found.append(Argument(name, tensors.at_impl(impl)))
    return found
