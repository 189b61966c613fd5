"""Unit tests of gdb_torch.analysis."""
