"""Seeded random-weight targets and drafters of any size, in the published formats.

    write_target(folder, TINY, shards=3)
    write_drafter(other_folder, TINY, DrafterSpec(window=16))

Vary a preset with dataclasses.replace. The weights are scaled so that attention, routing and logits are far from
uniform: a mistake in any of them changes the text.
"""

import base64
import itertools
import string
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from refs.arrays import INT4_GROUP, Array, store_as
from refs.checkpoint import Checkpoint, Config, write_json
from refs.quantise import int4_config
from refs.target import has_experts, mtp_names

SPECIAL_TOKENS = 256  # Kimi's tokenizer ends with this many, named or not
_SPECIAL_NAMES = {0: "[BOS]", 1: "[EOS]", 2: "<|im_end|>", 3: "<|im_user|>", 4: "<|im_assistant|>"}
_SPECIAL_NAMES |= {10: "<|im_system|>", 17: "<|im_middle|>", 254: "[UNK]", 255: "[PAD]"}
_TORCH_DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
_NIBBLE_DEVIATION = 4.6  # of a uniform nibble

# The short original context puts YaRN's ramp among the pairs that turn within a test's few hundred tokens.
_YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256, "beta_fast": 32.0, "beta_slow": 1.0}
_YARN |= {"mscale": 1.0, "mscale_all_dim": 1.0}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 256}
_LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}

_GROUPED_CLASSES = {"llama": "LlamaForCausalLM", "qwen3": "Qwen3ForCausalLM", "qwen3_moe": "Qwen3MoeForCausalLM"}
_GROUPED_CLASSES |= {
    "qwen2": "Qwen2ForCausalLM",
    "mistral": "MistralForCausalLM",
    "ministral3": "Ministral3ForCausalLM",
    "qwen3_5_text": "Qwen3_5ForCausalLM",
    "qwen3_5_moe_text": "Qwen3_5MoeForCausalLM",
}

_INT4_CONFIG = int4_config(
    INT4_GROUP, ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"]
)


@dataclass(frozen=True)
class TargetSpec:
    vocabulary: int = 768
    hidden: int = 64
    layers: int = 3
    heads: int = 4
    query_rank: int | None = 48
    latent_rank: int = 32
    plain_width: int = 16
    rope_width: int = 8
    value_width: int = 16
    dense_layers: int = 1
    dense_width: int = 128
    experts: int = 8
    experts_per_token: int = 2
    expert_width: int = 32
    shared_experts: int = 1
    groups: int = 1
    kept_groups: int = 1
    normalize_routing: bool = True
    max_context: int = 8192
    yarn: bool = True
    interleaved: bool = True
    tied_head: bool = False
    dtype: str = "bf16"  # or "f16" or "f32"
    int4: bool = True  # the routed experts; needs hidden and expert_width to be multiples of 32
    nested: bool = True  # Kimi's text_config and tensor prefix, or else DeepSeek's flat layout
    # A byte-level tiktoken.model, which needs a vocabulary of 512 or more. Special tokens, the end token among them,
    # then get a logit of 0, so greedy text runs on without them. A model with no tokenizer has no end token.
    tokenizer: bool = True
    seed: int = 0
    # A family of _GROUPED_CLASSES replaces MLA with these heads. In Llama, `yarn` means Llama 3's scaling.
    family: str = "deepseek_v3"
    kv_heads: int = 2
    head_width: int = 16
    sparse_step: int = 1
    window: int | None = None  # of all layers in Mistral, and of all but the first in Qwen2
    # Qwen3.5's key heads, value heads and their two widths. Its layers attend in turns of two, the last one first.
    delta: tuple[int, int, int, int] | None = None
    mtp: bool = False  # It has a multi-token prediction head.


@dataclass(frozen=True)
class DrafterSpec:
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 16
    mlp_width: int = 96
    block: int = 8
    taps: tuple[int, ...] | None = None  # None is the target's first and last layers
    window: int | None = None  # if set, every layer slides but the last of several
    causal: bool | None = None  # `is_causal`; None leaves it to each layer's type
    max_context: int = 8192
    yarn: bool = True
    dtype: str = "bf16"
    seed: int = 1


TINY = TargetSpec()
TINY_DRAFTER = DrafterSpec()

# The head sizes of all real MLA models, and widths that the tuned GPU kernels take.
REAL_HEADS = TargetSpec(
    vocabulary=1024,
    hidden=128,
    query_rank=64,
    latent_rank=512,
    plain_width=128,
    rope_width=64,
    value_width=128,
    dense_width=256,
    expert_width=64,
)
REAL_HEADS_DRAFTER = DrafterSpec(head_width=128, mlp_width=256)

# Grouped-query heads of the two widths that the tuned GPU kernels take.
QWEN3 = replace(REAL_HEADS, family="qwen3", head_width=128, tied_head=True, yarn=False, int4=False, nested=False)
LLAMA = replace(QWEN3, family="llama", hidden=192, heads=9, kv_heads=3, head_width=64, tied_head=False, yarn=True)
QWEN3_MOE = replace(QWEN3, family="qwen3_moe", heads=8, kv_heads=1, tied_head=False, shared_experts=0)

QWEN3_5 = replace(
    QWEN3, family="qwen3_5_text", head_width=256, kv_heads=1, delta=(2, 4, 128, 128), tied_head=False, nested=True
)
TINY_QWEN3_5 = replace(TINY, family="qwen3_5_text", delta=(3, 6, 8, 8), yarn=False, int4=False, mtp=True)

# Kimi K2.6 and its drafter: far too large to draw, so only for their configs and shapes.
KIMI = TargetSpec(
    vocabulary=163840,
    hidden=7168,
    layers=61,
    heads=64,
    query_rank=1536,
    latent_rank=512,
    plain_width=128,
    rope_width=64,
    value_width=128,
    dense_width=18432,
    experts=384,
    experts_per_token=8,
    expert_width=2048,
    max_context=262144,
)
KIMI_DRAFTER = DrafterSpec(
    layers=6, heads=64, kv_heads=8, head_width=128, mlp_width=18432, taps=(1, 12, 24, 35, 47, 58), max_context=262144
)


class RandomWeights:
    """Draws tensors and collects them by name. A matrix multiplies the size of its input's elements by `gain`."""

    def __init__(self, seed: int, dtype: str, prefix: str = "", norm_offset: float = 0.0) -> None:
        self._norm_offset = norm_offset
        self.tensors: dict[str, Array] = {}
        self._random = np.random.default_rng(seed)
        self._dtype = dtype
        self._prefix = prefix

    def normal(self, *shape: int) -> Array:
        return self._random.standard_normal(shape, np.float32)

    def put(self, name: str, values: Array, dtype: str | None = None) -> None:
        self.tensors[self._prefix + name] = store_as(values, dtype or self._dtype)

    def norm(self, module: str, width: int, gain: float = 1.0) -> None:
        self.put(f"{module}.weight", gain * (1 + 0.2 * self.normal(width)) - self._norm_offset)

    def matrix(self, module: str, outputs: int, inputs: int, gain: float = 1.0) -> None:
        self.put(f"{module}.weight", self.normal(outputs, inputs) * (gain * inputs**-0.5))

    def int4_matrix(self, module: str, outputs: int, inputs: int, gain: float = 1.0) -> None:
        words = self._random.integers(0, 2**32, (outputs, inputs // 8), np.uint32)
        spread = self._random.uniform(0.5, 1.5, (outputs, inputs // INT4_GROUP))
        self.tensors[f"{self._prefix}{module}.weight_packed"] = words.view(np.int32)
        self.put(f"{module}.weight_scale", spread * (gain * inputs**-0.5 / _NIBBLE_DEVIATION))
        self.tensors[f"{self._prefix}{module}.weight_shape"] = np.array([outputs, inputs], np.int32)

    def mlp(self, module: str, hidden: int, width: int, gain: float = 1.0, int4: bool = False) -> None:
        matrix = self.int4_matrix if int4 else self.matrix
        matrix(f"{module}.gate_proj", width, hidden)
        matrix(f"{module}.up_proj", width, hidden)
        matrix(f"{module}.down_proj", hidden, width, gain)

    def grouped_attention(self, module: str, hidden: int, spec: TargetSpec | DrafterSpec, normed: bool) -> None:
        sharpness = 2.0 if isinstance(spec, DrafterSpec) else 1.25  # a target's errors in BF16 add up over more layers
        with_gates = 2 if isinstance(spec, TargetSpec) and spec.delta else 1
        self.matrix(
            f"{module}.q_proj", with_gates * spec.heads * spec.head_width, hidden, gain=1.0 if normed else sharpness
        )
        self.matrix(f"{module}.k_proj", spec.kv_heads * spec.head_width, hidden)
        self.matrix(f"{module}.v_proj", spec.kv_heads * spec.head_width, hidden)
        if normed:
            self.norm(f"{module}.q_norm", spec.head_width, gain=sharpness)
            self.norm(f"{module}.k_norm", spec.head_width)
        self.matrix(f"{module}.o_proj", hidden, spec.heads * spec.head_width)

    def layer_norms(self, layer: str, hidden: int) -> None:
        self.norm(f"{layer}.input_layernorm", hidden)
        self.norm(f"{layer}.post_attention_layernorm", hidden)


def _shared_config(target: TargetSpec, spec: TargetSpec | DrafterSpec) -> Config:
    return {
        "dtype": _TORCH_DTYPES[spec.dtype],
        "vocab_size": target.vocabulary,
        "hidden_size": target.hidden,
        "num_hidden_layers": spec.layers,
        "num_attention_heads": spec.heads,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "rope_scaling": dict(_YARN) if spec.yarn else None,
        "max_position_embeddings": spec.max_context,
    }


def _grouped_config(spec: TargetSpec) -> Config:
    config = {
        "architectures": [_GROUPED_CLASSES[spec.family]],
        "model_type": spec.family,
        **_shared_config(spec, spec),
        "num_key_value_heads": spec.kv_heads,
        "head_dim": spec.head_width,
        "intermediate_size": spec.dense_width,
    }
    if spec.family == "llama" and spec.yarn:
        config["rope_scaling"] = dict(_LLAMA3)
    if spec.family == "qwen2":
        config |= {"use_sliding_window": bool(spec.window), "sliding_window": spec.window or 4, "max_window_layers": 1}
    if spec.family in ("mistral", "ministral3"):
        config["sliding_window"] = spec.window
    if spec.family == "ministral3":
        config["rope_scaling"] = _YARN | {"original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.2}
    if spec.family == "qwen3_moe":
        config |= {
            "num_experts": spec.experts,
            "num_experts_per_tok": spec.experts_per_token,
            "moe_intermediate_size": spec.expert_width,
            "norm_topk_prob": spec.normalize_routing,
            "decoder_sparse_step": spec.sparse_step,
            "mlp_only_layers": list(range(spec.dense_layers)),
        }
    return config


def _hybrid_config(spec: TargetSpec, delta: tuple[int, int, int, int]) -> Config:
    config = _grouped_config(spec)
    rope = (config.pop("rope_scaling") or {"rope_type": "default"}) | {"rope_theta": config.pop("rope_theta")}
    sizes = "linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim"
    types = "linear_attention", "full_attention"
    config |= dict(zip(sizes, delta, strict=True)) | {
        "layer_types": [types[(spec.layers - layer) % 2] for layer in range(spec.layers)],
        "linear_conv_kernel_dim": 4,
        "rope_parameters": rope | {"partial_rotary_factor": 0.25},
        "mtp_num_hidden_layers": int(spec.mtp),
    }
    if "moe" in spec.family:
        config |= {
            "num_experts": spec.experts,
            "num_experts_per_tok": spec.experts_per_token,
            "moe_intermediate_size": spec.expert_width,
            "shared_expert_intermediate_size": spec.dense_width,
        }
    return config


def target_config(spec: TargetSpec) -> Config:
    both_levels: Config = {
        "tie_word_embeddings": spec.tied_head,
        "eos_token_id": spec.vocabulary - SPECIAL_TOKENS + 2 if spec.tokenizer else None,
    }
    if spec.delta:
        config = _hybrid_config(spec, spec.delta) | both_levels
        wrapper = config["architectures"][0].replace("CausalLM", "ConditionalGeneration")
        top = {"architectures": [wrapper], "model_type": spec.family.removesuffix("_text"), "text_config": config}
        return top | both_levels if spec.nested else config
    if spec.family in _GROUPED_CLASSES:
        return _grouped_config(spec) | both_levels
    config = {
        "architectures": ["DeepseekV3ForCausalLM"],
        "model_type": "kimi_k2" if spec.nested else "deepseek_v3",
        **_shared_config(spec, spec),
        **both_levels,
        "num_key_value_heads": spec.heads,
        "q_lora_rank": spec.query_rank,
        "kv_lora_rank": spec.latent_rank,
        "qk_nope_head_dim": spec.plain_width,
        "qk_rope_head_dim": spec.rope_width,
        "v_head_dim": spec.value_width,
        "first_k_dense_replace": spec.dense_layers,
        "intermediate_size": spec.dense_width,
        "moe_layer_freq": 1,
        "moe_intermediate_size": spec.expert_width,
        "n_routed_experts": spec.experts,
        "num_experts_per_tok": spec.experts_per_token,
        "n_shared_experts": spec.shared_experts,
        "n_group": spec.groups,
        "topk_group": spec.kept_groups,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "norm_topk_prob": spec.normalize_routing,
        "routed_scaling_factor": 2.5,
    }
    if spec.mtp:
        config["num_nextn_predict_layers"] = 1
    if not spec.interleaved:
        config["rope_interleave"] = False
    if spec.int4:
        config["quantization_config"] = _INT4_CONFIG
    if not spec.nested:
        return config
    top = {"architectures": ["KimiK25ForConditionalGeneration"], "model_type": "kimi_k25", "dtype": config["dtype"]}
    return {**top, **both_levels, "text_config": config}


def add_mla(weights: RandomWeights, name: str, spec: TargetSpec) -> None:
    query_width = spec.heads * (spec.plain_width + spec.rope_width)
    if spec.query_rank:
        weights.matrix(f"{name}.q_a_proj", spec.query_rank, spec.hidden)
        weights.norm(f"{name}.q_a_layernorm", spec.query_rank)
        weights.matrix(f"{name}.q_b_proj", query_width, spec.query_rank, gain=1.5)
    else:
        weights.matrix(f"{name}.q_proj", query_width, spec.hidden, gain=1.5)
    weights.matrix(f"{name}.kv_a_proj_with_mqa", spec.latent_rank + spec.rope_width, spec.hidden)
    weights.norm(f"{name}.kv_a_layernorm", spec.latent_rank)
    weights.matrix(f"{name}.kv_b_proj", spec.heads * (spec.plain_width + spec.value_width), spec.latent_rank)
    weights.matrix(f"{name}.o_proj", spec.hidden, spec.heads * spec.value_width)


def _add_experts(weights: RandomWeights, name: str, spec: TargetSpec) -> None:
    weights.matrix(f"{name}.gate", spec.experts, spec.hidden)
    if spec.family not in _GROUPED_CLASSES:
        weights.put(f"{name}.gate.e_score_correction_bias", 0.1 * weights.normal(spec.experts), "f32")
    for expert in range(spec.experts):
        weights.mlp(f"{name}.experts.{expert}", spec.hidden, spec.expert_width, gain=0.5, int4=spec.int4)
    if spec.delta:
        weights.mlp(f"{name}.shared_expert", spec.hidden, spec.dense_width)
        weights.matrix(f"{name}.shared_expert_gate", 1, spec.hidden)
    elif spec.shared_experts:
        weights.mlp(f"{name}.shared_experts", spec.hidden, spec.shared_experts * spec.expert_width)


def _add_gated_delta(weights: RandomWeights, name: str, hidden: int, delta: tuple[int, int, int, int]) -> None:
    """The rates make heads remember for a few tokens or a few hundred."""
    key_heads, heads, key_width, value_width = delta
    channels = 2 * key_heads * key_width + heads * value_width
    for projection, outputs in {"qkv": channels, "z": heads * value_width, "a": heads, "b": heads}.items():
        weights.matrix(f"{name}.in_proj_{projection}", outputs, hidden)
    weights.put(f"{name}.conv1d.weight", 0.5 * weights.normal(channels, 1, 4))
    weights.put(f"{name}.A_log", np.linspace(-6, -1, heads, dtype=np.float32), "f32")
    weights.put(f"{name}.dt_bias", 0.5 * weights.normal(heads))
    weights.put(f"{name}.norm.weight", 1 + 0.2 * weights.normal(value_width), "f32")
    weights.matrix(f"{name}.out_proj", hidden, heads * value_width)


def _add_layer(weights: RandomWeights, name: str, spec: TargetSpec, config: Config, like: int) -> None:
    weights.layer_norms(name, spec.hidden)
    if spec.delta and config["layer_types"][like] == "linear_attention":
        _add_gated_delta(weights, f"{name}.linear_attn", spec.hidden, spec.delta)
    elif spec.family in _GROUPED_CLASSES:
        weights.grouped_attention(f"{name}.self_attn", spec.hidden, spec, normed="qwen3" in spec.family)
    else:
        add_mla(weights, f"{name}.self_attn", spec)
    if spec.family == "qwen2":
        for kind, heads in zip("qkv", (spec.heads, spec.kv_heads, spec.kv_heads), strict=True):
            weights.put(f"{name}.self_attn.{kind}_proj.bias", 0.5 * weights.normal(heads * spec.head_width))
    if not has_experts(config, like):
        weights.mlp(f"{name}.mlp", spec.hidden, spec.dense_width)
    else:
        _add_experts(weights, f"{name}.mlp", spec)


def _add_mtp(weights: RandomWeights, body: str, spec: TargetSpec, config: Config) -> None:
    names = mtp_names(config, body)
    for norm in names.embedding_norm, names.state_norm, names.last_norm:
        weights.norm(norm, spec.hidden)
    weights.matrix(names.projection, spec.hidden, 2 * spec.hidden)
    _add_layer(weights, names.layer, spec, config, spec.layers - 1)


def random_target(spec: TargetSpec) -> Checkpoint:
    config = target_config(spec)
    text = config.get("text_config", config)
    prefix = "language_model." if spec.nested and not spec.delta else ""
    body = "model.language_model" if spec.nested and spec.delta else "model"
    weights = RandomWeights(spec.seed, spec.dtype, prefix, norm_offset=1 if spec.delta else 0)
    head = weights.normal(spec.vocabulary, spec.hidden) * (3 * spec.hidden**-0.5)
    if spec.tokenizer:
        head[-SPECIAL_TOKENS:] = head[-SPECIAL_TOKENS:] / 32 if spec.tied_head else 0  # no embedding is zero
    weights.put(f"{body}.embed_tokens.weight", head if spec.tied_head else weights.normal(spec.vocabulary, spec.hidden))
    for layer in range(spec.layers):
        _add_layer(weights, f"{body}.layers.{layer}", spec, text, layer)
    weights.norm(f"{body}.norm", spec.hidden)
    if not spec.tied_head:
        weights.put("lm_head.weight", head)
    if spec.mtp:
        _add_mtp(weights, body, spec, text)
    return Checkpoint(config, weights.tensors)


def drafter_config(target: TargetSpec, spec: DrafterSpec) -> Config:
    sliding = max(spec.layers - 1, 1) if spec.window else 0
    taps = spec.taps or sorted({0, target.layers - 1})
    config = {
        "architectures": ["DFlashDraftModel"],
        "model_type": "qwen3",
        **_shared_config(target, spec),
        "intermediate_size": spec.mlp_width,
        "num_key_value_heads": spec.kv_heads,
        "head_dim": spec.head_width,
        "block_size": spec.block,
        "num_target_layers": target.layers,
        "dflash_config": {"target_layer_ids": list(taps), "mask_token_id": target.vocabulary - 2},
        "layer_types": ["sliding_attention"] * sliding + ["full_attention"] * (spec.layers - sliding),
        "sliding_window": spec.window,
    }
    return config if spec.causal is None else config | {"is_causal": spec.causal}


def random_drafter(target: TargetSpec, spec: DrafterSpec) -> Checkpoint:
    config = drafter_config(target, spec)
    weights = RandomWeights(spec.seed, spec.dtype)
    weights.matrix("fc", target.hidden, len(config["dflash_config"]["target_layer_ids"]) * target.hidden)
    weights.norm("hidden_norm", target.hidden)
    for layer in range(spec.layers):
        name = f"layers.{layer}"
        weights.layer_norms(name, target.hidden)
        weights.grouped_attention(f"{name}.self_attn", target.hidden, spec, normed=True)
        weights.mlp(f"{name}.mlp", target.hidden, spec.mlp_width)
    weights.norm("norm", target.hidden)
    return Checkpoint(config, weights.tensors)


def write_tokenizer(folder: Path, vocabulary: int) -> None:
    """Kimi's two files: the 256 bytes, then ever longer strings of spaces and letters, then the special tokens."""
    ordinary = vocabulary - SPECIAL_TOKENS
    if ordinary < 256:
        raise ValueError(f"a vocabulary of {vocabulary} has no room for the bytes and the special tokens")
    letters = string.ascii_lowercase
    words = (
        (first + "".join(rest)).encode()
        for length in itertools.count(1)
        for first in " " + letters
        for rest in itertools.product(letters, repeat=length)
    )
    tokens = itertools.islice(itertools.chain((bytes([byte]) for byte in range(256)), words), ordinary)
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    (folder / "tiktoken.model").write_text("".join(lines))
    named = {str(ordinary + offset): {"content": name, "special": True} for offset, name in _SPECIAL_NAMES.items()}
    roles = {"bos_token": "[BOS]", "eos_token": "[EOS]", "unk_token": "[UNK]", "pad_token": "[PAD]"}
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named, **roles},
    )


def write_target(folder: Path, spec: TargetSpec = TINY, shards: int = 1) -> Checkpoint:
    checkpoint = random_target(spec)
    checkpoint.write_folder(folder, shards)
    if spec.tokenizer:
        write_tokenizer(folder, spec.vocabulary)
    return checkpoint


def write_drafter(folder: Path, target: TargetSpec = TINY, spec: DrafterSpec = TINY_DRAFTER) -> Checkpoint:
    checkpoint = random_drafter(target, spec)
    checkpoint.write_folder(folder)
    return checkpoint
