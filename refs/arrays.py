"""The array type that the references share, and the two number formats that NumPy lacks: BF16 and packed INT4."""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

# A record type, so that BF16 bits cannot be mistaken for integers or take part in arithmetic.
BF16 = np.dtype([("bf16", "<u2")])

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


def dequantize_int4(words: Array, scales: Array) -> Array:
    """compressed-tensors' int32 words [out, in / 8] and scales [out, in / 32] as float32: (nibble - 8) * scale."""
    nibbles = (words.view(np.uint32)[..., None] >> _NIBBLE_SHIFTS) & 15
    groups = nibbles.reshape(len(words), -1, INT4_GROUP).astype(np.float32) - 8
    return np.reshape(groups * to_float32(scales)[..., None], (len(words), -1))
