"""Compiles the CUDA C in csrc/agent/kernels to the PTX that is checked in. `make kernels` runs it.

Users need no nvcc, because their driver compiles that PTX for whichever GPU is there. nvcc marks
its output as for its own release and for recent GPUs, which an older driver would refuse. So the
mark is lowered, and ptxas confirms that the code uses nothing newer.
"""

from __future__ import annotations

import argparse
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

AGENT = Path(__file__).resolve().parents[1] / "csrc/agent"
KERNELS = AGENT / "kernels"
# The agent includes its PTX, and Python reads the others.
OUTPUTS = {
    "search.cu": "search_ptx.h",
    "fingerprint.cu": "fingerprint_ptx.h",
    "screen.cu": "screen.ptx",
    "moments.cu": "moments.ptx",
}

_NVCCS_OLDEST_GPU = "sm_75"
_NVCC_OPTIONS = ["-ptx", "-std=c++17", "--expt-relaxed-constexpr", "-Werror=all-warnings"]
_MARK = ".version 6.0\n.target sm_50\n"  # CUDA 9, and Maxwell.
_AS_HEADER = """#pragma once

namespace gdb_torch {{

inline constexpr char k{name}Ptx[] = R"ptx(
{ptx})ptx";

}}  // namespace gdb_torch
"""


def included_by(source: Path) -> list[Path]:
    """The file itself, and those of ours that it includes, however indirectly."""
    names = re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE)
    return [source, *(each for name in names for each in included_by(AGENT / name))]


def heading(source: str) -> str:
    """The first lines of a source's output, which change with anything that it is made from."""
    digest = hashlib.sha256(repr([_NVCC_OPTIONS, _MARK]).encode())
    for file in included_by(KERNELS / source):
        digest.update(file.read_bytes())
    return (
        f"// `make kernels` generates this from {source}. Do not edit it.\n"
        f"// The digest of its sources: {digest.hexdigest()[:32]}\n"
    )


def compile_to_ptx(source: str, nvcc: Path) -> str:
    command = [nvcc, *_NVCC_OPTIONS, f"-arch={_NVCCS_OLDEST_GPU}", f"-I{AGENT}", KERNELS / source]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "kernels.ptx")
        subprocess.run([*map(str, command), "-o", str(output)], check=True)
        text = output.read_text()
    lines = (line.rstrip() for line in text[text.index(".address_size") :].splitlines())
    return _MARK + "".join(f"{line}\n" for line in lines if line)


def assemble(ptx: str, ptxas: Path, gpu: str = _NVCCS_OLDEST_GPU) -> None:
    """Raises CalledProcessError if the code has anything that its mark does not allow."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        command = [str(ptxas), f"-arch={gpu}", "--warning-as-error", "kernels.ptx"]
        subprocess.run(command, check=True, cwd=folder)


def checked_in(source: str) -> str:
    """The PTX that was generated from this source."""
    text = (KERNELS / OUTPUTS[source]).read_text()
    return text[text.index(".version") :].partition(')ptx"')[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nvcc", type=Path)
    parser.add_argument("--old-ptxas", type=Path, help="CUDA 11's, to assemble for Maxwell too")
    options = parser.parse_args()
    for source, output in OUTPUTS.items():
        ptx = compile_to_ptx(source, options.nvcc)
        assemble(ptx, options.nvcc.with_name("ptxas"))
        if options.old_ptxas:
            assemble(ptx, options.old_ptxas, "sm_50")
        name = Path(source).stem.title()
        body = _AS_HEADER.format(name=name, ptx=ptx) if output.endswith(".h") else ptx
        (KERNELS / output).write_text(heading(source) + body)


if __name__ == "__main__":
    main()
