"""Unit tests of gdb_torch.target."""
