"""Element types, by torch's names, and how their bytes turn into Python numbers."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Union

from ..errors import Unavailable

Number = Union[bool, int, float, complex]


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    kind: str  # "bool", "int", "float", "complex", or "opaque" for types with no numeric reading
    code: str  # The `struct` code of one stored component.

    def decode(self, raw: bytes) -> list[Number]:
        """The exact value of each element in `raw`. Raises Unavailable for an opaque type."""
        if self.kind == "opaque":
            raise Unavailable(f"torch defines no numeric values for {self.name} elements")
        if self.name in _FLOAT8:
            table = float8_values(self.name)
            return [table[byte] for byte in raw]
        code = self.code
        if self.name in ("bfloat16", "bcomplex32"):  # The upper half of a float32.
            wide = bytearray(2 * len(raw))
            wide[2::4], wide[3::4] = raw[0::2], raw[1::2]
            raw, code = bytes(wide), "f"
        parts = struct.unpack(f"<{len(raw) // struct.calcsize(code)}{code}", raw)
        if self.kind == "complex":
            return [complex(*pair) for pair in zip(parts[0::2], parts[1::2])]
        return list(parts)


# Mantissa bits and exponent bias.
_FLOAT8 = {
    "float8_e4m3fn": (3, 7),
    "float8_e4m3fnuz": (3, 8),
    "float8_e5m2": (2, 15),
    "float8_e5m2fnuz": (2, 16),
    "float8_e8m0fnu": (0, 127),
}


@lru_cache(maxsize=None)
def float8_values(name: str) -> tuple[float, ...]:
    """The value of each of the 256 bit patterns."""
    bits, bias = _FLOAT8[name]
    if name == "float8_e8m0fnu":
        return (*(2.0 ** (exponent - bias) for exponent in range(255)), math.nan)
    positive = []
    for byte in range(128):
        exponent, mantissa = divmod(byte, 1 << bits)
        fraction = mantissa / (1 << bits) + (1 if exponent else 0)
        positive.append(fraction * 2.0 ** (max(exponent, 1) - bias))
    if name == "float8_e5m2":
        positive[124:] = [math.inf, math.nan, math.nan, math.nan]
    elif name == "float8_e4m3fn":
        positive[127] = math.nan
    negative = [-value for value in positive]
    if name.endswith("uz"):  # No negative zero: that pattern is the only NaN.
        negative[0] = math.nan
    return (*positive, *negative)


PACKED_FLOAT4 = "float4_e2m1fn_x2"
_FLOAT4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_FLOAT4_VALUES = (*_FLOAT4_MAGNITUDES, *(-magnitude for magnitude in _FLOAT4_MAGNITUDES))


def float4_pair(byte: int) -> tuple[float, float]:
    """The two numbers in one element of packed float4. The first is in the low four bits."""
    return _FLOAT4_VALUES[byte & 15], _FLOAT4_VALUES[byte >> 4]


def refuse_packed(dtype: DType) -> None:
    """Raise Unavailable for a type with two numbers in an element, where one is needed."""
    if dtype.name == PACKED_FLOAT4:
        raise Unavailable(
            f"each {dtype.name} element holds two numbers; print and torch-tensor-stats unpack "
            "them, and --dtype uint8 gives the bytes"
        )


_KNOWN = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 1, "bool", "?"),
        *(DType(f"int{8 * struct.calcsize(c)}", struct.calcsize(c), "int", c) for c in "bhiq"),
        *(DType(f"uint{8 * struct.calcsize(c)}", struct.calcsize(c), "int", c) for c in "BHIQ"),
        DType("float16", 2, "float", "e"),
        DType("bfloat16", 2, "float", "H"),
        DType("float32", 4, "float", "f"),
        DType("float64", 8, "float", "d"),
        DType("complex32", 4, "complex", "e"),
        DType("bcomplex32", 4, "complex", "H"),
        DType("complex64", 8, "complex", "f"),
        DType("complex128", 16, "complex", "d"),
        *(DType(name, 1, "float", "B") for name in _FLOAT8),
        # Two 4-bit floats to a byte. torch prints the byte's value, in floating-point style.
        DType(PACKED_FLOAT4, 1, "float", "B"),
        DType("qint32", 4, "opaque", "I"),
        DType("bits16", 2, "opaque", "H"),
    )
}


# The names in c10::ScalarType that differ from Python's by more than their case.
_CPP_NAMES = {
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "Float": "float32",
    "Double": "float64",
    "ComplexHalf": "complex32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


# The short names that torch also accepts.
_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "int": "int32",
    "long": "int64",
}


def parse(name: str) -> DType:
    """The dtype that a user names, as in "torch.half". Raises Unavailable if there is none."""
    plain = name.rpartition(".")[2]
    dtype = named(_ALIASES.get(plain, plain))
    if dtype.kind == "opaque":
        raise Unavailable(f"there is no dtype {name}; some are float32, bfloat16, int64 and bool")
    return dtype


def named(name: str) -> DType:
    """The dtype by its Python or C++ name. Quantized, sub-byte and future types are opaque."""
    name = _CPP_NAMES.get(name, name.lower())
    return _KNOWN.get(name) or DType(name, 1, "opaque", "B")
