"""gdb-torch: tensors and Gaussian splats in gdb and cuda-gdb.

This module is imported inside the debugger too, so it stays free of heavy imports.
"""

__version__ = "0.1.0"
