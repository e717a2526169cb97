"""A DFlash drafter in z-lab's form, rewritten as the speculators library saves one."""

import numpy as np

from refs.arrays import Array
from refs.checkpoint import Checkpoint

_NOT_THE_BACKBONES = ("architectures", "block_size", "dflash_config", "num_target_layers")


def as_speculators(drafter: Checkpoint) -> Checkpoint:
    own = drafter.config["dflash_config"]
    backbone = {key: value for key, value in drafter.config.items() if key not in _NOT_THE_BACKBONES}
    two_way = backbone.get("is_causal") is False
    if two_way:
        del backbone["is_causal"]
    config = {
        "architectures": ["DFlashSpeculator"],
        "speculators_model_type": "dflash",
        "transformer_layer_config": backbone,
        "aux_hidden_state_layer_ids": [layer + 1 for layer in own["target_layer_ids"]],
        "block_size": drafter.config["block_size"],
        "draft_vocab_size": backbone["vocab_size"],
        "mask_token_id": own["mask_token_id"],
        "sample_from_anchor": False,
        "sliding_window_non_causal": two_way,
        "target_hidden_size": None,
    }
    return Checkpoint(config, dict(drafter.tensors))


def with_reduced_vocabulary(drafter: Checkpoint, target: Checkpoint, tokens: Array) -> Checkpoint:
    """`drafter` is in the speculators form. It gets those rows of the target's head, and proposes only those tokens."""
    by_module = {name.split(".")[-2]: tensor for name, tensor in target.tensors.items()}
    head = by_module.get("lm_head", by_module["embed_tokens"])
    tensors = {
        "lm_head.weight": head[tokens],
        "d2t": (tokens - np.arange(len(tokens))).astype(np.int64),
        "t2d": np.isin(np.arange(len(head)), tokens),
    }
    return Checkpoint(drafter.config | {"draft_vocab_size": len(tokens)}, drafter.tensors | tensors)
