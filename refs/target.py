"""The target models in float32. MLA is expanded into a key and a value for each head, where the engine absorbs it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refs.arrays import Array, to_float32
from refs.checkpoint import Checkpoint, Config
from refs.layers import Modules, Rope, attend, log_softmax, sigmoid

LATENT_NORM_EPSILON = 1e-6

# By layer: the keys and the values so far, each [tokens, heads, width].
Cache = dict[int, tuple[Array, Array]]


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
    if config["model_type"] == "qwen3_moe":
        return layer not in config["mlp_only_layers"] and (layer + 1) % config["decoder_sparse_step"] == 0
    return bool(layer >= config.get("first_k_dense_replace", np.inf))


class Target:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config = checkpoint.config.get("text_config", checkpoint.config)
        self._tensors = checkpoint.tensors
        self._prefix = "language_model." if "language_model.model.norm.weight" in checkpoint.tensors else ""
        self._modules = Modules(checkpoint, self._prefix, self.config["rms_norm_eps"])
        stores_head = any(name.startswith(f"{self._prefix}lm_head.") for name in checkpoint.tensors)
        self._head = "model.embed_tokens" if self.config.get("tie_word_embeddings") and not stores_head else "lm_head"
        self._is_mla = "kv_lora_rank" in self.config
        if self._is_mla:
            rotary = self.config["qk_rope_head_dim"]
            self.rope = Rope.from_config(self.config, rotary, self.config.get("rope_interleave", True))
            self.attention_scale = (self.config["qk_nope_head_dim"] + rotary) ** -0.5 * self.rope.score_scale
        else:
            width = self.config.get("head_dim") or self.config["hidden_size"] // self.config["num_attention_heads"]
            self.rope = Rope.from_config(self.config, width, interleaved=False)
            self.attention_scale = width**-0.5

    def embed(self, tokens: Sequence[int]) -> Array:
        return np.asarray(self._modules.weight("model.embed_tokens")[list(tokens)])

    def head(self, x: Array) -> Array:
        return self._modules.linear(self._head, x)

    def forward(self, tokens: Sequence[int], cache: Cache | None = None) -> Pass:
        """Runs the tokens after those in `cache`, which it extends."""
        cache = {} if cache is None else cache
        x = self.embed(tokens)
        streams = []
        routing_margin = np.inf
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            x = x + self._attention(layer, self._modules.norm(f"{name}.input_layernorm", x), cache)
            normed = self._modules.norm(f"{name}.post_attention_layernorm", x)
            if not has_experts(self.config, layer):
                x = x + self._modules.mlp(f"{name}.mlp", normed)
            else:
                mixed, margin = self._experts(f"{name}.mlp", normed)
                x = x + mixed
                routing_margin = min(routing_margin, margin)
            streams.append(x)
        return Pass(self.head(self._modules.norm("model.norm", x)), streams, routing_margin)

    def generate(self, prompt: Sequence[int], count: int) -> list[int]:
        """Greedy tokens; end tokens do not stop it."""
        cache: Cache = {}
        tokens: list[int] = []
        for _ in range(count):
            tokens.append(int(self.forward(tokens[-1:] or prompt, cache).logits[-1].argmax()))
        return tokens

    def _queries(self, name: str, x: Array) -> Array:
        if not self.config.get("q_lora_rank"):
            return self._modules.linear(f"{name}.q_proj", x)
        low_rank = self._modules.linear(f"{name}.q_a_proj", x)
        low_rank = self._modules.norm(f"{name}.q_a_layernorm", low_rank, LATENT_NORM_EPSILON)
        return self._modules.linear(f"{name}.q_b_proj", low_rank)

    def _latent_heads(self, name: str, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        heads, plain = self.config["num_attention_heads"], self.config["qk_nope_head_dim"]
        queries = self._queries(name, x).reshape(len(x), heads, -1)
        queries[..., plain:] = self.rope.rotate(queries[..., plain:], positions)

        compressed = self._modules.linear(f"{name}.kv_a_proj_with_mqa", x)
        latent, rotary = np.split(compressed, [self.config["kv_lora_rank"]], axis=-1)
        latent = self._modules.norm(f"{name}.kv_a_layernorm", latent, LATENT_NORM_EPSILON)
        expanded = self._modules.linear(f"{name}.kv_b_proj", latent).reshape(len(x), heads, -1)
        rotary = self.rope.rotate(rotary[:, None, :], positions).repeat(heads, axis=1)
        return queries, np.concatenate([expanded[..., :plain], rotary], axis=-1), expanded[..., plain:]

    def _grouped_heads(self, name: str, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        shape = len(x), -1, 2 * len(self.rope.frequencies)
        queries, keys, values = (self._modules.linear(f"{name}.{kind}_proj", x).reshape(shape) for kind in "qkv")
        if self.config["model_type"] != "llama":
            queries, keys = self._modules.norm(f"{name}.q_norm", queries), self._modules.norm(f"{name}.k_norm", keys)
        return self.rope.rotate(queries, positions), self.rope.rotate(keys, positions), values

    def _attention(self, layer: int, x: Array, cache: Cache) -> Array:
        name = f"model.layers.{layer}.self_attn"
        positions = np.arange(len(x)) + (len(cache[layer][0]) if layer in cache else 0)
        queries, keys, values = (self._latent_heads if self._is_mla else self._grouped_heads)(name, x, positions)
        if layer in cache:
            keys, values = np.concatenate([cache[layer][0], keys]), np.concatenate([cache[layer][1], values])
        cache[layer] = keys, values
        visible = np.arange(len(keys)) <= positions[:, None]
        return self._modules.linear(f"{name}.o_proj", attend(queries, keys, values, visible, self.attention_scale))

    def _route_by_softmax(self, name: str, x: Array) -> tuple[Array, Array, float]:
        logprobs = log_softmax(self._modules.linear(f"{name}.gate", x))
        experts, margin = _best(logprobs, self.config["num_experts_per_tok"])
        weights = np.exp(np.take_along_axis(logprobs, experts, -1))
        return experts, weights / weights.sum(-1, keepdims=True) if self.config["norm_topk_prob"] else weights, margin

    def _route_by_sigmoid(self, name: str, x: Array) -> tuple[Array, Array, float]:
        """Each row's experts and their weights, and the routing margin."""
        scores = sigmoid(self._modules.linear(f"{name}.gate", x))
        biased = scores + to_float32(self._tensors[f"{self._prefix}{name}.gate.e_score_correction_bias"])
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
        experts, weights, margin = (self._route_by_sigmoid if self._is_mla else self._route_by_softmax)(name, x)
        shared = self.config.get("n_shared_experts")
        out = self._modules.mlp(f"{name}.shared_experts", x) if shared else np.zeros_like(x)
        for expert in np.unique(experts):
            rows, picks = np.nonzero(experts == expert)
            out[rows] += weights[rows, picks, None] * self._modules.mlp(f"{name}.experts.{expert}", x[rows])
        return out, margin
