"""The references for EAGLE-3, DSpark and DFlash2, which test_beams.c holds the engine to, against speculators' own."""

import os
from dataclasses import replace

import pytest

os.environ["TORCHDYNAMO_DISABLE"] = "1"
pytest.importorskip("torch")
pytest.importorskip("speculators")

import numpy as np
import torch
from speculators.models.dflash import core as dflash_core
from speculators.models.dflash2 import DFlash2DraftModel, DFlash2SpeculatorConfig
from speculators.models.dflash2 import core as dflash2_core
from speculators.models.dspark import DSparkDraftModel, DSparkSpeculatorConfig
from speculators.models.dspark import core as dspark_core
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from transformers import AutoConfig

from refs import beam
from refs.arrays import to_float32
from refs.cases.beams import DFLASH2, TARGET, dflash2_checkpoint, dspark_checkpoint
from refs.random_drafters import Eagle3Spec, dflash2_as_speculators, dspark_as_speculators, random_eagle3
from refs.random_models import random_target
from refs.target import Target

TEXT = list(range(100, 140))
ANCHOR, DEPTHS = 23, 4


@pytest.fixture(scope="module")
def target():
    return Target(random_target(TARGET))


def their_model(model_class, config_class, config, checkpoint, target):
    layer = AutoConfig.for_model(**config["transformer_layer_config"], attn_implementation="eager")
    model = model_class(config_class(**config | {"transformer_layer_config": layer})).float().eval()
    tensors = {
        name: tensor if name in ("d2t", "t2d") else to_float32(tensor) for name, tensor in checkpoint.tensors.items()
    }
    lent = {
        "embed_tokens.weight": target.embed(range(TARGET.vocabulary)),
        "lm_head.weight": target.head(np.eye(TARGET.hidden, dtype=np.float32)).T,
    }
    loaded = model.load_state_dict(
        {name: torch.tensor(tensor) for name, tensor in (lent | tensors).items()}, strict=False
    )
    assert loaded.unexpected_keys == [] and all(name.startswith("verifier_") for name in loaded.missing_keys)
    return model


def assert_same_logits(theirs, logits_after, depths):
    ours = np.stack([logits_after(tuple(TEXT[ANCHOR + 1 : ANCHOR + 1 + depth])) for depth in range(depths)])
    proposed = np.isfinite(ours[0])
    np.testing.assert_allclose(ours[:, proposed], theirs.numpy(), rtol=0, atol=2e-3, equal_nan=False, strict=True)


@torch.no_grad()
@pytest.mark.parametrize(
    "spec",
    [
        Eagle3Spec("speculators", reduced=True),
        Eagle3Spec("speculators", switches=("norm_before_residual", "norm_before_fc"), own_table=True),
        Eagle3Spec("speculators", switches=("fc_norm", "norm_output")),
        Eagle3Spec("deepspec", taps=(1, 2)),
    ],
)
def test_eagle3s_logits_at_each_depth(target, spec):
    checkpoint = random_eagle3(TARGET, spec)
    config = random_eagle3(TARGET, replace(spec, form="speculators")).config
    if spec.form == "deepspec":
        config["transformer_layer_config"]["model_type"] = "qwen3"
    model = their_model(Eagle3DraftModel, Eagle3SpeculatorConfig, config, checkpoint, target)
    features = target.forward(TEXT).features(spec.taps)
    by_depth = []
    model.lm_head.register_forward_hook(lambda module, inputs, logits: by_depth.append(logits[0, ANCHOR - 1]))
    following = torch.tensor([TEXT[1:]])
    model(torch.tensor(features[None, :-1]), following, torch.zeros_like(following), ttt_steps=DEPTHS)
    ours = beam.Eagle3(checkpoint, target).after(features[:ANCHOR], TEXT[: ANCHOR + 1])
    assert_same_logits(torch.stack(by_depth), ours, DEPTHS)


@torch.no_grad()
@pytest.mark.parametrize("name", ["dspark_specforge", "dspark_speculators", "dspark_without_head"])
def test_dsparks_logits_at_each_depth(target, monkeypatch, name):
    """The library draws its anchors and gives only a loss, so the first is fixed and the second watched."""
    checkpoint = dspark_checkpoint(name)
    config = dspark_as_speculators(checkpoint).config
    model = their_model(DSparkDraftModel, DSparkSpeculatorConfig, config, checkpoint, target)
    features = target.forward(TEXT).features(checkpoint.config["dflash_config"]["target_layer_ids"])
    seen = []
    monkeypatch.setattr(dflash_core, "select_anchors", lambda *_: (torch.tensor([ANCHOR]), torch.tensor([True])))
    monkeypatch.setattr(dspark_core, "compute_metrics", lambda logits, *_, **__: (seen.append(logits[0]), {}))
    text = torch.tensor([TEXT])
    last = torch.zeros(1, len(TEXT), TARGET.hidden)
    model(torch.tensor(features[None]), text, torch.ones_like(text), last, torch.zeros_like(text), max_anchors=1)
    theirs = seen[0][0 if config["sample_from_anchor"] else 1 :]
    assert_same_logits(theirs, beam.dspark(checkpoint, target, features[:ANCHOR], TEXT[ANCHOR]), len(theirs))


@torch.no_grad()
@pytest.mark.parametrize("name", DFLASH2)
def test_dflash2s_candidates_and_their_logits_at_each_depth(target, monkeypatch, name):
    """The library swaps the target's token in among the candidates for its loss, which is turned off here. Its
    training mask counts a window from the anchor, not from each row, so this text fits in the window."""
    anchor = 19
    checkpoint = dflash2_checkpoint(name)
    config = dflash2_as_speculators(checkpoint).config
    model = their_model(DFlash2DraftModel, DFlash2SpeculatorConfig, config, checkpoint, target)
    features = target.forward(TEXT).features(checkpoint.config["dflash_config"]["target_layer_ids"])
    seen = {}
    monkeypatch.setattr(dflash_core, "select_anchors", lambda *_: (torch.tensor([anchor]), torch.tensor([True])))
    monkeypatch.setattr(dflash2_core, "selector_training_candidates", lambda candidates, _: (candidates, None, None))
    monkeypatch.setattr(dflash2_core, "compute_metrics", lambda **values: (seen.update(values), {}))
    text = torch.tensor([TEXT])
    last = torch.zeros(1, len(TEXT), TARGET.hidden)
    model(torch.tensor(features[None]), text, torch.ones_like(text), last, torch.zeros_like(text), max_anchors=1)
    candidates = seen["training_candidate_ids"][0, 1:]
    mass = seen["unary_logits"][0, 1:].log_softmax(-1).gather(1, candidates).logsumexp(-1, keepdim=True)
    theirs = torch.full((len(candidates), TARGET.vocabulary), -torch.inf)
    theirs.scatter_(1, candidates, seen["candidate_logits"][0, 1:].log_softmax(-1) + mass)
    logprobs_after = beam.dflash2(checkpoint, target, features[:anchor], TEXT[anchor])
    ours = np.stack([logprobs_after(tuple(TEXT[anchor + 1 : anchor + 1 + depth])) for depth in range(len(theirs))])
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=2e-3, equal_nan=False, strict=True)
