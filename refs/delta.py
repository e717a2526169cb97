"""Gated DeltaNet in float32, a token at a time."""

import numpy as np

from refs.arrays import Array
from refs.attention import Cache
from refs.checkpoint import Config
from refs.layers import Modules, sigmoid, silu


def _unit_length(x: Array) -> Array:
    return np.asarray(x / np.sqrt(np.sum(x * x, axis=-1, keepdims=True) + 1e-6))


def gated_delta(config: Config, modules: Modules, name: str, x: Array, cache: Cache) -> Array:
    """Runs the rows after those in `cache`, which keeps the convolution's last inputs and each head's matrix."""
    key_heads, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    key_width, value_width = config["linear_key_head_dim"], config["linear_value_head_dim"]
    kernels = modules.tensor(f"{name}.conv1d.weight")[:, 0].T
    empty = np.zeros_like(kernels[1:]), np.zeros((heads, key_width, value_width), np.float32)
    window, matrices = cache.get(name, empty)

    inputs = np.concatenate([window, modules.linear(f"{name}.in_proj_qkv", x)])
    mixed = silu(np.sum([kernel * inputs[tap : tap + len(x)] for tap, kernel in enumerate(kernels)], axis=0))
    both, values = np.split(mixed, [2 * key_heads * key_width], axis=-1)
    both = _unit_length(both.reshape(len(x), 2, key_heads, key_width)).repeat(heads // key_heads, axis=2)
    values = values.reshape(len(x), heads, value_width)
    times = np.logaddexp(0, modules.linear(f"{name}.in_proj_a", x) + modules.tensor(f"{name}.dt_bias"))
    decays = np.exp(-np.exp(modules.tensor(f"{name}.A_log")) * times)
    strengths = sigmoid(modules.linear(f"{name}.in_proj_b", x))

    out = np.empty_like(values)
    for row, (query, key) in enumerate(both):
        matrices = decays[row, :, None, None] * matrices
        change = strengths[row, :, None] * (values[row] - (key[:, None] @ matrices)[:, 0])
        matrices += key[:, :, None] * change[:, None]
        out[row] = (query[:, None] @ matrices)[:, 0] * key_width**-0.5
    cache[name] = inputs[len(x) :], matrices

    normed = modules.unit_rms(out) * modules.weight(f"{name}.norm")
    gates = silu(modules.linear(f"{name}.in_proj_z", x))
    return modules.linear(f"{name}.out_proj", normed.reshape(gates.shape) * gates)
