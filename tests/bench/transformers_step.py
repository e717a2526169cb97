"""Times transformers' plain decoding step for a config.json, with random weights, beside `treespec bench step`.

The model runs as `generate` runs it by default: uncompiled, with SDPA attention and a cache that grows.
"""

import argparse
import statistics
import time

import torch
import transformers

WARM_UP_STEPS = 5


@torch.inference_mode()
def step_seconds(model, context, steps):
    """Each step ends when the host has its token."""
    prompt = torch.randint(model.config.vocab_size, (1, context), device=model.device)
    output = model(prompt, use_cache=True, logits_to_keep=1)
    token = output.logits.argmax(-1)
    token.item()
    for _ in range(steps):
        start = time.perf_counter()
        output = model(token, past_key_values=output.past_key_values, use_cache=True)
        token = output.logits.argmax(-1)
        token.item()
        yield time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="tests/bench/qwen3/target", help="a folder with a config.json")
    parser.add_argument("--device", default="cuda", help="as PyTorch names it")
    parser.add_argument("--context", type=int, default=2048, help="tokens already in the cache")
    parser.add_argument("--repeats", type=int, default=31, help="timed steps; the median counts")
    options = parser.parse_args()

    config = transformers.AutoConfig.from_pretrained(options.model)
    with torch.device(options.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
    seconds = list(step_seconds(model.eval(), options.context, WARM_UP_STEPS + options.repeats))[WARM_UP_STEPS:]
    print(
        f"transformers {transformers.__version__}, PyTorch {torch.__version__}, context {options.context}: "
        f"{statistics.median(seconds) * 1e3:.2f} ms a step, and {min(seconds) * 1e3:.2f} at best"
    )


if __name__ == "__main__":
    main()
