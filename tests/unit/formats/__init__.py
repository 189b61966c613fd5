"""Unit tests of gdb_torch.formats."""
