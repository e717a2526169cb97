"""Has a running verifier continue texts, and read them for their features and its own predictions."""

import itertools
import queue
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from refs.arrays import Array
from refs.train.services import BUILD_DIR

sys.path.append(str(BUILD_DIR / "python"))
from treespec.v1 import common_pb2, verifier_pb2, verifier_pb2_grpc

__all__ = ["CHOICES", "PAGE_TOKENS", "Access", "Reading", "Verifier", "common_pb2", "verifier_pb2"]

PAGE_TOKENS = 64
CHOICES = 8  # of the target's, at each position
CHOICE = np.dtype([("token", "<i4"), ("logprob", "<f4")])


@dataclass(frozen=True)
class Access:
    token_file: Path | None = None
    ca_file: Path | None = None

    def words(self) -> list[str]:
        """The same, as a drafter service's options."""
        given = {"--verifier-token-file": self.token_file, "--verifier-tls-ca": self.ca_file}
        return [f"{name}={path}" for name, path in given.items() if path]


@dataclass(frozen=True)
class Reading:
    """Texts, one after another. The last token of each has no choices, and they are zeros."""

    features: Array  # [tokens, width]: float32, or BF16 as int16
    choices: Array  # [tokens, CHOICES] of CHOICE: the likeliest next tokens


def _int32(values: Any) -> bytes:
    return np.asarray(values, "<i4").tobytes()


class Verifier:
    """One stream. Each call opens its own sequences and closes them."""

    def __init__(self, address: str, access: Access, expected: verifier_pb2.ModelIdentity, taps: Sequence[int]) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self._channel = (
            grpc.secure_channel(address, grpc.ssl_channel_credentials(access.ca_file.read_bytes()), options)
            if access.ca_file
            else grpc.insecure_channel(address, options)
        )
        token = access.token_file.read_text(encoding="utf-8-sig").strip() if access.token_file else None
        self._address = address
        self._outbox: queue.SimpleQueue[verifier_pb2.VerifyRequest | None] = queue.SimpleQueue()
        self._call = verifier_pb2_grpc.VerifierStub(self._channel).Verify(
            iter(self._outbox.get, None), metadata=[("authorization", f"Bearer {token}")] if token else []
        )
        self._next_id = 0
        self._send(hello=verifier_pb2.Hello(protocol_version=1, model=expected, tap_layers=taps, interleave=True))
        self.welcome = self._receive().welcome
        if not self.welcome.scores_prompts:
            raise ValueError(f"the verifier at {address} is too old to score texts")

    def close(self) -> None:
        self._outbox.put(None)
        self._channel.close()

    def _send(self, **kind: Any) -> None:
        self._outbox.put(verifier_pb2.VerifyRequest(**kind))

    def _receive(self) -> verifier_pb2.VerifyResponse:
        try:
            response: verifier_pb2.VerifyResponse = next(self._call)
        except grpc.RpcError as error:
            raise ValueError(f"the verifier at {self._address}: {error.details()}") from error
        return response

    def _release(self, ids: Sequence[int]) -> verifier_pb2.Released:
        self._send(release=verifier_pb2.Release(sequence_ids=ids))
        return self._receive().released

    def room_for(self, length: int) -> int:
        """How many texts of that length it could take now."""
        held = self._release([])
        by_cache = held.free_cache_tokens // (length + PAGE_TOKENS)
        return min(self.welcome.max_sequences - held.open_sequences, by_cache)

    def _new_ids(self, count: int) -> range:
        self._next_id += count
        return range(self._next_id - count, self._next_id)

    def _chunks(self, ids: range) -> Iterator[tuple[int, verifier_pb2.PrefillChunk]]:
        """Until all those prompts have ended; each with its index."""
        for _ in ids:
            done = False
            while not done:
                chunk = self._receive().prefill
                if chunk.HasField("error"):
                    raise ValueError(f"the verifier at {self._address}: {chunk.error.message}")
                done = chunk.done
                yield chunk.sequence_id - ids.start, chunk

    def write(
        self,
        prompts: Sequence[Sequence[int]],
        samplings: Sequence[common_pb2.Sampling],
        length: int,
        end_tokens: Sequence[int],
    ) -> list[list[int]]:
        """What follows each prompt, up to and with an end token, or until the two together have `length` tokens."""
        ids = self._new_ids(len(prompts))
        for number, prompt, sampling in zip(ids, prompts, samplings, strict=True):
            prefill = verifier_pb2.Prefill(
                sequence_id=number, tokens=_int32(prompt), sampling=sampling, skip_features=True, reserve_tokens=length
            )
            self._send(prefill=prefill)
        written = np.full((len(prompts), length), -1, np.int32)
        for index, chunk in self._chunks(ids):
            written[index, 0] = chunk.token
        room = length - np.array([len(prompt) for prompt in prompts])
        active = np.arange(len(prompts))
        for done in itertools.count(1):
            active = active[(room[active] > done) & ~np.isin(written[active, done - 1], end_tokens)]
            if len(active) == 0:
                break
            written[active, done] = self._step(ids.start + active, done - 1, written[active, done - 1])
        self._release(ids)
        return [row[row >= 0].tolist() for row in written]

    def _step(self, ids: Array, rounds: int, roots: Array) -> Array:
        batch = verifier_pb2.TreeBatch(
            sequence_ids=ids.astype("<u8").tobytes(),
            rounds=_int32(np.full(len(ids), rounds)),
            offsets=_int32(np.arange(len(ids) + 1)),
            tokens=_int32(roots),
            parents=_int32(np.full(len(ids), -1)),
        )
        self._send(trees=batch)
        answer = self._receive().acceptance
        if answer.errors:
            raise ValueError(f"the verifier at {self._address}: {answer.errors[0].message}")
        return np.frombuffer(answer.tokens, "<i4")

    def read(self, texts: Sequence[Sequence[int]]) -> Reading:
        ids = self._new_ids(len(texts))
        sampling = common_pb2.Sampling(top_logprobs=CHOICES)
        for number, text in zip(ids, texts, strict=True):
            self._send(
                prefill=verifier_pb2.Prefill(
                    sequence_id=number, tokens=_int32(text), sampling=sampling, score_prompt=True
                )
            )
        starts = [0, *itertools.accumulate(map(len, texts))]
        width = self.welcome.feature_width
        dtype = "<f4" if self.welcome.feature_type == verifier_pb2.FEATURE_TYPE_F32 else "<i2"
        reading = Reading(np.empty((starts[-1], width), dtype), np.zeros((starts[-1], CHOICES), CHOICE))
        for index, chunk in self._chunks(ids):
            first = starts[index] + chunk.first_position
            reading.features[first : first + chunk.positions] = np.frombuffer(chunk.features, dtype).reshape(-1, width)
            scores = np.frombuffer(chunk.scores, CHOICE).reshape(-1, 1 + CHOICES)
            reading.choices[first : first + len(scores)] = scores[:, 1:]
        self._release(ids)
        return reading
