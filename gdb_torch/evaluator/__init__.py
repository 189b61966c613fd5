"""The process that evaluates Python for the debugger, on copies of the stop's values."""
