"""The example rasterizer's forward pass, on the CPU."""

import numpy as np
import pytest

from tests.support.any_device.example_forward import ExampleForwardTests
from tests.support.example import small_scene


def test_prefiltered_rejects_a_gaussian_behind_the_camera(tiny):
    args = small_scene(tiny)._replace(prefiltered=True)
    assert tiny.rasterize(args).num_rendered > 0
    args.means3D[5, 2] = -100
    with pytest.raises(RuntimeError, match="behind the near plane"):
        tiny.rasterize(args)


def test_broken_scene_has_its_documented_faults(tiny):
    args = tiny.scenes.broken()
    covariances = args.cov3D_precomp[:, [0, 1, 2, 1, 3, 4, 2, 4, 5]].view(-1, 3, 3)
    eigenvalues = np.linalg.eigvalsh(covariances.numpy())
    assert (eigenvalues[:, 0] <= 0).sum() == 36
    assert (eigenvalues[:, 0] < -eigenvalues[:, 2]).sum() == 36
    assert (eigenvalues[:, 2] > 0).all()
    assert args.means3D.isnan().any(1).sum() == 3


class TestExampleForwardOnCpu(ExampleForwardTests):
    pass
