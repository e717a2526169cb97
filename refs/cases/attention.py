"""Cases for attention: queries, cache rows in order of position, and the float64 result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refs import kernels
from refs.arrays import Array, store_as, to_float32
from refs.cases import Case, int32


class Shape(NamedTuple):
    """The fields of ts_attention_shape."""

    heads: int
    kv_heads: int = 1
    key_width: int = 576
    value_width: int = 512
    value_offset: int = 0


class Span(NamedTuple):
    prefix: int
    rows: int
    is_tree: bool = True


@dataclass(frozen=True)
class Setting:
    dtype: str
    shape: Shape
    spans: Sequence[Span]
    bidirectional: bool = False
    window: int = 0
    gpu_only: bool = False  # too slow for a CPU under sanitizers


def _grouped(heads: int, kv_heads: int, width: int) -> Shape:
    return Shape(heads, kv_heads, width, width, width)


def _chains(rows: int, *prefixes: int) -> list[Span]:
    return [Span(prefix, rows, is_tree=False) for prefix in prefixes]


def _settings() -> dict[str, Setting]:
    mixed = [Span(63, 5), Span(0, 1), Span(30, 9, is_tree=False), Span(128, 1), Span(61, 7)]
    blocks = _chains(8, 0, 13, 20, 60, 200)
    settings = {
        "f32, 8 heads, no prefix": Setting("f32", Shape(8), [Span(0, 33)]),
        "f32, 16 heads, 300 tokens": Setting("f32", Shape(16), [Span(300, 12)]),
        "f32, 64 heads, 2048 tokens": Setting("f32", Shape(64), [Span(2048, 6)]),
        "bf16, 8 heads, no prefix": Setting("bf16", Shape(8), [Span(0, 33)]),
        "bf16, 8 heads, 32k tokens": Setting("bf16", Shape(8), [Span(32768, 5)]),
        "bf16, 64 heads, 4090 tokens": Setting("bf16", Shape(64), [Span(4090, 16)], gpu_only=True),
        "bf16, 128 heads": Setting("bf16", Shape(128), [Span(100, 9)], gpu_only=True),
        "bf16, prefill": Setting("bf16", Shape(4), _chains(300, 0, 77), gpu_only=True),
        "bf16, largest tree": Setting("bf16", Shape(1), [Span(70, 1024)], gpu_only=True),
        "bf16, grouped 256": Setting(
            "bf16", _grouped(12, 2, 256), [*mixed, Span(4100, 33), Span(0, 150, False)], gpu_only=True
        ),
        "bf16, grouped 256, one head": Setting("bf16", _grouped(1, 1, 256), mixed, window=40),
    }
    for width in 64, 128:  # with queries enough to fill a GPU, which then splits the work differently
        settings[f"bf16, grouped {width}, many blocks"] = Setting(
            "bf16", _grouped(64, 8, width), _chains(16, 0, 9, 64, 120, 127, 200, 290, 400), True, 150, gpu_only=True
        )
    for dtype in "f32", "bf16":
        for name, setting in {
            "9 heads, several spans": Setting(dtype, Shape(9), mixed),
            "10 heads, several spans": Setting(dtype, Shape(10), mixed[::-1]),
            "narrow latent": Setting(dtype, Shape(6, 1, 64, 48), [*mixed, Span(4100, 65)]),
            "odd sizes": Setting(dtype, Shape(3, 1, 23, 17), [*mixed, Span(5, 1024), Span(3, 150, is_tree=False)]),
            "widest head": Setting(dtype, Shape(2, 1, 2048, 2048), [Span(66, 3)]),
            "grouped, odd sizes": Setting(dtype, Shape(6, 3, 10, 7, 10), mixed),
            "grouped 64, trees": Setting(dtype, _grouped(6, 2, 64), mixed),
            "grouped 64, bidirectional": Setting(dtype, _grouped(6, 2, 64), blocks, bidirectional=True),
            "grouped 64, window": Setting(dtype, _grouped(4, 4, 64), blocks, window=20),
            "grouped 64, trees in a window": Setting(dtype, _grouped(4, 1, 64), [Span(70, 40)], window=5),
            "grouped 128, bidirectional": Setting(dtype, _grouped(16, 2, 128), _chains(16, 0, 250), bidirectional=True),
            "grouped 128, window": Setting(dtype, _grouped(8, 1, 128), _chains(8, 2044, 4200), window=2048),
            "grouped 128, two-way window": Setting(dtype, _grouped(4, 2, 128), blocks, bidirectional=True, window=20),
            "grouped 128, window in a block": Setting(dtype, _grouped(4, 2, 128), blocks, bidirectional=True, window=3),
        }.items():
            settings[f"{dtype}, {name}"] = setting
    return settings


def _parents(random: np.random.Generator, span: Span) -> list[int]:
    """A tree's second and third nodes are siblings; later ones hang from a recent node or from any."""
    if not span.is_tree:
        return list(range(-1, span.rows - 1))
    later = [int(random.integers(node - 3 if node % 4 else 0, node)) for node in range(3, span.rows)]
    return [-1, 0, 0, *later][: span.rows]


def _span(random: np.random.Generator, setting: Setting, span: Span, scale: float) -> Case:
    heads, kv_heads, key_width, value_width, value_offset = setting.shape
    tokens = span.prefix + span.rows
    row_width = max(key_width, value_offset + value_width)
    cache = 2 * random.random((tokens, kv_heads, row_width), np.float32) - 1
    queries = 3 * random.standard_normal((span.rows, heads, key_width), np.float32)

    # The last column lifts the span's own keys, so that a wrong mask shows however long the prefix is.
    seen = min(tokens, setting.window or tokens)
    cache[span.prefix :, :, key_width - 1] = 1
    cache[: span.prefix, :, key_width - 1] = 0
    queries[..., -1] = (np.log(seen) - 1) / scale
    if setting.dtype == "bf16" and span.prefix:
        # BF16's tolerance would hide a lost key, so every other head seeks one out at the edge of a tile.
        edges = 32 * random.integers(span.prefix // 32 + 2, size=(span.rows, heads)) - random.integers(2, size=heads)
        sought = cache[edges.clip(0, span.prefix - 1), np.arange(heads) * kv_heads // heads, :key_width]
        queries[:, 1::2] += sought[:, 1::2] * ((np.log(seen) + 2) * 3 / (scale * key_width))

    stored_queries, stored_cache = store_as(queries, setting.dtype), store_as(cache, setting.dtype)
    cache = to_float32(stored_cache)
    parents = _parents(random, span)
    expected: Array = kernels.tree_attention(
        to_float32(stored_queries),
        cache[..., :key_width],
        cache[..., value_offset : value_offset + value_width],
        parents,
        scale,
        bidirectional=setting.bidirectional,
        window=setting.window,
    )
    return {
        "parents": int32(parents),
        "queries": stored_queries,
        "cache": stored_cache,
        "expected": expected.astype(np.float32),
    }


def _case(random: np.random.Generator, setting: Setting) -> Case:
    scale = np.array(setting.shape.key_width**-0.5, np.float32)
    spans = [_span(random, setting, span, float(scale)) for span in setting.spans]
    return {
        "shape": int32(setting.shape),
        "spans": int32(setting.spans),
        "scale": scale,
        "bidirectional": int32(setting.bidirectional),
        "window": int32(setting.window),
        "gpu_only": int32(setting.gpu_only),
        **{field: np.concatenate([span[field] for span in spans]) for field in spans[0]},
    }


def cases() -> dict[str, Case]:
    random = np.random.default_rng(0)
    return {name: _case(random, setting) for name, setting in _settings().items()}
