"""Has vLLM and treespec each draft greedy chains with one EAGLE-3 drafter, and compares their accepted lengths.

The engines' texts part at near ties, so it takes some hundreds of prompts to tell a few percent.
"""

import argparse
import json
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engines import Vllm
from generate_speed import serving
from stage import TREESPEC, say

TARGET_DIFFERENCE = 0.03


def run_treespec(options, prompts):
    engine = ["--model", options.model, "--drafter", options.drafter, "--drafter-bits=16", "--draft-width=1", "--quiet"]
    with serving(TREESPEC, [*engine, "--cache-tokens=16384"]) as server, ThreadPoolExecutor(8) as threads:
        command = [TREESPEC, "generate", *server, "--chat", "--json", f"--budget={options.drafts}"]
        command += [f"--max-tokens={options.max_tokens}", "--temperature=0", "--prompt"]
        return list(threads.map(lambda prompt: json.loads(subprocess.check_output([*command, prompt])), prompts))


def accepted_length_in_vllm(options, prompts):
    vllm = Vllm.library()
    engine = vllm.LLM(
        options.model,
        speculative_config={"method": "eagle3", "model": options.drafter, "num_speculative_tokens": options.drafts},
        max_model_len=max(map(len, prompts)) + options.max_tokens + options.drafts,
        gpu_memory_utilization=0.01,
        kv_cache_memory_bytes=2 << 30,
        enforce_eager=True,
        disable_log_stats=False,
    )
    sampling = vllm.SamplingParams(temperature=0, max_tokens=options.max_tokens)
    engine.generate([{"prompt_token_ids": prompt} for prompt in prompts], sampling, use_tqdm=False)
    counts = {metric.name: metric.value for metric in engine.get_metrics() if hasattr(metric, "value")}
    return 1 + counts["vllm:spec_decode_num_accepted_tokens"] / counts["vllm:spec_decode_num_drafts"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", help="the target's folder")
    parser.add_argument("drafter", help="the drafter's")
    parser.add_argument("prompts", type=Path, help="a JSON list of questions")
    parser.add_argument("--drafts", type=int, default=5, help="in a chain")
    parser.add_argument("--max-tokens", type=int, default=200)
    options = parser.parse_args()

    runs = run_treespec(options, json.loads(options.prompts.read_text()))
    ours = statistics.mean(length for run in runs for length in run["accept_lengths"])
    theirs = accepted_length_in_vllm(options, [run["prompt_ids"] for run in runs])
    verdict = "meets" if abs(theirs / ours - 1) <= TARGET_DIFFERENCE else "MISSES"
    say(f"accepted length on {len(runs)} prompts: treespec {ours:.3f}, vLLM {theirs:.3f}")
    say(f"which {verdict} a difference of at most {TARGET_DIFFERENCE:.0%}")


if __name__ == "__main__":
    main()
