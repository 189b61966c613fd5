"""Debug builds of torch extensions. With DEBUG=1 these two do what `gdb-torch build` does.

    from gdb_torch.build import BuildExtension  # In setup.py, for torch's.
    from gdb_torch.build import load            # For torch.utils.cpp_extension.load.

DEBUG=lines keeps the optimiser, and DEBUG_ONLY=a.cu,b.cu keeps -G to those files.
"""

from __future__ import annotations

from typing import Any

__all__ = ["BuildExtension", "load"]


def __getattr__(name: str) -> Any:
    """Import them late, because they import torch and the compiler wrappers must start quickly."""
    if name not in __all__:
        raise AttributeError(name)
    from . import drop_ins

    return getattr(drop_ins, name)
