"""Write Gaussians in the ways that other programs do, and inspect the files."""

import contextlib
import io
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import plyfile
import torch

from gdb_torch.cli import main
from gdb_torch.splats import files
from tests.support.paths import STORED
from tests.support.processes import last_json


def parameters(count=600, degree=3, seed=0):
    """Raw, as an optimiser holds them."""
    generator = torch.Generator().manual_seed(seed)
    shapes = {"means": [3], "scales": [3], "quats": [4], "opacities": [], "sh0": [1, 3]}
    shapes["shN"] = [(degree + 1) ** 2 - 1, 3]
    raw = {name: torch.randn(count, *row, generator=generator) for name, row in shapes.items()}
    return {**raw, "scales": raw["scales"] / 2 - 3, "shN": raw["shN"] / 4}


def activated(raw):
    return {
        "means": raw["means"],
        "scales": raw["scales"].exp(),
        "rotations": raw["quats"],
        "opacities": raw["opacities"].sigmoid()[:, None],
        "sh": torch.cat([raw["sh0"], raw["shN"]], 1),
    }


def columns(raw):
    """Inria's properties, in its order."""
    groups = {
        "f_dc": raw["sh0"][:, 0],
        "f_rest": raw["shN"].transpose(1, 2).flatten(1),
        "scale": raw["scales"],
        "rot": raw["quats"],
    }
    found = dict(zip(["x", "y", "z", "nx", "ny", "nz"], [*raw["means"].T, *0 * raw["means"].T]))
    for name, values in groups.items():
        found.update({"opacity": raw["opacities"]} if name == "scale" else {})
        found.update({f"{name}_{n}": column for n, column in enumerate(values.T)})
    return {name: column.numpy() for name, column in found.items()}


def write_ply(path, named, kind="f4", **options):
    table = np.rec.fromarrays(list(named.values()), [(name, kind) for name in named])
    plyfile.PlyData([plyfile.PlyElement.describe(table, "vertex")], **options).write(str(path))
    return path


def read(path):
    with files.study(str(path), "", lambda _: None) as study, np.errstate(all="ignore"):
        return {role: torch.tensor(np.array(study.values(role))) for role in study.scene.inputs}


def inspect(*arguments):
    """`gdb-torch inspect`, in this process."""
    before, output = sys.argv, io.StringIO()
    sys.argv = ["gdb-torch", "inspect", *map(str, arguments)]
    try:
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            main.main()
    except SystemExit as ending:
        return SimpleNamespace(status=ending.code, text=output.getvalue())
    finally:
        sys.argv = before


def report(*arguments):
    return last_json(inspect("--json", *arguments).text)


def rules(found):
    return [(finding["rule"], finding["field"], finding["first"]) for finding in found["findings"]]


SNAPSHOT_1 = STORED / "version-1.snapshot"


def saved(path, content, **options):
    torch.save(content, path, **options)
    return path


def assert_refused(path, cause=""):
    tracemalloc.start()
    answer = inspect(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answer.status == 2 and answer.text.count("\n") == 1, answer.text
    assert str(path) in answer.text and cause in answer.text and peak < 64 << 20
