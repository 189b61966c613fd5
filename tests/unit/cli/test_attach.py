"""The advice that gdb-torch attach gives when the system refuses to let it trace."""

import os

import pytest

from gdb_torch.cli import attach


@pytest.mark.parametrize(("scope", "way"), [(1, "allow_debugger()"), (2, "gdb-torch core")])
def test_each_yama_scope_has_a_way_without_root(scope, way):
    assert way in attach.explain_denial(os.geteuid(), os.geteuid(), scope)
