from __future__ import annotations

from typing import Any

from ...tensors.summary import in_units, table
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
        devices.setdefault(device, {"tensors": 0, "bytes": 0, "storages": []})["allocator"] = (
            counters
        )
    parts = [_text(device, found, top) for device, found in sorted(devices.items())]
    call.answer({"devices": devices}, "\n\n".join(parts) or "no tensor is alive")


def _devices() -> dict[str, dict[str, Any]]:
    storages: dict[tuple[str, int], dict[str, Any]] = {}
    for tensor in heap.live_tensors():
        if tensor.storage and tensor.device != "meta":
            data, size = heap.storage_of(tensor)
            entry = storages.setdefault(
                (tensor.device, data or tensor.storage), {"bytes": 0, "tensors": 0, "numel": -1}
            )
            entry.update(
                bytes=max(entry["bytes"], size if data else 0), tensors=entry["tensors"] + 1
            )
            numel = tensor.array.span if tensor.array else 0
            if (numel, tensor.requires_grad) > (entry["numel"], entry.get("requires_grad", False)):
                entry.update(
                    numel=numel,
                    dtype=tensor.dtype.name,
                    shape=tensor.shape,
                    address=hex(tensor.address),
                )
                entry.update(requires_grad=tensor.requires_grad, grad_fn=tensor.grad_fn)
    devices: dict[str, dict[str, Any]] = {}
    for (device, _), entry in sorted(storages.items(), key=lambda item: -item[1]["bytes"]):
        del entry["numel"]
        found = devices.setdefault(device, {"tensors": 0, "bytes": 0, "storages": []})
        found["tensors"] += entry["tensors"]
        found["bytes"] += entry["bytes"]
        found["storages"].append(entry)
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
            entry["grad_fn"] or "requires_grad" * entry["requires_grad"],
            entry["address"],
        ]
        for entry in found["storages"][:top]
    ]
    header = ["size", "largest view", "tensors", "autograd", "address"]
    return "\n".join([*lines, *[table([header, *rows])] * bool(rows)])
