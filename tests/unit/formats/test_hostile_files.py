"""Files from strangers: no code runs, the terminal is safe, and damage gets one line."""

import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
import torch

from tests.support.splat_files import assert_refused, columns, inspect, parameters, write_ply


def packed(path, content, **members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in {"a/data.pkl": content, **members}.items():
            archive.writestr(name, data)
    return path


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
