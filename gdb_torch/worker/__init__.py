"""The process that runs NumPy and pystack for the debugger, whose own Python has neither."""
