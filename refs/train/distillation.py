"""Trains a drafter on its target's own continuations, and measures how much of its drafts the target accepts."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from refs.train.dflash import Drafter
from refs.train.optimizer import train
from refs.train.target import Target, continue_prompts
from refs.train.tokenizer import random_windows

GENERATION_SHARE = 0.3  # of the time
SAMPLED_SHARE = 0.15  # of the continuations; the rest are greedy
SAMPLING_TEMPERATURE = 0.8


@dataclass(frozen=True)
class Recipe:
    length: int = 384  # of a prompt and its continuation together
    generation_batch: int = 8192
    batch: int = 64
    anchors: int = 96  # in each sequence of a batch
    rate: float = 3e-3

    def check(self, block: int) -> None:
        if self.length < 4 * block:
            raise ValueError(f"a length of {self.length} is less than four blocks of {block}")


@dataclass(frozen=True)
class Continuations:
    tokens: Tensor  # [sequences, length]
    prompt_lengths: Tensor  # [sequences]; the first generated token, which is the first anchor, has this position


def generate(target: Target, text: Tensor, count: int, length: int, sampled_share: float) -> Continuations:
    """Prompts are cut from `text`, with lengths spread logarithmically from 2 tokens to half of `length`."""
    prompt_lengths = (2 * (length / 4) ** torch.rand(count, device=text.device)).long()
    temperatures = (torch.rand(count, device=text.device) < sampled_share) * SAMPLING_TEMPERATURE
    tokens = continue_prompts(target, random_windows(text, count, length), prompt_lengths, temperatures)
    return Continuations(tokens, prompt_lengths)


def _generate_for(target: Target, text: Tensor, recipe: Recipe, seconds: float) -> Continuations:
    started = time.monotonic()
    batches: list[Continuations] = []
    elapsed = 0.0
    while not batches or elapsed + elapsed / len(batches) < seconds:
        batches.append(generate(target, text, recipe.generation_batch, recipe.length, SAMPLED_SHARE))
        elapsed = time.monotonic() - started
    tokens = torch.cat([batch.tokens for batch in batches])
    print(f"drafter: {len(tokens)} continuations to position {recipe.length} in {elapsed:.1f} s", flush=True)
    return Continuations(tokens, torch.cat([batch.prompt_lengths for batch in batches]))


def _drafts_and_labels(drafter: Drafter, tokens: Tensor, context: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    positions = anchors[..., None] + torch.arange(drafter.block, device=anchors.device)
    blocks = tokens.gather(1, positions.flatten(1)).view_as(positions)
    return drafter.draft(context, anchors, blocks[..., 0]), blocks[..., 1:]


def depth_weights(chances: Tensor) -> Tensor:
    """D-PACE's: a slot counts by how much it adds to a smoothed accepted length. `chances` are [..., depths]."""
    # Depth goes first, because a GPU scans many short innermost rows slowly.
    survival = (0.5 + 0.5 * chances.movedim(-1, 0)).contiguous().cumprod(0)
    return survival.flip(0).cumsum(0).flip(0).movedim(0, -1)


def _draft_loss(logits: Tensor, labels: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, 2).float(), labels.flatten(), reduction="none").view(
        labels.shape
    )
    weights = depth_weights((-losses.detach()).exp())
    return (losses * weights).sum() / weights.sum()


def context_of(drafter: Drafter, target: Target, tokens: Tensor) -> Tensor:
    return drafter.context(target.forward(tokens).taps(drafter.taps))


def distil(drafter: Drafter, target: Target, text: Tensor, recipe: Recipe, seconds: float) -> None:
    """Spends `seconds` in all, first on continuing prompts from `text` and then on learning from them."""
    deadline = time.monotonic() + seconds
    data = _generate_for(target, text, recipe, seconds * GENERATION_SHARE)

    def batch_loss() -> Tensor:
        rows = torch.randint(len(data.tokens), (recipe.batch,), device=text.device)
        tokens, first = data.tokens[rows], data.prompt_lengths[rows, None]
        # Squaring favours early positions. Later ones are often repeats, which a drafter learns from few examples.
        draws = torch.rand(recipe.batch, recipe.anchors, device=text.device).square()
        last = recipe.length - drafter.block
        anchors = (first + (draws * (last + 1 - first)).long()).clamp_max(last)
        return _draft_loss(*_drafts_and_labels(drafter, tokens, context_of(drafter, target, tokens), anchors))

    train("drafter", drafter.weights, batch_loss, recipe.rate, deadline - time.monotonic())


def round_lengths(matches: list[int], first_anchor: int) -> list[int]:
    """The tokens that each round adds, given how many drafts would be accepted at every position."""
    lengths = []
    while first_anchor < len(matches):
        lengths.append(matches[first_anchor] + 1)
        first_anchor += lengths[-1]
    return lengths


@torch.no_grad()
def accepted_chain_length(drafter: Drafter, target: Target, text: Tensor, recipe: Recipe) -> float:
    """Mean tokens a round, root included, in greedy decoding with the drafter's best token at each depth."""
    data = generate(target, text, recipe.batch, recipe.length, sampled_share=0)
    context = context_of(drafter, target, data.tokens)
    matches = []
    for anchors in torch.arange(recipe.length - drafter.block + 1, device=text.device).split(recipe.anchors):
        logits, labels = _drafts_and_labels(drafter, data.tokens, context, anchors.expand(recipe.batch, -1))
        matches.append((logits.argmax(-1) == labels).long().cumprod(-1).sum(-1))
    rows = zip(torch.cat(matches, 1).tolist(), data.prompt_lengths.tolist(), strict=True)
    lengths = [length for row, first_anchor in rows for length in round_lengths(row, first_anchor)]
    return sum(lengths) / len(lengths)
