"""A drafter of your own: it guesses that text repeats, and has a verifier check each tree of guesses.

It reads a prompt's token ids from standard input, as `treespec tokenize` prints them, and prints the result as JSON.
However bad its guesses, the tokens are those of plain decoding.
"""

import argparse
import json
import queue
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import grpc
from treespec.v1 import common_pb2, verifier_pb2, verifier_pb2_grpc

SEQUENCE_ID = 1
BRANCH_TOKENS = 6


@dataclass
class Tree:
    """Node 0 is the root. A parent comes before its children, and siblings hold different tokens."""

    tokens: list[int]
    parents: list[int]


def draft(history: list[int], max_nodes: int) -> Tree:
    """The root is the last token. Each branch is what followed it at an earlier place, the latest first."""
    tree = Tree([history[-1]], [-1])
    children: dict[tuple[int, int], int] = {}
    for place in reversed(range(len(history) - 1)):
        if history[place] != history[-1]:
            continue
        node = 0
        for token in history[place + 1 : place + 1 + BRANCH_TOKENS]:
            if (node, token) not in children:
                if len(tree.tokens) >= max_nodes:
                    return tree
                children[node, token] = len(tree.tokens)
                tree.tokens.append(token)
                tree.parents.append(node)
            node = children[node, token]
    return tree


def pack(values: Sequence[int], kind: str = "i") -> bytes:
    """The API's tensors are little-endian: i is int32, I is uint32 and Q is uint64."""
    return struct.pack(f"<{len(values)}{kind}", *values)


class RefusedError(Exception):
    """The verifier refused a prompt or a tree."""


class Verifier:
    """A Verify stream with one sequence. Closing the channel frees it."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._requests: queue.SimpleQueue[verifier_pb2.VerifyRequest] = queue.SimpleQueue()
        stub = verifier_pb2_grpc.VerifierStub(channel)
        self._responses: Iterator[verifier_pb2.VerifyResponse] = stub.Verify(iter(self._requests.get, None))
        self.rounds = 0
        # Hello names no tap layers, as this drafter has no use for the target's features.
        self.limits = self._ask(verifier_pb2.VerifyRequest(hello=verifier_pb2.Hello(protocol_version=1))).welcome

    def _ask(self, request: verifier_pb2.VerifyRequest) -> verifier_pb2.VerifyResponse:
        self._requests.put(request)
        return next(self._responses)

    def prefill(self, prompt: list[int], sampling: common_pb2.Sampling) -> int:
        """Gives the first generated token."""
        prefill = verifier_pb2.Prefill(
            sequence_id=SEQUENCE_ID, tokens=pack(prompt), sampling=sampling, skip_features=True
        )
        chunk = self._ask(verifier_pb2.VerifyRequest(prefill=prefill)).prefill
        while not chunk.done and not chunk.HasField("error"):
            chunk = next(self._responses).prefill
        if chunk.HasField("error"):
            raise RefusedError(chunk.error.message)
        return chunk.token

    def verify(self, tree: Tree) -> list[int]:
        """Gives the accepted drafts, and then one token of the target's own."""
        batch = verifier_pb2.TreeBatch(
            sequence_ids=pack([SEQUENCE_ID], "Q"),
            rounds=pack([self.rounds], "I"),
            offsets=pack([0, len(tree.tokens)]),
            tokens=pack(tree.tokens),
            parents=pack(tree.parents),
        )
        acceptance = self._ask(verifier_pb2.VerifyRequest(trees=batch)).acceptance
        if acceptance.errors:
            raise RefusedError(acceptance.errors[0].message)
        self.rounds += 1
        return [token for (token,) in struct.iter_unpack("<i", acceptance.tokens)]


def generate(verifier: Verifier, prompt: list[int], arguments: argparse.Namespace) -> list[int]:
    """The verifier knows nothing of end tokens or stops, so this runs to --max-tokens or the end of the context."""
    sampling = common_pb2.Sampling(temperature=arguments.temperature, seed=arguments.seed)
    history = [*prompt, verifier.prefill(prompt, sampling)]
    end = min(len(prompt) + arguments.max_tokens, verifier.limits.max_context)
    while len(history) < end:
        # A tree yields at most as many tokens as it has nodes.
        max_nodes = min(1 + arguments.budget, verifier.limits.max_tree_nodes, end - len(history))
        history += verifier.verify(draft(history, max_nodes))
    return history[len(prompt) :]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verifier", default="127.0.0.1:50052", metavar="HOST:PORT")
    parser.add_argument("--budget", type=int, default=15, help="draft nodes a round; 0 is plain decoding")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.max_tokens < 1 or arguments.budget < 0 or not 0 <= arguments.seed < 2**64:
        parser.error("--max-tokens must be positive, --budget not negative, and --seed from 0 to 2**64 - 1")
    return arguments


def read_prompt() -> list[int]:
    try:
        prompt = list(json.load(sys.stdin))
        pack(prompt)
    except (ValueError, TypeError, struct.error) as error:
        sys.exit(f"standard input must be a JSON list of token ids: {error}")
    return prompt


def main() -> None:
    arguments = parse_arguments()
    prompt = read_prompt()
    try:
        with grpc.insecure_channel(arguments.verifier) as channel:
            verifier = Verifier(channel)
            tokens = generate(verifier, prompt, arguments)
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
    except RefusedError as error:
        sys.exit(f"the verifier refused: {error}")
    accepted = len(tokens) - 1 - verifier.rounds
    print(json.dumps({"token_ids": tokens, "rounds": verifier.rounds, "accepted_drafts": accepted}))


if __name__ == "__main__":
    main()
