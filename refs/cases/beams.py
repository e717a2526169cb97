"""Folders of EAGLE-3, MTP, DSpark, DFlash2 and sibling drafters, with their trees at several points of one text."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from refs import beam
from refs.arrays import Array
from refs.cases import Case, int32
from refs.cases.models import clearly_routed_text
from refs.checkpoint import Checkpoint
from refs.packed import as_mixed_precision
from refs.random_drafters import (
    Eagle3Spec,
    dflash2_as_speculators,
    dspark_as_deepspec,
    dspark_as_speculators,
    random_dflash2,
    random_dspark,
    random_eagle3,
)
from refs.random_models import LLAMA, QWEN3, QWEN3_5, REAL_HEADS_DRAFTER, DrafterSpec, TargetSpec, random_target
from refs.target import Target

BUDGET, WIDTH, DEPTH = 24, 4, 5

# A draft follows so many tokens and a root. Some frontiers cross the edge of a page.
LENGTHS = [1, 3, 55, 63, 64, 131]

TARGET = replace(QWEN3, tied_head=False, tokenizer=False)
_MLA_SIZES = replace(TARGET, family="deepseek_v3", yarn=True)

EAGLE3 = {
    "eagle3_original": Eagle3Spec(reduced=True, head_width=64),
    "eagle3_speculators": Eagle3Spec(
        "speculators", switches=("norm_before_residual", "norm_before_fc"), own_table=True, head_width=128
    ),
    "eagle3_deepspec": Eagle3Spec("deepspec", taps=(1, 2), own_head=False, head_width=10),
    "eagle3_1_mla": Eagle3Spec("mla", switches=("fc_norm", "norm_output")),
}

# By name: the rank, whether the anchor's row predicts, whether the vocabulary is reduced, and how it is saved.
_DSPARK_BODY = replace(REAL_HEADS_DRAFTER, layers=1, block=DEPTH, yarn=False)
DSPARK: dict[str, tuple[int, bool, bool, Callable[[Checkpoint], Checkpoint]]] = {
    "dspark_specforge": (32, True, False, lambda drafter: drafter),
    "dspark_speculators": (64, False, True, dspark_as_speculators),
    "dspark_deepspec": (20, True, False, dspark_as_deepspec),
    "dspark_without_head": (0, True, False, dspark_as_deepspec),
}

# By name: the body, the sizes of its own, and how it is saved.
DFLASH2: dict[str, tuple[DrafterSpec, dict[str, int], Callable[[Checkpoint], Checkpoint]]] = {
    "dflash2": (replace(_DSPARK_BODY, layers=2, window=24, causal=False), {}, lambda drafter: drafter),
    "dflash2_speculators": (_DSPARK_BODY, {"conv_kernel_size": 3, "selector_rank": 20}, dflash2_as_speculators),
}

# Each is a target of its own. Every token takes every expert, so that no rounding can change a route.
# The MoE is saved quantised, output head included.
MTP: dict[str, TargetSpec] = {
    "mtp_qwen3_5": replace(QWEN3_5, layers=2, tokenizer=False, mtp=True),
    "mtp_qwen3_5_moe": replace(QWEN3_5, family="qwen3_5_moe_text", layers=2, tokenizer=False, mtp=True, experts=2),
    "mtp_deepseek": replace(_MLA_SIZES, layers=2, mtp=True, experts=2),
}

SIBLINGS: dict[str, TargetSpec] = {
    "sibling_llama": replace(LLAMA, layers=2, tokenizer=False, seed=4),
    "sibling_more_padding": replace(_MLA_SIZES, layers=2, dense_layers=2, vocabulary=TARGET.vocabulary + 64),
    "sibling_less_padding": replace(TARGET, layers=1, vocabulary=TARGET.vocabulary - 3, seed=5),
}


def eagle3_checkpoint(name: str) -> Checkpoint:
    return random_eagle3(_MLA_SIZES if EAGLE3[name].form == "mla" else TARGET, EAGLE3[name])


def dspark_checkpoint(name: str) -> Checkpoint:
    rank, from_anchor, reduced, _ = DSPARK[name]
    return random_dspark(TARGET, _DSPARK_BODY, rank, from_anchor, reduced)


def dflash2_checkpoint(name: str) -> Checkpoint:
    body, sizes, _ = DFLASH2[name]
    return random_dflash2(TARGET, body, **sizes)


def _trees(drafters: list[beam.Logits], width: int = WIDTH, depth: int = DEPTH, are_logprobs: bool = False) -> Case:
    trees = [beam.search(drafter, BUDGET, width, depth, are_logprobs) for drafter in drafters]
    return {
        "lengths": int32(LENGTHS),
        "shape": int32([BUDGET, WIDTH, DEPTH]),
        "tree_tokens": int32([[path[-1] if path else -1 for path in tree] for tree in trees]),
        "tree_parents": int32([[list(tree).index(path[:-1]) if path else -1 for path in tree] for tree in trees]),
        "tree_scores": np.array([list(tree.values()) for tree in trees]),
    }


def _within(vocabulary: int, drafter: beam.Logits) -> beam.Logits:
    return lambda path: drafter(path)[:vocabulary]


def write_all(folder: Path) -> dict[str, Case]:
    """Writes the folder `target`, and one for each case."""
    stored = random_target(TARGET)
    stored.write_folder(folder / "target")
    target = Target(stored)
    text, whole = clearly_routed_text(target, max(LENGTHS) + 1)
    cases: dict[str, Case] = {}
    features: Array
    for name, spec in EAGLE3.items():
        checkpoint = eagle3_checkpoint(name)
        checkpoint.write_folder(folder / name)
        eagle, features = beam.Eagle3(checkpoint, target), whole.features(spec.taps)
        cases[name] = _trees([eagle.after(features[:length], text[: length + 1]) for length in LENGTHS])
        cases[name] |= {"taps": int32(spec.taps), "features": features, "projected": eagle.project(features)}
    for name, (rank, from_anchor, _, as_saved) in DSPARK.items():
        checkpoint = dspark_checkpoint(name)
        as_saved(checkpoint).write_folder(folder / name)
        taps = checkpoint.config["dflash_config"]["target_layer_ids"]
        features = whole.features(taps)
        drafters = [beam.dspark(checkpoint, target, features[:length], text[length]) for length in LENGTHS]
        # With no head the tree is DDTree's, which a beam as wide as the budget also finds.
        cases[name] = _trees(drafters, WIDTH if rank > 0 else BUDGET, DEPTH if from_anchor else DEPTH - 1)
        cases[name] |= {"taps": int32(taps), "features": features}
    for name, (_, _, as_saved) in DFLASH2.items():
        checkpoint = dflash2_checkpoint(name)
        as_saved(checkpoint).write_folder(folder / name)
        taps = checkpoint.config["dflash_config"]["target_layer_ids"]
        features = whole.features(taps)
        drafters = [beam.dflash2(checkpoint, target, features[:length], text[length]) for length in LENGTHS]
        cases[name] = _trees(drafters, BUDGET, DEPTH - 1, are_logprobs=True) | {
            "taps": int32(taps),
            "features": features,
        }
    for name, sizes in MTP.items():
        checkpoint = as_mixed_precision(random_target(sizes)) if name.endswith("moe") else random_target(sizes)
        checkpoint.write_folder(folder / name)
        own = Target(checkpoint)
        features = own.forward(text).streams[-1]
        cases[name] = _trees([beam.mtp(own, features[:length], text[: length + 1]) for length in LENGTHS])
        cases[name] |= {"taps": int32([sizes.layers - 1]), "features": features}
    for name, sizes in SIBLINGS.items():
        checkpoint = random_target(sizes)
        checkpoint.write_folder(folder / name)
        table = checkpoint.tensors["model.embed_tokens.weight"]  # A token beyond it is embedded as zeros.
        checkpoint.tensors["model.embed_tokens.weight"] = np.concatenate([table, np.zeros_like(table)])
        drafters = [beam.sibling(Target(checkpoint), text[: length + 1]) for length in LENGTHS]
        cases[name] = _trees([_within(TARGET.vocabulary, drafter) for drafter in drafters])
    return {name: case | {"tokens": int32(text)} for name, case in cases.items()}
