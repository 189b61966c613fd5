"""Unit tests of gdb_torch.system."""
