"""Other libraries' tensors. A new module here that lists its `ADAPTERS` is found by itself."""

from __future__ import annotations

import importlib
import pkgutil

import gdb

from .adapter import Adapter


def _find_adapters() -> list[Adapter]:
    names = [entry.name for entry in pkgutil.iter_modules(__path__)]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return [adapter for module in modules for adapter in getattr(module, "ADAPTERS", [])]


ALL = _find_adapters()


def for_type(kind: gdb.Type) -> Adapter | None:
    """The adapter that reads values of this type, if there is one."""
    return next((adapter for adapter in ALL if adapter.accepts(kind)), None)
