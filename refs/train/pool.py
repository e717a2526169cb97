"""The conversations in hand, with their features and the target's predictions, on the training device."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from refs.train.conversations import Conversation
from refs.train.verifier_client import CHOICES, Reading

# The target's distribution is sharpened by this, which suits greedy requests and costs sampled ones little.
TEACHER_TEMPERATURE = 0.5


@dataclass(frozen=True)
class Batch:
    """Each conversation is padded with its last row."""

    tokens: Tensor  # [batch, length]
    features: Tensor  # [batch, length, width]
    choices: Tensor  # [batch, length, CHOICES]: the target's likeliest next tokens, best first
    chances: Tensor  # theirs
    prompt_lengths: Tensor  # [batch, 1]
    lengths: Tensor  # [batch, 1]


class Pool:
    """A ring of tokens, in which new conversations replace the oldest."""

    def __init__(self, capacity: int, width: int, length: int, device: torch.device, dtype: torch.dtype) -> None:
        self.capacity = capacity
        self.is_full = False
        self._features = torch.empty(capacity, width, device=device, dtype=dtype)
        self._tokens = torch.zeros(capacity, device=device, dtype=torch.int32)
        self._choices = torch.zeros(capacity, CHOICES, device=device, dtype=torch.int32)
        self._chances = torch.zeros(capacity, CHOICES, device=device, dtype=dtype)
        self._columns = torch.arange(length, device=device)
        self._held: deque[tuple[int, Conversation]] = deque()  # each with its start, counted without wrapping
        self._end = 0

    @property
    def conversations(self) -> list[Conversation]:
        return [conversation for _, conversation in self._held]

    @property
    def token_count(self) -> int:
        return min(self._end, self.capacity)

    def add(self, conversations: Sequence[Conversation], reading: Reading) -> None:
        """Together they must fit."""
        device = self._features.device
        rows = (self._end + torch.arange(len(reading.features), device=device)) % self.capacity
        features = torch.from_numpy(reading.features).to(device)
        features = features.view(torch.bfloat16) if features.dtype == torch.int16 else features
        self._features[rows] = features.to(self._features.dtype)
        tokens = np.concatenate([conversation.tokens for conversation in conversations])
        self._tokens[rows] = torch.from_numpy(tokens).to(device, torch.int32)
        self._choices[rows] = torch.from_numpy(reading.choices["token"].copy()).to(device)
        logprobs = torch.from_numpy(reading.choices["logprob"].copy()).to(device)
        self._chances[rows] = (logprobs / TEACHER_TEMPERATURE).softmax(-1).to(self._chances.dtype)
        for conversation in conversations:
            self._held.append((self._end, conversation))
            self._end += len(conversation.tokens)
        while self._held[0][0] < self._end - self.capacity:
            self._held.popleft()
            self.is_full = True
        places = [(start, one.prompt_length, len(one.tokens)) for start, one in self._held]
        self._places = torch.tensor(places, device=device)

    def token_mass(self, vocabulary: int) -> Tensor:
        """How much of the target's predictions each token has."""
        count = self.token_count
        mass = torch.zeros(vocabulary, device=self._chances.device)
        return mass.index_add_(0, self._choices[:count].flatten(), self._chances[:count].flatten().float())

    def _batch(self, places: Tensor) -> Batch:
        starts, prompt_lengths, lengths = places.split(1, -1)
        rows = (starts + torch.minimum(self._columns, lengths - 1)) % self.capacity
        tokens, choices = self._tokens[rows].long(), self._choices[rows].long()
        return Batch(tokens, self._features[rows], choices, self._chances[rows], prompt_lengths, lengths)

    def sample(self, count: int) -> Batch:
        """Long answers come more often, though less than in proportion, as they are often repeats."""
        weights = (self._places[:, 2] - self._places[:, 1]).sqrt()
        return self._batch(self._places[torch.multinomial(weights, count, replacement=True)])

    def in_batches(self, count: int) -> list[Batch]:
        return [self._batch(places) for places in self._places.split(count)]
