"""The DFlash drafter in PyTorch, in z-lab's format: its config, its tensors, and many blocks drafted in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from refs.train.checkpoint import Checkpoint, Json, Weights, read_json, write_json, write_tensors
from refs.train.layers import Network, Rope, Rotation, Shapes, initial_weight, mlp_shapes, rope_theta
from refs.train.target_ends import TargetEnds

MAX_BLOCK = 64
MAX_TAPS = 16


@dataclass(frozen=True)
class DrafterSizes:
    """Where a size is None, it follows from the target."""

    layers: int = 2
    heads: int | None = None
    kv_heads: int = 2
    head_width: int = 64
    mlp_width: int | None = None
    block: int = 8
    taps: Sequence[int] | None = None
    mask_token: int | None = None
    window: int | None = None
    full_layers: int = 0  # with a window, how many of the last layers still see everything

    def config(self, target: Json) -> Json:
        hidden, depth, vocabulary = target["hidden_size"], target["num_hidden_layers"], target["vocab_size"]
        heads = self.heads or self.kv_heads * max(hidden // (self.head_width * self.kv_heads), 1)
        # By default the first layer, the middle one and the last but one; and [UNK], if the vocabulary is Kimi's.
        taps = list(self.taps or sorted({0, (depth - 1) // 2, max(depth - 2, 0)}))
        mask_token = vocabulary - 2 if self.mask_token is None else self.mask_token
        requirements = {
            f"{heads} heads do not divide among {self.kv_heads} KV heads": heads % self.kv_heads == 0,
            f"the head width {self.head_width} is odd": self.head_width % 2 == 0,
            f"the block must have 2 to {MAX_BLOCK} rows": 2 <= self.block <= MAX_BLOCK,
            f"taps must be at most {MAX_TAPS} different layers": len(set(taps)) == len(taps) <= MAX_TAPS,
            f"taps must be layers from 0 to {depth - 1}": all(0 <= tap < depth for tap in taps),
            f"the mask token must be an id below {vocabulary}": 0 <= mask_token < vocabulary,
            f"full layers must number 0 to {self.layers}": 0 <= self.full_layers <= self.layers,
        }
        for complaint, met in requirements.items():
            if not met:
                raise ValueError(complaint)
        sliding = self.layers - self.full_layers if self.window else 0
        return {
            "architectures": ["DFlashDraftModel"],
            "model_type": "qwen3",
            "dtype": "bfloat16",
            "vocab_size": vocabulary,
            "hidden_size": hidden,
            "intermediate_size": self.mlp_width or 2 * hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_width,
            "hidden_act": "silu",
            "attention_bias": False,
            "rms_norm_eps": 1e-6,
            "rope_theta": rope_theta(target),
            "max_position_embeddings": target.get("max_position_embeddings", 4096),
            "layer_types": ["sliding_attention"] * sliding + ["full_attention"] * (self.layers - sliding),
            **({"use_sliding_window": True, "sliding_window": self.window} if sliding else {}),
            "block_size": self.block,
            "num_target_layers": depth,
            "dflash_config": {"target_layer_ids": taps, "mask_token_id": mask_token},
        }


def _tensor_shapes(config: Json) -> Shapes:
    hidden, width = config["hidden_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * width, config["num_key_value_heads"] * width
    features = len(config["dflash_config"]["target_layer_ids"]) * hidden
    shapes: Shapes = {"fc.weight": (hidden, features), "hidden_norm.weight": (hidden,), "norm.weight": (hidden,)}
    in_layer: Shapes = {
        "input_layernorm.weight": (hidden,),
        "self_attn.q_proj.weight": (queries, hidden),
        "self_attn.k_proj.weight": (keys, hidden),
        "self_attn.v_proj.weight": (keys, hidden),
        "self_attn.o_proj.weight": (hidden, queries),
        "self_attn.q_norm.weight": (width,),
        "self_attn.k_norm.weight": (width,),
        "post_attention_layernorm.weight": (hidden,),
        **mlp_shapes("mlp.", hidden, config["intermediate_size"]),
    }
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in in_layer.items()}
    return shapes


class Drafter(Network):
    """It borrows the target's embedding and output head."""

    def __init__(self, config: Json, weights: Weights, ends: TargetEnds) -> None:
        super().__init__(weights, config["rms_norm_eps"])
        self.config = config
        self._ends = ends
        self.block: int = config["block_size"]
        self.taps: list[int] = config["dflash_config"]["target_layer_ids"]
        self._rope = Rope(config, config["head_dim"], False, ends.head.device)

    @classmethod
    def untrained(cls, config: Json, ends: TargetEnds) -> "Drafter":
        shapes = _tensor_shapes(config)
        weights = {name: initial_weight(name, shapes[name], ends.head.device, ends.head.dtype) for name in shapes}
        weights["norm.weight"] = ends.final_norm.clone()  # the scale that the head expects
        return cls(config, weights, ends)

    @classmethod
    def load(cls, folder: Path, ends: TargetEnds) -> "Drafter":
        config = read_json(folder / "config.json")
        checkpoint = Checkpoint(folder, ends.head.device)
        shapes = _tensor_shapes(config)
        return cls(config, {name: checkpoint.read(name, shapes[name], ends.head.dtype) for name in shapes}, ends)

    def save(self, folder: Path) -> None:
        write_tensors(folder, ((name, weight.bfloat16()) for name, weight in self.weights.items()))
        write_json(folder / "config.json", self.config)

    def context(self, features: Tensor) -> Tensor:
        """From the target's taps, the rows [batch, length, hidden] that every layer reads."""
        return self.norm("hidden_norm", self.linear("fc", features))

    def draft(self, context: Tensor, anchors: Tensor, anchor_tokens: Tensor) -> Tensor:
        """For anchor positions [batch, n], the logits [batch, n, block - 1, vocabulary] of the tokens after each."""
        batch, length, _ = context.shape
        mask_token = self.config["dflash_config"]["mask_token_id"]
        tokens = functional.pad(anchor_tokens[..., None], (0, self.block - 1), value=mask_token)
        x = functional.embedding(tokens.flatten(1), self._ends.embedding)
        positions = (anchors[..., None] + torch.arange(self.block, device=x.device)).flatten(1)
        key_positions = torch.cat([torch.arange(length, device=x.device).expand(batch, -1), positions], 1)
        rotations = self._rope.at(positions, x.dtype), self._rope.at(key_positions, x.dtype)
        visible = self._visibility(anchors, positions, key_positions)
        for layer, kind in enumerate(self.config["layer_types"]):
            prefix = f"layers.{layer}."
            normed = self.norm(f"{prefix}input_layernorm", x)
            x = x + self._attend(f"{prefix}self_attn.", context, normed, rotations, visible[kind])
            x = x + self.mlp(f"{prefix}mlp.", self.norm(f"{prefix}post_attention_layernorm", x))
        return functional.linear(self.norm("norm", x.unflatten(1, (-1, self.block))[:, :, 1:]), self._ends.head)

    def _visibility(self, anchors: Tensor, positions: Tensor, key_positions: Tensor) -> dict[str, Tensor]:
        """By layer type, [batch, 1, block rows, context rows + block rows].

        A block sees the context before its anchor, and itself. A sliding layer is also causal.
        """
        batch, rows = positions.shape
        owners = torch.arange(rows, device=anchors.device) // self.block
        earlier = key_positions[:, None, :-rows] < anchors[:, owners, None]
        full = torch.cat([earlier, (owners[:, None] == owners).expand(batch, -1, -1)], -1)[:, None]
        visible = {"full_attention": full}
        if "sliding_attention" in self.config["layer_types"]:
            queries, keys = positions[:, None, :, None], key_positions[:, None, None, :]
            visible["sliding_attention"] = full & (keys <= queries) & (keys > queries - self.config["sliding_window"])
        return visible

    def _attend(
        self, prefix: str, context: Tensor, x: Tensor, rotations: tuple[Rotation, Rotation], visible: Tensor
    ) -> Tensor:
        def heads(name: str, rows: Tensor) -> Tensor:
            return self.linear(prefix + name, rows).unflatten(-1, (-1, self.config["head_dim"]))

        def for_each_query_head(rows: Tensor) -> Tensor:
            group = self.config["num_attention_heads"] // self.config["num_key_value_heads"]
            return rows.unsqueeze(3).expand(-1, -1, -1, group, -1).flatten(2, 3).transpose(1, 2)

        rotate_queries, rotate_keys = rotations
        both = torch.cat([context, x], 1)
        queries = rotate_queries(self.norm(f"{prefix}q_norm", heads("q_proj", x))).transpose(1, 2)
        keys = for_each_query_head(rotate_keys(self.norm(f"{prefix}k_norm", heads("k_proj", both))))
        values = for_each_query_head(heads("v_proj", both))
        mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=visible)
        return self.linear(f"{prefix}o_proj", mixed.transpose(1, 2).flatten(2))
