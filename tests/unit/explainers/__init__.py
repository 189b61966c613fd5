"""Unit tests of gdb_torch.explainers."""
