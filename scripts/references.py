"""Counts the false alarms of `--against` on samples of torch's own operators, and its misses.

Each operator, forward and backward, is compared with itself in float64. Each of torch's Python
references is compared with its operator, whose result is then also spoiled by a known factor.
It needs the `expecttest` package.

Usage: python scripts/references.py DEVICE SAMPLES [SHARD/SHARDS [OPERATOR...]]
"""

from __future__ import annotations

import itertools
import re
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any, Iterator, Sequence

import torch
from opinfo import tensors_in as dense_tensors_in
from torch.testing._internal.common_methods_invocations import op_db, python_ref_db
from torch.utils._pytree import tree_flatten, tree_unflatten

import gdb_torch
from gdb_torch.calls.rebuilding import tensors_in
from gdb_torch.calls.references import judging, patterns

FACTORS = {torch.float32: 1.0001, torch.float16: 1.01, torch.bfloat16: 1.08}
LEFT_OUT = "empty|jiterator"  # These give unwritten memory, or need a compiler.
counts: Counter[str] = Counter()


def samples_of(operator: Any, device: str, most: int) -> Iterator[tuple[Any, Any]]:
    for dtype in FACTORS:
        if operator.supports_dtype(dtype, device):
            torch.manual_seed(0)
            has_grad = dtype in operator.supported_backward_dtypes(device)
            made = operator.sample_inputs(device, dtype, requires_grad=has_grad)
            yield from ((dtype, each) for each in itertools.islice(made, most))


def run_both_ways(operator: Any, sample: Any) -> None:
    results = dense_tensors_in(operator(sample.input, *sample.args, **sample.kwargs))
    results = [each for each in results if each.requires_grad]
    inputs = [each for each in dense_tensors_in([sample.input, sample.args]) if each.requires_grad]
    if inputs and results:
        gradients = [torch.randn_like(each) for each in results]
        torch.autograd.grad(results, inputs, gradients, allow_unused=True)


def compare_with_float64(operator: Any, dtype: Any, sample: Any, folder: str) -> None:
    watch = gdb_torch.watch(folder, name="aten::*", against="float64")
    try:
        with watch:
            run_both_ways(operator, sample)
    except gdb_torch.BadCall as alarm:
        counts[f"{dtype} calls that disagree with float64"] += 1
        print(operator.full_name, dtype, alarm, flush=True)
    except (RuntimeError, TypeError):
        counts["samples that torch refuses"] += 1
    coverage = watch._coverage()
    counts[f"{dtype} calls compared with float64"] += coverage.examined
    counts["skipped calls"] += sum(coverage.skipped.values())


def compare_with_python(reference: Any, dtype: Any, sample: Any) -> None:
    leaves, layout = tree_flatten(([sample.input, *sample.args], sample.kwargs))

    def results_of(function: Any, tensors: Sequence[Any]) -> dict[str, Any]:
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(each) else each for each in leaves]
        arguments, keywords = tree_unflatten(filled, layout)
        results = tensors_in(function(*arguments, **keywords))
        return {f"result {at}": each for at, each in enumerate(results)}

    def judge(given: dict[str, Any]) -> judging.Disagreement | None:
        return judging.judge(inputs, given, lambda copies: results_of(reference, copies), False, 0)

    inputs = [each.detach() for each in leaves if torch.is_tensor(each)]
    state = torch.get_rng_state()
    given = results_of(reference.torch_opinfo, judging.remade(inputs, torch.clone))
    code = getattr(reference.torch_opinfo.op, "__code__", None)
    hides_draws = code and "wrapper_set_seed" in code.co_names
    if hides_draws or not (given and torch.equal(state, torch.get_rng_state())):
        return
    if alarm := judge(given):
        counts[f"{dtype} samples that disagree with Python"] += 1
        print(reference.name, dtype, *patterns.lines(alarm), sep="\n  ", flush=True)
    counts[f"{dtype} samples compared with Python"] += 1
    first = given["result 0"]
    if first.dtype == dtype and first.nan_to_num(0, 0, 0).any():
        counts[f"{dtype} results spoiled by {FACTORS[dtype]}"] += 1
        is_found = judge({**given, "result 0": first * FACTORS[dtype]}) is not None
        counts[f"{dtype} spoiled results that were found"] += is_found


def main(device: str, samples: str, share: str = "0/1", *names: str) -> None:
    warnings.simplefilter("ignore")
    shard, shards = map(int, share.split("/"))

    def chosen(operators: list[Any]) -> list[Any]:
        own = [each for each in operators[shard::shards] if each.name in names or not names]
        return [each for each in own if not re.search(LEFT_OUT, each.name)]

    with tempfile.TemporaryDirectory() as folder:
        for operator in chosen(op_db):
            for dtype, sample in samples_of(operator, device, int(samples)):
                compare_with_float64(operator, dtype, sample, folder)
    for reference in chosen(python_ref_db):
        for dtype, sample in samples_of(reference, device, int(samples)):
            with suppress(judging.Unjudged, RuntimeError, TypeError):
                compare_with_python(reference, dtype, sample)
    for title, count in sorted(counts.items()):
        print(f"{title}: {count:,}")


if __name__ == "__main__":
    main(*sys.argv[1:])
