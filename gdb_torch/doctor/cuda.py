"""Whether the toolkit, torch and the driver agree, and whether cuda-gdb stops in a kernel."""

from __future__ import annotations

import ctypes
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from ..system import paths
from .report import Report, last_line, output_of

_KERNEL = """
__device__ int answer = 42;
__global__ void doctor_kernel() { answer += threadIdx.x; }
int main() { doctor_kernel<<<1, 1>>>(); return cudaDeviceSynchronize(); }
"""


def check(report: Report, torch: dict[str, Any], cuda_gdb: str | None) -> None:
    nvcc = _nvcc()
    release = re.search(r"release (\d+\.\d+)", output_of(nvcc, "--version")) if nvcc else None
    toolkit, driver = release and release.group(1), _driver()
    report.facts.update({"toolkit": toolkit, "torch CUDA": torch.get("cuda"), "driver": driver})
    report.add("CUDA versions", *compare(toolkit, torch.get("cuda"), driver))
    if nvcc and cuda_gdb and torch.get("architectures"):
        _check_kernel_stop(report, nvcc, cuda_gdb, torch["architectures"][0])


def compare(toolkit: str | None, torch: str | None, driver: str | None) -> tuple[str, str, str]:
    """The status, the message and the fix for three CUDA versions."""

    def major(version: str) -> int:
        return int(version.partition(".")[0])

    versions = f"toolkit {toolkit or 'none'}, torch {torch or 'none'}, driver {driver or 'none'}"
    if torch is None:
        return "note", f"{versions}: this torch does not use CUDA", ""
    install = f"install the CUDA {torch} toolkit and set CUDA_HOME"
    if driver and major(driver) < major(torch):
        fix = f"update the driver, or install a torch built for CUDA {major(driver)}"
        return "error", f"{versions}: the driver is too old for this torch", fix
    if toolkit is None:
        return "warning", f"{versions}: with no nvcc, CUDA extensions cannot be built", install
    if major(toolkit) != major(torch):
        return "error", f"{versions}: torch refuses to build extensions with this toolkit", install
    if driver is None:
        return "note", f"{versions}: extensions can be built here, but not run", ""
    return "ok", versions, ""


def _nvcc() -> str | None:
    """The one that torch would build with."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if home:
        return paths.executable(f"{home}/bin/nvcc")
    return paths.executable("nvcc") or paths.executable("/usr/local/cuda/bin/nvcc")


def _driver() -> str | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else None


def _check_kernel_stop(report: Report, nvcc: str, cuda_gdb: str, architecture: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "doctor.cu"), Path(folder, "doctor")
        source.write_text(_KERNEL)
        said = output_of(
            nvcc, "-g", "-G", f"-arch=sm_{architecture}", str(source), "-o", str(program)
        )
        if not program.exists():
            message = f"{nvcc} cannot build for sm_{architecture}: {last_line(said)}"
            report.add("kernel stop", "error", message, "install a toolkit that knows this GPU")
            return
        commands = ("break doctor_kernel", "run", "print answer + threadIdx.x")
        options = (word for command in commands for word in ("-ex", command))
        said = output_of(cuda_gdb, "-nx", "-batch", *options, str(program))
    works = report.facts["cuda-gdb stops in kernels"] = "$1 = 42" in said
    if works:
        report.add("kernel stop", "ok", "cuda-gdb stopped in a kernel and read its memory")
    else:
        fix = "use the cuda-gdb that matches the driver; sandboxes such as gVisor cannot do this"
        report.add(
            "kernel stop", "error", f"cuda-gdb did not stop in a kernel: {last_line(said)}", fix
        )
