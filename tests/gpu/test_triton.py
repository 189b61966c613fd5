"""A breakpoint on a line of a Triton kernel."""

import sys

from tests.support.environment import GDB_TORCH
from tests.support.processes import ex_options, run

SCRIPT = """import torch, triton, triton.language as tl

@triton.jit
def scale_kernel(source, target, factor, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    loaded = tl.load(source + at)
    scaled = loaded * factor
    tl.store(target + at, scaled)

x = torch.arange(256.0, device="cuda")
out = torch.zeros_like(x)
scale_kernel[(2,)](x, out, 1.5, BLOCK=128)
print("sum", out.sum().item())
"""


def debug(tmp_path, line, *commands):
    (tmp_path / "scaling.py").write_text(SCRIPT)
    options = ["--batch", "-b", f"scaling.py:{line}", *ex_options(*commands)]
    output = run(
        *GDB_TORCH, "run", *options, "--", sys.executable, "scaling.py", cwd=tmp_path
    ).stdout
    print(output)
    return output


def test_it_stops_there_with_the_kernels_arguments(tmp_path):
    commands = [
        "torch-tensor-repr source[:3]",
        "torch-tensor-repr factor",
        "torch-bt",
        "torch-tensors",
    ]
    output = debug(tmp_path, 7, *commands, "delete", "continue")
    assert "CUDA kernel 0" in output and "7\t    scaled = loaded * factor" in output
    assert "tensor([0., 1., 2.], device='cuda:0')" in output and "1.5" in output
    assert "sum 48960.0" in output
