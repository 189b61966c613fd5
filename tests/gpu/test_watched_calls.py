"""A watch by name, on the GPU."""

import os

import pytest

from tests.support.any_device.watched_calls import WatchedCallsTests, watch_cases
from tests.support.standing_by import stand_by


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return watch_cases("cuda", tmp_path_factory.mktemp("calls"))


class TestOnGpu(WatchedCallsTests):
    pass


def test_a_driver_that_loads_no_ptx_is_no_all_clear(tmp_path):
    script = "import torch; torch.zeros(2, device='cuda') / 0"
    env = {**os.environ, "CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    finished = stand_by("--watch=aten::div", script=script, cwd=tmp_path, env=env)
    assert finished.returncode == 2 and "--watch could not run" in finished.stdout
    assert "found no bad one" not in finished.stdout
