"""Trains a small target from scratch on a run of token ids, and measures it."""

import torch
from torch import Tensor
from torch.nn import functional

from refs.train.checkpoint import Json
from refs.train.layers import initial_weight
from refs.train.optimizer import train
from refs.train.target import Target
from refs.train.target_format import ROUTING_BIAS, tensor_shapes
from refs.train.tokenizer import random_windows

PEAK_RATE = 2e-3
BALANCING_RATE = 5e-3
# A small model that learns to copy long runs falls into loops when greedy. So a token counts for less when it ends a
# run of this length that its window has already held.
REPEAT_LENGTH = 16
REPEAT_WEIGHT = 0.25


def new_target(config: Json, device: torch.device, dtype: torch.dtype) -> Target:
    weights = {
        name: torch.zeros(shape, device=device)
        if name.endswith(ROUTING_BIAS)
        else initial_weight(name, shape, device, dtype)
        for name, shape in tensor_shapes(config).items()
    }
    return Target(config, weights)


def ends_repeat(tokens: Tensor, length: int) -> Tensor:
    """For [batch, positions], whether the `length` tokens that end at each position also end earlier in the row."""
    multipliers = torch.randint(1 << 40, (length,), device=tokens.device)
    hashes = (functional.pad(tokens + 1, (length - 1, 0)).unfold(1, length, 1) * multipliers).sum(-1)
    ordered, places = hashes.sort(dim=1, stable=True)
    return torch.zeros_like(tokens, dtype=torch.bool).scatter(1, places[:, 1:], ordered[:, 1:] == ordered[:, :-1])


def _token_losses(target: Target, windows: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The loss on each token but the first, and by routing bias, each expert's load relative to an even share."""
    activations = target.forward(windows[:, :-1])
    logits = target.logits(activations.hidden).flatten(0, 1)
    losses = functional.cross_entropy(logits, windows[:, 1:].flatten(), reduction="none")
    loads = {}
    for bias, chosen in activations.routes.items():
        picked = logits.new_zeros(len(chosen), len(target.weights[bias])).scatter_(1, chosen, 1.0)
        loads[bias] = picked.mean(0) * (picked.shape[1] / chosen.shape[1])
    return losses, loads


def pretrain(target: Target, text: Tensor, batch: int, context: int, seconds: float) -> None:
    """Routing is balanced as in DeepSeek-V3: the bias takes no gradient, and moves against each expert's load."""

    def batch_loss() -> Tensor:
        windows = random_windows(text, batch, context + 1)
        losses, loads = _token_losses(target, windows)
        for bias, load in loads.items():
            target.weights[bias].add_((1 - load).clamp(-1, 1), alpha=BALANCING_RATE)
        importance = 1 - (1 - REPEAT_WEIGHT) * ends_repeat(windows, REPEAT_LENGTH)[:, 1:].flatten().float()
        return (losses * importance).sum() / importance.sum()

    learnt = {name: weight for name, weight in target.weights.items() if not name.endswith(ROUTING_BIAS)}
    train("target", learnt, batch_loss, PEAK_RATE, seconds)


@torch.no_grad()
def evaluate(target: Target, windows: Tensor) -> dict[str, float]:
    """The loss in nats a token, and the extremes of the experts' loads, where 1 is an even share."""
    losses, loads = _token_losses(target, windows)
    every_load = torch.cat(list(loads.values()))
    figures = {"loss": losses.mean(), "least_expert_load": every_load.min(), "most_expert_load": every_load.max()}
    return {name: round(figure.item(), 4) for name, figure in figures.items()}
