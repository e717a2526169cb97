"""The PyTorch target and drafter that training uses: their mathematics and their folders."""

import json

import pytest

pytest.importorskip("torch")
pytest.importorskip("safetensors")

import torch
from safetensors.torch import load_file

from refs.train import checkpoint, target_format
from refs.train.dflash import Drafter, DrafterSizes
from refs.train.distillation import context_of
from refs.train.layers import Rope
from refs.train.random_target import random_weight, write_random_target
from refs.train.target import Target, continue_prompts

CPU = torch.device("cpu")
SIZES = target_format.KimiSizes(
    vocabulary=96,
    hidden=64,
    layers=3,
    heads=2,
    query_rank=32,
    dense_width=64,
    experts=8,
    experts_per_token=2,
    expert_width=32,
)
VARIANTS = {
    "kimi": ({}, torch.bfloat16),
    "one_step_queries": ({"q_lora_rank": None, "n_shared_experts": 2}, torch.float16),
    "expert_groups": ({"n_group": 4, "topk_group": 2, "norm_topk_prob": False}, torch.float32),
    "half_split_rope": ({"rope_interleave": False, "rope_scaling": None}, torch.float32),
    "tied_head": ({"tie_word_embeddings": True, "first_k_dense_replace": 2}, torch.bfloat16),
}


def assert_close(actual, expected, tolerance=2e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def random_target(**changes):
    config = SIZES.config() | changes
    shapes = target_format.tensor_shapes(config)
    generator = torch.Generator().manual_seed(1)
    return Target(config, {name: random_weight(name, shape, generator) for name, shape in shapes.items()})


def logits_of(target, tokens):
    return target.logits(target.forward(tokens).hidden)


def test_first_round_matches_the_conformance_pair(conformance):
    case = json.loads((conformance / "expected.json").read_text())[0]
    expected = load_file(conformance / "first_round.safetensors")
    target = Target.load(conformance / "kimi-small", CPU, torch.float32)
    drafter = Drafter.load(conformance / "kimi-small-dflash", target.ends)
    prompt = torch.tensor([case["prompt_ids"]])
    context = context_of(drafter, target, prompt)
    drafts = drafter.draft(context, torch.tensor([[prompt.shape[1]]]), torch.tensor([case["token_ids"][:1]]))
    assert_close(logits_of(target, prompt)[0], expected["target_logits"])
    assert_close(target.forward(prompt).taps(drafter.taps)[0], expected["taps"])
    assert_close(context[0], expected["context"])
    assert_close(drafts[0, 0], expected["draft_logits"])


def test_prompts_of_different_lengths_continue_as_the_reference_does(conformance):
    cases = json.loads((conformance / "expected.json").read_text())
    rows = [(case["prompt_ids"] + case["token_ids"])[:64] for case in cases]
    lengths = torch.tensor([len(case["prompt_ids"]) for case in cases])
    prompts = torch.tensor(rows) * (torch.arange(64) < lengths[:, None])
    target = Target.load(conformance / "kimi-small", CPU, torch.float32)
    assert continue_prompts(target, prompts, lengths, torch.zeros(len(cases))).tolist() == rows


def test_sampled_tokens_follow_the_tempered_distribution():
    target, draws = random_target(num_hidden_layers=1), 2000
    text = torch.full((draws, 2), 5)
    tokens = continue_prompts(target, text, torch.ones(draws), torch.full((draws,), 0.5))
    expected = (logits_of(target, text[:1, :1])[0, 0] / 0.5).softmax(-1)
    assert (tokens[:, 1].bincount(minlength=SIZES.vocabulary) / draws - expected).abs().max() < 0.03


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_folder_saved_by_transformers_gives_its_logits(variant, tmp_path):
    transformers = pytest.importorskip("transformers")
    changes, stored_type = VARIANTS[variant]
    keys = {key: value for key, value in (SIZES.config() | changes).items() if key != "model_type"}
    model = transformers.DeepseekV3ForCausalLM(transformers.DeepseekV3Config(**keys))
    generator = torch.Generator().manual_seed(2)
    for name, weight in model.state_dict().items():
        weight.copy_(random_weight(name, weight.shape, generator))
    model.to(stored_type).save_pretrained(tmp_path)
    model = transformers.DeepseekV3ForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    tokens = torch.randint(SIZES.vocabulary, (2, 40))
    assert_close(logits_of(Target.load(tmp_path, CPU, torch.float32), tokens), model(tokens).logits)


@pytest.mark.parametrize(
    ("kind", "strengths", "amplitude"),
    [
        ("yarn", {"mscale": 1, "mscale_all_dim": 1}, 1),
        ("yarn", {"mscale_all_dim": 1}, 1.415888),
        ("yarn", {"mscale": 0.5}, 1.415888),
        ("deepseek_yarn", {"mscale": 1, "mscale_all_dim": 1}, 1),
        ("deepseek_yarn", {"mscale_all_dim": 1}, 1),
        ("deepseek_yarn", {"mscale": 0.5}, 1.207944),
        ("deepseek_yarn", {}, 1.415888),
    ],
)
def test_a_strength_counts_alone_only_in_deepseek_yarn(kind, strengths, amplitude):
    settings = {"rope_type": kind, "factor": 64, "original_max_position_embeddings": 4096} | strengths
    rotation = Rope({"rope_parameters": settings}, 16, False, CPU).at(torch.arange(9), torch.float32)
    assert_close(rotation.cosine.hypot(rotation.sine), torch.full((9, 1, 16), float(amplitude)))


def test_sorted_and_dense_experts_agree(monkeypatch):
    target, tokens = random_target(), torch.randint(SIZES.vocabulary, (2, 20))
    dense = logits_of(target, tokens)
    monkeypatch.setattr("refs.train.target.DENSE_EXPERT_COLUMNS", 0)
    assert_close(logits_of(target, tokens), dense)


def test_int4_nibbles_are_offset_by_eight_and_start_at_the_low_end():
    matrix = torch.tensor([[-7.5, -7, -6, -5, -4, -3, -2, -1] + [0] * 16 + [0, 1, 2, 3, 4, 5, 6, 7]])
    words, scales = checkpoint.pack_int4(matrix)
    assert [word & 0xFFFFFFFF for word in words[0].tolist()] == [0x76543210, 0x88888888, 0x88888888, 0xFEDCBA98]
    assert checkpoint.unpack_int4(words, scales).tolist() == matrix.floor().tolist()


def test_a_saved_target_reloads_with_only_its_rounding_changed(tmp_path):
    target = random_target()
    target_format.write_kimi(tmp_path, target.config, target.weights.items(), shard_bytes=1_000_000)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    for name, weight in target.weights.items():
        if ".experts." in name:
            weight.copy_(checkpoint.unpack_int4(*checkpoint.pack_int4(weight.flatten(0, 1))).view_as(weight))
        elif not name.endswith(target_format.ROUTING_BIAS):
            weight.copy_(weight.bfloat16())
    tokens = torch.randint(SIZES.vocabulary, (1, 20))
    assert torch.equal(logits_of(Target.load(tmp_path, CPU, torch.float32), tokens), logits_of(target, tokens))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"scoring_func": "softmax"}, "config.json: scoring_func softmax"),
        ({"quantization_config": {"quant_method": "fp8"}}, "config.json: quantization_config"),
        ({"rope_scaling": {"type": "linear"}}, "rope_type linear"),
        ({"num_hidden_layers": 4}, "no tensor model.layers.3"),
        ({"vocab_size": 97}, "embed_tokens.weight is"),
    ],
)
def test_an_unsupported_or_mismatched_target_is_refused_by_name(changes, complaint, tmp_path):
    write_random_target(tmp_path, SIZES, seed=0)
    config = checkpoint.read_json(tmp_path / "config.json")
    config["text_config"] |= changes
    checkpoint.write_json(tmp_path / "config.json", config)
    with pytest.raises(ValueError, match=complaint):
        Target.load(tmp_path, CPU, torch.float32)


@pytest.mark.parametrize("window", [None, 6])
def test_blocks_in_one_pass_equal_blocks_drafted_alone_by_the_reloaded_drafter(window, tmp_path):
    target = random_target()
    drafter = Drafter.untrained(DrafterSizes(heads=4, window=window, full_layers=1).config(target.config), target.ends)
    for weight in drafter.weights.values():
        weight.copy_(weight.bfloat16())
    drafter.save(tmp_path)
    reloaded = Drafter.load(tmp_path, target.ends)
    tokens, anchors = torch.randint(SIZES.vocabulary, (1, 30)), torch.tensor([[20, 3, 22, 20]])
    together = drafter.draft(context_of(drafter, target, tokens), anchors, tokens[:, anchors[0]])
    for number, anchor in enumerate(anchors[0].tolist()):
        context = context_of(reloaded, target, tokens[:, :anchor])
        alone = reloaded.draft(context, torch.tensor([[anchor]]), tokens[:, [anchor]])
        assert_close(together[0, number], alone[0, 0])


def test_a_sliding_layer_sees_exactly_its_window():
    target = random_target()
    drafter = Drafter.untrained(DrafterSizes(layers=1, window=5).config(target.config), target.ends)
    context = torch.randn(1, 12, SIZES.hidden, requires_grad=True)
    drafter.draft(context, torch.tensor([[10]]), torch.tensor([[1]]))[0, 0, 0, 0].backward()
    assert context.grad[0].abs().sum(-1).nonzero().flatten().tolist() == [7, 8, 9]
