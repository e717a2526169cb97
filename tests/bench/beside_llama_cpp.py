"""Times decoding on the CPU beside llama.cpp: plainly, and with the lookup drafter on a task that edits a given text.
With --drafter, both draft with that small model instead, for each of --prompts once.

Both get the same BF16 weights, a float32 cache, the same threads and the same prompt ids. They take turns, greedily,
and the median run counts. A speed is the tokens after the first, over the time that they took.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from generate_speed import serving
from huggingface_hub import snapshot_download
from stage import ROOT, TREESPEC, say

CONTEXT_TOKENS = "2048"

WRITING = "Write a long story about a lighthouse keeper who finds a message in a bottle."
(EDITING,) = json.loads(Path(__file__).with_name("edit.json").read_text())
# By task: its request, and the way of running treespec that must reach a multiple of llama.cpp's plain speed.
TASKS = {"writing": (WRITING, "treespec, plain", 0.9), "editing": (EDITING, "treespec, lookup", 1.3)}
BASELINE = "llama.cpp, plain"


@dataclass
class Run:
    tokens: list
    speed: float
    accepted: float | None = None
    prompt: list | None = None


def ask(port, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def is_ready(port):
    with contextlib.suppress(ConnectionError):
        return ask(port, "/health")[0] == 200
    return False


@contextlib.contextmanager
def llama_serving(options, weights, speculation, *more):
    """Gives the port of a running llama-server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [options.llama_server, "--model", weights, "--host", "127.0.0.1", "--port", str(port), "--parallel", "1"]
    command += ["--threads", options.threads, "--ctx-size", CONTEXT_TOKENS, "--spec-type", speculation]
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--verbosity", "4", *more, *options.llama_option]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while not is_ready(port):
                if server.poll() is not None:
                    sys.exit(f"llama-server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.1)
            # Builds differ severalfold by the instructions that they use, so no figure should go without them.
            features = re.search(r"CPU : (.*)", Path(log.name).read_text())
            say(f"llama-server with --spec-type {speculation} uses {features[1] if features else 'unknown features'}")
            yield port
        finally:
            server.terminate()


def run_llama(port, like):
    """The same prompt and number of tokens as treespec's run."""
    body = {"prompt": like.prompt, "n_predict": len(like.tokens), "return_tokens": True}
    status, result = ask(port, "/completion", body | {"temperature": 0, "samplers": ["top_k"], "top_k": 1})
    if status != 200:
        sys.exit(f"llama-server answered {result}")
    return Run(result["tokens"], (result["timings"]["predicted_n"] - 1) / result["timings"]["predicted_ms"] * 1000)


def run_treespec(server, request, budget, max_tokens):
    command = [TREESPEC, "generate", *server, "--chat", "--prompt", request, "--budget", budget, "--json"]
    result = json.loads(subprocess.check_output([*command, "--max-tokens", max_tokens, "--temperature", "0"]))
    accepted = statistics.mean(result["accept_lengths"])
    return Run(result["token_ids"], result["tokens_per_second"], accepted, result["prompt_ids"])


def take_turns(options, server, ports, request):
    plain = run_treespec(server, request, "0", options.max_tokens)
    drafted = run_treespec(server, request, "auto", options.max_tokens)
    if drafted.tokens != plain.tokens:
        sys.exit("treespec's tokens differ with speculation")
    theirs = {name: run_llama(port, plain) for name, port in ports.items()}
    return {"treespec, plain": plain, "treespec, drafter" if options.drafter else "treespec, lookup": drafted, **theirs}


def agreement(ours, theirs):
    """llama.cpp rounds activations to BF16, so its tokens may part from treespec's where two are nearly tied."""
    return next((i for i, token in enumerate(ours) if theirs[i : i + 1] != [token]), len(ours))


def report(task, turns):
    _, judged, target = TASKS[task]
    ours = turns[0]["treespec, plain"]
    say(f"\n{task}: {len(ours.prompt)} tokens of prompt, {len(ours.tokens)} of output")
    say("                    tokens/s  slowest  fastest   ratio  accepted length  leading tokens as treespec's")
    baseline = statistics.median(turn[BASELINE].speed for turn in turns)
    for name, last in turns[-1].items():
        speeds = [turn[name].speed for turn in turns]
        ratio = statistics.median(speeds) / baseline
        accepted = f"{last.accepted:.2f}" if last.accepted else "-"
        verdict = f"  {'meets' if ratio >= target else 'MISSES'} {target}" if name == judged else ""
        say(
            f"{name:18}  {statistics.median(speeds):8.1f} {min(speeds):8.1f} {max(speeds):8.1f}  {ratio:6.2f}"
            f"  {accepted:>15}  {agreement(ours.tokens, last.tokens):28}{verdict}"
        )


def report_drafters(turns):
    """Each turn is of another prompt."""
    say(f"{len(turns)} prompts   tokens/s   ratio  accepted length")
    speeds = {
        name: statistics.harmonic_mean(
            [turn[name].speed for turn in turns], [len(turn[name].tokens) - 1 for turn in turns]
        )
        for name in turns[0]
    }
    for name, speed in speeds.items():
        accepted = f"{statistics.mean(turn[name].accepted for turn in turns):.2f}" if turns[0][name].accepted else "-"
        say(f"{name:18}  {speed:8.2f}  {speed / speeds[BASELINE]:6.2f}  {accepted:>15}")
    for other, target in ("treespec, plain", 1.3), ("llama.cpp, drafter", 1.1):
        ratio = speeds["treespec, drafter"] / speeds[other]
        verdict = "meets" if ratio >= target else "MISSES"
        say(f"treespec with the drafter over {other}: {ratio:.2f}, which {verdict} {target}")


def convert(model, path):
    sys.path.insert(0, str(ROOT))
    import gguf_copy  # its package is not needed with --gguf

    if not Path(model).is_dir():
        model = snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors"])
    gguf_copy.write(Path(model), path)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--llama-server", default="llama-server", help="llama.cpp's program")
    parser.add_argument("--llama-option", action="append", default=[], metavar="=WORD", help="for it; may repeat")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--gguf", type=Path, help="the same model in BF16; by default it is converted")
    parser.add_argument("--drafter", help="a small model with the same tokenizer: a name or a folder")
    parser.add_argument(
        "--prompts", type=Path, help="for --drafter, a JSON list of questions; by default the two tasks'"
    )
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))), help="of each engine")
    parser.add_argument("--max-tokens", default="192", help="for each task")
    parser.add_argument("--repeats", type=int, default=5, help="of each run, after one that warms up")
    options = parser.parse_args()

    engine = [
        "--model",
        options.model,
        "--drafter",
        options.drafter or "lookup",
        "--device",
        "cpu",
        "--dtype",
        "f32",
        "--quiet",
    ]
    engine += ["--threads", options.threads, "--cache-tokens", CONTEXT_TOKENS]
    with contextlib.ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        weights = options.gguf or convert(options.model, folder / "model.gguf")
        server = running.enter_context(serving(TREESPEC, engine))
        kinds = {BASELINE: ["none"], "llama.cpp, n-grams": ["ngram-simple"]}
        if options.drafter:
            small = convert(options.drafter, folder / "drafter.gguf")
            kinds = {BASELINE: ["none"], "llama.cpp, drafter": ["draft-simple", "--spec-draft-model", small]}
        ports = {name: running.enter_context(llama_serving(options, weights, *kind)) for name, kind in kinds.items()}
        say(f"{options.model} on {options.threads} threads; ratios are to {BASELINE}")
        if options.drafter:
            prompts = json.loads(options.prompts.read_text()) if options.prompts else [WRITING, EDITING]
            report_drafters([take_turns(options, server, ports, prompt) for prompt in [WRITING, *prompts]][1:])
            return
        for task, (request, *_) in TASKS.items():
            report(task, [take_turns(options, server, ports, request) for _ in range(1 + options.repeats)][1:])


if __name__ == "__main__":
    main()
