"""The call that launched a kernel is found from the log, and never guessed among several."""

import struct
from typing import NamedTuple

from gdb_torch.agent.operator_log import Record
from gdb_torch.agent.pending_calls import BY_BUFFERS, PendingCalls

STREAM, TABLE, INDICES, RESULT = 0x7000, 0x1000, 0x2000, 0x3000
SIDE_STREAM, BUFFER = 0x7008, 0x4000


class Logged(NamedTuple):
    name: str
    line: int
    tensors: list  # Each is an address, or an address and its storage's number.
    is_marked: bool
    caller: int = 0
    stream: int = STREAM


class Log:
    """Calls in order, each with the fields of `Logged`. `reached` has each stream's last mark."""

    def __init__(self, reached, *calls):
        self.reached = reached if isinstance(reached, dict) else {STREAM: reached}
        self.names, self.records = {}, []
        for sequence, call in enumerate((Logged(*each) for each in calls), start=1):
            self.names[sequence] = f"operator\t{call.name}\t\t"
            stream = call.stream + call.is_marked
            words = [0, sequence, sequence, 0, 0, 0, 1, stream, call.caller, 0xC0DE, call.line]
            for tensor in call.tensors:
                address, storage = tensor if isinstance(tensor, tuple) else (tensor, 1)
                words += [6, 1, storage, address, 64, 0, 1 << 24]
            self.records.append(Record(self, struct.pack(f"<{len(words)}Q", *words)))

    def text(self, address, _limit):
        return self.names[address]

    def recent(self):
        return [self.records[::-1]]

    def captured(self):
        return []

    def reached_mark(self, stream):
        return self.reached[stream]


def sequences(records):
    return [each.header.sequence for each in records]


def step(is_marked=True):
    return [
        ("aten::embedding", 10, [TABLE, INDICES], is_marked),
        ("aten::mul", 11, [RESULT], False),
    ]


def test_only_the_calls_between_two_marks_are_suspects():
    pending = PendingCalls(Log(3, *step(), *step(), *step()))
    assert sequences(pending.suspects()) == [3, 4]


def test_the_kernels_parameters_pick_the_call_and_not_a_later_user_of_its_result():
    pending = PendingCalls(Log(3, *step(), *step(), *step()))
    found = pending.launcher_of("at::native::gather_kernel", {TABLE, INDICES, RESULT}, None)
    assert (sequences(found.chain), found.suspects) == ([3], [])


def test_two_lines_that_fit_are_both_listed():
    other_line = ("aten::embedding", 20, [TABLE, INDICES], False)
    pending = PendingCalls(Log(1, *step(), other_line))
    found = pending.launcher_of("at::native::gather_kernel", {TABLE, INDICES}, None)
    assert (found.chain, sequences(found.suspects)) == ([], [1, 3])


def test_a_kernel_that_fits_no_call_blames_none():
    found = PendingCalls(Log(1, *step())).launcher_of("at::native::fill", {0x9000}, None)
    assert (found.chain, sequences(found.suspects)) == ([], [1, 2])


def test_a_kernel_that_has_only_a_buffer_belongs_to_the_call_that_made_it():
    log = Log(
        1,
        ("ext::project", 10, [TABLE], True),
        ("ext::sort", 11, [TABLE, INDICES], False),
        ("aten::resize_", 11, [BUFFER], False, 2),
    )
    found = PendingCalls(log).launcher_of("find_ranges", {1000, BUFFER + 32}, None)
    assert (sequences(found.chain), found.how) == ([2], BY_BUFFERS)


def test_the_last_call_of_an_idle_stream_is_not_trusted_once_its_memory_is_in_use_again():
    def certain(reached):
        log = Log(
            {SIDE_STREAM: 1, STREAM: reached},
            ("aten::embedding", 10, [TABLE, INDICES], True, 0, SIDE_STREAM),
            ("aten::mul", 11, [RESULT], True),
            ("aten::add", 12, [(INDICES, 2)], True),
        )
        candidates = PendingCalls(log).candidates()
        return sequences(each.chain[-1] for each in candidates if each.is_certain)

    assert (certain(reached=2), certain(reached=3)) == ([1, 2], [3])


def test_a_call_is_doubted_if_another_between_the_same_marks_reuses_its_memory():
    log = Log(
        1,
        ("aten::index", 10, [TABLE, RESULT], True),
        ("aten::index_select", 10, [TABLE, INDICES], False),
        ("aten::add", 10, [(RESULT + 32, 2)], False),
    )
    assert [each.is_disturbed for each in PendingCalls(log).candidates()] == [True, False, True]
