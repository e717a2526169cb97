"""What the target and the drafter share: named weights and the layers on them, RoPE, and the choice of device.

A model computes in the type of its weights, with no autocast, so the CPU and the GPU run the same casts.
"""

import math
import os
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from refs.train.checkpoint import Json, Weights

Shapes = dict[str, tuple[int, ...]]


def training_device() -> tuple[torch.device, torch.dtype]:
    """Where to train, and in which type."""
    if not torch.cuda.is_available():
        return torch.device("cpu"), torch.float32
    # cuDNN's attention plans anew for every shape, which costs a short run more than it saves.
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.set_float32_matmul_precision("high")
    return torch.device("cuda"), torch.bfloat16


def free_bytes(device: torch.device) -> int:
    """For a CPU, half of the host's memory."""
    on_host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    return int(torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else on_host


def mlp_shapes(prefix: str, hidden: int, width: int) -> Shapes:
    return {
        f"{prefix}gate_proj.weight": (width, hidden),
        f"{prefix}up_proj.weight": (width, hidden),
        f"{prefix}down_proj.weight": (hidden, width),
    }


def initial_weight(name: str, shape: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """Norms start at one, and every block's output starts small."""
    if len(shape) == 1:
        return torch.ones(shape, device=device, dtype=dtype)
    gain = 0.1 if name.endswith(("o_proj.weight", "down_proj.weight")) else 0.7
    return (torch.randn(shape, device=device) * gain / math.sqrt(shape[-1])).to(dtype)


class Network:
    """Weights under their checkpoint names, and the layers that need nothing else."""

    def __init__(self, weights: Weights, norm_epsilon: float) -> None:
        self.weights = weights
        self._norm_epsilon = norm_epsilon

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"])

    def norm(self, name: str, x: Tensor, epsilon: float | None = None) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        return functional.rms_norm(x.contiguous(), weight.shape, weight, epsilon or self._norm_epsilon)

    def mlp(self, prefix: str, x: Tensor) -> Tensor:
        inner = functional.silu(self.linear(f"{prefix}gate_proj", x)) * self.linear(f"{prefix}up_proj", x)
        return self.linear(f"{prefix}down_proj", inner)


@dataclass(frozen=True)
class Rotation:
    """RoPE at given positions. The tables are [..., positions, 1, width]; the sine carries each element's sign."""

    cosine: Tensor
    sine: Tensor
    interleaved: bool

    def __call__(self, x: Tensor) -> Tensor:
        """x is [batch, positions, heads, width]."""
        partner = x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2) if self.interleaved else x.roll(x.shape[-1] // 2, -1)
        return torch.addcmul(x * self.cosine, partner, self.sine)


def rope_theta(config: Json) -> float:
    return float((config.get("rope_parameters") or {}).get("rope_theta") or config.get("rope_theta", 10000.0))


def rope_settings(config: Json) -> Json:
    """Either spelling of a config's RoPE keys, as one object in the style of `rope_parameters`."""
    settings = {"rope_theta": config.get("rope_theta", 10000.0)}
    settings |= config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = settings.setdefault("rope_type", settings.pop("type", "default"))
    if kind not in ("default", "yarn", "deepseek_yarn"):
        raise ValueError(f"rope_type {kind} is not supported")
    return settings


class Rope:
    """Plain or YaRN rotary embedding."""

    def __init__(self, config: Json, width: int, interleaved: bool, device: torch.device) -> None:
        settings = rope_settings(config)
        pairs = torch.arange(width // 2, dtype=torch.float64)
        frequencies = settings["rope_theta"] ** (-2 * pairs / width)
        self._interleaved = interleaved
        self._amplitude = 1.0
        self.score_gain = 1.0  # what YaRN adds to the scale of MLA's scores
        if settings["rope_type"] != "default":
            frequencies = frequencies * _yarn_stretch(settings, pairs)
            slope = 0.1 * math.log(max(settings["factor"], 1))
            own, all_dim = settings.get("mscale"), settings.get("mscale_all_dim") or 0
            # Under DeepSeek's name either strength counts alone. In transformers' YaRN they count only as a pair.
            counts = settings["rope_type"] == "deepseek_yarn" or (own and all_dim)
            implied = (1 + slope * (1 if own is None else own)) / (1 + slope * all_dim) if counts else 1 + slope
            self._amplitude = settings.get("attention_factor") or implied
            self.score_gain = (1 + slope * all_dim) ** 2
        signed = torch.stack([-frequencies, frequencies], dim=-1 if interleaved else 0)
        self._signed_frequencies = signed.flatten().float().to(device)

    def at(self, positions: Tensor, dtype: torch.dtype) -> Rotation:
        angles = positions[..., None, None] * self._signed_frequencies
        cosine, sine = angles.cos() * self._amplitude, angles.sin() * self._amplitude
        return Rotation(cosine.to(dtype), sine.to(dtype), self._interleaved)


def _yarn_stretch(settings: Json, pairs: Tensor) -> Tensor:
    """The factor on each pair's frequency: 1 for the fast pairs, falling to 1 / factor for the slow ones."""

    def pair_with(turns: float) -> float:
        wavelength = settings["original_max_position_embeddings"] / turns
        return len(pairs) * math.log(wavelength / math.tau, settings["rope_theta"])

    low = max(math.floor(pair_with(settings.get("beta_fast") or 32)), 0)
    high = min(math.ceil(pair_with(settings.get("beta_slow") or 1)), 2 * len(pairs) - 1)
    ramp = ((pairs - low) / ((high - low) or 0.001)).clamp(0, 1)
    return 1 - ramp + ramp / settings["factor"]
