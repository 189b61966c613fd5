"""Tests of gdb_torch/tensors."""
