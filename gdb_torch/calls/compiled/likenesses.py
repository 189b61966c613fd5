"""What the tensors of a rerun stand for in the program, where they differ from that."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Iterable

from torch.multiprocessing.reductions import StorageWeakRef

from ...failures.calls import Argument
from ...formats.regions import Region
from ...ipc.protocol import Rerun, RerunInput
from ...system import log
from ..rebuilding import tensors_in


class Likenesses:
    """A fault on a GPU is run again on the CPU, but is shown with the devices that it had."""

    def __init__(self, request: Rerun, region: Region) -> None:
        devices = {*map(_device_of, request.inputs), *(each.device for each in region.nodes())}
        self._has_moved = not request.uses_gpu and bool(devices - {"", "cpu"})
        self._copied = {each["variable"] for each in request.inputs if each["is_copy"]}
        self._devices: dict[int, str] = {}  # By each storage's address.
        self._storages: list[StorageWeakRef] = []  # These keep others from getting such an address.

    def add_input(self, value: Any, given: RerunInput) -> None:
        self.add(value, _device_of(given))

    def add(self, value: Any, device: str) -> None:
        """On the CPU, `x.cuda()` gives `x` itself, so that one storage may stand for two."""
        for tensor in tensors_in(value) if self._has_moved and device else ():
            with log.expected(RuntimeError):  # Not every tensor has a storage.
                storage = StorageWeakRef(tensor.untyped_storage())
                self._storages.append(storage)
                if self._devices.setdefault(storage.cdata, device) != device:
                    self._devices[storage.cdata] = ""

    def apply(self, arguments: Iterable[Argument]) -> None:
        """A tensor whose device in the program is not known gets none."""
        for argument in arguments:
            argument.is_copy |= argument.variable in self._copied
            if argument.tensor and self._has_moved:
                device = self._devices.get(argument.tensor.storage, "")
                argument.tensor = replace(argument.tensor, device=device)


def _device_of(given: RerunInput) -> str:
    return str(given["array"]["device"]) if given["array"] else ""
