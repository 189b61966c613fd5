"""The example rasterizer's backward pass, on the CPU."""

import pytest

from tests.support.any_device.example_backward import ExampleBackwardTests
from tests.support.example import backward_scene


def test_the_camera_is_a_constant(tiny):
    args = backward_scene(tiny)
    args.means3D.requires_grad_()
    image = tiny.render(args)
    args.campos.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        image.sum().backward()
    args.campos.requires_grad_()
    with pytest.raises(ValueError, match="not differentiable in campos"):
        tiny.render(args)


class TestExampleBackwardOnCpu(ExampleBackwardTests):
    pass
