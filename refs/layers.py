"""The mathematics that the target and the drafter share."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from refs.arrays import Array, to_float32
from refs.checkpoint import Checkpoint, Config


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def silu(x: Array) -> Array:
    return np.asarray(x * sigmoid(x))


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def attend(queries: Array, keys: Array, values: Array, visible: Array, scale: float) -> Array:
    """Softmax attention, in the inputs' type.

    Takes queries [rows, heads, width], keys and values [tokens, KV heads, width] and a boolean [rows, tokens], and
    gives [rows, heads * value width]. Consecutive heads share a KV head.
    """
    rows, _, width = queries.shape
    tokens, kv_heads, _ = keys.shape
    grouped = queries.reshape(rows, kv_heads, -1, width).transpose(1, 0, 2, 3).reshape(kv_heads, -1, width)
    scores = (grouped @ keys.transpose(1, 2, 0)).reshape(kv_heads, rows, -1, tokens) * scale
    scores = np.where(visible[:, None, :], scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    mixed = weights.reshape(kv_heads, -1, tokens) @ values.transpose(1, 0, 2)
    return np.reshape(mixed.reshape(kv_heads, rows, -1).transpose(1, 0, 2), (rows, -1))


class Modules:
    """Applies a checkpoint's modules, by name, to float32 rows."""

    def __init__(self, checkpoint: Checkpoint, prefix: str, epsilon: float, norm_offset: float = 0.0) -> None:
        self.weight = functools.cache(lambda module: checkpoint.weight(prefix + module))
        self._tensors, self._prefix = checkpoint.tensors, prefix
        self._epsilon, self._norm_offset = epsilon, norm_offset

    def tensor(self, name: str) -> Array:
        return to_float32(self._tensors[self._prefix + name])

    def linear(self, module: str, x: Array) -> Array:
        product, bias = x @ self.weight(module).T, self._tensors.get(f"{self._prefix}{module}.bias")
        return np.asarray(product if bias is None else product + to_float32(bias))

    def unit_rms(self, x: Array, epsilon: float | None = None) -> Array:
        return np.asarray(x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + (epsilon or self._epsilon)))

    def norm(self, module: str, x: Array, epsilon: float | None = None) -> Array:
        return np.asarray((self._norm_offset + self.weight(module)) * self.unit_rms(x, epsilon))

    def mlp(self, module: str, x: Array) -> Array:
        gate = self.linear(f"{module}.gate_proj", x)
        return self.linear(f"{module}.down_proj", silu(gate) * self.linear(f"{module}.up_proj", x))


@dataclass(frozen=True)
class Rope:
    frequencies: Array  # [width / 2], radians a position
    interleaved: bool
    amplitude: float = 1.0  # multiplies cos and sin
    score_scale: float = 1.0  # what MLA multiplies its softmax scale by

    @staticmethod
    def from_config(config: Config, width: int, interleaved: bool) -> "Rope":
        settings = config.get("rope_parameters") or config.get("rope_scaling") or {}
        theta = settings.get("rope_theta") or config["rope_theta"]
        pairs = np.arange(width // 2)
        frequencies = float(theta) ** (-2 * pairs / width)
        kind = settings.get("rope_type") or settings.get("type") or "default"
        if kind == "default":
            return Rope(frequencies, interleaved)
        if kind == "llama3":
            low, high = settings["low_freq_factor"], settings["high_freq_factor"]
            turns = settings["original_max_position_embeddings"] * frequencies / (2 * math.pi)
            return Rope(frequencies * np.interp(turns, [low, high], [1 / settings["factor"], 1]), interleaved)
        if kind != "yarn":
            raise ValueError(f"the reference has no RoPE scaling of type {kind}")

        def pair_that_turns(times: float) -> float:
            """The pair that turns so many times over the original context."""
            original = settings["original_max_position_embeddings"]
            return width * math.log(original / (2 * math.pi * times)) / (2 * math.log(theta))

        def magnitude(strength: float) -> float:
            return 1 + 0.1 * strength * math.log(settings["factor"])

        low = max(math.floor(pair_that_turns(settings.get("beta_fast", 32))), 0)
        high = min(math.ceil(pair_that_turns(settings.get("beta_slow", 1))), width - 1)
        ramp = np.clip((pairs - low) / (high - low or 0.001), 0, 1)
        mscale, all_dim = settings.get("mscale"), settings.get("mscale_all_dim") or 0
        amplitude = magnitude(mscale) / magnitude(all_dim) if mscale and all_dim else magnitude(1)
        return Rope(
            frequencies * (1 - ramp + ramp / settings["factor"]),
            interleaved,
            settings.get("attention_factor") or amplitude,
            magnitude(all_dim) ** 2,
        )

    def rotate(self, x: Array, positions: Array) -> Array:
        """`x` is [rows, heads, width]. NeoX heads may be wider than the part that turns."""
        half = len(self.frequencies)
        first, second = (np.s_[0::2], np.s_[1::2]) if self.interleaved else (np.s_[:half], np.s_[half : 2 * half])
        turns = self.amplitude * np.exp(1j * positions[:, None, None] * self.frequencies)
        turned = (x[..., first] + 1j * x[..., second]) * turns
        out = x.copy()
        out[..., first], out[..., second] = turned.real, turned.imag
        return out
