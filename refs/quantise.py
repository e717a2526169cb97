"""Copies of a floating-point checkpoint with its linear layers in the published quantised formats."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from refs.arrays import FP8_LARGEST, Array, pack_int4, spread_scales, to_bf16, to_float32, to_fp8
from refs.checkpoint import Checkpoint, Config


def block_maxima(weight: Array, block: tuple[int, int]) -> Array:
    sizes = np.abs(weight)
    for axis, step in enumerate(block):
        sizes = np.maximum.reduceat(sizes, np.arange(0, sizes.shape[axis], step), axis)
    return np.asarray(np.maximum(sizes, 1e-8))


def converted(
    source: Checkpoint, quantization: Config, left_out: Sequence[str], convert: Callable[[Array], dict[str, Array]]
) -> Checkpoint:
    """`left_out` holds names, and patterns after "re:". Embeddings and routers are never converted."""
    patterns = [entry[3:] if entry.startswith("re:") else re.escape(entry) + "$" for entry in left_out]
    patterns += [".*embed_tokens$", r".*mlp\.gate$"]
    tensors: dict[str, Array] = {}
    for name, tensor in source.tensors.items():
        module = name.removesuffix(".weight")
        if tensor.ndim == 2 and not any(re.match(pattern, module) for pattern in patterns):
            tensors |= {f"{module}.{suffix}": part for suffix, part in convert(to_float32(tensor)).items()}
        else:
            tensors[name] = tensor
    return Checkpoint(source.config | {"quantization_config": quantization}, tensors)


def as_int4(source: Checkpoint, group: int | None, ignore: Sequence[str] = ("lm_head",)) -> Checkpoint:
    """compressed-tensors' format. With no `group`, a row has one scale."""

    def convert(weight: Array) -> dict[str, Array]:
        block = 1, group or weight.shape[1]
        scales = to_bf16(block_maxima(weight, block) / 7.5)
        levels = np.clip(np.rint(weight / spread_scales(scales, block, weight.shape)), -8, 7)
        return {"weight_packed": pack_int4(levels), "weight_scale": scales, "weight_shape": np.array(weight.shape)}

    return converted(source, int4_config(group, ignore), ignore, convert)


def int4_config(group: int | None, ignore: Sequence[str]) -> Config:
    strategy = "group" if group else "channel"
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": strategy, "group_size": group}
    return {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": list(ignore),
    }


def as_fp8(source: Checkpoint, block: tuple[int, int] | None) -> Checkpoint:
    """DeepSeek-V3's format. With no `block` it is Ministral 3's, in which a weight has one scale."""

    def convert(weight: Array) -> dict[str, Array]:
        extent = block or (weight.shape[0], weight.shape[1])
        scales = block_maxima(weight, extent) / np.float32(FP8_LARGEST)
        values = to_fp8(weight / spread_scales(scales, extent, weight.shape))
        return {"weight": values, "weight_scale_inv": scales if block else scales.reshape(())}

    quantization = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": block}
    return converted(source, quantization, ["lm_head"], convert)
