"""Has the agent hear each graph that Inductor has compiled, and not the compiler's own calls."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Iterator

from ..failures import calls
from ..system import import_hooks, log
from .methods import log_method
from .operator_log import signature

_HOMES_OF_COMPILED_GRAPHS = ("torch._inductor.output_code", "torch._inductor.codecache")
# Where each back end is called, and where Inductor is for a backward pass, which may come later.
_COMPILERS = {
    "torch._dynamo.output_graph": "OutputGraph.call_user_compiler",
    "torch._inductor.compile_fx": "fx_codegen_and_compile",
}

_thread = threading.local()


@functools.lru_cache(maxsize=None)  # It is done once.
def log_graphs(library: ctypes.PyDLL, torch: Any) -> None:
    for name in _HOMES_OF_COMPILED_GRAPHS:
        import_hooks.when_imported(name, functools.partial(_log_compiled_code, library))
    for name, path in _COMPILERS.items():
        import_hooks.when_imported(name, functools.partial(_leave_out_compiler, torch, path))


@contextmanager
def uncompiled() -> Iterator[None]:
    """torch.compile would take the functions that are called in this block for the program's."""
    set_compiler = getattr(sys.modules.get("torch._C._dynamo.eval_frame"), "set_eval_frame", None)
    if set_compiler is None or "torch._dynamo" not in sys.modules:
        yield
        return
    before = set_compiler(None)
    try:
        yield
    finally:
        set_compiler(before)


@functools.lru_cache(maxsize=None)
def _file_of(key: str) -> str:
    """That of the Python code which Inductor has generated, and which names the kernels."""
    with log.expected(KeyError, AttributeError, TypeError):
        return str(sys.modules["torch._inductor.codecache"].get_path(key, "py")[2])
    return ""


def _log_compiled_code(library: ctypes.PyDLL, module: ModuleType) -> None:
    """Inductor's kernels for the CPU are no logged calls, so each graph counts as one."""

    def describe(graph: Any) -> tuple[bytes, int]:
        inputs = "changed_inputs" if getattr(graph, "mutated_inputs", True) else "inputs"
        key = getattr(graph, "cache_key", None)
        return signature(calls.SCOPE, "compiled code", [inputs], _file_of(key) if key else ""), 0

    holder = getattr(module, "CompiledFxGraph", None)
    if holder and holder.__module__ == module.__name__:
        log_method(library, holder, "__call__", describe)


def _leave_out_compiler(torch: Any, path: str, module: ModuleType) -> None:
    """Its calls are not the program's. It calls `item()` on constants, and one may well be NaN."""
    *outer, name = path.split(".")
    with log.expected(AttributeError):
        holder = functools.reduce(getattr, outer, module)
        compiler = getattr(holder, name)

        @functools.wraps(compiler)
        def compile_unheard(*arguments: Any, **keywords: Any) -> Any:
            was_compiling, _thread.is_compiling = getattr(_thread, "is_compiling", False), True
            torch.autograd._enable_record_function(False)
            try:
                return compiler(*arguments, **keywords)
            finally:
                _thread.is_compiling = was_compiling
                torch.autograd._enable_record_function(not was_compiling)

        setattr(holder, name, compile_unheard)
