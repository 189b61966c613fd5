"""The same values, however torch, NumPy, pickle or safetensors saved them; or else the cause."""

import json
import pickle
import random
import struct
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch

from gdb_torch.analysis.arrays import load
from gdb_torch.errors import Error
from gdb_torch.formats import opening
from tests.support.splat_files import activated, inspect, parameters, read, report, rules


def torch_save(value, file, protocol, is_zip):
    torch.save(value, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)


# Each takes a dict and an open file. These can save any object.
PICKLERS = {
    **{
        f"{'zip' if is_zip else 'old'} {protocol}": partial(
            torch_save, protocol=protocol, is_zip=is_zip
        )
        for protocol in range(1, 6)
        for is_zip in (True, False)
    },
    **{f"pickle {protocol}": partial(pickle.dump, protocol=protocol) for protocol in range(2, 6)},
    "npy": lambda value, file: np.save(file, value),
}
SAVERS = {
    **PICKLERS,
    "npz": lambda value, file: np.savez(file, **value),
    "compressed npz": lambda value, file: np.savez_compressed(file, **value),
}
HOLDERS = {
    "tensors": lambda tensor: tensor,
    "arrays": lambda tensor: tensor.numpy(),
    "big-endian": lambda tensor: tensor.numpy().astype(">f4"),
    "fortran": lambda tensor: np.asfortranarray(tensor.numpy()),
}


def saved(folder, saver, value):
    with open(folder / "saved", "wb") as file:
        SAVERS[saver](value, file)
    return folder / "saved"


def tensor_in(path, name=""):
    with opening.one_tensor(str(path), name) as (source, array):
        return np.array(load(array, source.reader()))


@pytest.mark.parametrize("saver", SAVERS)
def test_a_checkpoint_gives_the_same_report(tmp_path, saver):
    raw = parameters(20, degree=1)
    raw["shN"][7, 2, 1] = float("nan")
    expected = report(saved(tmp_path, "zip 2", raw))
    assert rules(expected) == [("non-finite", "sh", [7])]
    for holder in HOLDERS.values():
        path = saved(tmp_path, saver, {name: holder(tensor) for name, tensor in raw.items()})
        assert report(path) == expected
        torch.testing.assert_close(read(path), activated(raw), equal_nan=True)


@pytest.mark.parametrize("saver", ["zip 2", "old 4", "pickle 5", "npy", "compressed npz"])
def test_a_dict_of_inputs_gives_the_same_report(tmp_path, saver):
    inputs = activated(parameters(20, degree=1))
    inputs["scales"][4, 0] = float("inf")
    expected = report(saved(tmp_path, "zip 2", inputs))
    assert ("non-finite", "scales", [4]) in rules(expected)
    for kind, holder in HOLDERS.items():
        path = saved(tmp_path, saver, {name: holder(tensor) for name, tensor in inputs.items()})
        assert report(path) == expected, kind


@pytest.mark.parametrize("saver", SAVERS)
def test_random_arrays(tmp_path, saver):
    rng, arrays = random.Random(saver), {}
    integers = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
    for code in ["?", *integers, "f2", "f4", "f8", "c8", "c16"]:
        shape = [rng.choice([0, 1, 2, 3, 3, 5]) for _ in range(rng.randrange(4))]
        values = np.random.default_rng(rng.randrange(99)).uniform(0, 100, shape)
        array = np.array(values * (1 + 2j) if "c" in code else values).astype(
            rng.choice("<>") + code
        )
        arrays[code] = array.transpose(rng.sample(range(array.ndim), array.ndim))
    path = saved(tmp_path, saver, {**arrays, "again": arrays["f4"], "words": np.array(["a"])})
    for name, array in {**arrays, "again": arrays["f4"]}.items():
        found = tensor_in(path, name)
        assert (found.dtype.name, found.shape) == (array.dtype.name, array.shape)
        np.testing.assert_array_equal(found, array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(tmp_path, version):
    array = np.asfortranarray(np.arange(6, dtype=">f8").reshape(2, 3))
    with open(tmp_path / "a", "wb") as file:
        np.lib.format.write_array(file, array, version)
    np.testing.assert_array_equal(tensor_in(tmp_path / "a"), array)


def test_a_npy_header_from_another_writer(tmp_path):
    header = b'{"shape":(2,),"fortran_order":False,"descr":"<i2"}\n'
    (tmp_path / "a").write_bytes(
        b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + b"abcd"
    )
    np.testing.assert_array_equal(tensor_in(tmp_path / "a"), np.load(tmp_path / "a"))


@pytest.mark.parametrize("saver", ["zip 2", "old 2"])
def test_a_pickled_array_may_be_large(tmp_path, saver):
    array = np.arange(5 << 20, dtype="f4")
    np.testing.assert_array_equal(tensor_in(saved(tmp_path, saver, {"a": array})), array)


@pytest.mark.parametrize("saver", ["zip 2", "old 2", "old 4", "pickle 4"])
def test_a_whole_module(tmp_path, saver):
    module = torch.nn.Linear(3, 2)
    found = tensor_in(saved(tmp_path, saver, module), "_parameters.weight")
    np.testing.assert_array_equal(found, module.weight.detach())


def write_safetensors(path, entries, content):
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + content)
    return path


@pytest.mark.parametrize(("code", "size"), [("F4", 4), ("F6_E2M3", 6), ("F8_E8M0", 8), ("X3", 3)])
def test_a_rare_type_leaves_the_other_safetensors_readable(tmp_path, code, size):
    raw = parameters(20, degree=1)
    whole = safetensors.torch.save(raw)
    end = 8 + struct.unpack_from("<Q", whole)[0]
    entries, at = json.loads(whole[8:end]), len(whole) - end
    entries["rare"] = {"dtype": code, "shape": [2, 4], "data_offsets": [at, at + size]}
    path = write_safetensors(tmp_path / "a", entries, whole[end:] + bytes(size))
    torch.testing.assert_close(read(path), activated(raw))
    assert inspect(path).status == 0
    assert ("not read: rare" in inspect(path).text) == (code in ("F6_E2M3", "X3"))


def test_each_small_float_of_safetensors_has_torchs_type_and_shape(tmp_path):
    names = ["float4_e2m1fn_x2", "float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz"]
    codes = {"F4": [2, 6], "F8_E8M0": [2, 3], "F8_E4M3FNUZ": [2, 3], "F8_E5M2FNUZ": [2, 3]}
    for name, (code, shape) in zip(names, codes.items()):
        entries = {"t": {"dtype": code, "shape": shape, "data_offsets": [0, 6]}}
        path = write_safetensors(tmp_path / "a", entries, bytes(6))
        with opening.one_tensor(str(path), "") as (_, array):
            assert (array.dtype.name, array.shape) == (name, (2, 3))


def test_safetensors_with_more_than_the_header_counts(tmp_path):
    for offsets, cause in (([0, 4], "more data than its header counts"), ([0, 8], "does not fill")):
        entries = {"t": {"dtype": "F32", "shape": [1], "data_offsets": offsets}}
        path = write_safetensors(tmp_path / "a", entries, bytes(8))
        with pytest.raises(safetensors.SafetensorError):
            safetensors.torch.load_file(path)
        assert cause in inspect(path).text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.eye(3).to_sparse(), "it is sparse"),
        (lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8), "it is quantized"),
        (lambda: torch.ones(3, device="meta"), "on the meta device"),
        (lambda: np.ones(3, np.longdouble), "no type like NumPy's f16"),
        (lambda: np.ones(3, [("x", "f4"), ("y", "f4")]), "no type like NumPy's V8"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_named_with_the_cause(tmp_path, make, cause):
    path = saved(tmp_path, "zip 2", {"odd": make(), "plain": torch.ones(2)})
    assert tensor_in(path, "plain").tolist() == [1, 1]
    with pytest.raises(Error, match=f"odd cannot be read: .*{cause}"):
        tensor_in(path, "odd")
    assert inspect(path).status == 2 and cause in inspect(path).text


@pytest.mark.parametrize("is_zip", [True, False])
def test_protocol_0_is_named(tmp_path, is_zip):
    torch_save(torch.ones(2), tmp_path / "a", 0, is_zip)
    with pytest.raises(AssertionError):
        torch.load(tmp_path / "a", weights_only=False)
    assert "pickle protocol 0" in inspect(tmp_path / "a").text


def test_stored_values_of_a_checkpoint_that_no_field_shows(tmp_path):
    raw = {**parameters(20_000, degree=0), "features": torch.ones(20_000, 4)}
    raw["scales"][19_000, 1], raw["features"][2, 3] = -float("inf"), float("nan")
    found = rules(report(saved(tmp_path, "zip 2", {"splats": raw})))
    assert found == [("non-finite", "scales", [19_000]), ("non-finite", "extra", [2])]


def test_a_checkpoint_of_anchors_is_named(tmp_path):
    rows = {"_anchor": [3], "_offset": [10, 3], "_scaling": [6], "_rotation": [4], "_opacity": [1]}
    answer = inspect(saved(tmp_path, "zip 2", {n: torch.ones(7, *row) for n, row in rows.items()}))
    assert answer.status == 2 and "7 anchors of Scaffold-GS" in answer.text
