"""The EAGLE-3 drafter in PyTorch, in SpecForge's format: its config, its tensors, and many chains drafted at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from refs.train.checkpoint import Json, Weights, write_json, write_tensors
from refs.train.dflash import DrafterSizes
from refs.train.layers import Network, Rope, Shapes, initial_weight, mlp_shapes, rope_theta
from refs.train.target_ends import TargetEnds

MOST_DRAFT_VOCABULARY = 32000
LAYER = "midlayer."


@dataclass(frozen=True)
class Eagle3Sizes:
    """Where a size is None, it follows from the target."""

    heads: int | None = None
    kv_heads: int | None = None
    head_width: int = 64
    mlp_width: int | None = None
    taps: Sequence[int] | None = None
    window: int | None = None
    draft_vocabulary: int | None = None

    def config(self, target: Json) -> Json:
        hidden, depth, vocabulary = target["hidden_size"], target["num_hidden_layers"], target["vocab_size"]
        heads = self.heads or max(hidden // self.head_width, 1)
        kv_heads = self.kv_heads or max(count for count in range(1, 10) if heads % count == 0)
        usual = [1, depth // 2 - 1, depth - 4] if depth >= 7 else None
        shared = DrafterSizes(1, heads, kv_heads, self.head_width, taps=self.taps or usual).config(target)
        draft_vocabulary = self.draft_vocabulary or min(MOST_DRAFT_VOCABULARY, vocabulary // 2)
        if draft_vocabulary > vocabulary:
            raise ValueError(f"the draft vocabulary cannot exceed the target's {vocabulary}")
        inputs = [tap + 1 for tap in shared["dflash_config"]["target_layer_ids"]]
        return {
            "architectures": ["LlamaForCausalLMEagle3"],
            "model_type": "llama",
            "dtype": "bfloat16",
            "vocab_size": vocabulary,
            "draft_vocab_size": draft_vocabulary,
            "hidden_size": hidden,
            "intermediate_size": self.mlp_width or 4 * hidden,
            "num_hidden_layers": 1,
            "num_attention_heads": heads,
            "num_key_value_heads": kv_heads,
            "head_dim": self.head_width,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
            "rope_theta": rope_theta(target),
            "max_position_embeddings": shared["max_position_embeddings"],
            "tie_word_embeddings": False,
            **({"layer_types": ["sliding_attention"], "sliding_window": self.window} if self.window else {}),
            "fc_norm": True,
            "norm_output": True,
            "eagle_aux_hidden_state_layer_ids": inputs,
            "num_aux_hidden_states": len(inputs),
        }


def taps_of(config: Json) -> list[int]:
    return [layer - 1 for layer in config["eagle_aux_hidden_state_layer_ids"]]


def _tensor_shapes(config: Json) -> Shapes:
    hidden, width, taps = config["hidden_size"], config["head_dim"], len(taps_of(config))
    queries, keys = config["num_attention_heads"] * width, config["num_key_value_heads"] * width
    norms = [f"{LAYER}{name}" for name in ("input_layernorm", "hidden_norm", "post_attention_layernorm")]
    return {
        "fc.weight": (hidden, taps * hidden),
        **{f"{name}.weight": (hidden,) for name in [*norms, *(f"fc_norm.{tap}" for tap in range(taps))]},
        f"{LAYER}self_attn.q_proj.weight": (queries, 2 * hidden),
        f"{LAYER}self_attn.k_proj.weight": (keys, 2 * hidden),
        f"{LAYER}self_attn.v_proj.weight": (keys, 2 * hidden),
        f"{LAYER}self_attn.o_proj.weight": (hidden, queries),
        **mlp_shapes(f"{LAYER}mlp.", hidden, config["intermediate_size"]),
    }


class Eagle3(Network):
    """It has 3.1's norms, which tame the taps' outliers. It borrows the target's embedding, and has its own head."""

    def __init__(self, config: Json, weights: Weights, ends: TargetEnds, tokens: Tensor) -> None:
        super().__init__(weights, config["rms_norm_eps"])
        self.config = config
        self.tokens = tokens  # the target's id for each output, in order
        self._ends = ends
        self._rope = Rope(config, config["head_dim"], False, tokens.device)

    @classmethod
    def untrained(cls, config: Json, ends: TargetEnds, token_mass: Tensor) -> "Eagle3":
        """It proposes the tokens of most mass, and starts from their rows of the target's head."""
        tokens = token_mass.argsort(descending=True, stable=True)[: config["draft_vocab_size"]].sort().values
        shapes = _tensor_shapes(config)
        weights = {name: initial_weight(name, shapes[name], tokens.device, ends.head.dtype) for name in shapes}
        weights |= {"norm.weight": torch.ones_like(ends.final_norm), "lm_head.weight": ends.head[tokens]}
        return cls(config, weights, ends, tokens)

    def save(self, folder: Path) -> None:
        tensors = {name: weight.bfloat16() for name, weight in self.weights.items()}
        tensors["d2t"] = self.tokens - torch.arange(len(self.tokens), device=self.tokens.device)
        tensors["t2d"] = torch.isin(torch.arange(self.config["vocab_size"], device=self.tokens.device), self.tokens)
        write_tensors(folder, tensors.items())
        write_json(folder / "config.json", self.config)

    def _joined(self, tokens: Tensor, states: Tensor) -> Tensor:
        embedded = self.norm(f"{LAYER}input_layernorm", functional.embedding(tokens, self._ends.embedding))
        return torch.cat([embedded, self.norm(f"{LAYER}hidden_norm", states)], -1)

    def _heads(self, name: str, joined: Tensor, positions: Tensor | None) -> Tensor:
        """[batch, query heads, rows, width]."""
        heads = self.linear(f"{LAYER}self_attn.{name}", joined).unflatten(-1, (-1, self.config["head_dim"]))
        heads = heads if positions is None else self._rope.at(positions, heads.dtype)(heads)
        group = self.config["num_attention_heads"] // heads.shape[2]
        return heads.unsqueeze(3).expand(-1, -1, -1, group, -1).flatten(2, 3).transpose(1, 2)

    def draft(self, features: Tensor, tokens: Tensor, anchors: Tensor, depths: int) -> Tensor:
        """For anchor positions [batch, n], from 1 on, the logits [batch, n, depths, outputs] of the tokens after each.

        Each depth is given the text's own token before it, and the drafter's own state, as in serving.
        """
        length = tokens.shape[1]
        taps = features.split(self.config["hidden_size"], -1)
        states = self.linear("fc", torch.cat([self.norm(f"fc_norm.{i}", tap) for i, tap in enumerate(taps)], -1))
        joined = self._joined(tokens.roll(-1, 1), states)
        rows = torch.arange(length, device=tokens.device)
        keys, values = self._heads("k_proj", joined, rows[None]), self._heads("v_proj", joined, None)
        visible = rows < anchors[:, None, :, None]
        own = torch.eye(anchors.shape[1], dtype=torch.bool, device=tokens.device).expand(len(tokens), 1, -1, -1)
        x = states.gather(1, (anchors - 1)[..., None].expand(-1, -1, states.shape[-1]))
        outputs = []
        for depth in range(depths):
            positions = anchors - 1 + depth
            joined = self._joined(tokens.gather(1, (positions + 1).clamp_max(length - 1)), x)
            if depth > 0:
                keys = torch.cat([keys, self._heads("k_proj", joined, positions)], 2)
                values = torch.cat([values, self._heads("v_proj", joined, None)], 2)
                visible = torch.cat([visible, own], -1)
            queries = self._heads("q_proj", joined, positions)
            mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=visible)
            x = x + self.linear(f"{LAYER}self_attn.o_proj", mixed.transpose(1, 2).flatten(2))
            x = self.norm("norm", x + self.mlp(f"{LAYER}mlp.", self.norm(f"{LAYER}post_attention_layernorm", x)))
            outputs.append(x)
        return self.linear("lm_head", torch.stack(outputs, 2))
