"""The target's forward pass in PyTorch: over whole sequences for training, and token by token for generation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from refs.train.checkpoint import Json, Weights
from refs.train.layers import Network, Rope, Rotation
from refs.train.target_ends import TargetEnds
from refs.train.target_format import EMBEDDING, HEAD, ROUTING_BIAS, read_config, read_weights

LATENT_NORM_EPSILON = 1e-6
# Up to this summed width, running every expert on every token is faster than sorting the tokens by expert.
DENSE_EXPERT_COLUMNS = 8192
# Decoding reads the cache in multiples of this many positions, which keeps its products aligned.
CACHE_TILE = 32


@dataclass(frozen=True)
class Activations:
    hidden: Tensor  # [batch, length, hidden], after the final norm
    streams: list[Tensor]  # the residual stream as it leaves each layer
    routes: dict[str, Tensor]  # by the name of each routing bias, the chosen experts [tokens, experts per token]

    def taps(self, layers: Sequence[int]) -> Tensor:
        return torch.cat([self.streams[layer] for layer in layers], dim=-1)


class Target(Network):
    def __init__(self, config: Json, weights: Weights) -> None:
        super().__init__(weights, config.get("rms_norm_eps", 1e-6))
        self.config = config
        self.embedding = weights[EMBEDDING]
        self.head = weights.get(HEAD, self.embedding)
        self.ends = TargetEnds(self.embedding, self.head, weights["model.norm.weight"])
        self.device = self.embedding.device
        self._heads: int = config["num_attention_heads"]
        self._latent: int = config["kv_lora_rank"]
        self._plain: int = config["qk_nope_head_dim"]
        self._rotary: int = config["qk_rope_head_dim"]
        self._value: int = config["v_head_dim"]
        self._rope = Rope(config, self._rotary, config.get("rope_interleave", True), self.device)
        self._scale = self._rope.score_gain / math.sqrt(self._plain + self._rotary)

    @classmethod
    def load(cls, folder: Path, device: torch.device, dtype: torch.dtype) -> "Target":
        config = read_config(folder)
        return cls(config, read_weights(folder, config, device, dtype))

    def logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(hidden, self.head).float()

    def new_cache(self, batch: int, length: int) -> list[Tensor]:
        shape = (batch, length + -length % CACHE_TILE, self._latent + self._rotary)
        return [self.embedding.new_zeros(shape) for _ in range(self.config["num_hidden_layers"])]

    def forward(self, tokens: Tensor, cache: list[Tensor] | None = None, position: int = 0) -> Activations:
        """tokens is [batch, length]; or, with a cache of everything before `position`, [batch, 1]."""
        x = functional.embedding(tokens, self.embedding)
        rotate = self._rope.at(torch.arange(position, position + tokens.shape[1], device=self.device), x.dtype)
        streams, routes = [], {}
        for layer in range(self.config["num_hidden_layers"]):
            prefix = f"model.layers.{layer}."
            attention = f"{prefix}self_attn."
            parts = self._project(attention, self.norm(f"{prefix}input_layernorm", x), rotate)
            if cache is None:
                mixed = self._attend_expanded(attention, parts)
            else:
                mixed = self._attend_absorbed(attention, parts, cache[layer], position)
            x = x + self.linear(f"{attention}o_proj", mixed)

            normed = self.norm(f"{prefix}post_attention_layernorm", x)
            if (bias := f"{prefix}mlp.{ROUTING_BIAS}") in self.weights:
                routes[bias], shares = self._route(f"{prefix}mlp.", normed.flatten(0, 1))
                x = x + self._experts(f"{prefix}mlp.", normed.flatten(0, 1), routes[bias], shares).view_as(x)
            else:
                x = x + self.mlp(f"{prefix}mlp.", normed)
            streams.append(x)
        return Activations(self.norm("model.norm", x), streams, routes)

    def _project(self, prefix: str, x: Tensor, rotate: Rotation) -> tuple[Tensor, ...]:
        """The plain and rotary queries [batch, length, heads, *]; the latent and rotary key [batch, length, 1, *]."""
        if self.config.get("q_lora_rank"):
            compressed = self.norm(f"{prefix}q_a_layernorm", self.linear(f"{prefix}q_a_proj", x), LATENT_NORM_EPSILON)
            queries = self.linear(f"{prefix}q_b_proj", compressed)
        else:
            queries = self.linear(f"{prefix}q_proj", x)
        plain, rotary = queries.unflatten(-1, (self._heads, -1)).split([self._plain, self._rotary], -1)
        latent, key = self.linear(f"{prefix}kv_a_proj_with_mqa", x).unsqueeze(2).split([self._latent, self._rotary], -1)
        return plain, rotate(rotary), self.norm(f"{prefix}kv_a_layernorm", latent, LATENT_NORM_EPSILON), rotate(key)

    def _attend_expanded(self, prefix: str, parts: tuple[Tensor, ...]) -> Tensor:
        plain, rotary, latent, rotary_key = parts
        expanded = self.linear(f"{prefix}kv_b_proj", latent.squeeze(2)).unflatten(-1, (self._heads, -1))
        plain_keys, values = expanded.split([self._plain, self._value], -1)
        queries = torch.cat([plain, rotary], -1)
        keys = torch.cat([plain_keys, rotary_key.expand_as(rotary)], -1)
        # The flash kernel wants values as wide as keys.
        values = functional.pad(values, (0, max(keys.shape[-1] - self._value, 0)))
        mixed = functional.scaled_dot_product_attention(
            queries.transpose(1, 2), keys.transpose(1, 2), values.transpose(1, 2), is_causal=True, scale=self._scale
        )
        return mixed.transpose(1, 2)[..., : self._value].flatten(2)

    def _attend_absorbed(self, prefix: str, parts: tuple[Tensor, ...], cache: Tensor, position: int) -> Tensor:
        plain, rotary, latent, rotary_key = (part.squeeze(1) for part in parts)
        cache[:, position : position + 1] = torch.cat([latent, rotary_key], -1)
        seen = cache[:, : (position // CACHE_TILE + 1) * CACHE_TILE]
        expansion = self.weights[f"{prefix}kv_b_proj.weight"].unflatten(0, (self._heads, -1))
        to_keys, to_values = expansion.split([self._plain, self._value], 1)
        queries = torch.cat([torch.einsum("bhp,hpl->bhl", plain, to_keys), rotary], -1)
        scores = torch.bmm(queries, seen.mT).float() * self._scale
        scores[..., position + 1 :].fill_(-math.inf)
        mixed = torch.bmm(scores.softmax(-1).to(seen.dtype), seen[..., : self._latent])
        return torch.einsum("bhl,hvl->bhv", mixed, to_values).flatten(1).unsqueeze(1)

    def _route(self, prefix: str, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's experts and their float32 weights, both [tokens, experts per token]."""
        scores = functional.linear(x.float(), self.weights[f"{prefix}gate.weight"].float()).sigmoid()
        biased = scores.detach() + self.weights[prefix + ROUTING_BIAS]
        if (groups := self.config.get("n_group") or 1) > 1:
            grouped = biased.unflatten(-1, (groups, -1))
            merits = grouped.topk(min(2, grouped.shape[-1])).values.sum(-1)
            kept = merits.topk(self.config["topk_group"]).indices
            biased = (grouped + torch.full_like(merits, -math.inf).scatter(-1, kept, 0.0)[..., None]).flatten(1)
        # On a GPU, sorting many short rows is several times faster than topk.
        chosen = biased.argsort(dim=-1, descending=True)[:, : self.config["num_experts_per_tok"]]
        shares = scores.gather(-1, chosen)
        if self.config.get("norm_topk_prob", True):
            shares = shares / (shares.sum(-1, keepdim=True) + 1e-20)
        return chosen, shares * self.config.get("routed_scaling_factor", 1.0)

    def _experts(self, prefix: str, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        gate, up, down = (self.weights[f"{prefix}experts.{name}_proj.weight"] for name in ("gate", "up", "down"))
        experts, width, _ = gate.shape
        mix = shares.new_zeros(len(x), experts).scatter(-1, chosen, shares).to(x.dtype)
        if experts * width <= DENSE_EXPERT_COLUMNS:
            inner = functional.silu(x @ gate.flatten(0, 1).T) * (x @ up.flatten(0, 1).T)
            out = (inner.view(-1, experts, width) * mix[..., None]).flatten(1) @ down.mT.flatten(0, 1)
        else:
            out = torch.zeros_like(x)
            for expert in chosen.unique().tolist():
                rows = mix[:, expert].nonzero().squeeze(1)
                inner = functional.silu(x[rows] @ gate[expert].T) * (x[rows] @ up[expert].T)
                out.index_add_(0, rows, (inner * mix[rows, expert, None]) @ down[expert].T)
        return out + self.mlp(f"{prefix}shared_experts.", x) if self.config.get("n_shared_experts") else out


@torch.no_grad()
def continue_prompts(target: Target, text: Tensor, prompt_lengths: Tensor, temperatures: Tensor) -> Tensor:
    """Keeps the first `prompt_lengths` tokens of each row of `text`, and lets the target write the rest.

    All rows advance together from position 0, so prompts of any lengths share a batch without padding.
    """
    tokens = text.clone()
    cache = target.new_cache(*tokens.shape)
    head = target.head.float()  # BF16 logits would tie often
    for position in range(1, tokens.shape[1]):
        hidden = target.forward(tokens[:, position - 1 : position], cache, position - 1).hidden
        logits = functional.linear(hidden.squeeze(1).float(), head)
        negated_gumbel = torch.empty_like(logits).exponential_().clamp_min_(1e-30).log_()
        choice = logits.addcmul_(negated_gumbel, temperatures[:, None], value=-1).argmax(-1)
        tokens[:, position] = torch.where(prompt_lengths > position, tokens[:, position], choice)
    return tokens
