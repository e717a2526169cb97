"""Asks a model for JSON that follows each of many varied schemas, and checks every answer with a validator.

Even seeds are greedy. Odd ones sample at temperature 1 and are not shown their schema, so that only the masks keep them
to it. The first few greedy ones are then asked again at a fixed budget, with and without their schemas, for the
accepted lengths. It fails if a whole answer is invalid, or if a budget changes one.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import jsonschema
import stage
from generate_speed import serving
from random_schemas import random_schema
from treespec.v1 import drafter_pb2, drafter_pb2_grpc

REQUESTS_AT_ONCE = 16


def ask(generate, options, seed, constrained=True, budget=None):
    """Gives the text and the Finish."""
    schema = json.dumps(random_schema(seed), ensure_ascii=False)
    question = f"Write one example of JSON that follows this schema, and nothing else.\n{schema}\n"
    question = "Write some JSON.\n" if seed % 2 else question
    prompt = {"text": question} if options.no_chat else {"chat": {"messages": [{"role": "user", "content": question}]}}
    request = drafter_pb2.GenerateRequest(
        **prompt,
        grammar={"json_schema": schema} if constrained else None,
        sampling={"temperature": seed % 2, "seed": seed},
        max_tokens=options.max_tokens,
        budget=budget,
    )
    messages = list(generate(request))
    return "".join(message.text for message in messages), messages[-1].finish


def count_invalid(answers):
    invalid = cut = 0
    for seed, (text, finish) in enumerate(answers):
        if finish.reason != drafter_pb2.FINISH_REASON_STOP:
            cut += 1
            continue
        try:
            jsonschema.validate(json.loads(text), random_schema(seed), format_checker=jsonschema.FormatChecker())
        except (json.JSONDecodeError, jsonschema.ValidationError) as error:
            invalid += 1
            stage.say(f"Seed {seed} gave {text!r}: {error}")
    stage.say(
        f"{len(answers)} schemas: {len(answers) - invalid - cut} valid, {invalid} invalid, {cut} cut by the limit"
    )
    return invalid


def report_lengths(title, answers):
    finishes = [finish for _, finish in answers]
    lengths = [length for finish in finishes for length in finish.accept_lengths]
    nodes = sum(finish.draft_nodes for finish in finishes)
    stage.say(f"{title}: accepted length {sum(lengths) / len(lengths):.2f}, {nodes / len(lengths):.1f} nodes a round")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the target")
    parser.add_argument("--drafter", default="lookup", help="its drafter")
    parser.add_argument("--no-chat", action="store_true", help="send plain text, for a model with no chat template")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--threads", default="auto", help="of each service, on a CPU")
    parser.add_argument("--schemas", type=int, default=200, help="how many")
    parser.add_argument("--compared", type=int, default=20, help="how many give the accepted lengths")
    parser.add_argument("--budget", type=int, default=15, help="for those")
    parser.add_argument("--max-tokens", type=int, default=128, help="of each answer")
    options = parser.parse_args()

    engine = ["--model", options.model, "--drafter", options.drafter, "--device", options.device]
    engine += ["--threads", options.threads, "--cache-tokens", "16384", "--quiet"]
    with (
        serving(stage.TREESPEC, engine) as (_, address),
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
        ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool,
    ):
        generate = drafter_pb2_grpc.DrafterStub(channel).Generate

        def ask_all(seeds, **how):
            return list(pool.map(lambda seed: ask(generate, options, seed, **how), seeds))

        answers = ask_all(range(options.schemas))
        failures = count_invalid(answers)
        seeds = range(0, options.schemas, 2)[: options.compared]
        if seeds:
            again = ask_all(seeds, budget=options.budget)
            report_lengths("With the schemas", again)
            report_lengths("Without them", ask_all(seeds, constrained=False, budget=options.budget))
            changed = [seed for seed, (text, _) in zip(seeds, again, strict=True) if text != answers[seed][0]]
            stage.say(f"The budget changed {len(changed)} of {len(seeds)} answers")
            failures += len(changed)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
