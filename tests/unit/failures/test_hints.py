"""Misleading error messages get a hint about their usual cause."""

import pytest

from gdb_torch.failures import hints


@pytest.mark.parametrize(
    ("message", "hint"),
    [
        ("CUDA out of memory. Tried to allocate 131071.62 GiB", "another GPU"),
        ("CUDA out of memory. Tried to allocate more than 1EB memory.", "another GPU"),
        ("numel: integer multiplication overflow", "huge splats"),
        ("CUDA error: invalid configuration argument", "no Gaussians are left"),
        ("invalid gradient at index 2 - got [0, 0, 3] but expected", "no Gaussians are left"),
        ("expected scalar type Float but found BFloat16", "autocast"),
        ("CUDA error: an illegal memory access was encountered", "an earlier kernel"),
        ("cannot import name '_initExtension' from 'torch._C'", "source folder"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error", "/dev/shm"),
    ],
)
def test_misleading_messages(message, hint):
    (found,) = hints.for_message(message, "exception")
    assert hint in found
