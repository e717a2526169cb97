"""The reference for MTP heads, which test_beams.c holds the engine to, against libraries that read the same files:
transformers for DeepSeek-V3's, and speculators for Qwen3.5's."""

from dataclasses import replace

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers", minversion="5.27")

import numpy as np
import torch
from transformers import AutoModelForCausalLM
from transformers.modeling_layers import MtpModel

from refs import beam
from refs.cases.beams import MTP
from refs.random_models import random_target
from refs.target import Target

TEXT = list(range(100, 140))
ANCHOR, DEPTHS = 23, 4


def head_of_transformers(model, folder):
    # It looks for the head only at layer 61.
    model._keys_to_ignore_on_load_unexpected = [rf"model\.layers\.{model.config.num_hidden_layers}.*"]
    head = MtpModel.from_pretrained(model).eval()
    return lambda states, tokens, positions: head.forward_layer(0, states, positions, None, input_ids=tokens)


def head_of_speculators(model, folder):
    converter = pytest.importorskip("speculators.convert.mtp.converter").MTPConverter()
    kinds = pytest.importorskip("speculators.models.mtp.model_definitions").mtp_model_classes
    layer = kinds[model.config.model_type].first_layer_class(model.config).eval()
    torch.nn.ModuleDict({"mtp_layers": torch.nn.ModuleList([layer])}).load_state_dict(
        converter.convert_to_state_dict(folder)
    )

    def run(states, tokens, positions):
        causal = torch.full((1, 1, tokens.numel(), tokens.numel()), -torch.inf).triu(1)
        angles = model.model.rotary_emb(states, positions.expand(3, 1, -1))
        return layer(states, model.model.embed_tokens(tokens), causal, positions, angles)

    return run


@torch.no_grad()
@pytest.mark.parametrize("name", MTP)
def test_logits_at_each_depth(name, tmp_path):
    """The one layer runs again for each depth, on its own last state."""
    checkpoint = random_target(replace(MTP[name], experts=6, nested=False))
    checkpoint.write_folder(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, attn_implementation="eager").eval()
    head = (head_of_transformers if "deepseek" in name else head_of_speculators)(model, tmp_path)
    states = model.model(torch.tensor([TEXT[:ANCHOR]])).last_hidden_state

    target = Target(checkpoint)
    logits_after = beam.mtp(target, target.forward(TEXT[:ANCHOR]).streams[-1], TEXT[: ANCHOR + 1])
    for rows in range(ANCHOR, ANCHOR + DEPTHS):
        out = head(states, torch.tensor([TEXT[1 : rows + 1]]), torch.arange(rows)[None])
        states = torch.cat([states, out[:, -1:]], dim=1)
        ours = logits_after(tuple(TEXT[ANCHOR + 1 : rows + 1]))
        np.testing.assert_allclose(ours, model.lm_head(out[0, -1]).numpy(), rtol=0, atol=2e-3, equal_nan=False)
