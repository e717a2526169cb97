"""Greedy float32 tokens of real models against transformers'. It downloads them, so TREESPEC_PRETRAINED must be set."""

import json
import os
from pathlib import Path

import pytest

if not os.environ.get("TREESPEC_PRETRAINED"):
    pytest.skip("TREESPEC_PRETRAINED is not set", allow_module_level=True)
pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from programs import run

NEW_TOKENS = 48
PROMPTS = [
    "The three most important ideas in the history of physics are",
    "def fibonacci(n):\n    ",
    "Été 1789, à Paris. " * 12 + "Translated into English, this says",
]


@pytest.fixture(scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-0.6B"])
def pretrained(request):
    """The model's folder, and for each prompt its ids and transformers' continuation."""
    try:
        folder = Path(transformers.utils.cached_file(request.param, "config.json")).parent
    except OSError as error:
        pytest.skip(f"{request.param} cannot be downloaded: {error}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(request.param)
    model = transformers.AutoModelForCausalLM.from_pretrained(request.param, dtype=torch.float32)
    texts = {}
    for prompt in PROMPTS:
        ids = tokenizer(prompt, return_tensors="pt")
        text = model.generate(**ids, do_sample=False, max_new_tokens=NEW_TOKENS)[0].tolist()
        texts[prompt] = ids.input_ids[0].tolist(), text[ids.input_ids.shape[1] :]
    return folder, texts


@pytest.mark.parametrize("ranks", [1, 2])
def test_greedy_tokens_equal_transformers(pretrained, device, ranks):
    if device == "cuda" and ranks > torch.cuda.device_count():
        pytest.skip("there are too few GPUs")
    folder, texts = pretrained
    options = ["--model", folder, "--device", device, "--dtype=f32", "--ranks", ranks, "--cache-tokens=1024", "--json"]
    for prompt, expected in texts.items():
        outcome = run("treespec", "generate", *options, "--max-tokens", NEW_TOKENS, "--prompt", prompt)
        assert outcome.returncode == 0, outcome.stderr
        ours = json.loads(outcome.stdout)
        assert (ours["prompt_ids"], ours["token_ids"]) == expected
