"""The example rasterizer's forward and backward passes, on the GPU."""

import torch

from tests.support.any_device.example_backward import ExampleBackwardTests
from tests.support.any_device.example_forward import ExampleForwardTests
from tests.support.example import small_scene


def test_runs_on_the_current_stream(tiny):
    args = small_scene(tiny).to("cuda")
    expected = tiny.rasterize(args).color.cpu()
    late = torch.zeros_like(args.opacity)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(args.opacity)
        assert torch.equal(tiny.rasterize(args._replace(opacity=late)).color.cpu(), expected)


class TestExampleForwardOnGpu(ExampleForwardTests):
    pass


class TestExampleBackwardOnGpu(ExampleBackwardTests):
    pass
