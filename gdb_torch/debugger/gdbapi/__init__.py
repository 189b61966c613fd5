"""The debugger's Python API made plain: commands, settings, values, caches and output."""
