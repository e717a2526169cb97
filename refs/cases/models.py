"""Whole models: bundles with golden tokens, and target and drafter folders with their tensors along one text."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from refs.arrays import store_as, to_bf16, to_float32
from refs.cases import Case, int32
from refs.checkpoint import Checkpoint
from refs.dflash import Drafter
from refs.packed import as_asymmetric_int4, as_awq, as_channel_fp8, as_gptq, as_int8, as_mixed_precision, as_nvfp4
from refs.quantise import as_fp8, as_int4
from refs.random_models import (
    LLAMA,
    QWEN3,
    QWEN3_5,
    QWEN3_MOE,
    REAL_HEADS,
    REAL_HEADS_DRAFTER,
    TINY,
    DrafterSpec,
    TargetSpec,
    random_target,
    write_drafter,
    write_target,
)
from refs.speculators import as_speculators, with_reduced_vocabulary
from refs.target import Pass, Target

PROMPT_TOKENS = 37
GOLDEN_TOKENS = 65  # one from the prefill, then eight rounds of eight

# Both are many times what a different order of float32 sums can move.
LOGIT_MARGIN = 0.01
ROUTING_MARGIN = 5e-5

BUNDLES = {
    "model_yarn_int4": TargetSpec(
        vocabulary=512,
        hidden=256,
        layers=4,
        heads=4,
        query_rank=96,
        latent_rank=64,
        plain_width=32,
        rope_width=16,
        value_width=32,
        dense_layers=1,
        dense_width=384,
        experts=8,
        expert_width=96,
        tokenizer=False,
    ),
    "model_neox_groups": TargetSpec(
        vocabulary=400,
        hidden=192,
        layers=6,
        heads=6,
        query_rank=None,
        latent_rank=48,
        plain_width=24,
        rope_width=12,
        value_width=20,
        dense_layers=2,
        dense_width=250,
        experts=6,
        experts_per_token=3,
        expert_width=44,
        shared_experts=2,
        groups=3,
        kept_groups=2,
        yarn=False,
        interleaved=False,
        dtype="f16",
        int4=False,
        nested=False,
        tokenizer=False,
    ),
}

_WINDOW = 24
_ODD_TARGET = TargetSpec(
    vocabulary=301,
    hidden=50,
    heads=3,
    query_rank=21,
    latent_rank=19,
    plain_width=7,
    rope_width=6,
    value_width=9,
    dense_layers=0,
    experts=5,
    expert_width=13,
    shared_experts=0,
    normalize_routing=False,
    tied_head=True,
    dtype="f32",
    int4=False,
    nested=False,
    tokenizer=False,
)
PAIRS = {
    "tiny": (TINY, DrafterSpec()),
    "causal": (replace(TINY, dense_layers=3), DrafterSpec(causal=True, taps=(2, 0, 1))),
    "sliding": (TINY, DrafterSpec(layers=3, window=_WINDOW, block=16)),
    "sliding_two_way": (TINY, DrafterSpec(layers=3, window=_WINDOW, causal=False, dtype="f16")),
    "odd_sizes": (_ODD_TARGET, DrafterSpec(heads=3, kv_heads=1, head_width=10, mlp_width=37, block=5, yarn=False)),
    "real_heads": (REAL_HEADS, replace(REAL_HEADS_DRAFTER, window=_WINDOW)),
    "qwen3": (QWEN3, replace(REAL_HEADS_DRAFTER, layers=1)),
}

# Targets alone. Those whose names start with "odd" have sizes that the tuned GPU kernels do not take.
_ODD_GROUPED = replace(_ODD_TARGET, heads=10, kv_heads=5, head_width=6, dense_width=37)
TARGETS = {
    "qwen3": QWEN3,
    "llama": LLAMA,
    "qwen3_moe": QWEN3_MOE,
    "moonlight": replace(REAL_HEADS, query_rank=None, shared_experts=2, yarn=False, int4=False, nested=False),
    "odd_qwen3_moe": replace(_ODD_GROUPED, family="qwen3_moe", layers=4, dense_layers=2, sparse_step=2),
    "qwen2": replace(QWEN3, family="qwen2", heads=7, kv_heads=1, tied_head=False, window=45),
    "ministral3": replace(LLAMA, family="ministral3", heads=4, kv_heads=2, window=5),
    "odd_qwen2": replace(_ODD_GROUPED, family="qwen2", yarn=False, window=9),
    "odd_llama": replace(_ODD_GROUPED, family="llama", heads=5, yarn=False, dtype="f16"),
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": replace(QWEN3_5, family="qwen3_5_moe_text", layers=2, heads=6, kv_heads=2, yarn=True, nested=False),
    "odd_qwen3_5": replace(
        _ODD_GROUPED, family="qwen3_5_moe_text", layers=4, head_width=24, delta=(3, 9, 7, 37), yarn=False
    ),
}
_TARGET_TOKENS = 70  # past a page's edge

# On both sides of the window, for a block's first row and its last, and of a page edge.
_CONTEXT_LENGTHS = [1, _WINDOW - 8, _WINDOW - 7, _WINDOW - 1, _WINDOW, _WINDOW + 1, 60, 64, 131]


def _shrink_latents(checkpoint: Checkpoint, spec: TargetSpec) -> None:
    """The norms that follow undo this, but for their epsilon, which is not the config's and so comes to matter."""
    for name, tensor in checkpoint.tensors.items():
        if name.endswith(("q_a_proj.weight", "kv_a_proj_with_mqa.weight")):
            rows = spec.latent_rank if "kv_a" in name else len(tensor)
            tensor[:rows] = store_as(to_float32(tensor[:rows]) / 64, spec.dtype)


def write_bundle(path: Path, spec: TargetSpec) -> None:
    """Tries prompts until one's greedy text is varied, and hangs on no near tie of tokens or experts."""
    checkpoint = random_target(spec)
    _shrink_latents(checkpoint, spec)
    target = Target(checkpoint)
    random = np.random.default_rng(0)
    while True:
        prompt = random.integers(spec.vocabulary, size=PROMPT_TOKENS).tolist()
        tokens = target.generate(prompt, GOLDEN_TOKENS)
        whole = target.forward(prompt + tokens[:-1])
        logits = whole.logits[-GOLDEN_TOKENS:]
        margin = np.diff(np.sort(logits)[:, -2:]).min()
        if margin > LOGIT_MARGIN and whole.routing_margin > ROUTING_MARGIN and len(set(tokens)) > GOLDEN_TOKENS // 2:
            break
    checkpoint.write_bundle(path, {"prompt": int32(prompt), "golden_tokens": int32(tokens), "golden_logits": logits})


def write_poisoned_target(folder: Path, spec: TargetSpec = REAL_HEADS) -> None:
    """Token 0's embedding is NaN, so a test can bring NaN into any sequence it likes."""
    checkpoint = random_target(replace(spec, nested=False))
    checkpoint.tensors["model.embed_tokens.weight"][0] = to_bf16(np.array([np.nan]))
    checkpoint.write_folder(folder)


def clearly_routed_text(target: Target, length: int) -> tuple[list[int], Pass]:
    random = np.random.default_rng(0)
    while True:
        tokens = random.integers(target.config["vocab_size"], size=length).tolist()
        whole = target.forward(tokens)
        if whole.routing_margin > ROUTING_MARGIN:
            return tokens, whole


def write_lone_target(folder: Path, checkpoint: Checkpoint) -> Case:
    checkpoint.write_folder(folder)
    tokens, whole = clearly_routed_text(Target(checkpoint), _TARGET_TOKENS)
    return {"tokens": int32(tokens), "logits": whole.logits}


def lone_targets() -> dict[str, Checkpoint]:
    plain = {name: random_target(spec) for name, spec in TARGETS.items()}
    # Every token takes every expert, so that all the weights matter and no rounding can change a route.
    deepseek = random_target(
        replace(REAL_HEADS, experts=3, experts_per_token=3, dense_width=320, int4=False, nested=False)
    )
    odd_mla = random_target(replace(_ODD_TARGET, experts=2, dtype="bf16"))
    eights = random_target(replace(_ODD_GROUPED, family="llama", hidden=48, heads=8, kv_heads=4, dense_width=80))
    return plain | {
        # Llama's hidden size ends in half a group, and ranks cut its MLP inside groups.
        "llama_int4": as_int4(plain["llama"], 128, ignore=[]),
        "qwen3_moe_int4": as_int4(plain["qwen3_moe"], 64, ["lm_head", "re:.*0.self_attn.v_proj", "re:.*0.mlp.up"]),
        "deepseek_int4": as_int4(deepseek, 32),
        "deepseek_fp8": as_fp8(deepseek, (128, 128)),
        "deepseek_nvfp4": as_nvfp4(deepseek, modelopt=True),
        "qwen2_awq": as_awq(plain["qwen2"], 64),
        "llama_gptq": as_gptq(plain["llama"], 128),
        "llama_int8": as_int8(plain["llama"]),
        "llama_nvfp4": as_nvfp4(plain["llama"], modelopt=False),
        "qwen3_moe_zero_points": as_asymmetric_int4(plain["qwen3_moe"], 32),
        "qwen3_moe_fp8": as_channel_fp8(plain["qwen3_moe"]),
        "qwen3_5_fp8": as_fp8(plain["qwen3_5"], (128, 128)),
        "qwen3_5_moe_mixed": as_mixed_precision(
            random_target(replace(QWEN3_5, family="qwen3_5_moe_text", layers=2, experts=2))
        ),
        "odd_awq": as_awq(eights, 32),
        "odd_gptq": as_gptq(eights, None),
        "odd_nvfp4": as_nvfp4(eights, modelopt=True),
        "odd_int4": as_int4(
            random_target(replace(_ODD_GROUPED, family="qwen3", hidden=64, heads=5, dtype="bf16")), None
        ),
        "odd_mla_int4": as_int4(odd_mla, 32),
        "odd_tensor_fp8": as_fp8(odd_mla, None),
        "odd_fp8": as_fp8(odd_mla, (4, 6)),
    }


def write_pair(folder: Path, target_spec: TargetSpec, drafter_spec: DrafterSpec) -> Case:
    """Writes `target` and `drafter` in the folder, and the drafter again as `speculators` and, with every third token,
    as `reduced`. Draft i follows the text's first lengths[i] tokens."""
    target_checkpoint = write_target(folder / "target", target_spec, shards=2)
    drafter_checkpoint = write_drafter(folder / "drafter", target_spec, drafter_spec)
    rewritten = as_speculators(drafter_checkpoint)
    rewritten.write_folder(folder / "speculators")
    kept = np.arange(1, target_spec.vocabulary, 3)
    with_reduced_vocabulary(rewritten, target_checkpoint, kept).write_folder(folder / "reduced")
    target = Target(target_checkpoint)
    drafter = Drafter(drafter_checkpoint, target)
    tokens, whole = clearly_routed_text(target, max(_CONTEXT_LENGTHS) + 1)
    features = whole.features(drafter.taps)
    context = drafter.context(features)
    return {
        "tokens": int32(tokens),
        "target_logits": whole.logits,
        "taps": features,
        "context": context,
        "lengths": int32(_CONTEXT_LENGTHS),
        "draft_logits": np.stack([drafter.draft(context[:length], tokens[length]) for length in _CONTEXT_LENGTHS]),
    }
