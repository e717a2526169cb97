"""Python servers of Verifier.Verify, for testing the drafter: one follows a script, one records a real verifier."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from clients import connect, offsets_of, pack, unpack
from programs import PATIENCE
from treespec.v1 import verifier_pb2, verifier_pb2_grpc


class _Server(verifier_pb2_grpc.VerifierServicer):
    def __enter__(self):
        self._server = grpc.server(ThreadPoolExecutor(16), options=[("grpc.so_reuseport", 0)])
        verifier_pb2_grpc.add_VerifierServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(None).wait()


def trees_of(batch):
    """Gives each tree's sequence id, tokens and parents."""
    tokens, parents = unpack(batch.tokens), unpack(batch.parents)
    spans = zip(unpack(batch.sequence_ids, "<u8"), itertools.pairwise(unpack(batch.offsets)), strict=True)
    return [(sequence_id, tokens[first:end], parents[first:end]) for sequence_id, (first, end) in spans]


class RecordingProxy(_Server):
    """Passes everything on to a real verifier, and keeps the requests."""

    def __init__(self, verifier_address, allow_projection=True):
        self._stub = verifier_pb2_grpc.VerifierStub(connect(verifier_address))
        self._allow_projection = allow_projection
        self.requests = []

    def _record(self, requests):
        try:
            for request in requests:
                if request.HasField("hello") and not self._allow_projection:
                    request.hello.projection_fingerprint = ""
                self.requests.append(request)
                yield request
        except grpc.RpcError:  # the drafter has gone
            return

    def Verify(self, requests, context):
        return self._stub.Verify(self._record(requests))

    def take(self, kind):
        """The recorded requests of one kind. All are then forgotten."""
        recorded, self.requests = self.requests, []
        return [getattr(request, kind) for request in recorded if request.HasField(kind)]


@dataclass
class Script:
    """What the target says for one request. A round accepts `run` tokens, or as many as its tree has nodes."""

    tokens: list
    run: int
    tamper: object = None  # called with each answer, before it is sent
    said: int = 0
    tree_sizes: list = field(default_factory=list)
    prefill: object = None
    released: bool = False

    def say(self, count):
        """The next tokens, starting over at the end, with a log-probability that tells their position."""
        positions = range(self.said, self.said + count)
        self.said += count
        return [self.tokens[at % len(self.tokens)] for at in positions], [-at / 8 for at in positions]


class Gate:
    """A `tamper` that holds back answers of one kind until it is opened."""

    def __init__(self, kind):
        self._kind = kind
        self._reached, self._opened = threading.Event(), threading.Event()

    def wait_until_reached(self):
        assert self._reached.wait(PATIENCE)

    def open(self):
        self._opened.set()

    def __call__(self, response):
        if response.HasField(self._kind):
            self._reached.set()
            assert self._opened.wait(PATIENCE)


class ScriptedVerifier(_Server):
    """Answers with scripted tokens and zero features, whatever the trees hold. A request's seed names its script."""

    def __init__(self, **limits):
        self._limits = {"max_context": 8192, "max_tree_nodes": 512, "max_sequences": 256, "max_message_bytes": 1 << 24}
        self._limits |= limits
        self._scripts = []
        self.batch_sizes = []

    def add(self, script):
        """Gives the seed that names the script."""
        self._scripts.append(script)
        return len(self._scripts) - 1

    def Verify(self, requests, context):
        hello = next(requests).hello
        width = len(hello.tap_layers) * hello.model.hidden_size
        f32 = verifier_pb2.FEATURE_TYPE_F32
        welcome = {"protocol_version": 1, "model": hello.model, "feature_type": f32, "feature_width": width}
        yield verifier_pb2.VerifyResponse(welcome=welcome | self._limits)
        stream = _ScriptedStream(self._scripts, 4 * width)
        for request in requests:
            kind = request.WhichOneof("kind")
            if kind == "trees":
                self.batch_sizes.append(len(trees_of(request.trees)))
            response, scripts = getattr(stream, kind)(getattr(request, kind))
            for script in scripts:
                if script.tamper:
                    script.tamper(response)
            yield response


class _ScriptedStream:
    """Each method answers one kind of request, and gives the scripts that it concerns."""

    def __init__(self, scripts, feature_bytes):
        self._scripts = scripts
        self._feature_bytes = feature_bytes
        self._open = {}

    def _features(self, script, rows):
        return b"" if script.prefill.skip_features else bytes(rows * self._feature_bytes)

    def prefill(self, request):
        script = self._open[request.sequence_id] = self._scripts[request.sampling.seed]
        script.prefill, script.said = request, request.generated_tokens
        (token,), (logprob,) = script.say(1)
        rows = len(unpack(request.tokens))
        features = self._features(script, rows - request.features_from)
        chunk = {"sequence_id": request.sequence_id, "positions": rows, "features": features}
        return verifier_pb2.VerifyResponse(prefill=chunk | {"done": True, "token": token, "logprob": logprob}), [script]

    def trees(self, request):
        scripts, said = [], []
        for sequence_id, tokens, _ in trees_of(request):
            scripts.append(self._open[sequence_id])
            scripts[-1].tree_sizes.append(len(tokens))
            said.append(scripts[-1].say(min(scripts[-1].run, len(tokens))))
        runs = [tokens for tokens, _ in said]
        acceptance = verifier_pb2.Acceptance(
            sequence_ids=request.sequence_ids,
            offsets=offsets_of(runs),
            nodes=b"".join(pack(range(len(run))) for run in runs),
            tokens=b"".join(map(pack, runs)),
            logprobs=b"".join(pack(logprobs, "<f4") for _, logprobs in said),
            features=b"".join(self._features(script, len(run)) for script, run in zip(scripts, runs, strict=True)),
        )
        return verifier_pb2.VerifyResponse(acceptance=acceptance), scripts

    def release(self, request):
        for sequence_id in request.sequence_ids:
            self._open.pop(sequence_id).released = True
        return verifier_pb2.VerifyResponse(released={"open_sequences": len(self._open)}), []
