"""Drop-in replacements for torch's BuildExtension and load, which honour DEBUG."""

from __future__ import annotations

import os
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator
from unittest import mock

from torch.utils import cpp_extension

from ..target.probes import describe
from . import toolchain
from .flags import FULL, LINES, Options

_MODES = {"1": FULL, "on": FULL, "true": FULL, "yes": FULL, FULL: FULL, LINES: LINES}


def _mode() -> str | None:
    return None if toolchain.is_active() else _MODES.get(os.environ.get("DEBUG", "").lower())


@contextmanager
def _debug_toolchain() -> Iterator[None]:
    with ExitStack() as stack:
        if mode := _mode():
            torch = describe.for_building()
            only = [name for name in os.environ.get("DEBUG_ONLY", "").split(",") if name]
            variables = toolchain.prepare(Options(mode, only, torch["architectures"]), torch)
            stack.enter_context(mock.patch.dict(os.environ, variables))
            if "CUDA_HOME" in variables:
                home = variables["CUDA_HOME"]
                stack.enter_context(mock.patch.object(cpp_extension, "CUDA_HOME", home))
        yield


class BuildExtension(cpp_extension.BuildExtension):  # type: ignore[misc]
    """torch's BuildExtension. With DEBUG=1 it makes a debug build that carries the helper."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.force = True  # setuptools goes by file times, and would not see DEBUG change.

    def run(self) -> None:
        with _debug_toolchain():
            super().run()


def load(name: str, sources: Any, *arguments: Any, **options: Any) -> Any:
    """torch's load. With DEBUG=1 it makes a debug build that carries the helper."""
    with _debug_toolchain():
        return cpp_extension.load(name, sources, *arguments, **options)
