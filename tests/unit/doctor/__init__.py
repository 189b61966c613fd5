"""Unit tests of gdb_torch.doctor."""
