"""Measures what a schema adds to a round, through both real services, for each number of users.

The same requests run without a schema and with each of two. In "text" the output stays inside one string, so trees stay
nearly whole. In "records" it goes through keys, numbers and strings of limited length, whose masks are the dearest; the
drafter prunes more there, so read the time beside the nodes.
"""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor

import grpc
import stage
from treespec.v1 import drafter_pb2, drafter_pb2_grpc

RECORD = {
    "name": {"type": "string", "maxLength": 40},
    "year": {"type": "integer", "minimum": 1900, "maximum": 2100},
    "summary": {"type": "string", "maxLength": 200},
    "status": {"enum": ["open", "closed"]},
}
SCHEMAS = {
    "none": None,
    "text": {"type": "array", "items": {"type": "string"}, "minItems": 1000},
    "records": {
        "type": "array",
        "items": {"type": "object", "properties": RECORD, "required": list(RECORD), "additionalProperties": False},
        "minItems": 1000,
    },
}


def measure(generate, options, vocabulary, users, schema):
    """The median user's seconds a round, and the mean nodes of a tree, root included."""

    def finish_of(user):
        request = drafter_pb2.GenerateRequest(
            token_ids={"ids": [1 + 7 * position % min(vocabulary - 1, 3000) for position in range(options.context)]},
            grammar=schema and {"json_schema": json.dumps(schema)},
            sampling={"temperature": 1, "seed": user},
            max_tokens=options.max_tokens,
            ignore_end_tokens=True,
            budget=options.nodes - 1,
        )
        return list(generate(request))[-1].finish

    with ThreadPoolExecutor(users) as pool:
        finishes = list(pool.map(finish_of, range(users)))
    rounds = [len(finish.accept_lengths) for finish in finishes]
    seconds = statistics.median(finish.decode_seconds / count for finish, count in zip(finishes, rounds, strict=True))
    return seconds, 1 + sum(finish.draft_nodes for finish in finishes) / sum(rounds)


def main():
    parser = stage.parser(__doc__)
    parser.add_argument("--users", nargs="+", type=int, default=[1, 32], help="requests at once")
    parser.add_argument("--nodes", type=int, default=32, help="of a tree, root included")
    parser.add_argument("--context", type=int, default=1024, help="the prompt's tokens, which all users share")
    parser.add_argument("--max-tokens", type=int, default=256, help="of each request; at least 2")
    parser.add_argument("--repeats", type=int, default=3, help="of each case, after one to warm up")
    options = parser.parse_args()
    if options.kimi and not options.tokenizer:
        parser.error("--kimi needs --tokenizer")

    with (
        stage.staged(options) as staged,
        grpc.insecure_channel(staged.drafter().address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        generate = drafter_pb2_grpc.DrafterStub(channel).Generate
        stage.say(f"{staged.title}\nusers   schema   ms a round   nodes   added")
        cases = []
        for users in options.users:
            runs = [
                {name: measure(generate, options, staged.vocabulary, users, schema) for name, schema in SCHEMAS.items()}
                for _ in range(1 + options.repeats)
            ]
            medians = {name: statistics.median_low(run[name] for run in runs[1:]) for name in SCHEMAS}
            for name, (seconds, nodes) in medians.items():
                added = seconds / medians["none"][0] - 1
                stage.say(f"{users:5}  {name:>7}   {seconds * 1e3:10.3f}   {nodes:5.1f}  {added:+6.1%}")
                cases.append({"users": users, "schema": name, "seconds": seconds, "nodes": nodes, "added": added})
            staged.save({"cases": cases})


if __name__ == "__main__":
    main()
