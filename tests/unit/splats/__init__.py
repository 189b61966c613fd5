"""Unit tests of gdb_torch.splats."""
