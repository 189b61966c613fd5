"""Checks the JSON of a profile, so that a mistake is reported by its key. Standard library only."""

from __future__ import annotations

import difflib
import json
import math
import re
from typing import Any, Collection

from ...tensors import dtypes
from ..roles import BYTE_BUFFERS, INPUTS, PER_GAUSSIAN, STAGES, WRITTEN_BY

MODELS = ("inria", "diff_gauss", "2dgs", "gsplat", "mip", "3dgs_accel", "fastgs")
LARGEST_TILE = 1024
_SIZES = ("count", "sh_count", "width", "height", "tiles", "intersections")


class BadKey(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{json.dumps(key)} {problem}" if key else f"it {problem}")


# A form is a type, a tuple of types, a list of one form, or an object: the form of each key, with
# "*" for any key.
_NUMBER, _NULL = (int, float), type(None)
FORM: dict[str, Any] = {
    "extends": str,
    "signature": [[str]],
    "marks": [str],
    "model": (str, _NULL),
    "conventions": {
        "transposed_matrices": (bool, _NULL),
        "normalises_quaternions": (bool, _NULL),
        "max_alpha": (*_NUMBER, _NULL),
        "blends_last": (bool, _NULL),
        "pads_keys": (bool, _NULL),
        "batched": (bool, _NULL),
        "kernels_advance_pointers": (bool, _NULL),
        "python_frames": (bool, _NULL),
        "words": {"*": int},
        "modes": {"*": {"*": int}},
        "keywords": [str],
        "unmodelled_functions": (str, _NULL),
        "surfel_functions": (str, _NULL),
    },
    "defaults": {"*": (*_NUMBER, bool)},
    "names": {"*": [str]},
    "shapes": {"*": [(int, str)]},
    "buffers": {buffer: [str] for buffer in BYTE_BUFFERS},
    "stages": {stage: {"function": str, "source": str, "thread": str} for stage in STAGES},
    "calls": [str],
    "modules": [str],
    "results": [str],
    "identity": {
        "outputs": int,
        "image_buffer": [str],
        "foreign_names": [str],
        "is_lookalike": bool,
    },
}
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a fraction",
    str: "a string",
    _NULL: "null",
}
# The shapes that the rules index by, and those that a model needs besides.
_FIXED_SHAPES: dict[str, list[list[Any]]] = {
    "covariances": [["count", 6]],
    "view": [[4, 4]],
    "projection": [[4, 4]],
    "intrinsics": [[3, 3]],
    "position": [[3]],
    "radii": [["count"]],
    "depths": [["count"]],
    "means2D": [["count", 2]],
    "conic_opacity": [["count", 4]],
    "surfel_transforms": [["count", 9]],
    "normal_and_opacity": [["count", 4]],
    "pixel_offsets": [["height", "width", 2]],
    "tiles_touched": [["count"]],
    "point_offsets": [["count"]],
    "ranges": [["tiles", 2]],
    "n_contrib": [["height", "width"]],
}
_MODELLED_SHAPES: dict[str, list[list[Any]]] = {
    "means": [["count", 3]],
    "rotations": [["count", 4]],
    "scales": [["count", 3], ["count", 2]],
}


def check_form(value: Any, form: Any = FORM, key: str = "") -> None:
    """Raises BadKey unless one file's keys are known and its values have the right types."""
    if isinstance(form, dict):
        if not isinstance(value, dict):
            raise BadKey(key, f"must be an object, not {_brief(value)}")
        for name, member in value.items():
            inner = f"{key}.{name}" if key else name
            if name not in form and "*" not in form:
                raise BadKey(inner, f"is an unknown key; {_suggestion(name, form)}")
            check_form(member, form.get(name, form.get("*")), inner)
    elif isinstance(form, list):
        if not isinstance(value, list):
            raise BadKey(key, f"must be a list, not {_brief(value)}")
        for index, item in enumerate(value):
            check_form(item, form[0], f"{key}[{index}]")
    else:
        types = form if isinstance(form, tuple) else (form,)
        if type(value) not in types:
            wanted = " or ".join(_TYPE_NAMES[each] for each in types)
            raise BadKey(key, f"must be {wanted}, not {_brief(value)}")


def check_meaning(record: dict[str, Any]) -> None:
    """Raises BadKey unless a whole profile, with all that it inherits, is consistent."""
    if record["model"] not in (*MODELS, None):
        raise BadKey("model", f"must be {', '.join(MODELS)} or null, not {_brief(record['model'])}")
    if not all(record["signature"]):
        raise BadKey("signature", "holds an empty list, which would fit every frame")
    for name in record["modules"]:
        if not all(part.isidentifier() for part in name.split(".")):
            raise BadKey("modules", f"holds {_brief(name)}, which is not the name of a module")
    numbers = {*_SIZES, *record["defaults"], *(record["names"].keys() - record["shapes"].keys())}
    _check_defaults(record["defaults"])
    _check_shapes(record, numbers)
    _check_buffers(record, numbers)
    _check_calls(record["calls"])
    _check_pattern("conventions.unmodelled_functions", record["conventions"])
    _check_pattern("conventions.surfel_functions", record["conventions"])
    for stage, patterns in record["stages"].items():
        _check_pattern(f"stages.{stage}.function", patterns)
        _check_pattern(f"stages.{stage}.source", patterns)


def _check_defaults(defaults: dict[str, float]) -> None:
    for name, value in defaults.items():
        if not abs(value) < math.inf or abs(value) >= 1 << 63:
            raise BadKey(f"defaults.{name}", f"must be a finite number, not {_brief(value)}")
    size = defaults["tile_size"]
    if size != int(size) or not 1 <= size <= LARGEST_TILE:
        problem = f"must be a whole number from 1 to {LARGEST_TILE}, not {size}"
        raise BadKey("defaults.tile_size", problem)


def _check_shapes(record: dict[str, Any], numbers: Collection[str]) -> None:
    for role in (*INPUTS, *WRITTEN_BY):
        if record["names"].get(role) and role not in record["shapes"]:
            raise BadKey(f"shapes.{role}", "is missing, although that field has names")
    fixed = {**_FIXED_SHAPES, **(_MODELLED_SHAPES if record["model"] else {})}
    for role, shape in record["shapes"].items():
        key = f"shapes.{role}"
        for size in shape:
            _check_size(key, size, numbers)
        if role in fixed and shape not in fixed[role]:
            raise BadKey(key, f"must be {' or '.join(map(json.dumps, fixed[role]))}")
        if role in PER_GAUSSIAN and shape[:1] != ["count"]:
            raise BadKey(key, 'must begin with "count"')
        if role in PER_GAUSSIAN and len(shape) < 2:
            raise BadKey(key, 'must give the size of a row, as in ["count", 1]')
        if role == "image" and shape[1:] != ["height", "width"]:
            raise BadKey(key, 'must be as in [3, "height", "width"]')
        if not shape:
            raise BadKey(key, "is empty")


def _check_size(key: str, size: int | str, numbers: Collection[str]) -> None:
    if isinstance(size, str) and size not in numbers:
        problem = f"holds {_brief(size)}, which is no number of the call"
        raise BadKey(key, f"{problem}; {_suggestion(size, numbers)}")
    if isinstance(size, int) and not 0 < size < 1 << 31:
        raise BadKey(key, f"holds the size {_brief(size)}")


def _check_product(key: str, product: str, numbers: Collection[str]) -> None:
    for factor in product.split("*"):
        _check_size(key, int(factor) if factor.isdecimal() else factor, numbers)


def _check_buffers(record: dict[str, Any], numbers: Collection[str]) -> None:
    for buffer in BYTE_BUFFERS:
        key = f"buffers.{buffer}"
        for description in record["buffers"][buffer]:
            if description == "scratch":
                continue
            words = description.split()
            if len(words) != 3:
                raise BadKey(key, f"holds {_brief(description)}, which is not NAME DTYPE COUNT")
            role, dtype, product = words
            if not _is_dtype(dtype):
                raise BadKey(key, f"holds {_brief(dtype)}, which is no dtype")
            if role in WRITTEN_BY and role not in record["shapes"]:
                raise BadKey(f"shapes.{role}", f"is missing, although {key} has that field")
            _check_product(key, product, numbers)
    for product in record["identity"].get("image_buffer", []):
        _check_product("identity.image_buffer", product, numbers)


def _check_calls(calls: list[str]) -> None:
    for index, call in enumerate(calls):
        key, words = f"calls[{index}]", [word.partition(":") for word in call.split()]
        if not words or len({name for name, _, _ in words}) != len(words):
            raise BadKey(key, "must name each argument once")
        for name, _, kind in words:
            if not re.fullmatch(r"[A-Za-z_][\w.]{0,63}", name, re.ASCII):
                raise BadKey(key, f"holds {_brief(name)}, which is not a name")
            if not (kind in ("", "f", "i", "b") or kind.isdecimal() or _is_dtype(kind)):
                raise BadKey(key, f"gives {name} the unknown kind {_brief(kind)}")


def _check_pattern(key: str, owner: dict[str, Any]) -> None:
    try:
        re.compile(owner.get(key.rpartition(".")[2]) or "")
    except (re.error, OverflowError) as error:
        raise BadKey(key, f"is not a regular expression: {error}") from None


def _is_dtype(name: str) -> bool:
    return dtypes.named(name).kind != "opaque"


def _brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def _suggestion(name: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(name, list(known), 1)
    return f"did you mean {close[0]}?" if close else f"there are: {', '.join(sorted(known))}"
