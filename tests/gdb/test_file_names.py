"""Every debugger command takes a file's name in the same spellings."""

import numpy as np
import pytest
import torch

from tests.support.splat_stops import stop_in

# As it is typed, and the stem that it names. {} stands for the suffix.
SPELLINGS = [
    ('"a b{}"', "a b"),
    ("'a b{}'", "a b"),
    (r"a\ b{}", "a b"),
    ("it's(1{}", "it's(1"),
    ('"lr=1 x=2{}"', "lr=1 x=2"),
    ("~/home{}", "home"),
    ("'~/at home{}'", "at home"),
]


@pytest.fixture
def here(gdb, tmp_path):
    """The debugger's current folder and its home."""
    gdb("python import os; before = os.getcwd(), dict(os.environ)")
    gdb(f"python os.environ['HOME'] = {str(tmp_path)!r}")
    gdb(f"cd {tmp_path}")
    yield tmp_path
    gdb("python os.environ.clear(); os.environ.update(before[1]); gdb.execute('cd ' + before[0])")


def test_tensor_commands(gdb, here):
    gdb.start("show(torch.arange(6.0, requires_grad=True).reshape(2, 3) * 2)")
    for typed, stem in SPELLINGS:
        for suffix, load in ((".npy", np.load), (".NPY", np.load), (".PTH", torch.load)):
            name = typed.format(suffix)
            assert "wrote" in gdb(f"torch-tensor-save --force t {name}")
            assert load(here / f"{stem}{suffix}").tolist() == [[0, 2, 4], [6, 8, 10]]
            for operands in (f"t[:, :] {name}", f"{name}, t", f"{name} {name}"):
                assert gdb(f"torch-tensor-diff {operands}") == "all 6 elements are equal", operands
        for command, suffix in (("torch-tensor-show", ".PNG"), ("torch-graph", ".DOT")):
            said = gdb(f"{command} --force t {typed.format(suffix)}")
            assert (here / f"{stem}{suffix}").exists(), said


def test_a_tensor_within_a_file(gdb, here):
    gdb.start("show(torch.ones(2))")
    for name in ("a b.pt", "model.ckpt", "12:30.bin", "t"):
        torch.save({"w": torch.ones(2), "x y": torch.ones(2), "z": torch.zeros(2)}, here / name)
    typed = ['"a b.pt:w"', '"a b.pt":w', "'a b.pt':'x y'", "model.ckpt:w", "12:30.bin:w", "./t:w"]
    for operand in typed:
        assert gdb(f"torch-tensor-diff t {operand}") == "all 2 elements are equal", operand
    for operand in ("'no ne.npy'", "NONE.NPY", "out/none.pt", "none.pt:w"):
        assert gdb(f"torch-tensor-diff t {operand}").endswith("no such file or directory"), operand


def test_splat_commands(gdb, here):
    stop_in(gdb, "args = scenes.healthy(count=9)")
    for typed, stem in SPELLINGS:
        said = gdb(f"splat-save --force {typed.format('.PLY')}")
        assert (here / f"{stem}.PLY").exists(), said
    said = gdb("splat-show 'lr=1 x=2.png' means=means3D")
    assert (here / "lr=1 x=2.png").exists(), said
