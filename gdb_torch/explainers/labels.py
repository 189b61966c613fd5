"""A class label that a loss has no class for."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ..analysis import arrays, contracts, offenders, symptoms
from ..analysis.contracts import Check, integer, integers, quantity, required, shape_of
from ..analysis.offenders import Offenders, Values
from ..failures.calls import Argument, Call
from ..failures.evidence import Evidence
from ..failures.findings import Finding
from ..tensors.array import Array, Reader

_COMPLAINTS = r"(?<!Dimension )out of (range|bounds)|[Tt]arget.* (must|to) be in (the )?range"
_USUAL_MARKERS = (-1, -100, 255)  # Data sets use these for an element that has no label.


def explain(evidence: Evidence, read: Reader) -> Iterator[Finding]:
    if symptoms.could_be_out_of_bounds(evidence, _COMPLAINTS):
        yield from contracts.outermost(evidence, read, contracts.by_family(_CHECKS))


def _blame(target: Argument, found: Offenders, limit: str, fix: str = "") -> Finding:
    reason = limit + contracts.tally(found, "labels", "out of range")
    return contracts.blame("label-out-of-range", target, found, reason, fix)


def _classes(scores: Argument, dim: int) -> tuple[int, str]:
    """The number of classes, and a clause that gives it. Without a batch they are the only axis."""
    shape = shape_of(scores) or (1,)
    classes = shape[dim] if len(shape) > 1 else shape[0]
    return classes, f"{scores.label} has {quantity(classes, 'class', 'classes')}"


def _with_ignore_index(call: Call, read: Reader) -> Iterator[Finding]:
    target, ignored = required(call, "target"), integer(call, "ignore_index")
    classes, limit = _classes(required(call, "self"), 1)

    def is_bad(labels: Values) -> Values:
        return np.asarray(((labels < 0) | (labels >= classes)) & (labels != ignored))

    found = offenders.search(read, is_bad, integers(target))
    if found is None:
        return
    label, fix = int(found.values[0]), ""
    if label == classes:
        fix = f"number the classes from 0 to {classes - 1}, or give the model another output"
    elif label in _USUAL_MARKERS:
        fix = f"if {label} marks an element with no label, pass ignore_index={label}"
    yield _blame(target, found, f"{limit} and ignore_index is {ignored}", fix)


def _one_label(call: Call, read: Reader) -> Iterator[Finding]:
    target = required(call, "target")
    classes, limit = _classes(required(call, "self"), -1)
    if found := offenders.outside(read, integers(target), 0, classes):
        yield _blame(target, found, limit)


def _several_labels(call: Call, read: Reader) -> Iterator[Finding]:
    """Each row lists labels up to a -1. The CPU checks what follows it too, and CUDA does not."""
    target = required(call, "target")
    classes, limit = _classes(required(call, "self"), -1)
    labels = integers(target)
    if isinstance(labels, Array) and labels.shape and labels.device != "cpu":
        is_used = np.logical_and.accumulate(arrays.load(labels, read) >= 0, axis=-1)
        found = _among(read, labels, is_used, classes)
    else:
        found = offenders.outside(read, labels, -1, classes)
    if found:
        yield _blame(target, found, limit)


def _sequences(call: Call, read: Reader) -> Iterator[Finding]:
    """Check the targets of a CTC loss. Whatever pads them beyond their lengths is never used."""
    target = required(call, "targets")
    classes, limit = _classes(required(call, "log_probs"), -1)
    labels = contracts.integer_array(target)
    lengths = integers(required(call, "target_lengths"))
    lengths = (arrays.load(lengths, read) if isinstance(lengths, Array) else lengths).reshape(-1)
    positions = np.arange(labels.shape[-1])
    if len(labels.shape) == 1:
        is_used = positions < lengths.sum()
    elif labels.shape[:-1] == lengths.shape:
        is_used = positions < lengths[:, None]
    else:
        return
    if found := _among(read, labels, is_used, classes):
        yield _blame(target, found, limit)


def _among(read: Reader, labels: Array, is_used: Values, classes: int) -> Offenders | None:
    """The labels that are used and are out of range."""
    return offenders.search(
        read, lambda values, used: used & ((values < 0) | (values >= classes)), labels, is_used
    )


_CHECKS: dict[str, Check] = {
    "cross_entropy_loss": _with_ignore_index,
    "nll_loss": _with_ignore_index,
    "nll_loss_nd": _with_ignore_index,
    "nll_loss_forward": _with_ignore_index,
    "nll_loss_backward": _with_ignore_index,
    "nll_loss2d": _with_ignore_index,
    "nll_loss2d_forward": _with_ignore_index,
    "nll_loss2d_backward": _with_ignore_index,
    "multi_margin_loss": _one_label,
    "multi_margin_loss_backward": _one_label,
    "multilabel_margin_loss": _several_labels,
    "multilabel_margin_loss_forward": _several_labels,
    "multilabel_margin_loss_backward": _several_labels,
    "ctc_loss": _sequences,
    "ctc_loss_backward": _sequences,
    "cudnn_ctc_loss": _sequences,
}
