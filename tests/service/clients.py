"""Python clients of both services, on the stubs that the build generates from the protos."""

import itertools
import queue
from dataclasses import dataclass, field

import grpc
import numpy as np
import pytest
from programs import PATIENCE
from treespec.v1 import common_pb2, drafter_pb2, drafter_pb2_grpc, verifier_pb2, verifier_pb2_grpc

from refs.arrays import BF16, to_float32

# Without probing, the transport takes little more than the client has read.
SMALL_WINDOW = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))


def connect(address, options=()):
    own_connection = ("grpc.use_local_subchannel_pool", 1)
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0), own_connection, *options])


def health(address, service=""):
    """Gives "SERVING" or "NOT_SERVING", or raises grpc.RpcError. It spells out the standard's bytes, as a stranger
    to this project's protos would."""
    request = b"\x0a" + bytes([len(service)]) + service.encode() if service else b""
    with connect(address) as channel:
        response = channel.unary_unary("/grpc.health.v1.Health/Check")(request, timeout=PATIENCE)
    return {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING"}[response]


def pack(values, dtype="<i4"):
    return np.asarray(values, dtype).tobytes()


def unpack(data, dtype="<i4"):
    return np.frombuffer(data, dtype).tolist()


def offsets_of(lists):
    return pack([0, *itertools.accumulate(map(len, lists))])


def assert_fails(action, code, *words):
    """The call must end with that status, and a message that holds each of the words."""
    with pytest.raises(grpc.RpcError) as failure:
        action()
    assert failure.value.code() == code, failure.value.details()
    for word in words:
        assert str(word) in failure.value.details()


def assert_sequence_error(error, code, *words):
    assert error is not None
    assert error.code == code.value[0], error.message
    for word in words:
        assert str(word) in error.message


def assert_same_bits(actual, expected):
    assert actual.size > 0
    assert np.isfinite(actual).all()
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))


@dataclass
class Result:
    """A call's messages, joined. Two are equal if all that speculation must not change is."""

    prompt_ids: list
    tokens: list
    logprobs: list
    text: str
    stopped: bool
    usage: tuple
    accept_lengths: list = field(compare=False)
    messages: list = field(compare=False, repr=False)

    @staticmethod
    def join(messages):
        messages = list(messages)
        assert [message.HasField("finish") for message in messages] == [False] * (len(messages) - 1) + [True]
        assert not any(message.prompt_ids for message in messages[1:])
        finish = messages[-1].finish
        assert finish.reason in (drafter_pb2.FINISH_REASON_STOP, drafter_pb2.FINISH_REASON_LENGTH)
        result = Result(
            prompt_ids=list(messages[0].prompt_ids),
            tokens=[token for message in messages for token in message.token_ids],
            logprobs=[logprob for message in messages for logprob in message.logprobs],
            text="".join(message.text for message in messages),
            stopped=finish.reason == drafter_pb2.FINISH_REASON_STOP,
            usage=(finish.prompt_tokens, finish.completion_tokens),
            accept_lengths=list(finish.accept_lengths),
            messages=messages,
        )
        assert result.usage == (len(result.prompt_ids), len(result.tokens))
        assert 1 + sum(result.accept_lengths) == len(result.tokens) == len(result.logprobs)
        return result


class DrafterClient:
    def __init__(self, address, options=()):
        self.channel = connect(address, options)
        self._stub = drafter_pb2_grpc.DrafterStub(self.channel)

    def begin(self, prompt, temperature=0.0, seed=0, rules=None, timeout=PATIENCE, **fields):
        """Gives the call, which yields its messages. `prompt` is text or ids, and `rules` the rest of Sampling."""
        fields |= {"text": prompt} if isinstance(prompt, str) else {"token_ids": drafter_pb2.TokenIds(ids=prompt)}
        sampling = common_pb2.Sampling(temperature=temperature, seed=seed, **(rules or {}))
        return self._stub.Generate(drafter_pb2.GenerateRequest(sampling=sampling, **fields), timeout=timeout)

    def generate(self, prompt, **fields):
        return Result.join(self.begin(prompt, **fields))


@dataclass
class Sequence:
    """A sequence on the verifier, with what its prefill gave. `root` and `rounds` follow its accepted paths."""

    id: int
    root: int
    logprob: float
    features: np.ndarray
    logits: np.ndarray
    chunks: list
    error: object
    rounds: int = 0


@dataclass
class Tree:
    sequence: Sequence
    tokens: list
    parents: list

    @staticmethod
    def chain(sequence, drafts=()):
        return Tree(sequence, [sequence.root, *drafts], list(range(-1, len(drafts))))

    def add(self, parent, token):
        self.tokens.append(token)
        self.parents.append(parent)
        return len(self.tokens) - 1

    def nodes_to(self, node):
        return [] if node < 0 else [*self.nodes_to(self.parents[node]), node]

    def path_to(self, node):
        return [self.tokens[step] for step in self.nodes_to(node)]


@dataclass
class Path:
    nodes: list
    tokens: list
    logprobs: list
    features: np.ndarray
    logits: np.ndarray  # of every node of the tree
    error: object


def tree_batch(trees, want_logits=False):
    return verifier_pb2.TreeBatch(
        sequence_ids=pack([tree.sequence.id for tree in trees], "<u8"),
        rounds=pack([tree.sequence.rounds for tree in trees], "<u4"),
        offsets=offsets_of([tree.tokens for tree in trees]),
        tokens=pack([token for tree in trees for token in tree.tokens]),
        parents=pack([parent for tree in trees for parent in tree.parents]),
        want_logits=want_logits,
    )


class VerifierClient:
    """One Verify stream: what a third party's drafter would do."""

    def __init__(self, address, options=()):
        self._channel = connect(address, options)
        self._outbox = queue.SimpleQueue()
        self.call = verifier_pb2_grpc.VerifierStub(self._channel).Verify(iter(self._outbox.get, None))
        self._ids = itertools.count(1)
        self._skips_features = set()
        self.welcome = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.end_output()
        self._channel.close()

    def send(self, **kind):
        self._outbox.put(verifier_pb2.VerifyRequest(**kind))

    def end_output(self):
        self._outbox.put(None)

    def receive(self, kind):
        response = next(self.call)
        assert response.WhichOneof("kind") == kind
        return getattr(response, kind)

    def hello(self, taps=(), protocol_version=1, projection_fingerprint="", **model):
        identity = verifier_pb2.ModelIdentity(**model)
        fields = {"model": identity, "tap_layers": taps, "projection_fingerprint": projection_fingerprint}
        self.send(hello=verifier_pb2.Hello(protocol_version=protocol_version, **fields))
        self.welcome = self.receive("welcome")
        return self

    def _features(self, data):
        dtype = "<f4" if self.welcome.feature_type == verifier_pb2.FEATURE_TYPE_F32 else BF16
        return to_float32(np.frombuffer(data, dtype)).reshape(-1, self.welcome.feature_width or 1)

    def _logits(self, data):
        return np.frombuffer(data, "<f4").reshape(-1, self.welcome.model.vocab_size)

    def send_prefill(self, prompt, temperature=0.0, seed=0, **fields):
        sampling = common_pb2.Sampling(temperature=temperature, seed=seed)
        fields = {"sequence_id": next(self._ids), "tokens": pack(prompt), **fields}
        if fields.get("skip_features"):
            self._skips_features.add(fields["sequence_id"])
        self.send(prefill=verifier_pb2.Prefill(sampling=sampling, **fields))

    def receive_prefill(self):
        chunks = [self.receive("prefill")]
        while not chunks[-1].done and not chunks[-1].HasField("error"):
            chunks.append(self.receive("prefill"))
        last = chunks[-1]
        features = self._features(b"".join(chunk.features for chunk in chunks))
        logits = self._logits(b"".join(chunk.logits for chunk in chunks))
        error = last.error if last.HasField("error") else None
        return Sequence(last.sequence_id, last.token, last.logprob, features, logits, chunks, error)

    def try_prefill(self, prompt, **fields):
        self.send_prefill(prompt, **fields)
        return self.receive_prefill()

    def prefill(self, prompt, **fields):
        sequence = self.try_prefill(prompt, **fields)
        assert sequence.error is None
        return sequence

    def verify(self, trees, want_logits=False, batch=None):
        """Gives a Path for each tree. `batch` is sent in place of the trees' own message."""
        self.send(trees=batch or tree_batch(trees, want_logits))
        answer = self.receive("acceptance")
        assert unpack(answer.sequence_ids, "<u8") == [tree.sequence.id for tree in trees]
        errors = {error.sequence_id: error for error in answer.errors}
        features, logits = self._features(answer.features), self._logits(answer.logits)
        columns = unpack(answer.nodes), unpack(answer.tokens), unpack(answer.logprobs, "<f4")
        paths = []
        for tree, (first, end) in zip(trees, itertools.pairwise(unpack(answer.offsets)), strict=True):
            sequence, error = tree.sequence, errors.get(tree.sequence.id)
            assert (error is None) == (end > first)
            own_features, features = np.split(features, [0 if sequence.id in self._skips_features else end - first])
            own_logits, logits = np.split(logits, [0 if error else len(tree.tokens)])
            paths.append(Path(*(column[first:end] for column in columns), own_features, own_logits, error))
            if error is None:
                sequence.root = paths[-1].tokens[-1]
                sequence.rounds += 1
        assert len(features) == len(logits) == 0
        return paths

    def decode(self, sequence, count):
        """Plain decoding: gives `count` one-node paths, with logits."""
        return [self.verify([Tree.chain(sequence)], want_logits=True)[0] for _ in range(count)]

    def continuation(self, prompt, count, **sampling):
        """The `count` tokens that plain decoding gives after the prompt."""
        sequence = self.prefill(prompt, **sampling)
        tokens = [sequence.root]
        tokens += [path.tokens[0] for path in self.decode(sequence, count - 1)]
        self.release(sequence)
        return tokens

    def release(self, *sequences):
        self.send(release=verifier_pb2.Release(sequence_ids=[sequence.id for sequence in sequences]))
        return self.receive("released")

    def is_idle(self):
        """No stream has a sequence, and every page is free."""
        held = self.release()
        return held.open_sequences == 0 and held.free_cache_tokens == held.total_cache_tokens
