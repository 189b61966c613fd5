"""Run the example rasterizer, and decode its buffers from their documented layout."""

import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import torch

ABSENT = torch.empty(0)


def small_scene(tiny, **options):
    return tiny.scenes.healthy(**{"count": 150, "width": 70, "height": 45, **options})


def run_python(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def read_fields(buffer, count, **dtypes):
    """Read consecutive fields that start on 128-byte boundaries; also return where they end."""
    data = buffer.cpu().numpy()
    fields, end = {}, 0
    for name, dtype in dtypes.items():
        start = math.ceil(end / 128) * 128
        end = start + count * np.dtype(dtype).itemsize
        fields[name] = np.frombuffer(data[start:end], dtype)
    return fields, end


def decode(args, result):
    """Decode the three buffers from the documented layout alone."""
    count = len(args.means3D)
    geometry, geometry_end = read_fields(
        result.geom_buffer,
        count,
        depths="f4",
        clamped="3u1",
        internal_radii="i4",
        means2D="2f4",
        cov3D="6f4",
        conic_opacity="4f4",
        rgb="3f4",
        tiles_touched="u4",
    )
    offsets_start = len(result.geom_buffer) - 128 - 4 * count
    assert offsets_start >= geometry_end and offsets_start % 128 == 0
    offsets, _ = read_fields(result.geom_buffer[offsets_start:], count, point_offsets="u4")
    binning, binning_end = read_fields(
        result.binning_buffer,
        result.num_rendered,
        values="u4",
        unsorted_values="u4",
        keys="u8",
        unsorted_keys="u8",
    )
    assert len(result.binning_buffer) >= binning_end + 128
    image, image_end = read_fields(
        result.img_buffer,
        args.image_width * args.image_height,
        accum_alpha="f4",
        n_contrib="u4",
        ranges="2u4",
    )
    assert len(result.img_buffer) == image_end + 128
    tiles = math.ceil(args.image_width / 16) * math.ceil(args.image_height / 16)
    image["ranges"] = image["ranges"][:tiles].astype(np.int64)
    return SimpleNamespace(**geometry, **offsets, **binning, **image)


def backward_scene(tiny, **options):
    args = tiny.scenes.healthy(**{"count": 40, "width": 37, "height": 21, **options})
    return args._replace(scale_modifier=2.5)
