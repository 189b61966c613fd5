"""The debugged program of most tests. It runs one snippet after another, stopping in between."""

import ctypes
import json
import sys
import traceback
import warnings
from pathlib import Path

import torch

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
probe = ctypes.CDLL(sys.argv[2])
sys.path[1:1] = sys.argv[3:]


def call(function, *things):
    addresses = [thing._cdata if isinstance(thing, torch.Tensor) else thing for thing in things]
    getattr(probe, function)((ctypes.c_void_p * len(things))(*addresses), len(things))


def show(*tensors):
    call("show", *tensors)


def record(value):
    """Keep a value for the test, which reads it with `Session.recorded`."""
    (folder / "recorded.json").write_text(json.dumps(value))


while True:
    (folder / "idle").touch()
    probe.stop_here()
    (folder / "idle").unlink()
    try:
        exec((folder / "snippet.py").read_text(), dict(globals()))
    except Exception:
        (folder / "failure").write_text(traceback.format_exc())
