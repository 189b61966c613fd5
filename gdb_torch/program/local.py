"""What the programs that are reached with no debugger have in common."""

from __future__ import annotations

import os
from functools import cached_property
from typing import cast

from ..errors import Error
from ..ipc.protocol import Request
from ..ipc.shared_gpu import SharedGpu
from ..system import log
from ..tensors.layout import Layout
from . import layouts
from .exports import Exports
from .program import Answer, Program


class LocalProgram(Program):
    """A process of this machine. Its analyses run in the process that reads it."""

    gpu: SharedGpu | None = None

    def symbol(self, name: str) -> int | None:
        if name not in self._symbols:
            self._symbols[name] = self._exports.address_of(name)
        return self._symbols[name]

    @cached_property
    def _symbols(self) -> dict[str, int | None]:
        return {}

    @cached_property
    def _exports(self) -> Exports:
        mappings = self.mappings()
        executable = next((each.path for each in mappings if each.path.startswith("/")), "")
        with log.expected(OSError):  # It is not always the lowest file.
            executable = os.readlink(f"/proc/{self.pid}/exe")
        return Exports(self.objects, mappings, executable)

    def layout(self) -> Layout:
        return self._layout

    @cached_property
    def _layout(self) -> Layout:
        return layouts.find(self, log.logger.debug)

    def ask(self, request: Request[Answer]) -> Answer:
        try:
            from ..worker import array_jobs
        except ImportError as error:
            raise Error(f"the analysis needs {error.name}, which is not installed") from None
        return cast(Answer, array_jobs.carry_out(request, self.read, lambda _: None, self.gpu))
