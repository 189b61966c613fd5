"""Runs a function's backward pass, and compares it with differences one input at a time."""

from __future__ import annotations

import inspect
import math
from typing import Any, Callable, Iterator, Mapping, Sequence

import torch

from ...system import log
from . import patterns
from .measuring import Differences
from .report import CANNOT_TELL, RIGHT, WRONG, Element, GradientReport, InputReport

_PRECISIONS = (torch.bfloat16, torch.float16, torch.float32, torch.float64)  # Coarsest first.
_REPEATS = 3


def gradcheck(
    function: Callable[..., Any],
    inputs: Any | Sequence[Any] | Mapping[str, Any],
    *,
    samples: int = 128,
    seed: int = 0,
) -> GradientReport:
    """Check the gradients of `function(*inputs)`, or of `function(**inputs)` for a mapping.

    It checks each tensor that requires a gradient or, if none does, each floating-point one. Up to
    `samples` elements of each are measured singly, and the rest together. The inputs, their
    gradients and the random number generators are left as they were.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    call = _Call(function, inputs)
    with torch.random.fork_rng(call.gpus), torch.enable_grad():
        check = _Check(call, seed, samples)
        return GradientReport([check.report_on(key) for key in call.checked])


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


class _Call:
    """The function with its arguments, whose keys are positions or keywords."""

    def __init__(self, function: Callable[..., Any], inputs: Any) -> None:
        self._function, self._has_keywords = function, isinstance(inputs, Mapping)
        if isinstance(inputs, torch.Tensor):
            inputs = [inputs]
        self.arguments: dict[Any, Any] = dict(inputs if self._has_keywords else enumerate(inputs))
        floats = {
            key: value
            for key, value in self.arguments.items()
            if isinstance(value, torch.Tensor) and value.dtype in _PRECISIONS and value.numel()
        }
        self.checked = [key for key, value in floats.items() if value.requires_grad] or list(floats)
        if not self.checked:
            raise ValueError("none of the inputs is a floating-point tensor")
        self.gpus = sorted({each.get_device() for each in floats.values() if each.is_cuda})

    def name_of(self, key: Any) -> str:
        if self._has_keywords:
            return str(key)
        with log.expected(ValueError, TypeError, IndexError):
            parameter = list(inspect.signature(self._function).parameters.values())[key]
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                return str(parameter.name)
        return f"input {key}"

    def outputs(self, replaced: Mapping[Any, Any]) -> list[Any]:
        """Each call gets copies, in case it writes to them, and the same random numbers."""
        torch.default_generator.manual_seed(0)
        for number in self.gpus:
            torch.cuda.default_generators[number].manual_seed(0)
        given = {
            key: replaced.get(key, value.detach()).clone()
            if isinstance(value, torch.Tensor)
            else value
            for key, value in self.arguments.items()
        }
        result = self._function(**given) if self._has_keywords else self._function(*given.values())
        return [each for each in _tensors_in(result) if each.dtype in _PRECISIONS]


class _Check:
    def __init__(self, call: _Call, seed: int, samples: int) -> None:
        self._call, self._samples = call, samples
        self._random = torch.Generator().manual_seed(seed)
        leaves = self._leaves()
        outputs = call.outputs(leaves)
        self._used = [at for at, each in enumerate(outputs) if each.requires_grad and each.numel()]
        if not self._used:
            raise ValueError("the function gives no tensor that has a gradient")
        outputs = [outputs[at] for at in self._used]
        self._incoming = [self._weights_for(each.detach()) for each in outputs]
        self._weights = self._flat(self._incoming)
        self._precision = self._flat(
            [
                torch.full_like(each, torch.finfo(each.dtype).eps, dtype=torch.float64)
                for each in outputs
            ]
        )
        self._dtypes = {each.dtype for each in outputs}
        self._runs = [self._gradients(self._incoming) for _ in range(_REPEATS)]
        self._from_strided = self._gradients([_spread_out(each) for each in self._incoming])

    def _leaves(self) -> dict[Any, Any]:
        call = self._call
        return {key: call.arguments[key].detach().requires_grad_() for key in call.checked}

    def _signs(self, shape: Any) -> Any:
        return torch.randint(2, shape, generator=self._random, device="cpu") * 2.0 - 1

    def _weights_for(self, output: Any) -> Any:
        """None is near 0, so that each output counts. One that is not finite is left out."""
        sizes = torch.rand(output.shape, generator=self._random, device="cpu") + 0.5
        return (sizes * self._signs(output.shape)).to(output).masked_fill(~output.isfinite(), 0)

    @staticmethod
    def _flat(tensors: list[Any]) -> Any:
        return torch.cat(
            [each.detach().double().flatten().to(tensors[0].device) for each in tensors]
        )

    def _gradients(self, incoming: list[Any]) -> dict[Any, Any]:
        leaves = self._leaves()
        outputs = self._call.outputs(leaves)
        outputs = [outputs[at] for at in self._used]
        # A backward pass may write to what it is given.
        copies = [each.clone() if each.is_contiguous() else each for each in incoming]
        found = torch.autograd.grad(outputs, list(leaves.values()), copies, allow_unused=True)
        return {
            key: (torch.zeros_like(leaf) if gradient is None else gradient.to_dense()).double()
            for (key, leaf), gradient in zip(leaves.items(), found)
        }

    def report_on(self, key: Any) -> InputReport:
        point, gradient = self._call.arguments[key].detach().clone(), self._runs[0][key]

        def evaluate(value: Any) -> Any:
            outputs = self._call.outputs({key: value})
            return self._flat([outputs[at] for at in self._used])

        dtype = next(each for each in _PRECISIONS if each in {point.dtype, *self._dtypes})
        differences = Differences(evaluate, point, self._weights, self._precision, dtype)
        report = InputReport(self._call.name_of(key), RIGHT, 0, point.numel())
        right = self._measure_elements(report, differences, gradient)
        if report.wrong:
            same_shape = [each for each in self._incoming if each.shape == point.shape]
            incoming = same_shape[0] if len(same_shape) == 1 else None
            report.pattern, report.explanation = patterns.find(
                report.wrong, right, gradient, incoming
            )
        elif 2 * len(right) < report.checked:
            report.verdict = CANNOT_TELL
            report.explanation = "steps, corners or noise hide the derivative of most elements"
        self._compare_runs(report, key, dtype)
        if report.wrong or report.pattern:
            report.verdict = WRONG
        return report

    def _measure_elements(
        self, report: InputReport, differences: Differences, gradient: Any
    ) -> list[list[int]]:
        """Fills in the report's elements, and returns the indices of those that are right."""
        sizes = differences.sizes.flatten()
        scaled = gradient.flatten() * sizes
        usable = scaled[scaled.isfinite() & (scaled != 0)].abs()
        typical = usable.median().item() if len(usable) else 0.0
        chosen = self._choose(scaled)
        if len(chosen) < len(scaled):
            chosen += self._search_the_rest(differences, scaled, chosen, typical)
        right = []
        for position in sorted(chosen):
            direction = torch.zeros_like(scaled)
            direction[position] = 1
            given, size = scaled[position].item(), sizes[position].item()
            verdict, best = differences.judge(direction.view(gradient.shape), given, typical)
            index = _index_of(position, gradient.shape)
            if verdict == WRONG:
                report.wrong.append(
                    Element(index, given / size, best.value / size, best.uncertainty / size)
                )
            elif verdict == RIGHT or not (given or best.value):
                right.append(index)
            else:
                report.undecided.append(index)
        report.checked = len(chosen)
        return right

    def _choose(self, scaled: Any) -> list[int]:
        """Both ends, the largest gradients, and some of those that are not 0 and of all."""
        count, share = len(scaled), self._samples // 8
        shuffled = torch.randperm(count, generator=self._random, device="cpu")
        largest = scaled.abs().nan_to_num(math.inf).topk(min(share, count)).indices
        not_zero = shuffled[scaled.cpu()[shuffled] != 0]
        ends = [*range(min(share // 2, count)), *range(max(0, count - share // 2), count)]
        chosen = [*ends, *largest.tolist(), *not_zero[: 3 * share].tolist()]
        return list(dict.fromkeys(chosen + shuffled[: self._samples].tolist()))[: self._samples]

    def _search_the_rest(
        self, differences: Differences, scaled: Any, chosen: list[int], typical: float
    ) -> list[int]:
        """Moves all the others at once. If that is wrong, halving them leads to one that is."""
        signs = self._signs(scaled.shape).to(scaled)
        signs[chosen] = 0
        shape = differences.sizes.shape

        def is_wrong(start: int, end: int) -> bool:
            direction = torch.zeros_like(signs)
            direction[start:end] = signs[start:end]
            given = (direction * scaled.nan_to_num(0, 0, 0)).sum().item()
            return differences.judge(direction.view(shape), given, typical).verdict == WRONG

        # Among very many elements, one's error is lost in the others' noise. So they go in parts.
        length = max(self._samples, -(-len(scaled) // (self._samples // 4 + 1)))
        for start in range(0, len(scaled), length):
            end = min(start + length, len(scaled))
            if is_wrong(start, end):
                while end - start > 1:
                    middle = (start + end) // 2
                    start, end = (start, middle) if is_wrong(start, middle) else (middle, end)
                return [] if start in chosen else [start]
        return []

    def _compare_runs(self, report: InputReport, key: Any, dtype: Any) -> None:
        """Atomic sums differ between runs too, but only in their last digits."""
        first = self._runs[0][key].nan_to_num(0, 0, 0)
        share = max(0.01, 32 * torch.finfo(dtype).eps)
        allowed = share * (first.abs() + first.square().mean().sqrt())

        def count_different(other: Any) -> int:
            return int(((other.nan_to_num(0, 0, 0) - first).abs() > allowed).sum())

        # Where large terms cancel, the order of a sum shows. That is so for only a few elements.
        few = int(first.count_nonzero()) // 100
        count = max(count_different(run[key]) for run in self._runs)
        if count > few:
            report.pattern = "differs between runs"
            report.explanation = f"{count:,} of its elements differ between runs, as after a race"
        elif not report.wrong and count_different(self._from_strided[key]) > few:
            report.pattern = "needs a contiguous gradient"
            report.explanation = (
                "it is right only if the incoming gradient is contiguous, which that of sum() is "
                "not; call .contiguous() on it"
            )


def _spread_out(tensor: Any) -> Any:
    """The same values with others between them. Code that ignores strides stays in its storage."""
    pairs = torch.stack([tensor, torch.full_like(tensor, 3)], -1)
    return pairs[..., 0]


def _index_of(position: int, shape: Sequence[int]) -> list[int]:
    index: list[int] = []
    for size in reversed(shape):
        position, remainder = divmod(position, size)
        index.insert(0, remainder)
    return index
