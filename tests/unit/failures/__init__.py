"""Unit tests of gdb_torch.failures."""
