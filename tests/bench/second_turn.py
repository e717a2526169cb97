"""Times the first token of a conversation's second turn, with the first turn in the prefix caches and without.

Both times the request speculates, and must give the same tokens and accepted lengths. A missed target is a result, and
does not change the exit code; a difference does.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass

import grpc
from stage import DEMO, ROOT, TREESPEC, parser, say, staged

# isort: split
from treespec.v1 import common_pb2, drafter_pb2

TARGET = 5
PATIENCE = 600  # seconds
SHIFT = 101  # tokens between the starts of two conversations in the text, so that they share no prefix


@dataclass
class Turn:
    first_token_seconds: float
    tokens: list[int]
    finish: drafter_pb2.Finish


def read_options():
    made = parser(__doc__)
    made.add_argument("--prompt-tokens", type=int, default=4096, help="of the first turn")
    made.add_argument("--new-tokens", type=int, default=32, help="that the second turn adds after the first's answer")
    made.add_argument("--max-tokens", type=int, default=64, help="of each answer")
    made.add_argument("--budget", type=int, default=15, help="fixed, since `auto` would vary the accepted lengths")
    made.add_argument("--repeats", type=int, default=5, help="conversations, after one to warm up; the median counts")
    return made.parse_args()


def text_tokens(options, stage, count):
    """Python source for the demo, which was trained on that, and random tokens for random weights."""
    if options.kimi:
        return random.Random(0).choices(range(stage.vocabulary), k=count)
    source = b"".join(path.read_bytes() for path in sorted(ROOT.glob("refs/*.py")))
    tokens = json.loads(subprocess.check_output([TREESPEC, "tokenize", "--model", DEMO / "target"], input=source))
    return (tokens * (count // len(tokens) + 1))[:count]


def take_turn(options, channel, prompt):
    generate = channel.unary_stream(
        "/treespec.v1.Drafter/Generate",
        drafter_pb2.GenerateRequest.SerializeToString,
        drafter_pb2.GenerateResponse.FromString,
    )
    request = drafter_pb2.GenerateRequest(
        token_ids=drafter_pb2.TokenIds(ids=prompt),
        max_tokens=options.max_tokens,
        budget=options.budget,
        sampling=common_pb2.Sampling(temperature=1 if options.kimi else 0),
        ignore_end_tokens=True,
    )
    start_time = time.perf_counter()
    arrivals = [(time.perf_counter(), response) for response in generate(request, timeout=PATIENCE)]
    first_time = next(when for when, response in arrivals if response.token_ids)
    tokens = [token for _, response in arrivals for token in response.token_ids]
    return Turn(first_time - start_time, tokens, arrivals[-1][1].finish)


def converse(options, caching, forgetful, text):
    """The cold turn comes last, since it leaves its whole prompt in the verifier's cache."""
    prompt = text[: options.prompt_tokens]
    prompt += take_turn(options, caching, prompt).tokens + text[options.prompt_tokens :]
    cached = take_turn(options, caching, prompt)
    cold = take_turn(options, forgetful, prompt)
    if cold.finish.cached_tokens > 0 or cached.finish.cached_tokens == 0:
        sys.exit(f"the cache gave the turns {cached.finish.cached_tokens} and {cold.finish.cached_tokens} tokens")
    if cached.finish.draft_nodes == 0:
        sys.exit("the cached turn did not speculate")
    if cached.tokens != cold.tokens:
        sys.exit(f"the tokens differ:\ncached {cached.tokens}\ncold   {cold.tokens}")
    if cached.finish.accept_lengths != cold.finish.accept_lengths:
        sys.exit(f"acceptance differs:\ncached {cached.finish.accept_lengths}\ncold   {cold.finish.accept_lengths}")
    return {
        "prompt_tokens": len(prompt),
        "cached_tokens": cached.finish.cached_tokens,
        "cold_seconds": cold.first_token_seconds,
        "cached_seconds": cached.first_token_seconds,
        "accepted_length": statistics.fmean(cached.finish.accept_lengths),
    }


def connect(service):
    return grpc.insecure_channel(service.address, options=[("grpc.enable_http_proxy", 0)])


def main():
    options = read_options()
    with staged(options) as stage:
        say(f"{stage.title}, at budget {options.budget}")
        # A drafter with no prefix cache needs every position's features, so the verifier computes them all.
        drafters = [stage.drafter(), stage.drafter("--no-prefix-cache")]
        length = options.prompt_tokens + options.new_tokens
        text = text_tokens(options, stage, length + options.repeats * SHIFT)
        rows = []
        with connect(drafters[0]) as caching, connect(drafters[1]) as forgetful:
            converse(options, caching, forgetful, text[:length])
            say("prompt  cached  cold, ms  cached, ms  sooner  accepted length")
            for start in range(SHIFT, (options.repeats + 1) * SHIFT, SHIFT):
                row = converse(options, caching, forgetful, text[start : start + length])
                row["ratio"] = row["cold_seconds"] / row["cached_seconds"]
                say(
                    f"{row['prompt_tokens']:6}  {row['cached_tokens']:6}  {row['cold_seconds'] * 1e3:8.1f}"
                    f"  {row['cached_seconds'] * 1e3:10.1f}  {row['ratio']:6.1f}  {row['accepted_length']:15.2f}"
                )
                rows.append(row)
                ratio = statistics.median(row["ratio"] for row in rows)
                stage.save({"ratio": ratio, "met": ratio >= TARGET, "conversations": rows})
        say("Tokens and accepted lengths were equal.")
        say(f"The first token came {ratio:.1f} times sooner; {TARGET} is {'met' if ratio >= TARGET else 'MISSED'}.")


if __name__ == "__main__":
    main()
