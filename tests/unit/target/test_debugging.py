"""The Python calls for a debugger do nothing when there is none."""

import gdb_torch


def test_with_no_debugger_the_calls_are_harmless():
    assert gdb_torch.breakpoint() is None and not gdb_torch.is_debugged()
    assert gdb_torch.wait_for_debugger(timeout=0.1) is False
