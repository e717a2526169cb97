"""Trains weights for a given wall time: Muon for the layers' matrices, AdamW for the rest, on float32 copies."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from refs.train.checkpoint import Weights

MOMENTUM = 0.95
WEIGHT_DECAY = 0.1
ADAM_RATE_GAIN = 2.0
WARM_UP_STEPS = 60
DECAY_SHARE = 0.7  # the rate falls linearly to zero over this last part of the time
REPORTS = 10


def _orthogonalized(matrices: Tensor) -> Tensor:
    """Moves the singular values of [n, out, in] close to 1, by Muon's quintic Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-20)).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class _MuonGroup:
    """Matrices of one shape, stepped as one batch, because a small model's time goes to kernel launches."""

    def __init__(self, weights: list[Tensor]) -> None:
        self._weights = weights
        self._shape = weights[0].shape[-2:]
        self._master = self._stacked([weight.detach() for weight in weights])
        self._momentum = torch.zeros_like(self._master)
        self._parts = self._master.split([weight.numel() // self._shape.numel() for weight in weights])

    def _stacked(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor.reshape(-1, *self._shape) for tensor in tensors]).float()

    def step(self, rate: float) -> None:
        gradient = self._stacked([weight.grad for weight in self._weights]).nan_to_num_(0, 0, 0)
        self._momentum.lerp_(gradient, 1 - MOMENTUM)
        update = _orthogonalized(gradient.lerp_(self._momentum, MOMENTUM))
        # This gain gives the update the size of a typical AdamW update, so that one rate serves both.
        self._master.mul_(1 - rate * WEIGHT_DECAY).add_(update, alpha=-rate * 0.2 * math.sqrt(max(self._shape)))
        self._publish()

    def _publish(self) -> None:
        for weight, part in zip(self._weights, self._parts, strict=True):
            weight.copy_(part.view(weight.shape))

    def state(self) -> Any:
        return self._master, self._momentum

    def restore(self, state: Any) -> None:
        self._master.copy_(state[0])
        self._momentum.copy_(state[1])
        self._publish()


class _AdamGroup:
    def __init__(self, weights: list[Tensor]) -> None:
        self._pairs = [(weight, weight.detach().float().clone()) for weight in weights]
        masters = [master for _, master in self._pairs]
        self._adam = torch.optim.AdamW(masters, betas=(0.9, 0.95), eps=1e-10, weight_decay=0.01)

    def step(self, rate: float) -> None:
        for weight, master in self._pairs:
            master.grad = weight.grad.float().nan_to_num_(0, 0, 0)
        self._adam.param_groups[0]["lr"] = rate * ADAM_RATE_GAIN
        self._adam.step()
        for weight, master in self._pairs:
            weight.copy_(master)

    def state(self) -> Any:
        return [master for _, master in self._pairs], self._adam.state_dict()

    def restore(self, state: Any) -> None:
        for (weight, master), saved in zip(self._pairs, state[0], strict=True):
            weight.copy_(master.copy_(saved))
        self._adam.load_state_dict(state[1])


def _groups(weights: Weights) -> list[_MuonGroup | _AdamGroup]:
    by_shape = defaultdict(list)
    others = []
    for name, weight in weights.items():
        if weight.dim() == 1 or "embed_tokens" in name or "lm_head" in name:
            others.append(weight)
        else:
            by_shape[weight.shape[-2:]].append(weight)
    return [_AdamGroup(others), *map(_MuonGroup, by_shape.values())]


class Optimizer:
    """Updates `weights` in place."""

    def __init__(self, weights: Weights, peak_rate: float) -> None:
        self.steps = 0
        self._weights = weights
        self._groups = _groups(weights)
        self._peak_rate = peak_rate
        for weight in weights.values():
            weight.requires_grad_(True)

    def step(self, loss: Tensor, progress: float) -> None:
        """`progress` is the share of the run that has passed."""
        loss.backward()
        self.steps += 1
        rate = self._peak_rate * min(self.steps / WARM_UP_STEPS, 1) * min(max(1 - progress, 0) / DECAY_SHARE, 1)
        with torch.no_grad():
            for group in self._groups:
                group.step(rate)
        for weight in self._weights.values():
            weight.grad = None

    def state(self) -> Any:
        """It holds the weights too."""
        return self.steps, [group.state() for group in self._groups]

    @torch.no_grad()
    def restore(self, state: Any) -> None:
        self.steps, saved = state
        for group, own in zip(self._groups, saved, strict=True):
            group.restore(own)


def train(label: str, weights: Weights, batch_loss: Callable[[], Tensor], peak_rate: float, seconds: float) -> None:
    """Updates `weights` in place, with one call of `batch_loss` a step, until `seconds` have passed."""
    started = time.monotonic()
    optimizer = Optimizer(weights, peak_rate)
    reports, progress = 0, 0.0
    while progress < 1:
        loss = batch_loss()
        optimizer.step(loss, progress)
        elapsed = time.monotonic() - started
        progress = elapsed / seconds if seconds > 0 else 1
        if progress * REPORTS >= reports:
            reports += 1
            print(f"{label}: {elapsed:5.1f} s, step {optimizer.steps}, loss {loss.item():.3f}", flush=True)
    for weight in weights.values():
        weight.requires_grad_(False)
