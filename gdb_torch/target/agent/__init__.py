"""Builds and loads the agent, the native code that keeps the operator log inside the program."""

from __future__ import annotations

import sys
from types import ModuleType

from ..import_hooks import AfterImport


def start_with_torch() -> None:
    """Load the agent once the program has imported torch. Until then this costs nothing."""

    def start(torch: ModuleType) -> None:
        from . import loading

        hook.stop()
        loading.start(torch)

    hook = AfterImport(lambda name: name == "torch", start)
    if "torch" in sys.modules:  # A .pth file has imported it.
        start(sys.modules["torch"])
    else:
        hook.start()
