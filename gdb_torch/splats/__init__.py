"""Gaussian-splatting rasterizers: their profiles, and the rules that check a call. No gdb."""
