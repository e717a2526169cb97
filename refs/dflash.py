"""A DFlash, DFlash2 or DSpark body in float32. It keeps no cache: each draft starts from the context rows."""

import functools
from collections.abc import Callable

import numpy as np

from refs.arrays import Array
from refs.checkpoint import Checkpoint
from refs.layers import Modules, Rope, attend
from refs.target import Target


class Drafter:
    def __init__(self, checkpoint: Checkpoint, target: Target) -> None:
        self.config = checkpoint.config | checkpoint.config.get("dflash_config", {})
        self.taps: list[int] = self.config["target_layer_ids"]
        self._target = target
        self._modules = Modules(checkpoint, "", self.config["rms_norm_eps"])
        self.rope = Rope.from_config(self.config, self.config["head_dim"], interleaved=False)

    def context(self, features: Array) -> Array:
        """The target's features [tokens, taps * hidden] as context rows [tokens, hidden]."""
        return self._modules.norm("hidden_norm", self._modules.linear("fc", features))

    def draft(self, context: Array, anchor: int) -> Array:
        """Logits [block - 1, vocabulary] of the tokens after `anchor`, which itself follows the context."""
        return self._target.head(self.states(context, anchor)[1:])

    def states(self, context: Array, anchor: int) -> Array:
        """The block's rows after the final norm."""
        x = self._target.embed([anchor] + [self.config["mask_token_id"]] * (self.config["block_size"] - 1))
        for layer in range(self.config["num_hidden_layers"]):
            name = f"layers.{layer}"
            attention = functools.partial(self._attention, layer, context)
            x = x + self._convolved(
                f"{name}.attention_conv", attention, self._modules.norm(f"{name}.input_layernorm", x)
            )
            mlp = functools.partial(self._modules.mlp, f"{name}.mlp")
            x = x + self._convolved(f"{name}.mlp_conv", mlp, self._modules.norm(f"{name}.post_attention_layernorm", x))
        return self._modules.norm("norm", x)

    def _convolved(self, name: str, sublayer: Callable[[Array], Array], x: Array) -> Array:
        """The sublayer, between DFlash2's two convolutions if there are any."""
        if "conv_kernel_size" not in self.config:
            return sublayer(x)
        base = self._modules.tensor(f"{name}.base_kernel")
        offsets = self._modules.linear(f"{name}.kernel_projection", x).repeat(self.config["conv_group_size"], axis=1)
        kernels = base + offsets.reshape(len(x), *base.shape)

        def convolve(side: int, y: Array) -> Array:
            out = np.zeros_like(y)
            for tap in range(base.shape[1]):
                out[tap:] += kernels[tap:, side, tap] * y[: len(y) - tap]
            return out

        return convolve(1, sublayer(convolve(0, x)))

    def _visible(self, layer: int, distances: Array) -> Array:
        """`distances` are queries' positions less keys'."""
        layer_types = self.config.get("layer_types")
        sliding = bool(layer_types) and layer_types[layer] == "sliding_attention"
        overrides = [self.config.get("is_causal"), self.config.get("causal"), sliding]
        causal = next(value for value in overrides if value is not None)
        window = self.config["sliding_window"] if sliding else np.inf
        return np.asarray((distances < window) & (distances >= 0 if causal else distances > -window))

    def _attention(self, layer: int, context: Array, block: Array) -> Array:
        name = f"layers.{layer}.self_attn"
        width = self.config["head_dim"]
        rows = np.concatenate([context, block])
        positions = np.arange(len(rows))
        block_positions = positions[len(context) :]

        def heads(projection: str, x: Array) -> Array:
            return self._modules.linear(f"{name}.{projection}", x).reshape(len(x), -1, width)

        queries = self.rope.rotate(self._modules.norm(f"{name}.q_norm", heads("q_proj", block)), block_positions)
        keys = self.rope.rotate(self._modules.norm(f"{name}.k_norm", heads("k_proj", rows)), positions)
        visible = self._visible(layer, block_positions[:, None] - positions)
        attended = attend(queries, keys, heads("v_proj", rows), visible, width**-0.5)
        return self._modules.linear(f"{name}.o_proj", attended)
