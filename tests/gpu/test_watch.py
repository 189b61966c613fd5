"""The watch, on the GPU."""

from tests.support.any_device.late_watch import LateWatchTests
from tests.support.any_device.watch import WatchTests


class TestWatchOnGpu(WatchTests, LateWatchTests):
    pass
