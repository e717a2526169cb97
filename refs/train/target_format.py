"""A target's folder: its config, the names and shapes of its tensors, and reading and writing them.

In memory a layer's routed experts are stacked, as `mlp.experts.gate_proj.weight` [experts, out, in] and so on.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from refs.train.checkpoint import (
    INT4_GROUP,
    Checkpoint,
    Json,
    Weights,
    int4_tensors,
    read_json,
    write_json,
    write_tensors,
)
from refs.train.layers import Shapes, mlp_shapes

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
ROUTING_BIAS = "gate.e_score_correction_bias"
_STACKED = ".experts."

# Keys that would change the mathematics, with the values that are implemented. The first is the default.
_FIXED_KEYS: dict[str, tuple[object, ...]] = {
    "model_type": ("deepseek_v3", "kimi_k2"),
    "hidden_act": ("silu",),
    "scoring_func": ("sigmoid",),
    "topk_method": ("noaux_tc",),
    "attention_bias": (False,),
    "moe_layer_freq": (1,),
}
_INT4_WEIGHTS = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": INT4_GROUP}
_QUANTIZATION: Json = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "quantization_status": "compressed",
    "config_groups": {"group_0": {"targets": ["Linear"], "weights": _INT4_WEIGHTS}},
    "ignore": ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"],
}


@dataclass(frozen=True)
class KimiSizes:
    """What differs between the Kimi-format targets made here. The rest is as in Kimi K2.6."""

    vocabulary: int
    hidden: int
    layers: int
    heads: int
    query_rank: int
    dense_width: int
    experts: int
    experts_per_token: int
    expert_width: int

    def config(self) -> Json:
        return {
            "architectures": ["DeepseekV3ForCausalLM"],
            "model_type": "kimi_k2",
            "vocab_size": self.vocabulary,
            "hidden_size": self.hidden,
            "num_hidden_layers": self.layers,
            "max_position_embeddings": 262144,
            "rms_norm_eps": 1e-5,
            "hidden_act": "silu",
            "tie_word_embeddings": False,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.heads,
            "q_lora_rank": self.query_rank,
            "kv_lora_rank": 512,
            "qk_nope_head_dim": 128,
            "qk_rope_head_dim": 64,
            "v_head_dim": 128,
            "rope_theta": 50000.0,
            "rope_scaling": {
                "type": "yarn",
                "factor": 64.0,
                "original_max_position_embeddings": 4096,
                "beta_fast": 32.0,
                "beta_slow": 1.0,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
            },
            "first_k_dense_replace": 1,
            "intermediate_size": self.dense_width,
            "moe_intermediate_size": self.expert_width,
            "n_routed_experts": self.experts,
            "n_shared_experts": 1,
            "num_experts_per_tok": self.experts_per_token,
            "n_group": 1,
            "topk_group": 1,
            "scoring_func": "sigmoid",
            "topk_method": "noaux_tc",
            "norm_topk_prob": True,
            "routed_scaling_factor": 2.827,
        }


def read_config(folder: Path) -> Json:
    """The language model's keys, whether config.json is flat or nests them."""
    path = folder / "config.json"
    top = read_json(path)
    config: Json = top | top.get("text_config", {})
    for key, supported in _FIXED_KEYS.items():
        if config.get(key, supported[0]) not in supported:
            raise ValueError(f"{path}: {key} {config[key]} is not supported")
    quantization = config.get("quantization_config") or _QUANTIZATION
    schemes = [group["weights"] for group in quantization.get("config_groups", {}).values()]
    if not schemes or any(scheme.get(key) != value for scheme in schemes for key, value in _INT4_WEIGHTS.items()):
        raise ValueError(f"{path}: quantization_config is not symmetric INT4 in groups of {INT4_GROUP}")
    try:
        tensor_shapes(config)
    except KeyError as error:
        raise ValueError(f"{path}: no key {error}") from error
    return config


def _attention_shapes(config: Json, prefix: str) -> Shapes:
    hidden, heads, latent = config["hidden_size"], config["num_attention_heads"], config["kv_lora_rank"]
    plain, rotary, value = config["qk_nope_head_dim"], config["qk_rope_head_dim"], config["v_head_dim"]
    shapes: Shapes = {
        "kv_a_proj_with_mqa": (latent + rotary, hidden),
        "kv_a_layernorm": (latent,),
        "kv_b_proj": (heads * (plain + value), latent),
        "o_proj": (hidden, heads * value),
    }
    if rank := config.get("q_lora_rank"):
        shapes |= {"q_a_proj": (rank, hidden), "q_a_layernorm": (rank,), "q_b_proj": (heads * (plain + rotary), rank)}
    else:
        shapes["q_proj"] = (heads * (plain + rotary), hidden)
    return {f"{prefix}{name}.weight": shape for name, shape in shapes.items()}


def _expert_shapes(config: Json, prefix: str) -> Shapes:
    hidden, experts, width = config["hidden_size"], config["n_routed_experts"], config["moe_intermediate_size"]
    shapes: Shapes = {f"{prefix}gate.weight": (experts, hidden), prefix + ROUTING_BIAS: (experts,)}
    shapes |= {name: (experts, *shape) for name, shape in mlp_shapes(f"{prefix}experts.", hidden, width).items()}
    if shared := config.get("n_shared_experts"):
        shapes |= mlp_shapes(f"{prefix}shared_experts.", hidden, shared * width)
    return shapes


def tensor_shapes(config: Json) -> Shapes:
    hidden = config["hidden_size"]
    shapes: Shapes = {EMBEDDING: (config["vocab_size"], hidden)}
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}."
        shapes[f"{prefix}input_layernorm.weight"] = shapes[f"{prefix}post_attention_layernorm.weight"] = (hidden,)
        shapes |= _attention_shapes(config, f"{prefix}self_attn.")
        if layer < config.get("first_k_dense_replace", 0):
            shapes |= mlp_shapes(f"{prefix}mlp.", hidden, config["intermediate_size"])
        else:
            shapes |= _expert_shapes(config, f"{prefix}mlp.")
    shapes["model.norm.weight"] = (hidden,)
    if not config.get("tie_word_embeddings"):
        shapes[HEAD] = shapes[EMBEDDING]
    return shapes


def _expert_name(stacked_name: str, expert: int) -> str:
    return stacked_name.replace(_STACKED, f"{_STACKED}{expert}.")


def read_weights(folder: Path, config: Json, device: torch.device, dtype: torch.dtype) -> Weights:
    """Every weight as `dtype`, INT4 ones included, except that routing biases are float32."""
    checkpoint = Checkpoint(folder, device)
    weights = {}
    for name, shape in tensor_shapes(config).items():
        if _STACKED in name:
            experts = [checkpoint.read(_expert_name(name, expert), shape[1:], dtype) for expert in range(shape[0])]
            weights[name] = torch.stack(experts)
        else:
            weights[name] = checkpoint.read(name, shape, torch.float32 if name.endswith(ROUTING_BIAS) else dtype)
    return weights


def _published_tensors(weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    for name, weight in weights:
        published = f"language_model.{name}"
        if _STACKED in name:
            for expert, matrix in enumerate(weight.detach()):
                yield from int4_tensors(_expert_name(published, expert), matrix)
        else:
            yield published, weight.float() if name.endswith(ROUTING_BIAS) else weight.bfloat16()


def write_kimi(folder: Path, config: Json, weights: Iterable[tuple[str, Tensor]], shard_bytes: int) -> None:
    """Writes the layout of the published Kimi checkpoint, quantising the routed experts."""
    write_tensors(folder, _published_tensors(weights), shard_bytes)
    top = {"architectures": ["KimiK25ForConditionalGeneration"], "model_type": "kimi_k25", "dtype": "bfloat16"}
    top_ids = {key: value for key, value in config.items() if key.endswith("_token_id")}
    text_config = config | {"quantization_config": _QUANTIZATION}
    write_json(folder / "config.json", top | top_ids | {"text_config": text_config})
