"""The target models in float32."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refs.arrays import Array
from refs.attention import Attention, Cache, is_hybrid
from refs.checkpoint import Checkpoint, Config
from refs.delta import gated_delta
from refs.layers import Modules, log_softmax, sigmoid

LATENT_NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class Pass:
    logits: Array  # [rows, vocabulary]
    streams: list[Array]  # by layer, [rows, hidden]: the residual stream as it leaves the layer
    routing_margin: float  # the least by which a chosen expert or group beat one that was left out

    def features(self, taps: Sequence[int]) -> Array:
        return np.concatenate([self.streams[layer] for layer in taps], axis=-1)


def _best(scores: Array, count: int) -> tuple[Array, float]:
    """Each row's `count` best columns, the lower first on a tie, and the narrowest win over the next best."""
    order = np.argsort(-scores, axis=-1, kind="stable")
    if count == scores.shape[-1]:
        return order, np.inf
    last_in, first_out = np.take_along_axis(scores, order[:, count - 1 : count + 1], -1).T
    return order[:, :count], float(np.min(last_in - first_out))


def has_experts(config: Config, layer: int) -> bool:
    if is_hybrid(config):
        return "moe" in config["model_type"]
    if config["model_type"] == "qwen3_moe":
        return layer not in config["mlp_only_layers"] and (layer + 1) % config["decoder_sparse_step"] == 0
    return bool(layer >= config.get("first_k_dense_replace", np.inf))


def window_of(config: Config, layer: int) -> int | None:
    if "layer_types" in config:
        slides = config["layer_types"][layer] == "sliding_attention"
    elif "use_sliding_window" in config:
        slides = config["use_sliding_window"] and layer >= config["max_window_layers"]
    else:
        slides = True
    return config.get("sliding_window") if slides else None


class MtpNames(NamedTuple):
    """The modules of a multi-token prediction head."""

    embedding_norm: str
    state_norm: str
    projection: str
    layer: str
    last_norm: str


def mtp_names(config: Config, body: str) -> MtpNames:
    if is_hybrid(config):
        return MtpNames("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.layers.0", "mtp.norm")
    layer = f"{body}.layers.{config['num_hidden_layers']}"
    return MtpNames(f"{layer}.enorm", f"{layer}.hnorm", f"{layer}.eh_proj", layer, f"{layer}.shared_head.norm")


class Target:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config = checkpoint.config.get("text_config", checkpoint.config)
        bodies = "language_model.model", "model.language_model", "model"
        self.body = next((body for body in bodies if f"{body}.norm.weight" in checkpoint.tensors), "model")
        self.modules = Modules(checkpoint, "", self.config["rms_norm_eps"], float(is_hybrid(self.config)))
        self._head = "language_model.lm_head" if self.body == bodies[0] else "lm_head"
        stores_head = any(name.startswith(f"{self._head}.") for name in checkpoint.tensors)
        if self.config.get("tie_word_embeddings") and not stores_head:
            self._head = f"{self.body}.embed_tokens"
        self._attention = Attention(self.config, self.modules, LATENT_NORM_EPSILON)
        self.rope, self.attention_scale = self._attention.rope, self._attention.scale

    def embed(self, tokens: Sequence[int]) -> Array:
        return np.asarray(self.modules.weight(f"{self.body}.embed_tokens")[list(tokens)])

    def head(self, x: Array) -> Array:
        return self.modules.linear(self._head, x)

    def run_layer(self, name: str, like: int, x: Array, cache: Cache) -> tuple[Array, float]:
        """The stream after a layer of the same kind as layer `like`, and its routing margin."""
        normed = self.modules.norm(f"{name}.input_layernorm", x)
        if is_hybrid(self.config) and self.config["layer_types"][like] == "linear_attention":
            x = x + gated_delta(self.config, self.modules, f"{name}.linear_attn", normed, cache)
        else:
            x = x + self._attention(f"{name}.self_attn", normed, cache, window_of(self.config, like))
        normed = self.modules.norm(f"{name}.post_attention_layernorm", x)
        if not has_experts(self.config, like):
            return x + self.modules.mlp(f"{name}.mlp", normed), np.inf
        mixed, margin = self._experts(f"{name}.mlp", normed)
        return x + mixed, margin

    def forward(self, tokens: Sequence[int], cache: Cache | None = None) -> Pass:
        """Runs the tokens after those in `cache`, which it extends."""
        cache = {} if cache is None else cache
        x = self.embed(tokens)
        streams = []
        routing_margin = np.inf
        for layer in range(self.config["num_hidden_layers"]):
            x, margin = self.run_layer(f"{self.body}.layers.{layer}", layer, x, cache)
            routing_margin = min(routing_margin, margin)
            streams.append(x)
        return Pass(self.head(self.modules.norm(f"{self.body}.norm", x)), streams, routing_margin)

    def generate(self, prompt: Sequence[int], count: int) -> list[int]:
        """Greedy tokens; end tokens do not stop it."""
        cache: Cache = {}
        tokens: list[int] = []
        for _ in range(count):
            tokens.append(int(self.forward(tokens[-1:] or prompt, cache).logits[-1].argmax()))
        return tokens

    def _route_by_softmax(self, name: str, x: Array) -> tuple[Array, Array, float]:
        logprobs = log_softmax(self.modules.linear(f"{name}.gate", x))
        experts, margin = _best(logprobs, self.config["num_experts_per_tok"])
        weights = np.exp(np.take_along_axis(logprobs, experts, -1))
        normalises = self.config.get("norm_topk_prob", is_hybrid(self.config))
        return experts, weights / weights.sum(-1, keepdims=True) if normalises else weights, margin

    def _route_by_sigmoid(self, name: str, x: Array) -> tuple[Array, Array, float]:
        """Each row's experts and their weights, and the routing margin."""
        scores = sigmoid(self.modules.linear(f"{name}.gate", x))
        biased = scores + self.modules.tensor(f"{name}.gate.e_score_correction_bias")
        group_margin = np.inf
        if self.config.get("n_group", 1) > 1:
            groups = biased.reshape(len(x), self.config["n_group"], -1)
            kept, group_margin = _best(np.sort(groups, axis=-1)[..., -2:].sum(-1), self.config["topk_group"])
            is_kept = (np.arange(self.config["n_group"])[:, None] == kept[:, None, :]).any(-1, keepdims=True)
            biased = np.where(is_kept, groups, -np.inf).reshape(biased.shape)
        experts, expert_margin = _best(biased, self.config["num_experts_per_tok"])
        weights = np.take_along_axis(scores, experts, -1)
        if self.config["norm_topk_prob"]:
            weights = weights / (weights.sum(-1, keepdims=True) + 1e-20)
        return experts, weights * self.config["routed_scaling_factor"], min(group_margin, expert_margin)

    def _experts(self, name: str, x: Array) -> tuple[Array, float]:
        experts, weights, margin = (self._route_by_sigmoid if self._attention.is_mla else self._route_by_softmax)(
            name, x
        )
        shared = self.config.get("n_shared_experts")
        out = self.modules.mlp(f"{name}.shared_experts", x) if shared else np.zeros_like(x)
        if is_hybrid(self.config):
            out = self.modules.mlp(f"{name}.shared_expert", x) * sigmoid(
                self.modules.linear(f"{name}.shared_expert_gate", x)
            )
        for expert in np.unique(experts):
            rows, picks = np.nonzero(experts == expert)
            out[rows] += weights[rows, picks, None] * self.modules.mlp(f"{name}.experts.{expert}", x[rows])
        return out, margin
