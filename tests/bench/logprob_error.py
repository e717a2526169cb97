"""The mean error of treespec's log-probabilities against transformers in float32, by context. It needs PyTorch.

The prompts are the start of the manual, and the tokens compared are those that treespec samples after them.
"""

import argparse
import json
import subprocess
from pathlib import Path

import torch
import transformers
from generate_speed import serving
from stage import ROOT, TREESPEC

SAMPLED_TOKENS = 256


def generate(where, prompt):
    command = [TREESPEC, "generate", *where, "--prompt-ids", ",".join(map(str, prompt)), "--json", "--temperature=1"]
    return json.loads(subprocess.check_output([*command, f"--max-tokens={SAMPLED_TOKENS}", "--ignore-end-tokens"]))


@torch.inference_mode()
def logprobs(model, prompt, tokens):
    ids = torch.tensor([prompt + tokens], device=model.device)
    logits = model(ids[:, :-1], logits_to_keep=len(tokens)).logits[0].float()
    return logits.log_softmax(-1).gather(1, ids[0, len(prompt) :, None])[:, 0].cpu()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a name")
    parser.add_argument("--contexts", type=int, nargs="+", default=[64, 2000, 7600], help="the prompts' lengths")
    options, engine = parser.parse_known_args()

    text = "".join(path.read_text() for path in sorted(Path(ROOT, "docs").glob("*.md")))
    manual = transformers.AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids
    device = "cuda" if torch.cuda.is_available() else "cpu"
    exact, rounded = (
        transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(device)
        for dtype in (torch.float32, torch.bfloat16)
    )
    print("context  treespec  transformers in BF16")
    with serving(TREESPEC, ["--model", options.model, *engine]) as where:
        for prompt in (manual[:context] for context in options.contexts):
            result = generate(where, prompt)
            expected = logprobs(exact, prompt, result["token_ids"])
            ours = (torch.tensor(result["logprobs"]) - expected).abs().mean()
            theirs = (logprobs(rounded, prompt, result["token_ids"]) - expected).abs().mean()
            print(f"{len(prompt):7}  {ours:8.4f}  {theirs:8.4f}")


if __name__ == "__main__":
    main()
