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


@pytest.mark.parametrize(
    "headline",
    [
        "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [::1]:10895",
        "RuntimeError: [../gloo/transport/tcp/pair.cc:589] Read error [::1]:25: Connection reset "
        "by peer",
        "gloo::IoException: Timed out waiting 1800000ms for recv operation to complete",
        "DistNetworkError: Connection reset by peer",
        "c10::DistNetworkError: failed to recv, got 0 bytes",
        "DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed.",
        "DistBackendError: [1] is setting up NCCL communicator and retrieving ncclUniqueId from "
        "[0], but store->get('0') got error: Connection reset by peer",
        "c10::DistBackendError: [PG 1 Rank 6] Process group watchdog thread terminated with "
        "exception: [Rank 6] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=199",
        "DistBackendError: NCCL error in: NCCLUtils.hpp:268, remote process exited or there was a "
        "network error",
    ],
)
def test_the_words_of_a_lost_peer(headline):
    assert hints.is_echo(headline)


@pytest.mark.parametrize(
    "headline",
    [
        "ConnectionResetError: 104, Connection reset by peer",
        "BrokenPipeError: 32, Broken pipe",
        "RuntimeError: Failed to send the metrics",
        "RuntimeError: the download failed: Connection reset by peer",
        "c10::DistBackendError: Process group watchdog thread terminated with exception: CUDA "
        "error: an illegal memory access was encountered",
    ],
)
def test_words_that_only_sound_like_it(headline):
    assert not hints.is_echo(headline)


@pytest.mark.parametrize(
    ("message", "unchecked"),
    [
        ("DataLoader worker (pid 7) is killed by signal: Segmentation fault", "memory"),
        ("DataLoader worker (pid 7) is killed by signal: Killed", "it ran out"),
        ("expected scalar type Float but found Double", "autocast"),
        ("ValueError: bytes free: 0", "heap"),
    ],
)
def test_a_hint_names_no_cause_that_the_message_does_not_suggest(message, unchecked):
    assert unchecked not in " ".join(hints.for_message(message, "python"))
