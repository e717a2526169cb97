"""Measures accepted length with the drafter at 16, 8 and 4 bits, and checks that the tokens are plain decoding's.

Run it from the repository's root. The prompts open definitions in refs/, on which neither pair was trained.
"""

import argparse
import contextlib
import json
import math
import random
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from generate_speed import DEMO

BITS = "16", "8", "4"
PROMPT_LINES = 4
REQUESTS_AT_ONCE = 16


def choose_prompts(count):
    prompts = []
    for path in sorted(Path("refs").rglob("*.py")):
        lines = path.read_text().splitlines(keepends=True)
        starts = [index for index, line in enumerate(lines) if line.lstrip().startswith("def ")]
        prompts += ["".join(lines[start : start + PROMPT_LINES]) for start in starts]
    if not 2 <= count <= len(prompts):
        sys.exit(f"--prompts must be from 2 to {len(prompts)}")
    return random.Random(0).sample(prompts, count)


@contextlib.contextmanager
def listening(*command):
    with subprocess.Popen([*command, "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as service:
        try:
            announcement = service.stdout.readline()
            if not announcement:
                sys.exit(f"{command[0]} did not start")
            yield announcement.split()[-1]
        finally:
            service.terminate()


def generate_all(options, server, prompts, budget):
    def generate(prompt):
        command = [options.treespec, "generate", "--server", server, "--prompt", prompt, "--budget", budget, "--json"]
        command += ["--max-tokens", options.max_tokens, "--ignore-end-tokens"]
        return json.loads(subprocess.check_output(command))

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(generate, prompts))


def count_rounds(options, target, drafter, prompts):
    """By bits, the rounds that each prompt took; and the tokens that they added in all."""
    engine = ["--model", target, "--device", options.device, "--dtype", "bf16"]
    engine += ["--threads", options.threads, "--cache-tokens", "16384", "--quiet"]
    rounds, plain = {}, None
    with listening(
        f"{options.treespec}-verifier", *engine, "--drafter", "none" if options.raw_taps else drafter
    ) as verifier:
        engine += ["--drafter", drafter, "--verifier", verifier]
        for bits in BITS:
            with listening(f"{options.treespec}-drafter", *engine, "--drafter-bits", bits) as server:
                plain = plain or generate_all(options, server, prompts, "0")
                runs = generate_all(options, server, prompts, options.budget)
            for prompt, run, expected in zip(prompts, runs, plain, strict=True):
                if run["token_ids"] != expected["token_ids"]:
                    sys.exit(f"at {bits} bits the tokens differ from plain decoding's for this prompt:\n{prompt}")
            rounds[bits] = [len(run["accept_lengths"]) for run in runs]
    return rounds, sum(len(run["accept_lengths"]) for run in plain)


def report(name, rounds, tokens):
    for bits, own in rounds.items():
        ratio = sum(rounds["16"]) / sum(own)
        residuals = [stored - ratio * mine for stored, mine in zip(rounds["16"], own, strict=True)]
        error = statistics.stdev(residuals) * math.sqrt(len(own)) / sum(own)
        print(f"{name:<12}{bits:>4}  {tokens / sum(own):15.3f}  {ratio - 1:+7.2%}  {error:14.2%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--treespec", default="build/treespec", help="the program, with the services beside it")
    parser.add_argument("--conformance", type=Path, help="the conformance pair's folder, to measure it too")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--threads", default="auto", help="of each service, on a CPU")
    parser.add_argument("--prompts", type=int, default=64, help="how many")
    parser.add_argument("--max-tokens", default="96", help="for each prompt")
    parser.add_argument("--budget", default="15", help="draft nodes a round")
    parser.add_argument("--raw-taps", action="store_true", help="the drafter applies its own fc, not the verifier")
    options = parser.parse_args()

    pairs = {"demo": (DEMO / "target", DEMO / "drafter")}
    if options.conformance:
        pairs["conformance"] = (options.conformance / "kimi-small", options.conformance / "kimi-small-dflash")
    prompts = choose_prompts(options.prompts)
    print("pair        bits  accepted length   change  standard error")
    for name, pair in pairs.items():
        report(name, *count_rounds(options, *pair, prompts))
    print(f"Every setting gave plain decoding's tokens, on {len(prompts)} prompts.")


if __name__ == "__main__":
    main()
