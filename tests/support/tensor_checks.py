"""Checks of the tensor commands that hold for host memory and for device memory."""

import math
import re

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support.programs import samples

RANDOM = """
    import samples
    tensors = [samples.sample(seed, {device!r}) for seed in range({count})]
    show(*tensors)
"""


def random_tensors(gdb, count=260, device="cpu"):
    """Each seed makes the same tensor here."""
    gdb.start(RANDOM.format(count=count, device=device))
    found = ((f"all[{seed}]", samples.sample(seed).detach()) for seed in range(count))
    return [(name, t) for name, t in found if not t.is_meta and "float4" not in str(t.dtype)]


def resolved(tensor):
    """Without torch's negation and conjugation kernels, which some dtypes lack."""
    if tensor.dtype == torch.complex32 and tensor.is_conj():
        parts = torch.view_as_real(tensor.conj()).clone()
        parts[..., 1].view(torch.int16).bitwise_xor_(-(2**15))
        return torch.view_as_complex(parts)
    return tensor.resolve_conj().resolve_neg()


def assert_statistics(found, tensor):
    tensor = resolved(tensor)
    values = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
    if tensor.is_complex():
        values = values.real.hypot(values.imag).masked_fill(values.isnan(), math.nan)
    finite, bad = values[values.isfinite()].numpy().astype(np.longdouble), ~values.isfinite()
    counts = [values.isnan(), values == math.inf, values == -math.inf, values == 0]
    assert [found[key] for key in ("nan", "posinf", "neginf", "zeros")] == [
        int(c.sum()) for c in counts
    ]
    if "first_nonfinite" in found:
        assert found["first_nonfinite"] == (bad.nonzero()[0].tolist() if bad.any() else None)
    if not finite.size:
        assert [found[key] for key in ("min", "max", "mean", "std")] == [None] * 4
        return
    scale = float(np.abs(finite).max())
    for key, wanted in (("min", finite.min()), ("max", finite.max()), ("mean", finite.mean())):
        assert found[key] == pytest.approx(float(wanted), rel=1e-9, abs=1e-14 * scale), key
    std = float(finite.std(ddof=1)) if finite.size > 1 else math.inf
    assert found["std"] == (
        pytest.approx(std, rel=1e-9, abs=1e-15 * scale + 1e-160) if std < math.inf else None
    )
    if found.get("histogram") and not tensor.is_complex():
        edges, counts = found["histogram"]["edges"], found["histogram"]["counts"]
        assert len(counts) <= 12 and np.histogram(finite, edges)[0].tolist() == counts


def check_statistics(gdb, tensors):
    for name, tensor in tensors:
        dim = " --dim -1" if tensor.dim() and tensor.shape[-1] < 40 else ""
        found = gdb.json(f"torch-tensor-stats --json{dim} {name}")
        assert (found["shape"], f"torch.{found['dtype']}") == (
            list(tensor.shape),
            str(tensor.dtype),
        )
        assert_statistics(found, tensor)
        for index, row in enumerate(found.get("along", ())):
            assert_statistics(row, tensor[..., index])


def raw(tensor):
    """Its bits, with one pattern for NaN where torch's own kernels have computed them."""
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(resolved(tensor)).flatten()
    return flat.view(torch.uint8).tolist()


def is_too_new(suffix, dtype):
    """Old releases of the libraries can neither save nor load these."""
    if suffix == "pt" and not hasattr(torch._utils, "_rebuild_tensor_v3"):
        return dtype == torch.complex32 or "float8" in str(dtype)
    is_complex = (suffix, dtype) == ("safetensors", torch.complex64)
    return is_complex and "C64" not in safetensors.torch._TYPES


def check_saving(gdb, tensors, folder):
    loaders = {
        "npy": lambda file: torch.from_numpy(np.load(file)),
        "pt": lambda file: torch.load(file, weights_only=torch.__version__ >= (2, 4)),
        "safetensors": lambda file: safetensors.torch.load_file(file)["tensor"],
    }
    written = dict.fromkeys(loaders, 0)
    for name, tensor in tensors:
        for suffix, load in loaders.items():
            answer = gdb(f"torch-tensor-save --force {name} {folder}/t.{suffix}")
            if "cannot hold" in answer:
                assert suffix != "pt" and answer.endswith(".pt")
                continue
            if is_too_new(suffix, tensor.dtype):
                continue
            written[suffix] += 1
            found = load(folder / f"t.{suffix}")
            assert (found.dtype, found.shape) == (tensor.dtype, tensor.shape), name
            if (tensor.is_neg() or tensor.is_conj()) and tensor.to(torch.complex128).isnan().any():
                continue  # torch may give a negated NaN either sign.
            assert raw(found) == raw(tensor), name
            assert gdb.json(f"torch-tensor-diff --json {name} {folder}/t.{suffix}")["max_abs"] == 0
    assert min(written.values()) > len(tensors) / 2


def check_memory(gdb, device):
    gdb.start(f"""
        kept = torch.zeros(3001, 7, dtype=torch.int16, device={device!r})
        views = [kept[1:], kept.T]
        loss = (torch.ones(1234, 5, device={device!r}, requires_grad=True) + 1).sin().sum()
        dead = torch.ones(4321, 3, device={device!r}); del dead
        if kept.is_cuda: record([torch.cuda.memory_allocated(), torch.cuda.memory_reserved()])
        show(kept)
    """)
    found = gdb.json("torch-memory --json")["devices"][device.replace("cuda", "cuda:0")]
    sizes = [(each["bytes"], each["tensors"]) for each in found["storages"]]
    assert sizes.count((3001 * 14, 3)) == 1 and not any(size == 4321 * 12 for size, _ in sizes)
    assert sum(size == 1234 * 20 for size, _ in sizes) == 2  # The leaf, and what sin has saved.
    assert found["bytes"] == sum(size for size, _ in sizes)
    return found


def check_kernel_operands(gdb):
    """In cores/operands.cu, at its trap."""
    gdb("frame function look")
    points, lanes = torch.arange(12.0).reshape(4, 3), torch.arange(32, dtype=torch.int32)
    wanted = {
        "transposed": points.T,
        "transposed[1, ::-1]": points.T[1].flip(0),
        "points[:count]": points,
        "squares": (lanes * lanes + 1000.0).reshape(4, 8),
        "squares[:, 2]": (lanes * lanes + 1000.0)[2::8],
        "dynamic[:32]": -lanes,
        "halves[:2]": torch.tensor([0, 1.875], dtype=torch.float16),
        "own": torch.tensor([5.0, 10, 15]),
    }
    for operand, tensor in wanted.items():
        shown = gdb.repr(operand)
        assert "device='cuda" in shown, operand
        assert eval(
            re.sub(r"device='cuda[:0]*',?", "", shown), {**vars(torch), "torch": torch}
        ).equal(tensor), operand
    assert "PackedTensorAccessor float32[3, 4] cuda {0, 3, 6, 9, 1, 4, ...}" in gdb.print(
        "transposed"
    )
    assert gdb.print('$torch_max("squares")') == "1961"
    assert "[:N]" in gdb("torch-tensor-repr dynamic")
    (listed,) = gdb.json("torch-tensors --json")["frames"][0]["tensors"]
    assert (listed["name"], listed["shape"]) == ("transposed", [3, 4])
