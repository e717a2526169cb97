"""Streams a completion, or with --chat a reply, from a drafter's HTTP port through OpenAI's client."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator

import openai


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--chat", action="store_true", help="needs a model with a chat template; the demo has none")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def pieces(client: openai.OpenAI, arguments: argparse.Namespace) -> Iterator[str]:
    model = client.models.list().data[0].id
    if arguments.chat:
        for chunk in client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": arguments.prompt}],
            max_completion_tokens=arguments.max_tokens,
            temperature=arguments.temperature,
            seed=arguments.seed,
            stream=True,
        ):
            yield chunk.choices[0].delta.content or ""
    else:
        # OpenAI is retiring this route, but a model without a chat template has no other.
        warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)
        for completion in client.completions.create(
            model=model,
            prompt=arguments.prompt,
            max_tokens=arguments.max_tokens,
            temperature=arguments.temperature,
            seed=arguments.seed,
            stream=True,
        ):
            yield completion.choices[0].text


def main() -> None:
    arguments = parse_arguments()
    # Not OPENAI_API_KEY, which would send a real key of OpenAI's to this server. The client insists on having one.
    client = openai.OpenAI(base_url=arguments.url, api_key=os.environ.get("API_TOKEN") or "unused")
    try:
        for piece in pieces(client, arguments):
            print(piece, end="", flush=True)
    except openai.APIError as error:
        sys.exit(f"{arguments.url}: {error.message}")
    print(file=sys.stderr)


if __name__ == "__main__":
    main()
