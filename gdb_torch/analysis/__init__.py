"""Statistics, comparison and pictures of arrays, which are read with `read(space, address, size)`.

This runs in the worker and in the shell's commands. It uses NumPy, and never imports gdb.
"""
