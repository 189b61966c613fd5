"""Tests that need no debugger and no compiler. `make check` runs them."""
