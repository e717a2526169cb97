"""Copies of a floating-point checkpoint in the packings of AWQ, GPTQ, NVFP4 and compressed-tensors' other schemes."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refs.arrays import FP8_LARGEST, Array, dequantize_fp8, pack_int4, spread_scales, to_bf16, to_float32, to_fp8
from refs.checkpoint import Checkpoint, Config
from refs.quantise import block_maxima, converted

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
_DEQUANTISED = "dequantised"


@dataclass
class Packed(Checkpoint):
    """It knows what its quantised modules mean, so the reference needs no reader for them."""

    dequantised: dict[str, Array]

    def weight(self, module: str) -> Array:
        return self.dequantised[module] if module in self.dequantised else super().weight(module)


def _packed(source: Checkpoint, quantization: Config, convert: Callable[[Array], dict[str, Array]]) -> Packed:
    whole = converted(source, quantization, ["lm_head"], convert)
    names = [name for name in whole.tensors if name.endswith(_DEQUANTISED)]
    dequantised = {name.removesuffix(f".{_DEQUANTISED}"): whole.tensors.pop(name).astype(np.float32) for name in names}
    return Packed(whole.config, whole.tensors, dequantised)


def _compressed_tensors(form: str, weights: Config) -> Config:
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups, "ignore": ["lm_head"]}


def _words(codes: Array, order: list[int] | None = None) -> Array:
    """Codes from 0 to 15, packed along the last axis."""
    if order:
        codes = codes.reshape(len(codes), -1, 8)[..., order].reshape(codes.shape)
    return pack_int4(codes - 8)


def _with_zero_points(weight: Array, group: int) -> tuple[Array, Array, Array, Array]:
    """The codes, F16 scales, zero points that differ from group to group, and what they mean."""
    block = 1, group
    scales = (block_maxima(weight, block) / 6).astype(np.float16)
    zeros = np.random.default_rng(0).integers(5, 11, scales.shape)
    scale, zero = spread_scales(scales, block, weight.shape), spread_scales(zeros, block, weight.shape)
    codes = np.clip(np.rint(weight / scale) + zero, 0, 15)
    return codes, scales, zeros, (codes - zero) * scale


def as_awq(source: Checkpoint, group: int) -> Packed:
    def convert(weight: Array) -> dict[str, Array]:
        codes, scales, zeros, meant = _with_zero_points(weight, group)
        words = {"qweight": _words(codes.T, _AWQ_ORDER), "qzeros": _words(zeros.T, _AWQ_ORDER)}
        return words | {"scales": scales.T, _DEQUANTISED: meant}

    return _packed(source, {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM"}, convert)


def as_gptq(source: Checkpoint, group: int | None) -> Packed:
    def convert(weight: Array) -> dict[str, Array]:
        size = group or weight.shape[1]
        codes, scales, zeros, meant = _with_zero_points(weight, size)
        words = {"qweight": _words(codes).T, "qzeros": _words(zeros.T - 1)}
        groups = np.arange(weight.shape[1], dtype=np.int32) // size
        return words | {"scales": scales.T, "g_idx": groups, _DEQUANTISED: meant}

    return _packed(source, {"quant_method": "gptq", "bits": 4, "group_size": group or -1, "sym": False}, convert)


def as_asymmetric_int4(source: Checkpoint, group: int) -> Packed:
    def convert(weight: Array) -> dict[str, Array]:
        codes, scales, zeros, meant = _with_zero_points(weight, group)
        words = {"weight_packed": _words(codes), "weight_zero_point": _words(zeros.T).T}
        return words | {"weight_scale": scales, _DEQUANTISED: meant}

    weights = {"type": "int", "num_bits": 4, "symmetric": False, "strategy": "group", "group_size": group}
    return _packed(source, _compressed_tensors("pack-quantized", weights), convert)


def as_int8(source: Checkpoint) -> Packed:
    def convert(weight: Array) -> dict[str, Array]:
        scales = to_bf16(block_maxima(weight, (1, weight.shape[1])) / 126)
        levels = np.rint(weight / to_float32(scales))
        words = (levels + 128).astype(np.uint8).view(np.int32)
        return {"weight_packed": words, "weight_scale": scales, _DEQUANTISED: levels * to_float32(scales)}

    weights = {"type": "int", "num_bits": 8, "symmetric": True, "strategy": "channel"}
    return _packed(source, _compressed_tensors("pack-quantized", weights), convert)


def as_channel_fp8(source: Checkpoint) -> Packed:
    def convert(weight: Array) -> dict[str, Array]:
        block = 1, weight.shape[1]
        scales = block_maxima(weight, block) / np.float32(FP8_LARGEST)
        codes = to_fp8(weight / scales)
        return {"weight": codes, "weight_scale": scales, _DEQUANTISED: dequantize_fp8(codes, scales, block)}

    weights = {"type": "float", "num_bits": 8, "strategy": "channel"}
    return _packed(source, _compressed_tensors("float-quantized", weights), convert)


def _nvfp4(weight: Array, modelopt: bool = True) -> dict[str, Array]:
    block = 1, 16
    whole = np.abs(weight).max(keepdims=True) / np.float32(6 * FP8_LARGEST)
    scales = to_fp8(block_maxima(weight, block) / 6 / whole)
    scale = spread_scales(dequantize_fp8(scales, whole, (len(scales), scales.shape[1])), block, weight.shape)
    sizes = np.searchsorted((_E2M1[:-1] + _E2M1[1:]) / 2, np.abs(weight) / scale)
    codes = (sizes + 8 * np.signbit(weight)).astype(np.uint8)
    pairs = codes[:, 0::2] | codes[:, 1::2] << 4
    shared = {"weight_scale": scales, _DEQUANTISED: np.copysign(_E2M1[sizes], weight) * scale}
    if modelopt:
        return shared | {"weight": pairs, "weight_scale_2": whole.reshape(())}
    return shared | {"weight_packed": pairs, "weight_global_scale": 1 / whole[0]}


def as_nvfp4(source: Checkpoint, modelopt: bool) -> Packed:
    """In ModelOpt's form, or else compressed-tensors'."""
    weights = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
    theirs = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_*"]}
    quantization = theirs if modelopt else _compressed_tensors("nvfp4-pack-quantized", weights)
    return _packed(source, quantization, lambda weight: _nvfp4(weight, modelopt))


def _tensor_fp8(weight: Array) -> dict[str, Array]:
    """It has a scale for the activations too, as ModelOpt saves one."""
    scale = np.abs(weight).max(keepdims=True) / np.float32(FP8_LARGEST)
    codes = to_fp8(weight / scale)
    meant = dequantize_fp8(codes, scale, (weight.shape[0], weight.shape[1]))
    return {"weight": codes, "weight_scale": scale.reshape(()), "input_scale": scale.reshape(()), _DEQUANTISED: meant}


def as_mixed_precision(source: Checkpoint) -> Packed:
    """As NVIDIA publishes Qwen3.6: FP8 mixers, NVFP4 MLPs and output head, and an MTP head that is left alone."""
    algorithms: dict[str, tuple[str, Callable[[Array], dict[str, Array]]]] = {
        "FP8": (r"model.*attn\.(\w+_proj|in_proj_qkv|in_proj_z)\.weight", _tensor_fp8),
        "W4A16_NVFP4": (r"(model.*mlp\..*_proj|lm_head)\.weight", _nvfp4),
    }
    layers: Config = {}
    quantization = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    mixed = Packed(source.config | {"quantization_config": quantization}, dict(source.tensors), {})
    for algorithm, (pattern, convert) in algorithms.items():
        for module in (name.removesuffix(".weight") for name in source.tensors if re.fullmatch(pattern, name)):
            parts = convert(source.weight(module))
            mixed.dequantised[module] = parts.pop(_DEQUANTISED).astype(np.float32)
            mixed.tensors |= {f"{module}.{suffix}": part for suffix, part in parts.items()}
            layers[re.sub(r"(?<=experts)\..*", "", module)] = {"quant_algo": algorithm}
    return mixed
