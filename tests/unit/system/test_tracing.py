"""The advice for a system that refuses to let a debugger trace."""

import pytest

from gdb_torch.system.tracing import Rights

ROOT, USER = 0, 1000
RUN, CAPABILITY = "gdb-torch run", "--cap-add=SYS_PTRACE"


@pytest.mark.parametrize(
    ("rights", "owner", "right", "wrong"),
    [
        (Rights(USER, False, 1), USER, ["allow_debugger()", RUN, "sudo"], [CAPABILITY]),
        (Rights(ROOT, False, 1), ROOT, [CAPABILITY, RUN], ["sudo", "ithout root"]),
        (Rights(ROOT, False, 0), USER, [CAPABILITY, "as that user"], ["sudo"]),
        (Rights(ROOT, False, 1), USER, [CAPABILITY], ["as that user"]),
        (Rights(USER, False, 2), USER, ["sudo", "gdb-torch core"], [RUN, "allow_debugger"]),
        (Rights(USER, False, 2), ROOT, ["sudo"], [RUN, "as that user"]),
        (Rights(ROOT, False, 2), ROOT, [CAPABILITY], [RUN, "sudo"]),
        (Rights(ROOT, True, 3), USER, ["even by root", "gdb-torch core"], [RUN, CAPABILITY]),
        (Rights(ROOT, True, 1), USER, ["security module"], ["Yama", CAPABILITY]),
    ],
)
def test_the_advice_is_a_way_that_works(rights, owner, right, wrong):
    advice = rights.explain_denial(owner, is_dumpable=True)
    assert [words for words in right + wrong if words in advice] == right


def test_only_the_higher_scopes_keep_a_debugger_from_starting_a_program():
    assert [bool(Rights(ROOT, False, scope).ban()) for scope in range(4)] == [0, 0, 1, 1]
    assert [bool(Rights(ROOT, True, scope).ban()) for scope in range(4)] == [0, 0, 0, 1]
