"""A rasterizer is recognised from the arguments of its call."""

import pytest
import torch

from gdb_torch.splats import calls, profiles
from gdb_torch.tensors import dtypes
from gdb_torch.tensors.array import Array


def array(*shape, dtype="float32"):
    return Array(0, "host", dtypes.named(dtype), shape, torch.empty(shape).stride())


def forward(scales=3, after_covariances=(), flags=2):
    gaussians = [array(7, 3), array(7, 3), array(7, 1), array(7, scales), array(7, 4)]
    camera = [array(1, 4, 4), array(1, 4, 4), 0.5, 0.6, 48, 64]
    rest = [array(0), 0, array(3), *[False] * flags]
    return [array(3), *gaussians, 1.0, array(0), *after_covariances, *camera, *rest]


@pytest.mark.parametrize(
    ("arguments", "profile"),
    [
        (forward(), "inria"),
        (forward(flags=3), "dr_aa"),
        (forward(scales=2), "2dgs"),
        (forward(after_covariances=[array(3, 4, dtype="bool")]), "diff_gauss"),
        (forward(after_covariances=[array(7, 3)]), "unknown"),
        (forward(after_covariances=[array(7, 4), array(7, 1)], flags=4), "unknown"),
    ],
)
def test_a_tuples_length_does_not_identify_a_fork(arguments, profile):
    scope = calls.label("", arguments, profiles.load())
    assert scope.profile == profile
    names = ("means3D", "colors", "opacity", "scales", "rotations")
    assert all(scope.variables[name] is given for name, given in zip(names, arguments[1:]))
    assert (scope.variables["image_width"], scope.variables["degree"]) == (64, 0)
