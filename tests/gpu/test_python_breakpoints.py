"""Breakpoints in the user's terms, in cuda-gdb."""

import pytest

from gdb_torch.system import debuggers
from tests.support.any_device.breakpoints import BreakpointTests, run_parts


@pytest.fixture(scope="module")
def parts(rasterizer):
    return run_parts(debuggers.choose(None), "cuda", rasterizer)


class TestBreakpoints(BreakpointTests):
    pass
