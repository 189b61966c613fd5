"""The watch's quick screens, on the CPU."""

from tests.support.any_device.screening import ScreeningTests


class TestScreeningOnCpu(ScreeningTests):
    pass
