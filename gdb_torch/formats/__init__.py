"""Tensors in files. The readers trust nothing, run nothing, and import neither torch nor gdb."""
