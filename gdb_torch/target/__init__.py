"""Code that runs in the debugged program's Python, which may be old and lack gdb-torch."""
