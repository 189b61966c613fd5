"""gdb-torch inspect survives thousands of truncated and randomly damaged files."""

import os
import pickle
import random

import numpy as np
import pytest
import torch

from tests.support.paths import STORED
from tests.support.splat_files import assert_refused, columns, inspect, parameters, write_ply

ROUNDS = int(os.environ.get("GDB_TORCH_FUZZ_ROUNDS", 250))

WORDS = [
    b"\xff" * 4,
    b"\0" * 4,
    b"999999999999",
    b"-1",
    b"\x1b[2J",
    b"\n",
    b"nan",
    b"\xff\xff\xff\x7f",
]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    folder, raw = tmp_path_factory.mktemp("seeds"), parameters(20, degree=1)
    matrices = [torch.eye(4), torch.eye(4), 0.5, 0.5, 32, 48]
    gaussians = [raw["means"], raw["means"], raw["means"][:, :1], raw["scales"], raw["quats"]]
    call = (
        torch.ones(3),
        *gaussians,
        1.0,
        torch.empty(0),
        *matrices,
        torch.empty(0),
        0,
        torch.ones(3),
        False,
        False,
    )
    torch.save(call, folder / "dump")
    torch.save(call, folder / "old", _use_new_zipfile_serialization=False)
    torch.save({"splats": raw}, folder / "checkpoint", _use_new_zipfile_serialization=False)
    np.savez_compressed(
        folder / "arrays.npz", xyz=raw["means"], scales=raw["scales"], quats=raw["quats"]
    )
    arrays = {name: tensor.numpy().astype(">f4") for name, tensor in parameters(3, 0).items()}
    np.save(folder / "dict.npy", {**arrays, "means": raw["means"][:3].clone(), "n": np.int8(3)})
    (folder / "pickle").write_bytes(pickle.dumps(arrays, 5))
    torch.save(arrays, folder / "arrays", _use_new_zipfile_serialization=False)
    write_ply(folder / "binary", columns(raw))
    write_ply(folder / "text", columns(parameters(2, degree=0)), text=True)
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    stored = {"snapshot": "version-1.snapshot", "compressed": "splat-transform.compressed.ply"}
    for kind in ("-3.spz", "-4.spz", ".sog", "-3.sog"):
        stored[kind] = f"splat-transform{kind}"
    return {**found, **{kind: (STORED / name).read_bytes() for kind, name in stored.items()}}


KINDS = ["dump", "old", "checkpoint", "arrays.npz", "binary", "text", "snapshot", "compressed"]

KINDS += ["dict.npy", "pickle", "arrays", "-3.spz", "-4.spz", ".sog", "-3.sog"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_truncation_is_noticed(seeds, tmp_path, kind):
    whole = seeds[kind]
    last = len(whole) - (
        30 if kind == "text" else 1
    )  # Text cut within its last number is text still.
    for length in [*range(0, last, max(1, last // 40)), last]:
        (tmp_path / "a").write_bytes(whole[:length])
        assert_refused(tmp_path / "a")


@pytest.mark.parametrize("kind", KINDS)
def test_seeded_damage(seeds, tmp_path, kind):
    rng = random.Random(kind)
    for _ in range(ROUNDS):
        content = bytearray(seeds[kind])
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.randrange(rng.choice([len(content), min(len(content), 2500)]))
            new = rng.choice(
                [rng.choice(WORDS), bytes([rng.randrange(256)]), bytes([content[at] ^ 1])]
            )
            content[at : at + rng.choice([len(new), len(new), 0, 3])] = new
        (tmp_path / "a").write_bytes(content)
        answer = inspect(tmp_path / "a")
        assert answer.status in (0, 1, 2) and answer.text.replace("\n", "").isprintable()
        assert answer.status != 2 or (answer.text.count("\n") == 1 and str(tmp_path) in answer.text)
