"""The kinds of drafter that can be trained from a verifier, behind one interface, and how one is scored."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from refs.train import eagle3
from refs.train.checkpoint import Json, Weights
from refs.train.command import with_options
from refs.train.dflash import Drafter, DrafterSizes
from refs.train.distillation import depth_weights, round_lengths
from refs.train.pool import Batch
from refs.train.target_ends import TargetEnds

EAGLE3_DEPTHS = 5  # that it is trained for; it goes deeper well enough


@dataclass(frozen=True)
class Student:
    weights: Weights
    tokens: Tensor  # the target's id for each output, in order
    depths: int
    # For anchor positions [batch, n], the logits [batch, n, depths, outputs] of the tokens after each.
    draft: Callable[[Batch, Tensor], Tensor]
    save: Callable[[Path], None]

    def _positions(self, batch: Batch, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, n * depths]: the position before each drafted token, and whether the text goes on after it."""
        positions = (anchors[..., None] + torch.arange(self.depths, device=anchors.device)).flatten(1)
        return torch.minimum(positions, batch.lengths - 2), positions < batch.lengths - 1

    def loss(self, batch: Batch, anchor_count: int) -> Tensor:
        """Cross-entropy against the target's own distribution, at anchors spread evenly over each answer."""
        shape = len(batch.tokens), anchor_count
        spread = torch.arange(anchor_count, device=self.tokens.device) + torch.rand(shape, device=self.tokens.device)
        room = batch.lengths - 1 - batch.prompt_lengths
        anchors = batch.prompt_lengths + torch.minimum((spread / anchor_count * room).long(), room - 1)
        positions, is_real = self._positions(batch, anchors)
        wanted = positions[..., None].expand(-1, -1, batch.choices.shape[-1])
        choices = batch.choices.gather(1, wanted)
        outputs = torch.searchsorted(self.tokens, choices).clamp_max(len(self.tokens) - 1)
        chances = batch.chances.gather(1, wanted).float() * (self.tokens[outputs] == choices)
        logprobs = self.draft(batch, anchors).flatten(1, 2).log_softmax(-1).gather(-1, outputs).float()
        weights = depth_weights(logprobs[..., 0].detach().exp().view(*shape, -1)).flatten(1) * is_real
        return -((chances * logprobs).sum(-1) * weights).sum() / weights.sum()

    @torch.no_grad()
    def accepted_chain_length(self, batches: list[Batch], anchor_count: int) -> float:
        """Mean tokens a round, root included, on greedy conversations, with the best token at each depth."""
        lengths = []
        for batch in batches:
            matches = []
            for anchors in torch.arange(1, batch.tokens.shape[1], device=self.tokens.device).split(anchor_count):
                anchors = anchors.expand(len(batch.tokens), -1)
                positions, is_real = self._positions(batch, anchors)
                right = self.tokens[self.draft(batch, anchors).argmax(-1).flatten(1)] == batch.tokens.gather(
                    1, positions + 1
                )
                matches.append((right & is_real).view(*anchors.shape, -1).long().cumprod(-1).sum(-1))
            spans = torch.cat([batch.prompt_lengths, batch.lengths], 1).tolist()
            for row, (first, end) in zip(torch.cat(matches, 1).tolist(), spans, strict=True):
                lengths += round_lengths([0, *row][: end - 1], first)
        return sum(lengths) / len(lengths)


@dataclass(frozen=True)
class Kind:
    config: Callable[[argparse.Namespace, Json], Json]  # from the options and the target's config
    taps: Callable[[Json], list[int]]
    untrained: Callable[[Json, TargetEnds, Tensor], Student]  # also given how often the target chooses each token


def _eagle3(config: Json, ends: TargetEnds, token_mass: Tensor) -> Student:
    model = eagle3.Eagle3.untrained(config, ends, token_mass)

    def draft(batch: Batch, anchors: Tensor) -> Tensor:
        return model.draft(batch.features, batch.tokens, anchors, EAGLE3_DEPTHS)

    return Student(model.weights, model.tokens, EAGLE3_DEPTHS, draft, model.save)


def _dflash(config: Json, ends: TargetEnds, token_mass: Tensor) -> Student:
    model = Drafter.untrained(config, ends)

    def draft(batch: Batch, anchors: Tensor) -> Tensor:
        return model.draft(model.context(batch.features), anchors, batch.tokens.gather(1, anchors))

    tokens = torch.arange(len(token_mass), device=token_mass.device)
    return Student(model.weights, tokens, model.block - 1, draft, model.save)


KINDS = {
    "eagle3": Kind(
        lambda options, target: with_options(eagle3.Eagle3Sizes(), options).config(target), eagle3.taps_of, _eagle3
    ),
    "dflash": Kind(
        lambda options, target: with_options(DrafterSizes(layers=3), options).config(target),
        lambda config: list(config["dflash_config"]["target_layer_ids"]),
        _dflash,
    ),
}
