"""What comes into a backward pass, and what a watched call gave back."""

from __future__ import annotations

from typing import Iterator

from ...failures.findings import Finding
from ..findings import for_gaussians
from ..study import Study
from .others import bad_rows, non_finite_others
from .prediction import blame

ORDER = 80

_FIELDS = {
    "opac": "opacities",
    "mean": "means",
    "scale": "scales",
    "rot": "rotations",
    "quat": "rotations",
    "cov": "covariances",
    "_sh": "sh",
    "dsh": "sh",
    "ddc": "sh",
    "color": "colors",
}


def check_results(study: Study) -> Iterator[Finding]:
    scene, upstream = study.scene, ""
    for whose, array in (("image's", scene.incoming), ("alphas'", scene.incoming_alphas)):
        if array and (count := bad_rows(study, array)[1]):
            upstream = f"the {whose} gradient holds NaN or Inf"
            fix = "look at the loss, and at what lies between it and the image"
            message = f"{upstream} in {count:,} places as the backward pass begins"
            yield Finding("non-finite-gradient", "error", "image", message, fix)
    origin = "the inputs are finite, so the kernel's arithmetic made it"
    if scene.backward and not (scene.incoming or scene.incoming_alphas):
        origin += ", or it came with the image's gradient, which was not saved"
    if scene.results and (suspects := [name for name, _, _ in non_finite_others(study)]):
        origin = f"it may come from the NaN or Inf in {', '.join(suspects)}"
    for name, array in scene.results.items():
        mask, count = bad_rows(study, array)
        if not count:
            continue
        finding = Finding(
            "non-finite-output", "error", "image", f"{name} holds NaN or Inf in {count:,} places"
        )
        cause = "; ".join(study.offenders)
        if scene.backward and len(mask) == scene.count:
            finding.field = next((role for part, role in _FIELDS.items() if part in name), name)
            finding.message = f"the gradient {name} holds NaN or Inf for {{them}}"
            finding.effect = "the optimiser's next step spreads it to the parameters"
            finding, cause = for_gaussians(mask, finding), blame(study, mask)
        finding.cause = upstream or cause or origin
        finding.fix = (
            "" if upstream or cause else "look at their values with --id, or replay the call"
        )
        yield finding
