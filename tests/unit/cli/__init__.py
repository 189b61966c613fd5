"""Unit tests of gdb_torch.cli."""
