"""Prints facts about this interpreter's torch as JSON: `describe building|computing`."""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys
import sysconfig
from typing import Any


def for_building() -> dict[str, Any]:
    import setuptools
    import torch
    from torch.utils import cpp_extension

    release = [int(number) for number in re.findall(r"\d+", torch.__version__)[:2]]
    flags = [
        "-std=c++20" if release >= [2, 12] else "-std=c++17",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
    ]
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        flags.append("-DPy_GIL_DISABLED")
    flags += [f"-I{path}" for path in cpp_extension.include_paths()]
    return {
        "version": str(torch.__version__),
        "setuptools": [int(number) for number in setuptools.__version__.split(".")[:2]],
        "cuda_home": cpp_extension.CUDA_HOME,
        "architectures": _architectures(torch),
        "cmake_prefix": torch.utils.cmake_prefix_path,
        "compile_flags": flags,
    }


def _architectures(torch: Any) -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return sorted({"{}{}".format(*torch.cuda.get_device_capability(i)) for i in range(count)})


def for_computing() -> dict[str, Any]:
    """Import torch as a script in the current folder would, and compute with it."""
    sys.path.insert(0, os.getcwd())
    spec = importlib.util.find_spec("torch")
    places = spec and (spec.submodule_search_locations or [str(spec.origin)])
    facts: dict[str, Any] = {
        "python": sys.version.split()[0],
        "folder": next(iter(places), None) if places else None,
    }
    try:
        import torch

        facts.update(version=str(torch.__version__), cuda=torch.version.cuda)
        facts["cxx11_abi"] = bool(torch._C._GLIBCXX_USE_CXX11_ABI)
    except Exception as error:  # A broken torch can raise anything, and that is the answer.
        return {**facts, "import_error": _first_line(error)}
    try:
        facts["architectures"] = _architectures(torch)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        facts["gpu"] = torch.cuda.get_device_name() if device == "cuda" else None
        ones = torch.ones(4, 4, device=device)
        if (ones @ ones).sum().item() != 64:
            raise RuntimeError("a matrix product gave a wrong result")
        facts["computes_on"] = device
    except Exception as error:  # So can one that does not suit the GPU.
        facts["compute_error"] = _first_line(error)
    return facts


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).strip().splitlines()[:1])}"


def main() -> None:
    print(json.dumps(for_building() if sys.argv[1] == "building" else for_computing()))
