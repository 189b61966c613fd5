"""The side that runs inside gdb and cuda-gdb: standard library only, Python 3.8 and gdb 12.1."""
