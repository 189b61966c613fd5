"""Files of torch.save, as plain values with a descriptor for each tensor."""

from __future__ import annotations

import io
import re
import struct
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterable

from ..tensors import dtypes
from ..tensors.array import Array, contiguous_strides
from . import pickles
from .archives import Archive
from .pickles import Record
from .source import LARGEST_HEADER, Damaged, Source, placed

OLD_MARK = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # After the protocol's two bytes.
_STORAGES = "Bool Byte Char Short Int Long Half BFloat16 Float Double ComplexFloat ComplexDouble"
_STORAGE_OF = {dtypes.named(name).name: f"{name}Storage" for name in _STORAGES.split()}
_NUMPY_CODES = {"f8": "d", "f4": "f", "f2": "e", "i8": "q", "i4": "i", "b1": "?"}


@dataclass(eq=False)
class _Storage:
    dtype: dtypes.DType
    device: str
    space: str
    start: int
    size: int


def _storage(reference: Any, places: Any) -> _Storage:
    """`places` gives the space, start and size of the storage with a key."""
    _, kind, key, device, *_ = reference[:6]
    name = kind.name.rpartition(".")[2].replace("Storage", "").replace("Untyped", "Byte")
    if not (isinstance(key, str) and re.fullmatch(r"[a-z]{1,16}(:\d{1,3})?", device)):
        raise Damaged("a tensor has no proper storage or device")
    return _Storage(_dtype(name), device, *places(key, _dtype(name)))


def _dtype(name: str) -> dtypes.DType:
    return dtypes.named(re.sub(r"\W", "?", name[:24], flags=re.ASCII))


def _simplify(record: Record) -> Any:
    function, given = record.name.rpartition(".")[2], record.arguments or ()
    if record.name.startswith("torch."):
        if function in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            storage, offset, shape, strides = given[:4]
            rest = given[6:8] if function.endswith("3") else (None, *given[6:7])
            return _tensor(storage, offset, shape, strides, rest)
        if function.startswith("_rebuild_parameter"):
            return given[0]
        if function.startswith("_rebuild_from_type") and given[0].name != record.name:
            return _simplify(Record(given[0].name.replace("_from_type", "?"), tuple(given[2][:8])))
    if record.name == "_codecs.encode" and len(given[0]) <= 16:
        return given[0].encode("latin-1")
    if record.name.startswith("numpy.") and function == "scalar":
        code = _NUMPY_CODES.get(
            given[0].arguments[0] if isinstance(given[0].arguments[0], str) else ""
        )
        if code and isinstance(given[1], bytes) and len(given[1]) == struct.calcsize(code):
            return struct.unpack(f"<{code}", given[1])[0]
    return record


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, rest: tuple[Any, ...]) -> Array:
    if not (isinstance(storage, _Storage) and type(offset) is int and 0 <= offset < 1 << 62):
        raise Damaged("a tensor has no proper storage or offset")
    dtype = _dtype(rest[0].name.rpartition(".")[2]) if rest[0] else storage.dtype
    skipped = offset * dtype.size
    array = placed(
        storage.space,
        storage.start + skipped,
        max(0, storage.size - skipped),
        dtype,
        shape,
        strides,
    )
    lazy = rest[1] if len(rest) > 1 and isinstance(rest[1], dict) else {}
    flags = {"conjugate": lazy.get("conj") is True, "negative": lazy.get("neg") is True}
    return replace(
        array, device=storage.device, conjugate=flags["conjugate"], negative=flags["negative"]
    )


def load(archive: Archive, index: str) -> Any:
    folder = index[: -len("data.pkl")]
    if (
        f"{folder}byteorder" in archive.members
        and archive.content(f"{folder}byteorder") != b"little"
    ):
        raise Damaged("it was saved on a big-endian machine")

    def place(key: str, _: dtypes.DType) -> tuple[str, int, int]:
        return archive.place(f"{folder}data/{key[:200]}")

    return pickles.load(io.BytesIO(archive.content(index)), _simplify, lambda r: _storage(r, place))


def load_old(source: Source) -> Any:
    """Before zip: three pickles of facts, the object, the storages' keys, and then their bytes."""
    stream = io.BytesIO(source.bytes(0, min(source.size, LARGEST_HEADER)))
    kinds: dict[str, dtypes.DType] = {}

    def note(key: str, dtype: dtypes.DType) -> tuple[str, int, int]:
        kinds[key] = dtype
        return "", 0, 1 << 62

    for _ in range(3):
        pickles.load(stream, _simplify, _refuse)
    start = stream.tell()
    pickles.load(stream, _simplify, lambda reference: _storage(reference, note))
    keys = pickles.load(stream, _simplify, _refuse)
    if not (isinstance(keys, list) and all(isinstance(key, str) and key in kinds for key in keys)):
        raise Damaged("its list of storages is damaged")
    at, places = stream.tell(), {}
    for key in keys:
        size = struct.unpack("<Q", source.bytes(at, 8))[0] * kinds[key].size
        places[key], at = (source.space, at + 8, size), at + 8 + size
        source.expect(at)
    stream.seek(start)
    return pickles.load(stream, _simplify, lambda r: _storage(r, lambda key, _: places[key]))


def _refuse(_: Any) -> None:
    raise Damaged("its header is damaged")


def write(path: Path, array: Array, content: Iterable[bytes]) -> None:
    """One contiguous CPU tensor, which torch.load opens with weights_only."""

    def text(word: str) -> bytes:
        return b"X" + struct.pack("<I", len(word)) + word.encode()

    def numbers(*values: int) -> bytes:
        return b"".join(b"\x8a\x08" + struct.pack("<q", value) for value in values)

    typed = _STORAGE_OF.get(array.dtype.name)
    kind = f"ctorch\n{typed}\n" if typed else "ctorch.storage\nUntypedStorage\n"
    length = array.numel * (1 if typed else array.dtype.size)
    parts = [
        f"\x80\x02ctorch._utils\n_rebuild_tensor_v{2 if typed else 3}\n((".encode("latin-1"),
        text("storage") + kind.encode() + text("0") + text("cpu") + numbers(length) + b"tQ",
        numbers(0),
        *(
            b"(" + numbers(*sizes) + b"t"
            for sizes in (array.shape, contiguous_strides(array.shape))
        ),
        b"\x89ccollections\nOrderedDict\n)R",
        b"" if typed else f"ctorch\n{array.dtype.name}\n".encode(),
        b"tR.",
    ]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"".join(parts))
        archive.writestr("archive/byteorder", "little")
        is_large = array.numel * array.dtype.size >= 1 << 30
        with archive.open("archive/data/0", "w", force_zip64=is_large) as member:
            for piece in content:
                member.write(piece)
        archive.writestr("archive/version", "3\n")
