"""Unit tests of gdb_torch.linking."""
