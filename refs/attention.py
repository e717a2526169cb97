"""Causal attention in float32. MLA is expanded into a key and a value for each head, where the engine absorbs it."""

import numpy as np

from refs.arrays import Array
from refs.checkpoint import Config
from refs.layers import Modules, Rope, attend, sigmoid

# By module: the keys and the values so far, each [tokens, heads, width]; or a recurrent layer's state.
Cache = dict[str, tuple[Array, Array]]


def is_hybrid(config: Config) -> bool:
    """Whether it is Qwen3.5's."""
    return "linear_num_key_heads" in config


class Attention:
    def __init__(self, config: Config, modules: Modules, latent_epsilon: float) -> None:
        self._config = config
        self._modules = modules
        self._latent_epsilon = latent_epsilon
        self._norms_heads = config["model_type"] not in ("llama", "qwen2", "mistral", "ministral", "ministral3")
        self.is_mla = "kv_lora_rank" in config
        if self.is_mla:
            rotary = config["qk_rope_head_dim"]
            self.rope = Rope.from_config(config, rotary, config.get("rope_interleave", True))
            self.scale = (config["qk_nope_head_dim"] + rotary) ** -0.5 * self.rope.score_scale
        else:
            self._width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
            turning = config["rope_parameters"]["partial_rotary_factor"] if is_hybrid(config) else 1
            self.rope = Rope.from_config(config, int(self._width * turning), interleaved=False)
            self.scale = self._width**-0.5

    def __call__(self, name: str, x: Array, cache: Cache, window: int | None = None) -> Array:
        """Runs the rows after those in `cache`, which it extends. A row sees `window` keys at most."""
        positions = np.arange(len(x)) + (len(cache[name][0]) if name in cache else 0)
        queries, keys, values = (self._latent_heads if self.is_mla else self._grouped_heads)(name, x, positions)
        if name in cache:
            keys, values = np.concatenate([cache[name][0], keys]), np.concatenate([cache[name][1], values])
        cache[name] = keys, values
        visible = np.arange(len(keys)) <= positions[:, None]
        if window:
            visible &= np.arange(len(keys)) > positions[:, None] - window
        attended = attend(queries, keys, values, visible, self.scale)
        if is_hybrid(self._config):
            gates = self._queries(name, x).reshape(len(x), -1, 2, self._width)[:, :, 1]
            attended *= sigmoid(gates.reshape(attended.shape))
        return self._modules.linear(f"{name}.o_proj", attended)

    def _queries(self, name: str, x: Array) -> Array:
        if not self._config.get("q_lora_rank"):
            return self._modules.linear(f"{name}.q_proj", x)
        low_rank = self._modules.linear(f"{name}.q_a_proj", x)
        low_rank = self._modules.norm(f"{name}.q_a_layernorm", low_rank, self._latent_epsilon)
        return self._modules.linear(f"{name}.q_b_proj", low_rank)

    def _latent_heads(self, name: str, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        heads, plain = self._config["num_attention_heads"], self._config["qk_nope_head_dim"]
        queries = self._queries(name, x).reshape(len(x), heads, -1)
        queries[..., plain:] = self.rope.rotate(queries[..., plain:], positions)

        compressed = self._modules.linear(f"{name}.kv_a_proj_with_mqa", x)
        latent, rotary = np.split(compressed, [self._config["kv_lora_rank"]], axis=-1)
        latent = self._modules.norm(f"{name}.kv_a_layernorm", latent, self._latent_epsilon)
        expanded = self._modules.linear(f"{name}.kv_b_proj", latent).reshape(len(x), heads, -1)
        rotary = self.rope.rotate(rotary[:, None, :], positions).repeat(heads, axis=1)
        return queries, np.concatenate([expanded[..., :plain], rotary], axis=-1), expanded[..., plain:]

    def _grouped_heads(self, name: str, x: Array, positions: Array) -> tuple[Array, Array, Array]:
        shape = len(x), -1, self._width
        queries, keys, values = (self._modules.linear(f"{name}.{kind}_proj", x).reshape(shape) for kind in "qkv")
        queries = queries[:, ::2] if is_hybrid(self._config) else queries
        if self._norms_heads:
            queries, keys = self._modules.norm(f"{name}.q_norm", queries), self._modules.norm(f"{name}.k_norm", keys)
        if self._config["model_type"] == "ministral3":
            settings = self._config.get("rope_parameters") or self._config["rope_scaling"]
            periods = positions // settings["original_max_position_embeddings"]
            queries *= 1 + settings["llama_4_scaling_beta"] * np.log1p(periods)[:, None, None]
        return self.rope.rotate(queries, positions), self.rope.rotate(keys, positions), values
