"""Takes a call's context from torch, and gives it back for a replay."""

from __future__ import annotations

import functools
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, Iterator

import torch

from ..errors import first_line
from ..formats.call_context import SETTINGS, Context, Setting
from ..system import log

# What torch raises for a switch that its release lacks, or that was set in two ways at once.
_REFUSALS = (AttributeError, AssertionError, RuntimeError)


def capture(random_states: dict[str, bytes]) -> Context:
    """The context of the call that this thread has just made.

    `random_states` has each generator's state before the call, by its device.
    """
    context = Context()
    for name, setting in SETTINGS.items():
        with log.expected(*_REFUSALS):
            if (value := _get(setting)) in setting.choices:
                context.settings[name] = value
    for kind in ("cpu", "cuda"):
        if dtype := _autocast_dtype(kind):
            context.autocast[kind] = _name_of(dtype)
    if torch.is_inference_mode_enabled():
        context.grad_mode = "inference_mode"
    elif not torch.is_grad_enabled():
        context.grad_mode = "no_grad"
    for device, before in random_states.items():
        if _random_state_of(device) != before:
            context.random_states[device] = before
    return context


def random_states(devices: set[str]) -> dict[str, bytes]:
    """Those of the generators of these devices, and that of the host's."""
    return {device: _random_state_of(device) for device in {"cpu", *devices}}


def _random_state_of(device: str) -> bytes:
    state = torch.get_rng_state() if device == "cpu" else torch.cuda.get_rng_state(device)
    return bytes(state.tolist())


def restore_settings(context: Context, say: Callable[[str], None]) -> None:
    """They stay so for the rest of the process."""
    for name, value in context.settings.items():
        if value != SETTINGS[name].default:
            with _trying(f"{name}={value}", say):
                _set(SETTINGS[name], value)


@contextmanager
def entered(context: Context, say: Callable[[str], None]) -> Iterator[None]:
    """Restores autocast and the random state. The grad mode is left to the caller."""
    with ExitStack() as stack:
        for kind, dtype in context.autocast.items():
            with _trying(f"autocast on {kind}", say):
                stack.enter_context(torch.autocast(kind, getattr(torch, dtype)))
        for device, content in context.random_states.items():
            state = torch.tensor(list(content), dtype=torch.uint8)
            with _trying(f"the random state of {device}", say):
                if device == "cpu":
                    torch.set_rng_state(state)
                else:
                    torch.cuda.init()
                    torch.cuda.set_rng_state(state)  # A replay is on the current GPU.
        yield


@contextmanager
def _trying(what: str, say: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except _REFUSALS as error:
        say(f"warning: the call had {what}, which cannot be restored here: {first_line(error)}")


def _find(path: str) -> Any:
    return functools.reduce(getattr, path.split("."), torch)


def _name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def _get(setting: Setting) -> Any:
    value = _find(setting.getter)() if setting.setter else _find(setting.getter)
    return _name_of(value) if setting.is_dtype else value


def _set(setting: Setting, value: Any) -> None:
    if setting.setter:
        _find(setting.setter)(getattr(torch, value) if setting.is_dtype else value)
        return
    holder, _, name = setting.getter.rpartition(".")
    _find(setting.getter)  # Assigning to a name that this release lacks would seem to work.
    setattr(_find(holder), name, value)


def _autocast_dtype(kind: str) -> Any:
    """It is None where autocast is off."""
    if hasattr(torch, "get_autocast_dtype"):  # From release 2.4.
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    if kind == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
