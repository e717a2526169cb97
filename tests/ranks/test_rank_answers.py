"""Several ranks give the answers of one, and keep the exactness rule."""

import dataclasses
import json
import os

import numpy as np
import pytest
from clients import DrafterClient, Tree, VerifierClient, assert_same_bits
from teams import PROMPT, continuation

from refs import random_models
from refs.arrays import to_float32
from refs.checkpoint import Checkpoint

TAPS = (0, 2)
ANY_SIZE = [("grpc.max_receive_message_length", -1)]


def assert_close(actual, expected):
    assert expected.size > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), equal_nan=False)


def assert_conforms(drafter, case, budget):
    result = drafter.generate(case["prompt"], max_tokens=len(case["token_ids"]), budget=budget)
    assert result.tokens == case["token_ids"]
    # The reference runs past the token limit, where the service cuts the last round short.
    *whole, last = result.accept_lengths
    reference = case["accept_lengths"][str(budget)]
    assert whole == reference[: len(whole)]
    assert last <= reference[len(whole)]


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_conformance_tokens_and_accepted_lengths(team, start, conformance, conformance_pair, device, ranks):
    cases, budgets = json.loads((conformance / "expected.json").read_text()), (7, 31)
    # With 3 ranks the verifier also applies the drafter's fc.
    projection = {"drafter": conformance_pair.drafter} if ranks == 3 else {}
    if device == "cuda":
        # Ranks that share a GPU are very slow, so take the prompts with the fewest rounds.
        cases, budgets = sorted(cases, key=lambda case: len(case["accept_lengths"]["7"]))[: 1 if ranks == 7 else 2], [7]
    assert cases
    verifier = team(ranks, model=conformance_pair.target, device=device, **projection)
    models = {"model": conformance_pair.target, "drafter": conformance_pair.drafter}
    drafter = start("drafter", **models, verifier=verifier.address, device=device, dtype="f32", cache_tokens=1024)
    for case in cases:
        for budget in budgets:
            assert_conforms(DrafterClient(drafter.address), case, budget)


def branching_tree(sequence):
    """Gives the tree and the nodes of two of its paths. It is wide enough that its sums move between the ranks in
    another way than a plain step's do."""
    tree = Tree.chain(sequence)
    first, *_, last = [tree.add(0, token) for token in range(30, 47)]
    return tree, [tree.nodes_to(tree.add(first, 7)), tree.nodes_to(tree.add(last, 8))]


def assert_tree_logits_equal_plain_ones(client):
    tree, paths = branching_tree(client.prefill(PROMPT))
    (answer,) = client.verify([tree], want_logits=True)
    sequences = [client.prefill(PROMPT) for _ in paths]
    for depth, nodes in enumerate(zip(*paths, strict=True)):
        steps = [Tree(sequence, [tree.tokens[node]], [-1]) for sequence, node in zip(sequences, nodes, strict=True)]
        batches = [[step] for step in steps] if depth == 0 else [steps]
        plain = [path.logits for batch in batches for path in client.verify(batch, want_logits=True)]
        assert_same_bits(answer.logits[list(nodes)], np.concatenate(plain))
    assert not np.array_equal(*answer.logits[[path[-1] for path in paths]])


@pytest.mark.parametrize("ranks", [3, 7])
def test_tree_logits_equal_plain_ones_in_bfloat(team, real_heads_pair, device, ranks):
    wide = os.environ.get("TREESPEC_WIDE_MODEL") if device == "cuda" else None
    verifier = team(ranks, model=wide or real_heads_pair.target, device=device, dtype="bf16")
    with VerifierClient(verifier.address, ANY_SIZE) as client:
        client.hello([0])
        assert device == "cpu" or client.welcome.kernels == "tuned"
        assert_tree_logits_equal_plain_ones(client)


def answers(verifier):
    """The logits and features of a prompt that takes several steps and pages, and of a tree."""
    with VerifierClient(verifier.address) as client:
        sequence = client.hello(TAPS).prefill(PROMPT * 25, want_logits=True)
        (path,) = client.verify([branching_tree(sequence)[0]], want_logits=True)
        assert_tree_logits_equal_plain_ones(client)
    return sequence.logits, sequence.features, path.logits, path.features


@pytest.mark.parametrize(("ranks", "heads"), [(2, 4), (5, 4), (16, 4), (16, 20)])
def test_logits_features_and_samples_are_those_of_one_rank(team, tmp_path, ranks, heads):
    random_models.write_target(tmp_path, dataclasses.replace(random_models.TINY, heads=heads))
    one, several = (team(count, model=tmp_path, prefill_chunk=100) for count in (1, ranks))
    for actual, expected in zip(answers(several), answers(one), strict=True):
        assert_close(actual, expected)
    samples = [continuation(several, temperature=1.5, seed=seed) for seed in (0, 2**63 + 1)]
    assert samples == [continuation(one, temperature=1.5, seed=seed) for seed in (0, 2**63 + 1)]
    assert samples[0] != samples[1]


@pytest.mark.parametrize("ranks", [1, 3, 7])
def test_projected_features_are_the_taps_times_fc(team, tiny_pair, ranks):
    verifier = team(ranks, drafter=tiny_pair.drafter)
    fc = to_float32(Checkpoint.read(tiny_pair.drafter).tensors["fc.weight"])
    with VerifierClient(verifier.address) as raw, VerifierClient(verifier.address) as projected:
        raw.hello(TAPS)
        projected.hello(TAPS, projection_fingerprint=raw.welcome.projection_fingerprint)
        assert (raw.welcome.projected, projected.welcome.projected) == (False, True)
        features = []
        for client in raw, projected:
            drafts = client.continuation(PROMPT, 4)[1:]
            sequence = client.prefill(PROMPT)
            (path,) = client.verify([Tree.chain(sequence, drafts)])
            features.append(np.concatenate([sequence.features, path.features]))
    assert len(features[0]) == len(PROMPT) + 4
    assert_close(features[1], features[0] @ fc.T)
