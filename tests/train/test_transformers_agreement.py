"""The verifier's logits against those of transformers' DeepseekV3, on the same random weights."""

import copy
import dataclasses
import os
import shutil
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from service.clients import VerifierClient

from refs.train import random_target, target_format

TOKENS = 256
SLACK = 1.5  # our error in BF16, as a multiple of transformers' own
NARROW = dataclasses.replace(
    random_target.WIDE, vocabulary=512, hidden=128, heads=4, query_rank=64, dense_width=192, expert_width=64
)


def transformers_state(weights):
    """transformers stacks a layer's experts too, but joins their gate and up matrices."""
    for name in [name for name in weights if name.endswith(".experts.down_proj.weight")]:
        prefix = name.removesuffix("down_proj.weight")
        gate, up, down = (weights.pop(f"{prefix}{part}_proj.weight") for part in ("gate", "up", "down"))
        weights |= {f"{prefix}gate_up_proj": torch.cat([gate, up], 1), f"{prefix}down_proj": down}
    return weights


@torch.no_grad()
def transformers_logits(folder, tokens, device):
    """In float32 and then in BF16. As when transformers loads a model, RoPE and the routing bias stay float32."""
    keys = target_format.read_config(folder)
    state = transformers_state(target_format.read_weights(folder, keys, device, torch.float32))
    left_out = ("model_type", "text_config", "quantization_config")
    own_keys = {key: value for key, value in keys.items() if key not in left_out}
    config = transformers.DeepseekV3Config(
        **copy.deepcopy(own_keys), attn_implementation="eager", experts_implementation="eager"
    )
    with torch.device("meta"):
        model = transformers.DeepseekV3ForCausalLM(config).eval()
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(device)
    torch.set_float32_matmul_precision("highest")

    for dtype in (torch.float32, torch.bfloat16):
        for name in state:
            if not name.endswith(target_format.ROUTING_BIAS):
                state[name] = state[name].to(dtype)
        model.load_state_dict(state, assign=True)
        logits = model(tokens[None].to(device), use_cache=False).logits[0]
        assert logits.dtype == dtype
        yield logits.float()


def errors(logits, exact):
    """Relative errors. A near-tie that routes a token differently moves the overall figure, but not the median."""
    by_token = (logits - exact).norm(dim=1) / exact.norm(dim=1)
    return {"median": by_token.median().item(), "overall": by_token.square().mean().sqrt().item()}


def measure(start, folder, device, dtype):
    """Our errors and those of transformers' BF16, both against its float32, and the kernels that we used."""
    verifier = start("verifier", model=folder, device=device, dtype=dtype, cache_tokens=4096)
    tokens = torch.randint(target_format.read_config(folder)["vocab_size"], (TOKENS,))
    exact, rounded = transformers_logits(folder, tokens, torch.device(device))
    with VerifierClient(verifier.address) as client:
        logits = torch.tensor(client.hello().prefill(tokens.tolist(), want_logits=True).logits, device=device)
    assert logits.shape == exact.shape
    for name, candidate in ((f"treespec {dtype}", logits), ("transformers bf16", rounded)):
        figures = ", ".join(f"{measure} error {error:.3g}" for measure, error in errors(candidate, exact).items())
        same_choices = (candidate.argmax(1) == exact.argmax(1)).sum().item()
        print(f"\n{name} on {device}: {figures}, same best token at {same_choices} of {TOKENS} positions")
    return errors(logits, exact), errors(rounded, exact), client.welcome.kernels


@pytest.fixture
def wide_model(why_no_cuda, tmp_path):
    if why_no_cuda or not torch.cuda.is_available():
        pytest.skip(why_no_cuda or "this PyTorch has no CUDA")
    if existing := os.environ.get("TREESPEC_WIDE_MODEL"):
        yield Path(existing)
    else:
        random_target.write_random_target(tmp_path / "wide", random_target.WIDE, seed=0)
        yield tmp_path / "wide"
        shutil.rmtree(tmp_path / "wide")
    torch.cuda.empty_cache()


def test_bf16_at_kimis_widths_is_as_close_to_float32_as_transformers_own(wide_model, start):
    ours, theirs, kernels = measure(start, wide_model, "cuda", "bf16")
    assert kernels == "tuned"
    assert theirs["median"] < 0.1, "the comparison is too noisy to mean anything"
    assert ours["median"] <= SLACK * theirs["median"]
    assert ours["overall"] <= SLACK * theirs["overall"]


def test_float32_on_the_cpu_matches_transformers(start, tmp_path):
    random_target.write_random_target(tmp_path, NARROW, seed=0)
    ours, _, _ = measure(start, tmp_path, "cpu", "f32")
    assert ours["overall"] < 2e-5
