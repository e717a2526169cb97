"""The array type that the references share, and the number formats that NumPy lacks: BF16, FP8 and packed INT4."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# A record type, so that BF16 bits cannot be mistaken for integers or take part in arithmetic.
BF16 = np.dtype([("bf16", "<u2")])
FP8 = np.dtype([("e4m3", "u1")])

INT4_GROUP = 32
_NIBBLE_SHIFTS = np.arange(0, 32, 4, dtype=np.uint32)


def to_bf16(values: Array) -> Array:
    """Rounds to nearest even; NaN stays NaN."""
    floats = np.asarray(values, np.float32)
    bits = floats.view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(floats), 0x7FC0, rounded).astype(np.uint16).view(BF16)


def to_float32(stored: Array) -> Array:
    if stored.dtype == BF16:
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32, copy=False)


def round_to_bf16(values: Array) -> Array:
    """Float32 values that BF16 holds exactly."""
    return to_float32(to_bf16(values))


def store_as(values: Array, dtype: str) -> Array:
    """`dtype` is "bf16", "f16" or "f32"."""
    return to_bf16(values) if dtype == "bf16" else values.astype({"f16": np.float16, "f32": np.float32}[dtype])


def spread_scales(scales: Array, block: tuple[int, int], shape: tuple[int, ...]) -> Array:
    """A float32 scale for each weight, from one for each block. The last block of either axis may be short."""
    return to_float32(scales).repeat(block[0], axis=0).repeat(block[1], axis=1)[: shape[0], : shape[1]]


def pack_int4(levels: Array) -> Array:
    """Integers from -8 to 7 as compressed-tensors' int32 words, whose last may be padded."""
    nibbles = np.pad(levels + 8, [(0, 0), (0, -levels.shape[1] % 8)]).astype(np.uint32).reshape(len(levels), -1, 8)
    return np.asarray((nibbles << _NIBBLE_SHIFTS).sum(-1, dtype=np.uint32)).view(np.int32)


def dequantize_int4(words: Array, scales: Array, group: int = INT4_GROUP, columns: int | None = None) -> Array:
    """compressed-tensors' int32 words [out, in / 8] and scales [out, in / group] as float32: (nibble - 8) * scale."""
    nibbles = (words.view(np.uint32)[..., None] >> _NIBBLE_SHIFTS) & 15
    levels = nibbles.reshape(len(words), -1)[:, :columns].astype(np.float32) - 8
    return np.asarray(levels * spread_scales(scales, (1, group), levels.shape))


# E4M3's values from 0 to 448, by their bits. The next, 127, is NaN, and the top bit is the sign.
_E4M3 = np.array([m / 512 if e == 0 else (1 + m / 8) * 2.0 ** (e - 7) for e in range(16) for m in range(8)])[:127]
FP8_LARGEST = 448


def to_fp8(values: Array) -> Array:
    """The nearest values, for finite ones."""
    sizes = np.searchsorted((_E4M3[:-1] + _E4M3[1:]) / 2, np.abs(values))
    return np.asarray(sizes + 128 * np.signbit(values)).astype(np.uint8).view(FP8)


def dequantize_fp8(values: Array, scales: Array, block: tuple[int, int]) -> Array:
    table = np.array([*_E4M3, np.nan, *-_E4M3, np.nan], np.float32)
    return np.asarray(table[values.view(np.uint8)] * spread_scales(scales, block, values.shape))
