"""Screens each call of a rasterizer, and hands a suspicious one to `on_suspicion`."""

from __future__ import annotations

import functools
import inspect
import threading
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from ..formats.snapshot import Snapshot
from ..splats import profiles
from . import screening
from .bridge import Bridge
from .patching import ENGINE
from .recognising import Recogniser
from .tapping import Named, Taps


@dataclass
class Call:
    number: int
    backward: bool
    profile: str
    named: dict[str, Any]
    is_positional: bool = True
    results: dict[str, Any] = field(default_factory=dict)

    def snapshot(self, bridge: Bridge) -> Snapshot:
        bad = {
            n: t
            for n, t in self.results.items()
            if not all(v.isfinite().all() for v in screening.floats([t]))
        }
        arguments = {name: bridge.describe(value) for name, value in self.named.items()}
        kept = {name: value for name, value in arguments.items() if value is not None}
        results: dict[str, Any] = {name: bridge.describe(tensor) for name, tensor in bad.items()}
        is_whole = self.is_positional and len(kept) == len(arguments)
        return Snapshot(self.profile, kept, is_whole, self.backward, self.number, results)


class Guard:
    """`on_suspicion` takes the call, and what about it is in doubt: inputs, outputs or an error."""

    def __init__(self, on_suspicion: Callable[[Call, str], None]) -> None:
        self._on_suspicion = on_suspicion
        self._known = profiles.load()
        self._recogniser = Recogniser(self._known)
        self._lock = threading.Lock()
        self._pending: list[tuple[Call, screening.Screen, list[int]]] = []
        self._passes = 0  # Of the autograd engine, that are under way.
        self.counts = [0, 0]  # Forward, backward.

    def wrap(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        if name == ENGINE:
            return functools.wraps(function)(lambda *a, **k: self._engine(function, a, k))
        if name == "rasterization":
            listed = inspect.signature(function).parameters.values()
            known = {p.name: None if p.default is p.empty else p.default for p in listed}
            return functools.wraps(function)(lambda *a, **k: self._gsplat(function, known, a, k))
        guarded = self._backward if name.endswith("backward") else self._forward
        return functools.wraps(function)(lambda *a, **k: guarded(function, a, k))

    def _begin(self, backward: bool, profile: str, named: dict[str, Any]) -> Call:
        with self._lock:
            self.counts[backward] += 1
            return Call(self.counts[backward], backward, profile, named)

    def _forward(self, function: Any, arguments: tuple[Any, ...], more: Any) -> Any:
        if more or _is_capturing():
            return function(*arguments, **more)
        # The device waits for all that comes before the call, so it is given its work first.
        screen = screening.for_non_finite(arguments)
        labelled, is_odd = self._recogniser.forward(arguments)
        if labelled is None:
            screen.is_bad()
            return function(*arguments)
        profile, names = labelled
        call = self._begin(False, profile, dict(zip(names, arguments)))
        self._judge_inputs(call, screen, call.named.get("cov3D_precomp"), is_odd)
        if is_odd:  # It is a fork's own way, or the user has seen it and gone on.
            self._recogniser.excuse(arguments)
        results = self._run(call, function, arguments, {})
        names = ["the_image" if n == 1 else f"output_{n}" for n in range(len(results))]
        self._defer(call, dict(zip(names, results)))
        return results

    def _backward(self, function: Any, arguments: tuple[Any, ...], more: Any) -> Any:
        """Its inputs were screened going forward, and its results show the rest."""
        labelled = None if more or _is_capturing() else self._recogniser.label(arguments)
        if labelled is None:
            return function(*arguments, **more)
        profile, names = labelled
        call = self._begin(True, profile, dict(zip(names, arguments)))
        results = self._run(call, function, arguments, {})
        names = self._known[profile].results
        if len(names) != len(results):
            names = [f"gradient_{n}" for n in range(len(results))]
        self._defer(call, dict(zip(names, results)), call.named.get("dL_dout_color"))
        return results

    def _gsplat(self, function: Any, parameters: dict[str, Any], arguments: Any, more: Any) -> Any:
        """`parameters` has the default of each, in order."""
        if _is_capturing() or len(arguments) > len(parameters):
            return function(*arguments, **more)
        screen = screening.for_non_finite((*arguments, *more.values()))
        leading, more = dict(zip(parameters, arguments)), dict(more)
        given = {**parameters, **leading, **more}
        call = self._begin(False, "gsplat", _gsplat_names(given, self._known["gsplat"]))
        call.is_positional = False

        def passed_back(incoming: Named, gradients: Named) -> None:
            back = self._begin(True, "gsplat", {**call.named, **incoming})
            back.is_positional = False
            self._defer(back, gradients, *incoming.values())

        taps = Taps(given, passed_back)
        for name, tensor in taps.inputs.items():
            (more if name in more else leading)[name] = tensor
        self._judge_inputs(call, screen, call.named.get("covars"))
        results = self._run(call, function, leading.values(), more)
        taps.add_outputs(results)
        self._defer(call, {"the_image": results[0], "the_alphas": results[1]})
        return results

    def _run(self, call: Call, function: Any, arguments: Any, more: Any) -> Any:
        try:
            return function(*arguments, **more)
        except RuntimeError:
            self._on_suspicion(call, "error")
            raise

    def _engine(self, function: Any, arguments: Any, more: Any) -> Any:
        with self._lock:
            self._passes += 1
        try:
            results = function(*arguments, **more)
        finally:
            with self._lock:
                self._passes -= 1
        if not _is_capturing():
            self.flush()
        return results

    def _judge_inputs(
        self, call: Call, screen: screening.Screen, covariances: Any, is_odd: bool = False
    ) -> None:
        second = screening.for_indefinite(covariances)
        if self._pending:
            self.flush()
        if screen.is_bad() | bool(second and second.is_bad()) or is_odd:
            self._on_suspicion(call, "inputs")

    def _defer(self, call: Call, results: dict[str, Any], *more: Any) -> None:
        """Outputs are judged at the next wait for the device, and gradients as their pass ends.

        Waiting in autograd's own thread would put the calling one to sleep, and it wakes slowly.
        """
        if any(earlier.backward for earlier, *_ in self._pending):  # Each holds much memory.
            self.flush()
        call.results = {
            name: tensor.detach()  # Autograd would copy a gradient that someone else holds.
            for name, tensor in results.items()
            if isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
        }
        screen = screening.for_non_finite([*call.results.values(), *more])
        with self._lock:
            self._pending.append((call, screen, _versions(call)))
        if not (self._passes if call.backward else screen.is_on_device):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
        while pending:  # Each is freed before the wait for the next, while the device is busy.
            call, screen, versions = pending.pop(0)
            if screen.is_bad():
                doubt = "gradients" if call.backward else "outputs"
                self._on_suspicion(call, doubt + ", since changed" * (versions != _versions(call)))


def _versions(call: Call) -> list[int]:
    tensors = screening.floats([*call.named.values(), *call.results.values()])
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _is_capturing() -> bool:
    """Waiting for the device would spoil a CUDA graph."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _gsplat_names(arguments: dict[str, Any], profile: profiles.Profile) -> dict[str, Any]:
    """Its covariances are packed, and its words numbered, as the C++ side has them."""
    words, modes = profile.conventions["words"], profile.conventions.get("modes", {})
    named = {
        name: modes.get(name, words).get(value) if type(value) is str else value
        for name, value in arguments.items()
        if value is not None
    }
    if "covars" in named:
        named["covars"] = named["covars"].detach().flatten(-2)[..., [0, 1, 2, 4, 5, 8]]
    return named
