"""Call one of the failing operators: gdb-torch run -- python fail.py in_thread"""

import sys
from pathlib import Path

import torch
from torch.utils.cpp_extension import load

source = str(Path(__file__).with_name("ops.cpp"))
load("errors", [source], extra_cflags=["-g", "-fopenmp"], is_python_module=False)

points = torch.arange(6.0).reshape(2, 3)
getattr(torch.ops.errors, sys.argv[1])(points)
