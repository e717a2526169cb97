"""Measures accepted length with and without the drafter's use of the target's noise, and checks that the tokens agree.

Run it from the repository's root. The prompts open definitions in refs/, on which neither pair was trained, and on
which the blend was not tuned. Each prompt has a seed of its own.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drafter_bits import REQUESTS_AT_ONCE, choose_prompts, listening
from generate_speed import DEMO


def generate_all(options, server, prompts, temperature):
    def generate(seed, prompt):
        command = [options.treespec, "generate", "--server", server, "--prompt", prompt, "--budget", options.budget]
        command += ["--max-tokens", options.max_tokens, "--temperature", temperature, "--seed", str(seed)]
        return json.loads(subprocess.check_output([*command, "--ignore-end-tokens", "--json", *options.rules]))

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(generate, range(len(prompts)), prompts))


def report(name, temperature, blind, guided):
    if [run["token_ids"] for run in blind] != [run["token_ids"] for run in guided]:
        sys.exit(f"on the {name} pair at temperature {temperature}, the drafter's noise changed the tokens")
    tokens = sum(sum(run["accept_lengths"]) for run in blind)
    before, after = ([len(run["accept_lengths"]) for run in runs] for runs in (blind, guided))
    ratio = sum(before) / sum(after)
    residuals = [old - ratio * new for old, new in zip(before, after, strict=True)]
    error = statistics.stdev(residuals) * math.sqrt(len(after)) / sum(after)
    lengths = f"{tokens / sum(before):8.3f}  {tokens / sum(after):10.3f}"
    print(f"{name:<12}{temperature:>11}  {lengths}  {ratio - 1:+7.1%}  {error:14.1%}", flush=True)


def measure(options, name, pair, prompts):
    engine = ["--model", pair[0], "--drafter", pair[1], "--device", options.device, "--threads", options.threads]
    engine += ["--cache-tokens", "16384", "--quiet"]
    with listening(f"{options.treespec}-verifier", *engine) as verifier:
        drafter = [f"{options.treespec}-drafter", *engine, "--verifier", verifier]
        with listening(*drafter, "--no-draft-noise") as blind, listening(*drafter) as guided:
            for temperature in options.temperatures.split(","):
                runs = [generate_all(options, server, prompts, temperature) for server in (blind, guided)]
                report(name, temperature, *runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--treespec", default="build/treespec", help="the program, with the services beside it")
    parser.add_argument("--conformance", type=Path, help="the conformance pair's folder, to measure it too")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--threads", default="auto", help="of each service, on a CPU")
    parser.add_argument("--prompts", type=int, default=128, help="how many")
    parser.add_argument("--max-tokens", default="128", help="for each prompt")
    parser.add_argument("--budget", default="15", help="draft nodes a round")
    parser.add_argument("--temperatures", default="1,0.6", help="between commas")
    parser.add_argument("rules", nargs="*", help="after --, more options for treespec generate, such as --top-p 0.9")
    options = parser.parse_args()

    pairs = {}
    if options.conformance:
        pairs["conformance"] = (options.conformance / "kimi-small", options.conformance / "kimi-small-dflash")
    pairs["demo"] = (DEMO / "target", DEMO / "drafter")
    prompts = choose_prompts(options.prompts)
    print("pair        temperature  no noise  with noise   change  standard error")
    for name, pair in pairs.items():
        measure(options, name, pair, prompts)
    print(f"Both drafters gave the same tokens, on {len(prompts)} prompts.")


if __name__ == "__main__":
    main()
