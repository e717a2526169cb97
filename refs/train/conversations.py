"""Conversations to train on. The target writes the answers, and the questions too unless the user gives some."""

import http.client
import itertools
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refs.train.checkpoint import Json
from refs.train.services import ANY_PORT, running
from refs.train.verifier_client import Access, Verifier, common_pb2

QUESTION_TOKENS = 96  # at most, where the target writes one
GIVEN_SHARE = 0.5  # of the conversations, if the user gives prompts
GREEDY_SHARE = 0.5  # of the answers
ANSWER_TEMPERATURE = 0.7

Messages = list[Json]


@dataclass(frozen=True)
class Conversation:
    tokens: list[int]
    prompt_length: int
    is_greedy: bool


@dataclass(frozen=True)
class Openings:
    """How conversations begin, in tokens."""

    before: list[int]  # a user's question
    after: list[int]  # it, up to the answer
    given: list[list[int]]  # whole prompts


def read_prompts(path: Path) -> list[Messages]:
    """A JSON list, or JSON Lines, of strings, lists of messages, or objects with "messages" or "prompt"."""
    try:
        text = path.read_bytes()
        entries = (
            [json.loads(line) for line in text.splitlines() if line.strip()]
            if path.suffix == ".jsonl"
            else json.loads(text)
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    prompts = []
    for number, entry in enumerate(entries if isinstance(entries, list) else [], 1):
        content = entry.get("messages") or entry.get("prompt") if isinstance(entry, dict) else entry
        messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise ValueError(f"{path}: entry {number} is neither a string nor a list of messages")
        while messages and messages[-1].get("role") == "assistant":  # The target gives its own answer.
            messages = messages[:-1]
        prompts += [messages] if messages else []
    if not prompts:
        raise ValueError(f"{path}: not a list of prompts")
    return prompts


def _tokenize(connection: http.client.HTTPConnection, body: Json) -> list[int]:
    connection.request("POST", "/tokenize", json.dumps(body), {"Content-Type": "application/json"})
    answer = json.load(connection.getresponse())
    if "tokens" not in answer:
        raise ValueError(answer["error"]["message"])
    return list(answer["tokens"])


def _shared_start(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [
        token for token, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    ]


def find_openings(model: str, config: Json, verifier: str, access: Access, prompts: list[Messages]) -> Openings:
    """A drafter service renders and tokenizes them, so they are exactly what it would serve."""
    words = ["--model", model, "--drafter=none", "--verifier", verifier, "--http", ANY_PORT, *access.words()]
    with running("treespec-drafter", words, "http on ") as address:
        connection = http.client.HTTPConnection(address)
        try:
            first, second = (_tokenize(connection, {"messages": [{"role": "user", "content": text}]}) for text in "Az")
        except ValueError as error:
            print(f"training on plain text, not chats: {error}", flush=True)
            given = [_tokenize(connection, {"prompt": messages[-1].get("content")}) for messages in prompts]
            start = config.get("bos_token_id")
            return Openings([*config["eos_token_id"], 0][:1] if start is None else [start], [], given)
        given = [_tokenize(connection, {"messages": messages}) for messages in prompts]
    return Openings(_shared_start(first, second), _shared_start(first[::-1], second[::-1])[::-1], given)


@dataclass
class Writer:
    verifier: Verifier
    openings: Openings
    end_tokens: list[int]
    length: int  # of a whole conversation, at most
    draws: random.Random

    def _sampling(self, temperature: float) -> common_pb2.Sampling:
        return common_pb2.Sampling(temperature=temperature, seed=self.draws.getrandbits(64))

    def _questions(self, count: int) -> list[list[int]]:
        """The target goes on from an open turn of the user's, until it closes that."""
        before, after = self.openings.before, self.openings.after
        ends = [*self.end_tokens, *after[:1]]
        length = min(len(before) + QUESTION_TOKENS, max(self.length // 2, len(before) + 1))
        written = self.verifier.write([before] * count, [self._sampling(1) for _ in range(count)], length, ends)
        return [before + [token for token in question if token not in ends] + after for question in written]

    def write(self, count: int) -> list[Conversation]:
        """A prompt that would leave less than a quarter of the length for its answer loses its start."""
        given = self.draws.choices(self.openings.given, k=round(count * GIVEN_SHARE)) if self.openings.given else []
        prompts = [prompt[-(3 * self.length // 4) :] for prompt in given + self._questions(count - len(given))]
        self.draws.shuffle(prompts)
        greedy = [index < count * GREEDY_SHARE for index in range(count)]
        samplings = [self._sampling(0 if is_greedy else ANSWER_TEMPERATURE) for is_greedy in greedy]
        answers = self.verifier.write(prompts, samplings, self.length, self.end_tokens)
        return [
            Conversation(prompt + answer, len(prompt), is_greedy)
            for prompt, answer, is_greedy in zip(prompts, answers, greedy, strict=True)
            if len(answer) > 1
        ]
