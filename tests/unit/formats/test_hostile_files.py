"""Files from strangers: no code runs, the terminal is safe, and damage gets one line."""

import os
import pickle
import random
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

from tests.support.paths import STORED
from tests.support.splat_files import columns, inspect, parameters, write_ply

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


def packed(path, content, **members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {"a/data.pkl": content, **members}.items():
            archive.writestr(name, data)
    return path


def assert_refused(path, cause=""):
    tracemalloc.start()
    answer = inspect(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answer.status == 2 and answer.text.count("\n") == 1, answer.text
    assert str(path) in answer.text and cause in answer.text and peak < 64 << 20


def test_no_code_runs(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for is_zip in (True, False):
        content = {"splats": parameters(5), "trap": Trap()}
        torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
        assert inspect(tmp_path / "a.pt").status == 0
    np.savez(tmp_path / "a.npz", trap=np.array([Trap()]))
    assert_refused(tmp_path / "a.npz", "no Gaussians")
    np.save(tmp_path / "a.npy", content)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content))
    assert inspect(tmp_path / "a.npy").status == inspect(tmp_path / "a.pkl").status == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x80\x04\x8e" + struct.pack("<Q", 1 << 60), "truncated or damaged"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "no Gaussians"),
        (b"\x80\x02}N" + b"\x85" * 200_000 + b"Ns.", "no Gaussians"),
        (b"\x80\x02}N" + b"2\x86" * 80 + b"Ns.", "no Gaussians"),
        (b"\x80\x02N" + b"\x85" * 100 + b".", "nests deeper than 32"),
        (b"\x80\x02" + b"N0" * 300_000 + b"N.", "more than 400,000 operations"),
        (b"\x80\x02]2a.", "no Gaussians"),
        (pickle.dumps({"\x1b]0;x\a": 1}), "no Gaussians"),
    ],
    ids=["length", "memo", "deep key", "wide key", "deep", "long", "cycle", "escape"],
)
def test_pickles_made_to_hurt(tmp_path, content, cause):
    assert_refused(packed(tmp_path / "a", content), cause)


def test_bytes_that_a_pickle_names_many_times_are_not_copied(tmp_path):
    text = b"X" + struct.pack("<I", 1 << 20) + b"a" * (1 << 20)
    content = b"\x80\x02c_codecs\nencode\nq\0" + text + b"q\1(" + b"h\0h\1\x85R" * 5000 + b"l."
    assert_refused(packed(tmp_path / "a", content), "no Gaussians")


def test_headers_that_promise_too_much(tmp_path):
    path = write_ply(tmp_path / "a", columns(parameters(3)))
    path.write_bytes(path.read_bytes().replace(b"vertex 3", b"vertex 4000000000"))
    assert_refused(path, "it is truncated: it promises 992,000,")
    path.write_bytes(struct.pack("<Q", 1 << 40) + b"{}")
    assert_refused(path, "truncated")
    row = {
        name: tensor[:1].expand(1 << 33, *tensor.shape[1:])
        for name, tensor in parameters(1).items()
    }
    torch.save({"splats": row}, path)
    assert_refused(path, "far more than it stores")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/data.pkl", bytes(300 << 20))
    assert_refused(path, "would unpack to more than")


def test_what_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, tmp_path / "none"):
        assert_refused(path)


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
    return {**found, **{kind: (STORED / name).read_bytes() for kind, name in stored.items()}}


KINDS = ["dump", "old", "checkpoint", "arrays.npz", "binary", "text", "snapshot", "compressed"]
KINDS += ["dict.npy", "pickle", "arrays"]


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
