"""A stopped program as diagnosis sees it, and the ways to reach one with no debugger."""
