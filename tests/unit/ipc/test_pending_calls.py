"""The call that launched a kernel is found from the log, and never guessed among several."""

from gdb_torch.ipc.operator_log import Record
from gdb_torch.ipc.pending_calls import PendingCalls

STREAM, TABLE, INDICES, RESULT = 0x7000, 0x1000, 0x2000, 0x3000


class Log:
    """Calls on one stream. Each is a name, a line, its tensors, and whether it has a mark."""

    def __init__(self, reached, *calls):
        self.reached, self.names, self.records = reached, {}, []
        for sequence, (name, line, addresses, is_marked) in enumerate(calls, start=1):
            self.names[sequence] = f"operator\t{name}\t\t"
            words = [0, sequence, sequence, 0, 0, 0, 1, STREAM + is_marked, 0, 0xC0DE, line]
            for address in addresses:
                words += [6, 1, 1, address, 64, 0, 1 << 24]
            self.records.append(Record(self, words))

    def text(self, address, _limit):
        return self.names[address]

    def recent(self):
        return [self.records[::-1]]

    def captured(self):
        return []

    def reached_mark(self, _stream):
        return self.reached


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
    found = pending.launcher_of("at::native::gather_kernel", {TABLE, INDICES, RESULT}, False)
    assert (sequences(found.chain), found.suspects) == ([3], [])


def test_two_lines_that_fit_are_both_listed():
    other_line = ("aten::embedding", 20, [TABLE, INDICES], False)
    pending = PendingCalls(Log(1, *step(), other_line))
    found = pending.launcher_of("at::native::gather_kernel", {TABLE, INDICES}, False)
    assert (found.chain, sequences(found.suspects)) == ([], [1, 3])


def test_a_kernel_that_fits_no_call_blames_none():
    found = PendingCalls(Log(1, *step())).launcher_of("at::native::fill", {0x9000}, False)
    assert (found.chain, sequences(found.suspects)) == ([], [1, 2])
