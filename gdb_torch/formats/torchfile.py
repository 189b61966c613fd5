"""The formats of torch.save: the zip file, the older one before it, and plain pickles."""

from __future__ import annotations

import re
import struct
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Iterable

from ..tensors import dtypes
from ..tensors.array import Array, contiguous_strides
from . import archives, ndarrays, pickles
from .pickles import Record, Stream, Unpickler
from .registry import Contents, FormatReader, FormatWriter
from .source import Damaged, Place, Source, Unreadable, checked_array, checked_sizes

# The number that starts a file from before zip. Protocols 4 and 5 put it in a frame, and 0 and 1
# write it as text.
_OLD_MARK = re.compile(
    rb"\x80.(\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19|L119547037146038801333356L",
    re.DOTALL,
)
_PICKLE_MARKS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_STORAGES = "Bool Byte Char Short Int Long Half BFloat16 Float Double ComplexFloat ComplexDouble"
_STORAGE_OF = {dtypes.named(name).name: f"{name}Storage" for name in _STORAGES.split()}
_LENGTH_BYTES = 8  # Before each storage in the old format.
_STORAGE_PICKLES = 4096  # Bytes that suffice to describe one storage.
_NOT_DENSE = {
    "_rebuild_sparse_tensor": "it is sparse; save its to_dense()",
    "_rebuild_sparse_csr_tensor": "it is sparse; save its to_dense()",
    "_rebuild_qtensor": "it is quantized; save its dequantize()",
    "_rebuild_nested_tensor": "it is nested; save its unbind()",
    "_rebuild_meta_tensor_no_storage": "it is on the meta device, and has no values",
}


@dataclass(eq=False)
class _Storage:
    dtype: dtypes.DType
    device: str
    space: str
    start: int
    size: int


def _storage(reference: Any, locate: Callable[[str, int], Place]) -> _Storage:
    """`locate` finds a storage, given its key and its size in bytes."""
    _, kind, key, device, count = reference[:5]
    name = kind.name.rpartition(".")[2].replace("Storage", "").replace("Untyped", "Byte")
    if not (isinstance(key, str) and re.fullmatch(r"[a-z]{1,16}(:\d{1,3})?", device)):
        raise Damaged("a tensor has no proper storage or device")
    dtype = _dtype(name)
    return _Storage(
        dtype, device, *locate(key[:200], checked_sizes([count], "storage")[0] * dtype.size)
    )


def _dtype(name: str) -> dtypes.DType:
    return dtypes.named(re.sub(r"\W", "?", name[:24], flags=re.ASCII))


class _Loader:
    """Reads one file's pickles, and turns their records of tensors and arrays into descriptors."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._unpickler = Unpickler()

    def load(self, stream: Stream, locate: Callable[[str, int], Place] | None = None) -> Any:
        def storage(reference: Any) -> Any:
            if locate is None:
                raise Damaged("its pickle refers to data outside the file")
            if reference[0] == "module":  # The old format keeps the source of a module's class.
                return reference[1]
            return _storage(reference, locate)

        return self._unpickler.load(stream, self._simplify, storage)

    def load_old(self, place: Place, largest_pickle: int = pickles.LARGEST) -> Any:
        """The old format has three pickles of facts, the object, the keys, and the storages."""
        space, start, size = place
        read, stream = self._source.reader(), Stream(self._source, place, largest_pickle)
        lengths: dict[str, int] = {}
        starts: dict[str, int] = {}  # Known only once the object has been read.

        def locate(key: str, length: int) -> Place:
            lengths.setdefault(key, length)
            own = self._source.add_space(lambda at, count: read(space, starts[key] + at, count))
            return own, 0, lengths[key]

        for _ in range(3):
            self.load(stream)
        saved = self.load(stream, locate)
        keys = self.load(stream)
        is_list = isinstance(keys, list) and all(isinstance(key, str) for key in keys)
        if not is_list or len(keys) != len(lengths) or set(keys) != set(lengths):
            raise Damaged("its list of storages is damaged")
        end = stream.position
        for key in keys:
            starts[key] = start + end + _LENGTH_BYTES
            end += _LENGTH_BYTES + lengths[key]
        if end > size:
            raise Damaged(f"it is truncated: it promises {end:,} bytes, and holds {size:,}")
        return saved

    def _simplify(self, record: Record) -> Any:
        function, given = record.name.rpartition(".")[2], record.arguments or ()
        if record.name.startswith("numpy."):
            return ndarrays.rebuild(self._source, record)
        if record.name.startswith("joblib."):
            raise Damaged("it is a file of joblib; save it with torch.save or numpy.savez")
        if not record.name.startswith("torch."):
            return record
        if function in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            storage, offset, shape, strides = given[:4]
            # Version 3 puts a dtype before the flags for lazy negation and conjugation.
            extras = given[6:8] if function.endswith("3") else (None, *given[6:7])
            return _tensor(storage, offset, shape, strides, extras)
        if function in _NOT_DENSE:
            return Unreadable(_NOT_DENSE[function])
        if function.startswith("_rebuild_parameter"):
            return given[0]
        if function.startswith("_rebuild_from_type") and given[0].name != record.name:
            inner = Record(given[0].name.replace("_from_type", "?"), tuple(given[2][:8]))
            return self._simplify(inner)
        if function == "_load_from_bytes":  # A tensor that pickle or NumPy saved, and not torch.
            return self.load_old(pickles.place_of_bytes(self._source, given[0]), _STORAGE_PICKLES)
        return record


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, extras: tuple[Any, ...]) -> Array:
    """`extras` holds the tensor's own dtype or None, and then perhaps its flags."""
    if not (isinstance(storage, _Storage) and type(offset) is int and 0 <= offset < 1 << 62):
        raise Damaged("a tensor has no proper storage or offset")
    dtype = _dtype(extras[0].name.rpartition(".")[2]) if extras[0] else storage.dtype
    skipped = offset * dtype.size
    array = checked_array(
        storage.space,
        storage.start + skipped,
        max(0, storage.size - skipped),
        dtype,
        shape,
        strides,
    )
    flags = extras[1] if len(extras) > 1 and isinstance(extras[1], dict) else {}
    return replace(
        array,
        device=storage.device,
        conjugate=flags.get("conj") is True,
        negative=flags.get("neg") is True,
    )


def _is_zip(source: Source) -> bool:
    return bool(archives.member_names(source, "/data.pkl"))


def _load_zip(source: Source) -> Contents:
    archive = archives.open_archive(source)
    index = archives.member_names(source, "/data.pkl")[0]
    folder = index[: -len("data.pkl")]
    if (
        f"{folder}byteorder" in archive.members
        and archive.content(f"{folder}byteorder") != b"little"
    ):
        raise Damaged("it was saved on a big-endian machine")

    def locate(key: str, _size: int) -> Place:
        return archive.place(f"{folder}data/{key}")

    return Contents(_Loader(source).load(Stream(source, archive.place(index)), locate))


def _is_old(source: Source) -> bool:
    return bool(_OLD_MARK.match(source.head))


def _load_old(source: Source) -> Contents:
    return Contents(_Loader(source).load_old((source.space, 0, source.size)))


def _is_plain_pickle(source: Source) -> bool:
    return source.head.startswith(_PICKLE_MARKS)


def _load_plain_pickle(source: Source) -> Contents:
    return Contents(load_pickle(source, source.space, 0, source.size))


def load_pickle(source: Source, space: str, start: int, size: int) -> Any:
    """A plain pickle in this part of a space, which may hold tensors and NumPy's arrays."""
    return _Loader(source).load(Stream(source, (space, start, size)))


def _can_hold(dtype: dtypes.DType) -> bool:
    return dtype.kind != "opaque"


def _write(path: Path, array: Array, content: Iterable[bytes]) -> None:
    """Write one contiguous CPU tensor, in a file that torch.load opens with weights_only."""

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
            b"(" + numbers(*values) + b"t"
            for values in (array.shape, contiguous_strides(array.shape))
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


ZIP_READER = FormatReader("torch.save", _is_zip, _load_zip, order=10)
OLD_READER = FormatReader("torch.save", _is_old, _load_old, order=10)
# The length that begins a safetensors file can look like a pickle's mark, so this comes after it.
PICKLE_READER = FormatReader("torch.save", _is_plain_pickle, _load_plain_pickle, order=40)
WRITER = FormatWriter(".pt", _can_hold, _write, other_suffixes=(".pth",))
