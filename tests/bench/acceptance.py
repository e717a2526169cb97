"""What the benchmarks of accepted length share: their options, pairs of models, prompts, services and statistics."""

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

PROMPT_LINES = 4
REQUESTS_AT_ONCE = 16


def make_parser(description, prompts, max_tokens):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--treespec", default="build/treespec", help="the program, with the services beside it")
    parser.add_argument("--conformance", type=Path, help="the conformance pair's folder, to measure it too")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--threads", default="auto", help="of each service, on a CPU")
    parser.add_argument("--prompts", type=int, default=prompts, help="how many")
    parser.add_argument("--max-tokens", default=str(max_tokens), help="for each prompt")
    parser.add_argument("--budget", default="15", help="draft nodes a round")
    return parser


def choose_pairs(options):
    """By name, a target and its drafter."""
    pairs = {"demo": (DEMO / "target", DEMO / "drafter")}
    if options.conformance:
        pairs["conformance"] = (options.conformance / "kimi-small", options.conformance / "kimi-small-dflash")
    return pairs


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


def engine_options(options, target):
    """For both services."""
    engine = ["--model", target, "--device", options.device, "--threads", options.threads]
    return [*engine, "--cache-tokens", "16384", "--quiet"]


def generate_all(options, server, prompts, *request):
    """What `treespec generate --json` gives for each prompt, whose index is its seed."""

    def generate(seed, prompt):
        command = [options.treespec, "generate", "--server", server, "--prompt", prompt, "--seed", str(seed)]
        command += ["--max-tokens", options.max_tokens, "--ignore-end-tokens", "--json", *request]
        return json.loads(subprocess.check_output(command))

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(generate, range(len(prompts)), prompts))


def rounds_of(runs):
    return [len(run["accept_lengths"]) for run in runs]


def change_in_length(before, after):
    """From the rounds that each prompt took for the same tokens: the relative change, and its standard error."""
    ratio = sum(before) / sum(after)
    residuals = [old - ratio * new for old, new in zip(before, after, strict=True)]
    return ratio - 1, statistics.stdev(residuals) * math.sqrt(len(after)) / sum(after)
