"""A checkpoint of Kimi K2.6's size that takes no room: its config, index and shard headers, over sparse files."""

import json
import math

from refs.arrays import INT4_GROUP
from refs.checkpoint import write_json
from refs.random_models import KIMI, target_config

TENSORS, SHARDS = 208_550, 64
_ELEMENT_BYTES = {"BF16": 2, "F32": 4, "I32": 4}


def _mlp(module, width):
    across = (width, KIMI.hidden)
    return {f"{module}.gate_proj": across, f"{module}.up_proj": across, f"{module}.down_proj": across[::-1]}


def _layer(index):
    """Yields each tensor's name within the layer, dtype and shape."""
    plain = {
        "input_layernorm": (KIMI.hidden,),
        "post_attention_layernorm": (KIMI.hidden,),
        "self_attn.q_a_proj": (KIMI.query_rank, KIMI.hidden),
        "self_attn.q_a_layernorm": (KIMI.query_rank,),
        "self_attn.q_b_proj": (KIMI.heads * (KIMI.plain_width + KIMI.rope_width), KIMI.query_rank),
        "self_attn.kv_a_proj_with_mqa": (KIMI.latent_rank + KIMI.rope_width, KIMI.hidden),
        "self_attn.kv_a_layernorm": (KIMI.latent_rank,),
        "self_attn.kv_b_proj": (KIMI.heads * (KIMI.plain_width + KIMI.value_width), KIMI.latent_rank),
        "self_attn.o_proj": (KIMI.hidden, KIMI.heads * KIMI.value_width),
    }
    if index < KIMI.dense_layers:
        plain |= _mlp("mlp", KIMI.dense_width)
    else:
        plain |= {"mlp.gate": (KIMI.experts, KIMI.hidden), **_mlp("mlp.shared_experts", KIMI.expert_width)}
        yield "mlp.gate.e_score_correction_bias", "F32", (KIMI.experts,)
        for expert in range(KIMI.experts):
            for module, (outputs, inputs) in _mlp(f"mlp.experts.{expert}", KIMI.expert_width).items():
                yield f"{module}.weight_packed", "I32", (outputs, inputs // 8)
                yield f"{module}.weight_scale", "BF16", (outputs, inputs // INT4_GROUP)
                yield f"{module}.weight_shape", "I32", (2,)
    for module, shape in plain.items():
        yield f"{module}.weight", "BF16", shape


def _shards():
    """As in the real one, a shard for each layer, one for the ends, and two for a vision part that is never read."""
    shards = [
        [(f"language_model.model.layers.{index}.{name}", *rest) for name, *rest in _layer(index)]
        for index in range(KIMI.layers)
    ]
    table = (KIMI.vocabulary, KIMI.hidden)
    ends = {"model.embed_tokens": table, "model.norm": (KIMI.hidden,), "lm_head": table}
    shards.append([(f"language_model.{module}.weight", "BF16", shape) for module, shape in ends.items()])
    vision = [(f"vision_tower.{i}.weight", "BF16", (1152,)) for i in range(TENSORS - sum(map(len, shards)))]
    return [*shards, vision[:6], vision[6:]]


def _write_hollow_shard(path, tensors):
    header, end = {}, 0
    for name, dtype, shape in tensors:
        first, end = end, end + math.prod(shape) * _ELEMENT_BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": (first, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def write_hollow_kimi(folder):
    write_json(folder / "config.json", target_config(KIMI))
    homes = {}
    for number, tensors in enumerate(_shards(), 1):
        file = f"model-{number:05}-of-{SHARDS:06}.safetensors"
        _write_hollow_shard(folder / file, tensors)
        homes |= {name: file for name, _, _ in tensors}
    assert (len(homes), len(set(homes.values()))) == (TENSORS, SHARDS)
    write_json(folder / "model.safetensors.index.json", {"weight_map": homes})
