"""Why a compiled library does not load, worked out from the files and without loading them.

`causes.explain` is the way in. It serves both `gdb-torch run` and `gdb-torch doctor`.
"""
