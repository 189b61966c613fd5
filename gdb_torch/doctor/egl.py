"""Whether a headless OpenGL context can be made, as viewers and EasyVolcap need."""

from __future__ import annotations

from ..system import pythons
from .report import Report


def check(report: Report, python: str) -> None:
    try:
        report.facts["egl"] = pythons.run(python, "egl").strip()
    except pythons.ProbeFailed as error:
        report.facts["egl"] = None
        fix = (
            "install libegl1 and the driver's graphics libraries; in Docker, add graphics to "
            "NVIDIA_DRIVER_CAPABILITIES"
        )
        report.add("egl", "error", error.cause, fix)
    else:
        is_software = "llvmpipe" in report.facts["egl"]
        message = f"made a context: {report.facts['egl']}"
        if is_software:
            message += ", in software"
        report.add("egl", "note" if is_software else "ok", message)
