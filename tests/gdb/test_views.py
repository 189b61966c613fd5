"""CuTe's tensors and mdspan, in host code."""

import pytest

from tests.support.debugger import Debugger
from tests.support.processes import succeed
from tests.support.views import ViewTests, as_they_index_themselves, program


@pytest.fixture(scope="module")
def views():
    with Debugger(program()) as gdb:
        for command in ("break stop_here", "run", "up", "set may-call-functions off"):
            gdb(command)
        yield gdb, as_they_index_themselves(succeed(program()))


class TestOnTheHost(ViewTests):
    pass
