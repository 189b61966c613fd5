"""`pytest --gdb-torch`. pytest loads this module in every run, so it imports the rest on demand.

The controller has a worker of pytest-xdist's run the tests, and reports a test that ends it. The
runner is in each process that runs tests.
"""

from __future__ import annotations

import os
from typing import Any, Iterator

import pytest

from . import options

_RUNNER = "gdb-torch-runner"
_LEAST_PYTEST = 8


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add(parser)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Iterator[None]:
    """This comes before the output is captured, and before a conftest.py can start CUDA."""
    given = early_config.known_args_namespace
    if options.FLAG in args:  # It must not take the path that follows for its value.
        args[:] = [f"{word}=" if word == options.FLAG else word for word in args]
        vars(given).update(vars(parser.parse_known_args(args)))
    is_worker = options.FOLDER in os.environ
    if given.gdb_torch is not None and (is_worker or not options.has_workers(given)):
        _start_runner(early_config, given)
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Iterator[None]:
    """This comes before pytest-xdist reads its own options."""
    given = config.option
    options.chosen_checks(given)  # A bad one would be ignored, or a worker would die of it.
    if given.gdb_torch is not None and not config.pluginmanager.has_plugin(_RUNNER):
        if options.has_workers(given) and not hasattr(config, "workerinput"):
            _require_recent_pytest()
            from .controller import Controller

            config.pluginmanager.register(Controller(config), "gdb-torch-controller")
        else:
            _start_runner(config, given)
    yield


def _start_runner(config: pytest.Config, given: Any) -> None:
    if given.help or given.version:
        return
    _require_recent_pytest()
    from .runner import Runner

    config.pluginmanager.register(Runner(config, given), _RUNNER)


def _require_recent_pytest() -> None:
    if getattr(pytest, "version_tuple", (0,)) < (_LEAST_PYTEST,):
        raise pytest.UsageError(f"{options.FLAG} needs pytest {_LEAST_PYTEST} or newer")
