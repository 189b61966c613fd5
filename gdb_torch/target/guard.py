"""Screens each call of a rasterizer, and hands a suspicious one to `on_suspicion`."""

from __future__ import annotations

import functools
import inspect
import threading
from dataclasses import dataclass, field
from typing import Any, Callable

import torch

from ..formats.snapshot import Snapshot
from ..splats import calls, profiles
from . import screening
from .bridge import Bridge
from .patching import ENGINE

_GSPLAT_INPUTS = ("means", "quats", "scales", "opacities", "colors", "covars")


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
        self._labels: dict[Any, tuple[str, list[str]] | None] = {}
        self._lock = threading.Lock()
        self._pending: list[tuple[Call, Any, list[int]]] = []
        self._passes = 0  # Of the autograd engine, that are under way.
        self._excused: set[Any] = set()
        self.counts = [0, 0]  # Forward, backward.

    def wrap(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        if name == ENGINE:
            return functools.wraps(function)(lambda *a, **k: self._engine(function, a, k))
        if name == "rasterization":
            signature = inspect.signature(function)
            return functools.wraps(function)(
                lambda *a, **k: self._gsplat(function, signature.bind(*a, **k))
            )
        backward = name.endswith("backward")
        return functools.wraps(function)(lambda *a, **k: self._inria(function, backward, a, k))

    def _begin(self, backward: bool, profile: str, named: dict[str, Any]) -> Call:
        with self._lock:
            self.counts[backward] += 1
            return Call(self.counts[backward], backward, profile, named)

    def _label(self, arguments: tuple[Any, ...]) -> tuple[str, list[str]] | None:
        """The same function has the same arguments each time, once its shapes have told which."""
        key = tuple(
            (a.shape[1:], a.dtype, not a.numel()) if isinstance(a, torch.Tensor) else type(a)
            for a in arguments
        )
        if key not in self._labels:
            bridge = Bridge()
            described: list[Any] = [bridge.describe(argument) for argument in arguments]
            scope = calls.label("", described, self._known)
            if len(self._labels) > 256:
                self._labels.clear()
            self._labels[key] = (scope.profile, list(scope.variables)) if scope else None
        return self._labels[key]

    def _inria(self, function: Any, backward: bool, arguments: tuple[Any, ...], more: Any) -> Any:
        if more or _is_capturing():
            return function(*arguments, **more)
        # Backward, its inputs were screened going forward, and its results show the rest.
        measured = None if backward else screening.measure(arguments)
        labelled = self._label(arguments)
        if labelled is None:
            return function(*arguments)
        profile, names = labelled
        call = self._begin(backward, profile, dict(zip(names, arguments)))
        if backward:
            results = self._run(call, function, arguments, {})
            names = self._known[profile].results
            if len(names) != len(results):
                names = [f"gradient_{n}" for n in range(len(results))]
            self._defer(call, dict(zip(names, results)), call.named.get("dL_dout_color"))
            return results
        if screening.is_misshapen(call.named) and (form := _form(arguments)) not in self._excused:
            self.flush()
            self._on_suspicion(call, "inputs")
            self._excused.add(form)  # It is a fork's own way, or the user has seen it and gone on.
        else:
            covariances = call.named.get("cov3D_precomp")
            self._judge_inputs(call, screening.with_definiteness(measured, covariances))
        results = self._run(call, function, arguments, {})
        names = ["the_image" if n == 1 else f"output_{n}" for n in range(len(results))]
        self._defer(call, dict(zip(names, results)))
        return results

    def _gsplat(self, function: Any, bound: inspect.BoundArguments) -> Any:
        if _is_capturing():
            return function(*bound.args, **bound.kwargs)
        bound.apply_defaults()
        call = self._begin(False, "gsplat", _gsplat_names(bound.arguments, self._known["gsplat"]))
        call.is_positional = False
        measured = screening.measure(call.named.values())
        self._judge_inputs(call, screening.with_definiteness(measured, call.named.get("covars")))
        given = bound.arguments
        tapped = [n for n in _GSPLAT_INPUTS if getattr(given.get(n), "requires_grad", False)]
        if tapped and torch.is_grad_enabled():

            def check(gradients: tuple[Any, ...]) -> None:
                back = self._begin(True, "gsplat", call.named)
                back.is_positional = False
                self._defer(back, {f"v_{name}": each for name, each in zip(tapped, gradients)})

            given.update(zip(tapped, _Tap.apply(check, *(given[name] for name in tapped))))
        results = self._run(call, function, bound.args, bound.kwargs)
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

    def _judge_inputs(self, call: Call, measured: Any) -> None:
        self.flush()
        if screening.is_bad(measured):
            self._on_suspicion(call, "inputs")

    def _defer(self, call: Call, results: dict[str, Any], *more: Any) -> None:
        """Outputs are judged at the next wait for the device, and gradients as their pass ends.

        Waiting in autograd's own thread would put the calling one to sleep, and it wakes slowly.
        """
        if any(earlier.backward for earlier, *_ in self._pending):  # Each holds much memory.
            self.flush()
        measured = screening.measure([*results.values(), *more])
        call.results = {
            name: tensor if call.backward else tensor.detach()
            for name, tensor in results.items()
            if isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
        }
        with self._lock:
            self._pending.append((call, measured, _versions(call)))
        if not (self._passes if call.backward else measured.is_cuda):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, []
        for call, measured, versions in pending:
            if screening.is_bad(measured):
                doubt = "gradients" if call.backward else "outputs"
                self._on_suspicion(call, doubt + ", since changed" * (versions != _versions(call)))


def _form(arguments: tuple[Any, ...]) -> Any:
    """What stays the same from call to call, as the number of Gaussians changes."""
    tensors = [tensor for tensor in screening.floats(arguments) if tensor.dim()]
    counts = [len(tensor) for tensor in tensors]
    return tuple((counts.index(len(t)), t.shape[1:], t.dtype, t.device) for t in tensors)


def _versions(call: Call) -> list[int]:
    tensors = screening.floats([*call.named.values(), *call.results.values()])
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _is_capturing() -> bool:
    """Waiting for the device would spoil a CUDA graph."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _gsplat_names(arguments: dict[str, Any], profile: profiles.Profile) -> dict[str, Any]:
    """Its covariances are packed, and its words numbered, as the C++ side has them."""
    named = {name: value for name, value in arguments.items() if value is not None}
    for name, value in named.items():
        if isinstance(value, str):
            named[name] = profile.conventions["words"].get(value)
    if "covars" in named:
        named["covars"] = named["covars"].detach().flatten(-2)[..., [0, 1, 2, 4, 5, 8]]
    return named


class _Tap(torch.autograd.Function):  # type: ignore[misc]
    """Passes tensors on as they are, and shows their gradients to a function."""

    @staticmethod
    def forward(context: Any, check: Any, *tensors: Any) -> Any:
        context.check = check
        context.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        context.check(gradients)
        return (None, *gradients)
