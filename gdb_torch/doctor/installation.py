"""Whether torch imports, from where, and whether it computes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ..system import debuggers
from .report import Report


def check(report: Report, python: str, torch: dict[str, Any]) -> None:
    report.facts.update({"python": torch["python"], "torch": torch.get("version")})
    report.facts.update({"torch C++11 ABI": torch.get("cxx11_abi"), "gpu": torch.get("gpu")})
    folder = torch["folder"]
    if folder is None:
        report.add("torch", "error", f"{python} has no torch", f"{python} -m pip install torch")
    elif "import_error" in torch:
        message = f"importing {folder} fails: {torch['import_error']}"
        if any(Path(folder).glob("_C.*.so")):
            report.add("torch", "error", message, "reinstall torch in this environment")
        else:
            message += ". It is not a built torch, and it hides the installed one"
            fix = f"run from outside {os.path.dirname(folder)}, and keep that off PYTHONPATH"
            report.add("torch", "error", message, fix)
    elif "compute_error" in torch:
        message = f"{torch['version']} imports, but cannot compute: {torch['compute_error']}"
        report.add("torch", "error", message, "install a torch built for this GPU and driver")
    elif torch["computes_on"] == "cpu" and debuggers.has_gpu():
        why = "cannot use the driver" if torch["cuda"] else "is a CPU build"
        message = f"there is a GPU, but {torch['version']} {why}"
        report.add("torch", "error", message, "install a torch built for this driver's CUDA")
    else:
        report.add(
            "torch", "ok", f"{torch['version']} in {folder} computes on {torch['gpu'] or 'the CPU'}"
        )
