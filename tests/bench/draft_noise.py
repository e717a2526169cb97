"""Measures accepted length with and without the drafter's use of the target's noise, and checks that the tokens agree.

Run it from the repository's root. The prompts open definitions in refs/, on which neither pair was trained, and on
which the blend was not tuned. Each prompt has a seed of its own.
"""

import sys

import acceptance
from acceptance import generate_all, listening, rounds_of


def report(name, temperature, blind, guided):
    if [run["token_ids"] for run in blind] != [run["token_ids"] for run in guided]:
        sys.exit(f"on the {name} pair at temperature {temperature}, the drafter's noise changed the tokens")
    tokens = sum(sum(run["accept_lengths"]) for run in blind)
    before, after = rounds_of(blind), rounds_of(guided)
    change, error = acceptance.change_in_length(before, after)
    lengths = f"{tokens / sum(before):8.3f}  {tokens / sum(after):10.3f}"
    print(f"{name:<12}{temperature:>11}  {lengths}  {change:+7.1%}  {error:14.1%}", flush=True)


def measure(options, name, pair, prompts):
    engine = [*acceptance.engine_options(options, pair[0]), "--drafter", pair[1]]
    with listening(f"{options.treespec}-verifier", *engine) as verifier:
        drafter = [f"{options.treespec}-drafter", *engine, "--verifier", verifier]
        with listening(*drafter, "--no-draft-noise") as blind, listening(*drafter) as guided:
            for temperature in options.temperatures.split(","):
                request = ["--budget", options.budget, "--temperature", temperature, *options.rules]
                runs = [generate_all(options, server, prompts, *request) for server in (blind, guided)]
                report(name, temperature, *runs)


def main():
    parser = acceptance.make_parser(__doc__, prompts=128, max_tokens=128)
    parser.add_argument("--temperatures", default="1,0.6", help="between commas")
    parser.add_argument("rules", nargs="*", help="after --, more options for treespec generate, such as --top-p 0.9")
    options = parser.parse_args()

    prompts = acceptance.choose_prompts(options.prompts)
    print("pair        temperature  no noise  with noise   change  standard error")
    for name, pair in acceptance.choose_pairs(options).items():
        measure(options, name, pair, prompts)
    print(f"Both drafters gave the same tokens, on {len(prompts)} prompts.")


if __name__ == "__main__":
    main()
