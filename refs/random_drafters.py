"""Seeded random-weight EAGLE-3, DSpark and DFlash2 drafters, in their published forms."""

from dataclasses import dataclass, replace

import numpy as np

from refs.arrays import Array
from refs.checkpoint import Checkpoint, Config
from refs.random_models import DrafterSpec, RandomWeights, TargetSpec, add_mla, random_drafter, target_config
from refs.speculators import as_speculators

_HEAD_GAIN = 5.0  # makes trees deep


@dataclass(frozen=True)
class Eagle3Spec:
    form: str = "original"  # or "speculators", "deepspec" or "mla"
    taps: tuple[int, ...] = (0, 2, 1)
    switches: tuple[str, ...] = ()  # the keys that are true, such as "fc_norm"
    reduced: bool = False  # It proposes every third token.
    own_table: bool = False
    own_head: bool = True
    head_width: int = 16


def every_third_token(vocabulary: int) -> Array:
    return np.arange(1, vocabulary, 3)


def _eagle3_config(target: TargetSpec, spec: Eagle3Spec, draft_vocabulary: int) -> Config:
    family = {"mla": "deepseek_v3", "deepspec": "qwen3"}.get(spec.form, "llama")
    layer = target_config(replace(target, family=family, layers=1, nested=False, int4=False, tied_head=False))
    layer |= {"head_dim": spec.head_width} if family != "deepseek_v3" else {}
    switches = {"draft_vocab_size": draft_vocabulary} | dict.fromkeys(spec.switches, True)
    inputs = [tap + 1 for tap in spec.taps]
    forms: dict[str, Config] = {
        "original": layer | {"architectures": ["LlamaForCausalLMEagle3"], "eagle_aux_hidden_state_layer_ids": inputs},
        "deepspec": layer | {"architectures": ["Qwen3Eagle3Model"], "target_layer_ids": spec.taps},
        "mla": layer
        | {
            "architectures": ["Eagle3DeepseekV2ForCausalLM"],
            "model_type": "kimi_k2",
            "eagle_config": {"eagle_aux_hidden_state_layer_ids": spec.taps, "use_aux_hidden_state": True},
        },
        "speculators": {
            "architectures": ["Eagle3Speculator"],
            "speculators_model_type": "eagle3",
            "transformer_layer_config": layer,
            "eagle_aux_hidden_state_layer_ids": inputs,
            "norm_before_residual": False,
        },
    }
    return forms[spec.form] | switches


def random_eagle3(target: TargetSpec, spec: Eagle3Spec) -> Checkpoint:
    hidden = target.hidden
    tokens = every_third_token(target.vocabulary) if spec.reduced else np.arange(target.vocabulary)
    weights = RandomWeights(2, "bf16")
    layer = "midlayer" if spec.form == "original" else "layers.0"
    weights.matrix("fc", hidden, len(spec.taps) * hidden, gain=0.5)
    weights.layer_norms(layer, hidden)
    weights.norm(f"{layer}.hidden_norm", hidden)
    joined = replace(target, hidden=2 * hidden, head_width=spec.head_width)
    if spec.form == "mla":
        add_mla(weights, f"{layer}.self_attn", joined)
    else:
        weights.grouped_attention(f"{layer}.self_attn", joined.hidden, joined, normed=spec.form == "deepspec")
    output = f"{layer}.self_attn.o_proj.weight"
    weights.tensors[output] = weights.tensors[output][:hidden]
    weights.mlp(f"{layer}.mlp", hidden, target.dense_width)
    weights.norm("norm", hidden)
    if "norm_before_fc" in spec.switches:
        weights.norm("input_norm", len(spec.taps) * hidden)
    for tap in range(len(spec.taps) if "fc_norm" in spec.switches else 0):
        weights.norm(f"fc_norm.{tap}", hidden)
    if spec.own_table:
        weights.put("embed_tokens.weight", weights.normal(target.vocabulary, hidden))
    if spec.own_head:
        weights.matrix("lm_head", len(tokens), hidden, gain=_HEAD_GAIN)
    if spec.reduced:
        weights.tensors["d2t"] = tokens - np.arange(len(tokens))
        weights.tensors["t2d"] = np.isin(np.arange(target.vocabulary), tokens)
    return Checkpoint(_eagle3_config(target, spec, len(tokens)), weights.tensors)


def random_dspark(target: TargetSpec, body: DrafterSpec, rank: int, from_anchor: bool, reduced: bool) -> Checkpoint:
    """In SpecForge's form. That has no reduced vocabulary, so one with it must go through dspark_as_speculators."""
    drafter = random_drafter(target, body)
    tokens = every_third_token(target.vocabulary) if reduced else np.arange(target.vocabulary)
    weights = RandomWeights(3, "bf16")
    if rank > 0:
        weights.put("markov_head.markov_w1.weight", weights.normal(target.vocabulary, rank))
        weights.matrix("markov_head.markov_w2", len(tokens), rank, gain=_HEAD_GAIN / 2)
    if reduced:
        weights.matrix("lm_head", len(tokens), target.hidden, gain=_HEAD_GAIN)
        weights.tensors["d2t"] = tokens - np.arange(len(tokens))
        weights.tensors["t2d"] = np.isin(np.arange(target.vocabulary), tokens)
    own = drafter.config["dflash_config"] | {"projector_type": "dspark", "enable_confidence_head": False}
    own |= {"markov_rank": rank, "markov_head_type": "vanilla", "sample_from_anchor": from_anchor}
    config = drafter.config | {"architectures": ["DSparkDraftModel"], "dflash_config": own}
    return Checkpoint(config, drafter.tensors | weights.tensors)


def dspark_as_deepspec(drafter: Checkpoint) -> Checkpoint:
    config = {key: value for key, value in drafter.config.items() if key != "dflash_config"}
    config |= drafter.config["dflash_config"] | {"architectures": ["Qwen3DSparkModel"]}
    return Checkpoint(config, drafter.tensors)


def dspark_as_speculators(drafter: Checkpoint) -> Checkpoint:
    own = drafter.config["dflash_config"]
    config = as_speculators(drafter).config | {
        "architectures": ["DSparkDraftModel"],
        "speculators_model_type": "dspark",
    }
    config |= {key: own[key] for key in ("markov_rank", "sample_from_anchor", "enable_confidence_head")}
    if "d2t" in drafter.tensors:
        config["draft_vocab_size"] = len(drafter.tensors["d2t"])
    return Checkpoint(config, drafter.tensors)


_DFLASH2 = {"conv_kernel_size": 2, "conv_group_size": 16, "selector_rank": 32, "selector_top_k": 16}


def random_dflash2(target: TargetSpec, body: DrafterSpec, **sizes: int) -> Checkpoint:
    """In z-lab's form. `sizes` replace those of its own four keys."""
    drafter = random_drafter(target, body)
    own = drafter.config["dflash_config"] | _DFLASH2 | sizes
    taps, rank = own["conv_kernel_size"], own["selector_rank"]
    weights = RandomWeights(4, "bf16")
    for name in (f"layers.{layer}.{kind}_conv" for layer in range(body.layers) for kind in ("attention", "mlp")):
        weights.put(f"{name}.base_kernel", np.eye(taps, 1) + 0.2 * weights.normal(2, taps, target.hidden))
        offsets = 2 * taps * target.hidden // own["conv_group_size"]
        weights.matrix(f"{name}.kernel_projection", offsets, target.hidden, gain=0.2)
    for name in "predecessor", "successor":
        weights.put(f"candidate_selector.{name}_codebook", weights.normal(target.vocabulary, rank) * rank**-0.25)
    weights.matrix("candidate_selector.hidden_projection", rank, target.hidden)
    config = drafter.config | {"architectures": ["DFlash2DraftModel"], "dflash_config": own}
    return Checkpoint(config, drafter.tensors | weights.tensors)


def dflash2_as_speculators(drafter: Checkpoint) -> Checkpoint:
    config = as_speculators(drafter).config | {key: drafter.config["dflash_config"][key] for key in _DFLASH2}
    config |= {"architectures": ["DFlash2DraftModel"], "speculators_model_type": "dflash2"}
    return Checkpoint(config, drafter.tensors)
