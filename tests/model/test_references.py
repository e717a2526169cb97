"""Holds the NumPy references to values that other software computed, and the random models to being useful."""

import itertools
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from refs import arrays, kernels
from refs.checkpoint import Checkpoint, read_safetensors
from refs.dflash import Drafter
from refs.layers import Rope, log_softmax
from refs.random_models import (
    REAL_HEADS,
    SPECIAL_TOKENS,
    TINY,
    DrafterSpec,
    random_drafter,
    random_target,
    write_target,
)
from refs.target import Target


def shared_folder(name):
    root = os.environ.get("TREESPEC_SHARED_DIR")
    if not root or not (Path(root) / name).is_dir():
        pytest.skip(f"TREESPEC_SHARED_DIR has no {name}")
    return Path(root) / name


@pytest.fixture(scope="module")
def conformance_pair():
    folder = shared_folder("conformance")
    target = Target(Checkpoint.read(folder / "kimi-small"))
    drafter = Drafter(Checkpoint.read(folder / "kimi-small-dflash"), target)
    return target, drafter, json.loads((folder / "expected.json").read_text())


def test_first_round_tensors_match(conformance_pair):
    target, drafter, cases = conformance_pair
    expected = read_safetensors(shared_folder("conformance") / "first_round.safetensors")
    prefill = target.forward(cases[0]["prompt_ids"])
    taps = prefill.features(drafter.taps)
    context = drafter.context(taps)
    draft_logits = drafter.draft(context, cases[0]["token_ids"][0])
    actual = {"target_logits": prefill.logits, "taps": taps, "context": context, "draft_logits": draft_logits}
    for name, tensor in expected.items():
        np.testing.assert_allclose(actual[name], tensor, atol=1e-4, rtol=1e-4, equal_nan=False, err_msg=name)


def test_cached_greedy_decoding_gives_the_expected_tokens(conformance_pair):
    target, _, cases = conformance_pair
    assert target.generate(cases[0]["prompt_ids"], 64) == cases[0]["token_ids"]


def rounds(drafter, context, text, position, budget):
    """Each round's tree and accepted length, for as long as `text` says what the target would choose."""
    while position + drafter.config["block_size"] < len(text):
        candidates = kernels.top_k(drafter.draft(context[:position], text[position]), budget)
        tree = kernels.build_tree(text[position], *candidates, budget)
        steps = kernels.ancestry(tree.parents).sum(-1)
        length = len(kernels.accept(tree, [text[position + step] for step in steps]))
        yield tree, length
        position += length


def test_tokens_first_trees_and_accepted_lengths_match(conformance_pair):
    target, drafter, cases = conformance_pair
    for case in cases:
        text, start = case["prompt_ids"] + case["token_ids"], len(case["prompt_ids"])
        whole = target.forward(text)
        assert whole.logits[start - 1 : -1].argmax(-1).tolist() == case["token_ids"]
        context = drafter.context(whole.features(drafter.taps))
        for budget, first in case["first_tree"].items():
            trees, lengths = zip(*rounds(drafter, context, text, start, int(budget)), strict=True)
            assert (trees[0].tokens[1:], trees[0].parents) == (first["node_token_ids"], first["parents"])
            assert list(lengths) == case["accept_lengths"][budget][: len(lengths)]


@pytest.mark.parametrize(
    ("name", "scale", "frequencies"),
    [
        ("moonshotai--Kimi-K2.5", 0.14467963, [0.7131111, 4.465849e-3, 4.382206e-7]),
        ("moonshotai--Kimi-K2-Instruct", 0.13086080, [0.7131111, 8.794287e-3, 8.764413e-7]),
        ("deepseek-ai--DeepSeek-V3", 0.13523378, [0.7498942, 1.244796e-2, 3.333804e-6]),
    ],
)
def test_yarn_of_published_configs(name, scale, frequencies):
    config = json.loads((shared_folder("facts/configs") / f"{name}_config.json").read_text())
    target = Target(Checkpoint(config, {}))
    assert (target.attention_scale, target.rope.amplitude) == pytest.approx((scale, 1))
    assert target.rope.frequencies[[1, 14, 31]] == pytest.approx(frequencies, rel=1e-6)


@pytest.mark.parametrize(("interleaved", "expected"), [(True, [-2, 1, 3, 4]), (False, [-3, 2, 1, 4])])
def test_a_quarter_turn_moves_the_first_pair(interleaved, expected):
    rope = Rope(np.array([np.pi / 2, 0]), interleaved)
    assert rope.rotate(np.array([[[1.0, 2, 3, 4]]]), np.array([1])).ravel() == pytest.approx(expected)


def test_int4_is_offset_by_eight_with_the_first_column_lowest():
    words = np.array([[0x76543210, 0x88888888, 0xFEDCBA98, 0x88888888]], np.uint32).view(np.int32)
    values = arrays.dequantize_int4(words, np.array([[0.5]], np.float32))
    assert (2 * values[0]).tolist() == [*range(-8, 0), *[0] * 8, *range(8), *[0] * 8]


def test_bf16_rounds_ties_to_even_and_keeps_nan():
    rounded = arrays.round_to_bf16(np.array([1 + 2**-8, 1 + 3 * 2**-8, -np.inf, np.nan]))
    np.testing.assert_array_equal(rounded, [1, 1 + 2**-6, -np.inf, np.nan])


def test_the_builder_finds_the_likeliest_paths():
    tokens, logprobs = kernels.top_k(np.random.default_rng(0).normal(0, 2, (4, 50)), 5)
    every_path = [sum(path) for depth in range(4) for path in itertools.product(*logprobs[: depth + 1].tolist())]
    tree = kernels.build_tree(7, tokens, logprobs, 100)
    assert tree.scores[1:] == pytest.approx(sorted(every_path, reverse=True)[:100])


def test_the_builder_breaks_ties_by_rank_with_a_prefix_first():
    tree = kernels.build_tree(9, np.array([[1, 2], [3, 4]]), np.zeros((2, 2), np.float32), 10)
    assert (tree.tokens, tree.parents) == ([9, 1, 3, 4, 2, 3, 4], [-1, 0, 1, 1, 0, 4, 4])


def test_a_tree_node_attends_as_the_end_of_its_own_chain():
    random = np.random.default_rng(0)
    queries, keys = random.normal(size=(5, 4, 6)), random.normal(size=(8, 2, 6))
    in_tree = kernels.tree_attention(queries, keys, keys[..., :4], [-1, 0, 0, 1, 2], 0.5, window=4)
    seen = keys[[2, 3, 5, 7]]
    alone = kernels.tree_attention(queries[4:], seen, seen[..., :4], [-1], 0.5)
    np.testing.assert_allclose(in_tree[4], alone[0], equal_nan=False)


@pytest.mark.parametrize("causal", [None, False])
def test_a_sliding_drafter_reads_only_its_window(causal):
    checkpoint = random_drafter(TINY, DrafterSpec(layers=1, window=10, causal=causal))
    drafter = Drafter(checkpoint, Target(random_target(TINY)))
    context = np.random.default_rng(0).standard_normal((20, TINY.hidden), np.float32)

    def matters(row):
        changed = context.copy()
        changed[row] *= -1
        return not np.array_equal(drafter.draft(changed, 5), drafter.draft(context, 5))

    # The first draft is made at position 21, and so sees back to 12.
    assert (matters(11), matters(12)) == (False, True)


@pytest.mark.parametrize("spec", [TINY, REAL_HEADS, replace(TINY, dtype="f16", int4=False, nested=False)])
def test_random_targets_survive_the_disk_and_write_varied_text(spec, tmp_path):
    prompt = [5, 6, 7]
    written = Target(write_target(tmp_path, spec, shards=3))
    tokens = Target(Checkpoint.read(tmp_path)).generate(prompt, 48)
    logits = written.forward(prompt + tokens).logits[len(prompt) - 1 : -1]
    assert logits.argmax(-1).tolist() == tokens
    assert len(set(tokens)) > 24
    assert max(tokens) < spec.vocabulary - SPECIAL_TOKENS
    assert np.exp(log_softmax(logits).max(-1)).mean() > 0.1
