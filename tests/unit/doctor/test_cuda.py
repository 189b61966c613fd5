"""The doctor's verdict on the CUDA versions of the toolkit, torch and the driver."""

import pytest

from gdb_torch.doctor import cuda


@pytest.mark.parametrize(
    ("toolkit", "torch", "driver", "status"),
    [
        ("12.4", "12.1", "13.0", "ok"),
        ("13.0", "12.8", "13.0", "error"),
        ("13.0", "13.0", "12.8", "error"),
        (None, "12.8", "12.8", "warning"),
    ],
)
def test_cuda_versions(toolkit, torch, driver, status):
    assert cuda.compare(toolkit, torch, driver)[0] == status
