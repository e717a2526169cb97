"""Gives treespec or vLLM the same plain requests, on a model with random weights, and times every token.

Each run is one engine and one model, and updates that part of the --json file.
"""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

from engines import ENGINES, Request
from stage import ROOT, say

# Kimi's share is one rank of eight, written as a whole model, so that neither engine has collectives.
KIMI_SHARE = {
    "model_type": "deepseek_v3",
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "intermediate_size": 18432 // 8,
    "moe_intermediate_size": 2048 // 8,
    "vocab_size": 163840 // 8,
    # vLLM has no defaults for these.
    "hidden_act": "silu",
    "moe_layer_freq": 1,
    "n_group": 1,
    "norm_topk_prob": True,
    "num_nextn_predict_layers": 0,
    "scoring_func": "sigmoid",
    "topk_group": 1,
    "topk_method": "noaux_tc",
}
STEP_TOKENS = 144
UNTIMED_TOKENS = 16
NEIGHBOUR_PROMPT = 64


def pairs(text):
    return [tuple(map(int, pair.split("x"))) for pair in text.split(",") if pair]


def read_options():
    made = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    made.add_argument("engine", choices=list(ENGINES))
    made.add_argument("model", help="kimi, qwen3, or a folder with a config.json")
    made.add_argument("--json", type=Path, required=True)
    made.add_argument(
        "--steps",
        type=pairs,
        default="1x2048,1x8192,1x16384,1x32000,8x2048,32x2048,128x256",
        help="USERSxCONTEXT to decode at; one user's prefill is timed too",
    )
    made.add_argument(
        "--requests", type=pairs, default="1x8192,1x32000,16x8192,16x32000", help="USERSxPROMPT of whole requests"
    )
    made.add_argument("--max-tokens", type=int, default=512, help="of a whole request")
    made.add_argument("--repeats", type=int, default=3, help="of each of --steps; the median counts")
    made.add_argument("--cache-tokens", type=int, default=150_000)
    return made.parse_args()


def config_of(model):
    if model not in ("kimi", "qwen3"):
        return json.loads(Path(model, "config.json").read_text())
    config = json.loads((ROOT / f"tests/bench/{model}/target/config.json").read_text())
    if model == "kimi":
        config |= KIMI_SHARE
        config["quantization_config"]["quantization_status"] = "compressed"
    return config | {"tie_word_embeddings": False}


def step_seconds(timelines):
    """Over the span in which every user is decoding."""
    start = max(timeline.tokens[UNTIMED_TOKENS] for timeline in timelines)
    end = min(timeline.tokens[-1] for timeline in timelines)
    tokens = sum(start < time <= end for timeline in timelines for time in timeline.tokens)
    return (end - start) * len(timelines) / tokens


def time_steps(engine, prompt, users, context, repeats):
    """One user's prompts are all new. A crowd's are cached by the untimed run, so that its users start together."""
    crowd = [Request(prompt(context), STEP_TOKENS) for _ in range(users)]
    engine.run([Request(request.prompt, 2 * UNTIMED_TOKENS) for request in crowd])
    runs = [engine.run(crowd if users > 1 else [Request(prompt(context), STEP_TOKENS)]) for _ in range(repeats)]
    result = {"users": users, "context": context, "step_ms": 1e3 * statistics.median(map(step_seconds, runs))}
    if users == 1:
        result["prefill_tokens_per_second"] = context / statistics.median(run[0].first_token_seconds for run in runs)
    return result


def time_requests(engine, prompt, users, context, max_tokens):
    """The users arrive together. A lone user is timed alone, and then a prompt of that length beside a neighbour."""
    requests = [Request(prompt(context), max_tokens) for _ in range(users)]
    neighbour = Request(prompt(NEIGHBOUR_PROMPT), max_tokens)
    if users == 1:
        timelines = engine.run(requests)
        decoding = engine.run([Request(prompt(context), 1)], neighbour)[0]
    else:
        decoding, *timelines = engine.run(requests, neighbour)
    return {
        "users": users,
        "context": context,
        "seconds": max(timeline.tokens[-1] for timeline in timelines) - min(timeline.sent for timeline in timelines),
        "median_first_token_seconds": statistics.median(timeline.first_token_seconds for timeline in timelines),
        "worst_gap_ms": 1e3 * decoding.worst_gap_seconds,
    }


def save(options, results):
    everything = json.loads(options.json.read_text()) if options.json.exists() else {}
    everything.setdefault(options.model, {})[options.engine] = results
    options.json.write_text(json.dumps(everything, indent=1) + "\n")


def main():
    options = read_options()
    config = config_of(options.model)
    draws = random.Random(0)
    results = {"steps": [], "requests": []}

    def prompt(length):
        return draws.choices(range(config.get("text_config", config)["vocab_size"]), k=length)

    def report(kind, result):
        results[kind].append({key: round(value, 3) for key, value in result.items()})
        say(f"{options.engine}, {options.model}: {results[kind][-1]}")
        save(options, results)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        with ENGINES[options.engine](Path(folder), options.cache_tokens) as engine:
            for users, context in options.steps:
                report("steps", time_steps(engine, prompt, users, context, options.repeats))
            for users, context in options.requests:
                report("requests", time_requests(engine, prompt, users, context, options.max_tokens))


if __name__ == "__main__":
    main()
