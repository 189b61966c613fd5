"""Ranks under standby agree, through their reports, on which of them failed first."""

from gdb_torch.failures.failure import Failure
from gdb_torch.failures.rank_file import RankFile


def begun(folder, count=3):
    files = [RankFile(str(folder), rank, count, started=1.0) for rank in range(count)]
    for file in files:
        file.begin(job_started=1.0)
    return files


def test_a_lost_peer_waits_for_the_real_failure_whatever_the_clocks_say(tmp_path):
    first, echo, _ = begun(tmp_path)
    first.record_failure(Failure("python", "KeyError", "lost", time=9.0), [], is_final=False)
    lost_peer = Failure("python", "RuntimeError", "Connection closed by peer", time=5.0)
    echo.record_failure(lost_peer, [], is_final=True)
    assert echo.first_being_explained(since=1.0).rank == 0
    assert first.first_being_explained(since=1.0) is None
    first.record_failure(Failure("python", "KeyError", "lost", time=9.0), [], is_final=True)
    assert echo.first_being_explained(since=1.0) is None


def test_the_earliest_failure_stays_unless_the_rank_survives_it(tmp_path):
    (file,) = begun(tmp_path, count=1)
    file.record_failure(Failure("signal", "SIGSEGV", time=2.0), [], is_final=True)
    file.record_failure(Failure("python", "RuntimeError", time=3.0), [], is_final=True)
    file.record_end(1, [])
    assert (file.own().state, file.own().failure.type) == ("failed", "SIGSEGV")
    file.record_end(0, [])
    assert (file.own().state, file.own().failure) == ("exited", None)
