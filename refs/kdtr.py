"""Writes and reads KDTR, a container of named arrays. docs/kdtr.md defines the bytes."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from refs.arrays import BF16, Array

MAGIC = b"KDTR"
VERSION = 1
ALIGNMENT = 64
MAX_RANK = 8
MAX_NAME_BYTES = 0xFFFF

# A type's code is its index plus one. Stored files depend on the order.
DTYPES = tuple(np.dtype(dtype) for dtype in ("<f4", BF16, "<f2", "<f8", "<i4", "<i8", "u1", "<u4"))

_HEADER = struct.Struct("<4sB3sQQ")  # magic, version, reserved, arrays, total bytes
_RESERVED = bytes(3)


class FormatError(ValueError):
    """The bytes are not a whole KDTR container."""


def _describe(name: str, array: Array) -> bytes:
    encoded = name.encode()
    if not 0 < len(encoded) <= MAX_NAME_BYTES or 0 in encoded:
        raise ValueError(f"{name!r}: a name has 1 to {MAX_NAME_BYTES} bytes, and no NUL")
    if array.dtype not in DTYPES:
        raise ValueError(f"{name}: KDTR has no type {array.dtype}")
    if array.ndim > MAX_RANK:
        raise ValueError(f"{name}: has {array.ndim} dimensions, and KDTR allows {MAX_RANK}")
    layout = f"<H{len(encoded) + 1}sBB{array.ndim}Q"
    return struct.pack(layout, len(encoded), encoded, DTYPES.index(array.dtype) + 1, array.ndim, *array.shape)


def dumps(arrays: Mapping[str, Array]) -> bytes:
    """The container's bytes, with the arrays in the mapping's order."""
    out = bytearray(_HEADER.size)
    for name, array in arrays.items():
        out += _describe(name, array)
        out += bytes(-len(out) % ALIGNMENT)
        out += array.tobytes()
    _HEADER.pack_into(out, 0, MAGIC, VERSION, _RESERVED, len(arrays), len(out))
    return bytes(out)


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self.offset = 0

    def take(self, count: int) -> memoryview:
        if count > len(self._data) - self.offset:
            raise FormatError("is cut short")
        self.offset += count
        return self._data[self.offset - count : self.offset]

    def integer(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")


def _read_array(cursor: _Cursor) -> tuple[str, Array]:
    name = bytes(cursor.take(cursor.integer(2) + 1))
    if len(name) == 1 or name.find(0) != len(name) - 1:
        raise FormatError("has a malformed array name")
    code, rank = cursor.integer(1), cursor.integer(1)
    if not 1 <= code <= len(DTYPES):
        raise FormatError("has an array of an unknown type")
    if rank > MAX_RANK:
        raise FormatError("has an array with too many dimensions")
    dtype = DTYPES[code - 1]
    shape = [cursor.integer(8) for _ in range(rank)]
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize >= 2**63:
        raise FormatError("has an array whose size overflows")
    if any(cursor.take(-cursor.offset % ALIGNMENT)):
        raise FormatError("has padding that is not zero")
    values = np.frombuffer(cursor.take(math.prod(shape) * dtype.itemsize), dtype)
    return name[:-1].decode(errors="surrogateescape"), values.reshape(shape)


def loads(data: bytes) -> dict[str, Array]:
    """The arrays, as read-only views of `data`."""
    cursor = _Cursor(data)
    magic, version, reserved, count, total = _HEADER.unpack(cursor.take(_HEADER.size))
    if magic != MAGIC:
        raise FormatError("is not a KDTR file")
    if version != VERSION or reserved != _RESERVED:
        raise FormatError("has an unknown KDTR version")
    if total > len(data):
        raise FormatError("is cut short")
    arrays: dict[str, Array] = {}
    for _ in range(count):
        arrays.setdefault(*_read_array(cursor))
    if not cursor.offset == total == len(data):
        raise FormatError("has bytes after its last array")
    return arrays


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    path.write_bytes(dumps(arrays))


def read(path: Path) -> dict[str, Array]:
    try:
        return loads(path.read_bytes())
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
