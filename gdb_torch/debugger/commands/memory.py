from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...tensors.summary import autograd_label, in_units, table
from ...tensors.tensor import Tensor
from ..gdbapi.command import JSON, Call, Option, command
from ..inferior import frames, heap, lazy_symbols

_TOP = Option("--top", "how many of each device's largest storages to list (default 10)", "N")


@command("torch-memory", "", JSON, _TOP)
def torch_memory(call: Call) -> None:
    """List the live tensors by device and size, counting shared storage once.

    It searches memory, so it finds those that only C++ or autograd holds, and works in a core
    file. For each GPU it adds the caching allocator's totals.

    Example: torch-memory --top 20
    """
    top = max(0, int(call.number(_TOP, 10)))
    with frames.selection_kept():
        lazy_symbols.enter_host()
        devices, totals = _devices(), heap.allocator_totals()
    for device, counters in totals.items():
        devices.setdefault(device, _empty_device())["allocator"] = counters
    parts = [_text(device, found, top) for device, found in sorted(devices.items())]
    call.answer({"devices": devices}, "\n\n".join(parts) or "no tensor is alive")


@dataclass
class _Storage:
    """One block of elements, and the tensors that view it."""

    largest_view: Tensor
    size: int = 0
    tensors: int = 0

    def add(self, tensor: Tensor, size: int) -> None:
        self.size = max(self.size, size)
        self.tensors += 1
        self.largest_view = max(self.largest_view, tensor, key=_prominence)

    def to_json(self) -> dict[str, Any]:
        view = self.largest_view
        return {
            "bytes": self.size,
            "tensors": self.tensors,
            "dtype": view.dtype.name,
            "shape": view.shape,
            "address": hex(view.address),
            "requires_grad": view.requires_grad,
            "grad_fn": view.grad_fn,
        }


def _prominence(tensor: Tensor) -> tuple[int, bool]:
    """A storage is shown by its largest view. Among equals, one that needs a gradient wins."""
    return tensor.array.span if tensor.array else 0, tensor.requires_grad


def _empty_device() -> dict[str, Any]:
    return {"tensors": 0, "bytes": 0, "storages": []}


def _devices() -> dict[str, dict[str, Any]]:
    """The totals of each device, and its storages from the largest down."""
    storages: dict[tuple[str, int], _Storage] = {}
    for tensor in heap.live_tensors():
        if tensor.storage and tensor.device != "meta":
            data, size = heap.storage_of(tensor)
            key = (tensor.device, data or tensor.storage)
            storages.setdefault(key, _Storage(tensor)).add(tensor, size if data else 0)
    devices: dict[str, dict[str, Any]] = {}
    for storage in sorted(storages.values(), key=lambda each: -each.size):
        totals = devices.setdefault(storage.largest_view.device, _empty_device())
        totals["tensors"] += storage.tensors
        totals["bytes"] += storage.size
        totals["storages"].append(storage.to_json())
    return devices


def _text(device: str, found: dict[str, Any], top: int) -> str:
    count, size = len(found["storages"]), in_units(found["bytes"])
    lines = [f"{device}: {size} in {count:,} storages, of {found['tensors']:,} tensors"]
    if "allocator" in found:
        counters = ", ".join(
            f"{in_units(size)} {name}" for name, size in found["allocator"].items()
        )
        lines.append(f"  the allocator: {counters}")
    elif device.startswith("cuda"):
        lines.append("  the allocator's totals are unavailable: it is not torch's native one")
    rows = [
        [
            in_units(entry["bytes"]),
            f"{entry['dtype']}{list(entry['shape'] or ())}",
            str(entry["tensors"]),
            autograd_label(entry["grad_fn"], entry["requires_grad"]),
            entry["address"],
        ]
        for entry in found["storages"][:top]
    ]
    header = ["size", "largest view", "tensors", "autograd", "address"]
    if rows:
        lines.append(table([header, *rows]))
    return "\n".join(lines)
