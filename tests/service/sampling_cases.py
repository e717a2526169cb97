"""Requests with sampling rules, for the tests of one rank and of several."""

from dataclasses import dataclass

from clients import Result, connect
from programs import PATIENCE
from treespec.v1 import common_pb2, drafter_pb2, drafter_pb2_grpc

PROMPT = "def mean(values):\n    total = 0\n    for value in values:\n"
TOP_COUNT = 3
BIASES = [{"token_id": 25, "bias": -100}, {"token_id": 11, "bias": 7.5}]
WARM = {"temperature": 1.5, "seed": 3}
RULES = {
    "top_k": {**WARM, "top_k": 2},
    "top_p": {**WARM, "top_p": 0.5},
    "min_p": {**WARM, "min_p": 0.3},
    "repetition_penalty": {"repetition_penalty": 1.8},
    "presence_penalty": {"presence_penalty": 2},
    "frequency_penalty": {"temperature": 0.2, "frequency_penalty": 2},
    "logit_bias": {"logit_bias": BIASES},
    "all": {
        **WARM,
        "top_k": 20,
        "top_p": 0.7,
        "min_p": 0.02,
        "repetition_penalty": 1.1,
        "presence_penalty": 0.3,
        "frequency_penalty": 0.1,
        "logit_bias": BIASES,
    },
}


@dataclass
class Sample:
    result: Result
    top_tokens: list
    top_logprobs: list

    @staticmethod
    def join(messages):
        messages = list(messages)
        top_tokens = [token for message in messages for token in message.top_token_ids]
        top_logprobs = [logprob for message in messages for logprob in message.top_logprobs]
        return Sample(Result.join(messages), top_tokens, top_logprobs)


class Sampler:
    def __init__(self, address):
        self._stub = drafter_pb2_grpc.DrafterStub(connect(address))

    def begin(self, budget, max_tokens=24, **sampling):
        sampling = common_pb2.Sampling(**{"top_logprobs": TOP_COUNT, **sampling})
        fields = {"text": PROMPT, "budget": budget, "max_tokens": max_tokens, "ignore_end_tokens": True}
        return self._stub.Generate(drafter_pb2.GenerateRequest(sampling=sampling, **fields), timeout=PATIENCE)

    def sample(self, budget, **fields):
        return Sample.join(self.begin(budget, **fields))

    def sample_together(self, budget, cases, **fields):
        """The requests run at once, so they share steps."""
        calls = [self.begin(budget, **fields, **case) for case in cases]
        return [Sample.join(call) for call in calls]
