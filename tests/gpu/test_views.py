"""CuTe's tensors and mdspan in a kernel: in global memory, in shared memory and in registers."""

import pytest

from gdb_torch.system import debuggers
from tests.support.debugger import Debugger
from tests.support.processes import succeed
from tests.support.views import ViewTests, as_they_index_themselves, program


@pytest.fixture(scope="module")
def views():
    command = [program("-G", "-arch=native"), "in a kernel"]
    with Debugger("--args", *command, debugger=debuggers.choose(None)) as gdb:
        for each in ("break stop_here", "run", "up"):
            gdb(each)
        yield gdb, as_they_index_themselves(succeed(*command))


class TestInAKernel(ViewTests):
    pass
