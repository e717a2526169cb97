"""Streams a completion from a drafter's gRPC port. README.md says how to generate the stubs."""

import argparse
import sys
from pathlib import Path

import grpc
from treespec.v1 import common_pb2, drafter_pb2, drafter_pb2_grpc


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--server", default="127.0.0.1:50051", metavar="HOST:PORT")
    parser.add_argument("--token-file", type=Path, help="for a server that has a token")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def stream(arguments: argparse.Namespace) -> None:
    request = drafter_pb2.GenerateRequest(
        text=arguments.prompt,
        max_tokens=arguments.max_tokens,
        sampling=common_pb2.Sampling(temperature=arguments.temperature, seed=arguments.seed),
    )
    metadata = []
    if arguments.token_file:
        metadata.append(("authorization", f"Bearer {arguments.token_file.read_text('utf-8-sig').strip()}"))
    with grpc.insecure_channel(arguments.server) as channel:
        for response in drafter_pb2_grpc.DrafterStub(channel).Generate(request, metadata=metadata):
            print(response.text, end="", flush=True)
            if response.HasField("finish"):
                finish = response.finish
                print(f"\n{finish.completion_tokens} tokens in {len(finish.accept_lengths)} rounds", file=sys.stderr)


if __name__ == "__main__":
    try:
        stream(parse_arguments())
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
    except (OSError, ValueError) as error:
        sys.exit(str(error))
