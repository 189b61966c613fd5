"""Seeded random tensors of every dense kind."""

import math
import random

import torch

NAMES = """bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64
    complex32 complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    float8_e8m0fnu float4_e2m1fn_x2"""
DTYPES = [getattr(torch, name) for name in NAMES.split() if hasattr(torch, name)]
SPECIAL = [0.0, -0.0, math.nan, math.inf, -math.inf, 1e8, 1e-4, 1000.0, 0.99995, 1e-310]


def values(rng, dtype, count):
    size = torch.empty(0, dtype=dtype).element_size()
    numeric = (dtype.is_floating_point or dtype.is_complex) and size > 1
    if dtype == torch.bool:
        return torch.rand(count) < 0.5
    if not numeric or rng.random() < 0.1:  # Any bit pattern, or small ones.
        raw = torch.randint(256, (count, size), dtype=torch.uint8)
        if not numeric and rng.random() < 0.5:
            raw[:, 1:] = 0
        return raw.view(dtype).flatten()
    parts = torch.randn(count, 2, dtype=torch.float64)
    if rng.random() < 0.5:
        parts = parts.sign() + parts / 4  # A narrow range, for fixed notation.
    parts *= 10.0 ** rng.choice([0, 0, 0, 1, 2, 3, 5, 8, -2, -4, -9])
    if rng.random() < 0.3:
        parts = parts.round()
    for _ in range(rng.choice([0, 0, 1, 3, count])):
        parts[rng.randrange(count), rng.randrange(2)] = rng.choice(SPECIAL[: rng.choice([5, 10])])
    return (torch.view_as_complex(parts) if dtype.is_complex else parts[:, 0].clone()).to(dtype)


def shape(rng):
    ndim = rng.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 7, 8])
    choices = {1: [1, 6, 7, 30, 1000, 1001], 2: [1, 3, 6, 7, 25, 200], 3: [1, 2, 7, 12, 20]}
    sizes = [rng.choice(choices.get(ndim, [1, 1, 2, 2, 3])) for _ in range(ndim)]
    if ndim > 3 and rng.random() < 0.5:
        sizes[rng.randrange(ndim)] = 11
    if ndim and rng.random() < 0.07:
        sizes[rng.randrange(ndim)] = 0
    return sizes


def sample(seed, device="cpu"):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = DTYPES[seed % len(DTYPES)] if seed % 3 else torch.float32
    sizes = shape(rng)
    strides, step = [0] * len(sizes), 1
    for axis in rng.sample(range(len(sizes)), len(sizes)):
        if rng.random() > 0.1:  # Otherwise the axis is expanded.
            strides[axis] = step * rng.choice([1, 1, 1, 2])
            step = strides[axis] * max(1, sizes[axis])
    offset = rng.choice([0, 0, 1, 17])
    storage = values(rng, dtype, offset + step).to("meta" if rng.random() < 0.04 else device)
    tensor = storage.as_strided(sizes, strides, offset)

    differentiable = (dtype.is_floating_point or dtype.is_complex) and tensor.element_size() > 1
    if differentiable and rng.random() < 0.4:
        tensor = tensor.detach().requires_grad_()
        step = rng.choice([lambda t: t, torch.clone, torch.squeeze, torch.nn.Parameter])
        tensor = step(tensor)
    if dtype.is_complex and rng.random() < 0.4:
        tensor = tensor.conj()
    signed = differentiable or dtype in (torch.int8, torch.uint8, torch.int32, torch.int64)
    if dtype.is_complex:  # The sign of a negated complex zero depends on torch's vector width.
        signed = not storage.is_meta and bool(torch.view_as_real(storage).ne(0).all())
    if signed and dtype != torch.complex32 and rng.random() < 0.2:
        tensor = torch._neg_view(tensor)
    return tensor


def printable(seeds, device="cpu"):
    """The samples that torch itself can print, and their texts."""
    pairs = []
    for seed in seeds:
        try:
            tensor = sample(seed, device)
            pairs.append((tensor, repr(tensor)))
        except RuntimeError:  # Some releases lack a kernel for a rare dtype.
            continue
    return zip(*pairs)
