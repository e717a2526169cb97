"""What the verifier does with bad requests, and at its limits: one sequence gets a clear error and the others go on."""

import dataclasses

import numpy as np
import pytest
from clients import Tree, VerifierClient, assert_fails, assert_sequence_error, connect, pack, tree_batch
from grpc import StatusCode
from waiting import wait_until

from refs.arrays import to_bf16
from refs.random_models import TINY, random_target

INVALID = StatusCode.INVALID_ARGUMENT
OUT_OF_PLACE = StatusCode.FAILED_PRECONDITION
EXHAUSTED = StatusCode.RESOURCE_EXHAUSTED

PROMPT = [5, 6, 7]
CACHE_TOKENS = 2048
MAX_SEQUENCES = 5
POISON = 700  # a token whose embedding is NaN


@pytest.fixture(scope="module")
def verifier(start_shared, tmp_path_factory, device):
    target = random_target(TINY)
    target.tensors["language_model.model.embed_tokens.weight"][POISON] = to_bf16(np.full(TINY.hidden, np.nan))
    folder = tmp_path_factory.mktemp("poisoned")
    target.write_folder(folder)
    limits = {"cache_tokens": CACHE_TOKENS, "max_sequences": MAX_SEQUENCES, "max_message_mib": 4}
    return start_shared("verifier", model=folder, device=device, **limits)


@pytest.fixture
def ungreeted(verifier):
    with VerifierClient(verifier.address) as opened:
        yield opened


@pytest.fixture
def client(verifier):
    with VerifierClient(verifier.address) as opened:
        wait_until(opened.hello([1]).is_idle)
        yield opened


@pytest.fixture
def answer(client):
    return client.continuation(PROMPT, 5)


@pytest.fixture
def trees(client, answer):
    """Three sequences, each with a tree of two nodes that would be accepted whole."""
    return [Tree.chain(client.prefill(PROMPT), answer[1:2]) for _ in range(3)]


def assert_only_these_failed(client, trees, paths, answer, failed, code, *words):
    """The other trees were accepted, and the failed sequences are as they were."""
    for index, (tree, path) in enumerate(zip(trees, paths, strict=True)):
        if index in failed:
            assert_sequence_error(path.error, code, *words)
            (path,) = client.verify([Tree.chain(tree.sequence, answer[1:2])])
        assert path.tokens == answer[1:3]
        assert client.decode(tree.sequence, 1)[0].tokens == answer[3:4]


@pytest.mark.parametrize(
    ("tokens", "parents", "words"),
    [
        pytest.param([1, 2, 3], [-1, 2, 1], ["node 1", "earlier"], id="cycle"),
        pytest.param([1, 2], [-1, 1], ["node 1", "earlier"], id="own parent"),
        pytest.param([1, 2, 3], [-1, 2, 0], ["node 1", "earlier"], id="forward parent"),
        pytest.param([1, 2], [-1, -1], ["node 1", "-1"], id="second root"),
        pytest.param([1, 2], [0, 0], ["root"], id="root with a parent"),
        pytest.param([1, 9, 3, 9], [-1, 0, 0, 0], ["siblings", 9], id="repeated siblings"),
        pytest.param([1, TINY.vocabulary], [-1, 0], [TINY.vocabulary, "vocabulary"], id="id too high"),
        pytest.param([-1], [-1], ["-1", "vocabulary"], id="negative id"),
        pytest.param([1] * 1025, list(range(-1, 1024)), [1025, 1024], id="too many nodes"),
        pytest.param([], [], ["no root"], id="no nodes"),
    ],
)
def test_a_malformed_tree_fails_alone(client, trees, answer, tokens, parents, words):
    trees[1] = Tree(trees[1].sequence, tokens, parents)
    assert_only_these_failed(client, trees, client.verify(trees), answer, {1}, INVALID, *words)


@pytest.mark.parametrize("tensor", ["rounds", "offsets", "tokens", "parents"])
@pytest.mark.parametrize(("kept", "failed"), [(-1, {2}), (-4, {2}), (0, {0, 1, 2})])
def test_a_short_tensor_fails_the_trees_that_it_does_not_reach(client, trees, answer, tensor, kept, failed):
    batch = tree_batch(trees)
    setattr(batch, tensor, getattr(batch, tensor)[:kept])
    assert_only_these_failed(client, trees, client.verify(trees, batch=batch), answer, failed, INVALID, tensor)


@pytest.mark.parametrize(
    ("tensor", "failed"), [("sequence_ids", {0, 1, 2}), ("rounds", {0, 1, 2}), ("offsets", {0, 1, 2}), ("tokens", {2})]
)
def test_a_long_tensor_is_refused(client, trees, answer, tensor, failed):
    batch = tree_batch(trees)
    setattr(batch, tensor, getattr(batch, tensor) + bytes(4))
    assert_only_these_failed(client, trees, client.verify(trees, batch=batch), answer, failed, INVALID, tensor)


@pytest.mark.parametrize("wrong_round", [0, 2, 2**32 - 1], ids=["repeated", "early", "far off"])
def test_a_tree_for_another_round_fails_alone(client, trees, answer, wrong_round):
    sequence, other = trees[0].sequence, trees[1]
    client.decode(sequence, 1)
    stale = Tree.chain(dataclasses.replace(sequence, rounds=wrong_round))
    refused, accepted = client.verify([stale, other])
    assert_sequence_error(refused.error, OUT_OF_PLACE, f"round {wrong_round}", "round 1")
    assert accepted.tokens == answer[1:3]
    assert client.decode(sequence, 1)[0].tokens == answer[2:3]


def test_two_trees_for_one_sequence_both_fail(client, trees, answer):
    trees[2] = trees[0]
    first, between, second = client.verify(trees)
    assert_sequence_error(second.error, INVALID, "2 trees")
    assert_only_these_failed(client, trees[:2], [first, between], answer, {0}, INVALID, "2 trees")


def test_a_stream_cannot_reach_the_sequences_of_another(client, ungreeted, trees, answer):
    stranger = ungreeted.hello()
    assert_sequence_error(stranger.verify(trees[:1])[0].error, StatusCode.NOT_FOUND, trees[0].sequence.id)
    assert stranger.release(trees[0].sequence).open_sequences == 3
    assert [path.tokens for path in client.verify(trees)] == [answer[1:3]] * 3


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tokens": b""}, ["empty"]),
        ({"tokens": bytes(7)}, ["7 bytes"]),
        ({"tokens": pack([1, TINY.vocabulary])}, [TINY.vocabulary, "index 1"]),
        ({"tokens": pack([1] * (CACHE_TOKENS + 1))}, [CACHE_TOKENS + 1, CACHE_TOKENS]),
        ({"temperature": -0.5}, ["temperature"]),
        ({"temperature": float("nan")}, ["temperature"]),
        ({"features_from": 4}, ["features_from"]),
        ({"reserve_tokens": 2**32 - 1}, ["reserve_tokens", CACHE_TOKENS]),
    ],
)
def test_a_bad_prefill_opens_nothing(client, answer, fields, words):
    assert_sequence_error(client.try_prefill(PROMPT, **fields).error, INVALID, *words)
    assert client.is_idle()
    assert client.continuation(PROMPT, 5) == answer


def test_an_id_in_use_is_refused_and_keeps_its_sequence(client, trees, answer):
    assert_sequence_error(client.try_prefill([1], sequence_id=trees[0].sequence.id).error, OUT_OF_PLACE, "already open")
    assert client.verify(trees[:1])[0].tokens == answer[1:3]


def test_sequences_beyond_the_limit_wait_for_a_release(client):
    sequences = [client.prefill(PROMPT) for _ in range(MAX_SEQUENCES)]
    assert_sequence_error(client.try_prefill(PROMPT).error, EXHAUSTED, MAX_SEQUENCES)
    client.release(sequences[2])
    assert client.prefill(PROMPT).root == sequences[0].root


def test_a_full_cache_fails_only_the_tree_that_needs_more(client, answer):
    reserved = client.prefill(PROMPT, reserve_tokens=CACHE_TOKENS - 64)
    unreserved = client.prefill(PROMPT)
    assert_sequence_error(client.try_prefill(PROMPT).error, EXHAUSTED, "cache")
    drafts = [answer[1], *[answer[2] ^ 1] * 70]
    trees = [Tree.chain(unreserved, drafts), Tree.chain(reserved, drafts)]
    assert_only_these_failed(client, trees, client.verify(trees), answer, {0}, EXHAUSTED, "cache")


def test_a_tree_past_the_end_of_the_context_is_refused(client):
    sequence = client.prefill([1] * (CACHE_TOKENS - 2), skip_features=True)
    assert_sequence_error(client.verify([Tree.chain(sequence, [1, 2])])[0].error, INVALID, "context", CACHE_TOKENS)
    assert client.verify([Tree.chain(sequence, [1])])[0].error is None


def test_a_batch_whose_answer_would_be_too_large_commits_nothing(client, trees, answer):
    large = [Tree.chain(tree.sequence, [1] * 500) for tree in trees]
    paths = client.verify(large, want_logits=True)
    assert_only_these_failed(client, large, paths, answer, {0, 1, 2}, EXHAUSTED, "max_message_bytes", 4 << 20)


def test_nan_closes_its_own_sequence_and_no_other(client, trees, answer):
    assert_sequence_error(client.try_prefill([1, POISON, 2]).error, StatusCode.INTERNAL, "NaN")
    trees[0].add(0, POISON)  # a rejected node, which the accepted ones do not see
    trees[1].tokens[0] = POISON
    first, poisoned, last = client.verify(trees, want_logits=True)
    assert_sequence_error(poisoned.error, StatusCode.INTERNAL, "NaN")
    assert client.release().open_sequences == 2
    assert_only_these_failed(client, trees[::2], [first, last], answer, set(), None)
    assert client.continuation(PROMPT, 5) == answer  # on pages that still hold NaN


@pytest.mark.parametrize(
    ("hello", "code", "words"),
    [
        ({"protocol_version": 2}, OUT_OF_PLACE, ["version 2", "speaks 1"]),
        ({"vocab_size": 1000}, OUT_OF_PLACE, ["vocab_size 1000", TINY.vocabulary]),
        ({"hidden_size": 96}, OUT_OF_PLACE, ["hidden_size 96", TINY.hidden]),
        ({"num_layers": 61}, OUT_OF_PLACE, ["num_layers 61", f"has {TINY.layers}"]),
        ({"fingerprint": "0123"}, OUT_OF_PLACE, ["fingerprint 0123"]),
        ({"fingerprint": "x" + "한" * 99}, OUT_OF_PLACE, ["fingerprint x한"]),
        ({"taps": [0, 7]}, INVALID, ["layer 7", f"{TINY.layers} layers"]),
        ({"taps": [1, 1]}, INVALID, ["twice"]),
        ({"taps": range(17)}, INVALID, [17, 16]),
    ],
)
def test_a_hello_for_another_model_is_refused_with_both_values(ungreeted, hello, code, words):
    assert_fails(lambda: ungreeted.hello(**hello), code, *words)


def test_a_stream_must_open_with_hello(ungreeted):
    assert_fails(ungreeted.release, OUT_OF_PLACE, "Hello")


@pytest.mark.parametrize(
    ("request_fields", "code", "words"),
    [
        ({"hello": {"protocol_version": 1}}, OUT_OF_PLACE, ["Hello"]),
        ({}, INVALID, ["empty"]),
        ({"trees": {"sequence_ids": bytes(3)}}, INVALID, ["no sequence"]),
        ({"trees": {"sequence_ids": bytes(8 * 4097)}}, INVALID, [4097, 4096]),
    ],
)
def test_a_message_with_no_answer_ends_only_its_own_stream(
    client, ungreeted, trees, answer, request_fields, code, words
):
    ungreeted.hello().prefill(PROMPT)
    ungreeted.send(**request_fields)
    assert_fails(lambda: next(ungreeted.call), code, *words)
    assert client.release().open_sequences == len(trees)
    assert client.verify(trees[:1])[0].tokens == answer[1:3]


def test_an_empty_batch_gets_an_empty_acceptance(client):
    assert client.verify([]) == []


@pytest.mark.parametrize(
    ("method", "message", "code", "word"),
    [
        pytest.param("Verify", b"\x0a\x7f\x08", INVALID, "cannot be parsed", id="cut short"),
        pytest.param("Verify", bytes(5 << 20), EXHAUSTED, 4 << 20, id="too large"),
        pytest.param("Other", b"", StatusCode.UNIMPLEMENTED, "Verify", id="unknown method"),
    ],
)
def test_what_is_no_request_is_refused(verifier, method, message, code, word):
    with connect(verifier.address) as channel:
        call = channel.stream_stream(f"/treespec.v1.Verifier/{method}")(iter([message]))
        assert_fails(lambda: next(call), code, word)


@pytest.mark.parametrize("ending", ["finished", "cancelled", "disconnected"])
def test_the_end_of_a_stream_frees_its_sequences(client, ungreeted, ending):
    ungreeted.hello().prefill(PROMPT, reserve_tokens=500)
    ungreeted.send_prefill([1] * 300)
    assert not client.is_idle()
    {"finished": ungreeted.end_output, "cancelled": ungreeted.call.cancel, "disconnected": ungreeted.__exit__}[ending]()
    wait_until(client.is_idle)
