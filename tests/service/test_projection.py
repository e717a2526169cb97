"""Features that the verifier has put through the drafter's fc, and the fingerprint by which the two agree on that."""

import hashlib

import numpy as np
import pytest
from clients import DrafterClient, Tree, VerifierClient, assert_same_bits, health
from fake_verifiers import ScriptedVerifier
from programs import run
from waiting import wait_until

from refs.checkpoint import Checkpoint
from refs.random_models import TINY

PROMPT = list(range(40, 110))
TAPS = [0, TINY.layers - 1]


def fingerprint(drafter):
    """The method of docs/api.md."""
    return hashlib.sha256(Checkpoint.read(drafter).tensors["fc.weight"].tobytes()).hexdigest()[:16]


@pytest.fixture(scope="module")
def verifier(start_shared, tiny_pair, device):
    return start_shared("verifier", model=tiny_pair.target, drafter=tiny_pair.drafter, device=device, dtype="f32")


def features_of_a_prompt_and_a_path(client):
    """The path takes a tree's second branch, so its rows are not the step's first."""
    _, *chosen = client.continuation(PROMPT, 3)
    sequence = client.prefill(PROMPT)
    tree = Tree.chain(sequence, [chosen[0] ^ 1])
    tree.add(tree.add(0, chosen[0]), chosen[1])
    (path,) = client.verify([tree])
    assert path.nodes == [0, 2, 3]
    return np.concatenate([sequence.features, path.features])


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("bf16", 1e-2)])
def test_projected_features_are_fc_times_the_taps(start, real_heads_pair, device, dtype, tolerance):
    pair = real_heads_pair
    verifier = start("verifier", model=pair.target, drafter=pair.drafter, device=device, dtype=dtype)
    with VerifierClient(verifier.address) as raw, VerifierClient(verifier.address) as projected:
        raw.hello(TAPS)
        projected.hello(TAPS, projection_fingerprint=fingerprint(pair.drafter))
        assert (raw.welcome.projected, projected.welcome.projected) == (False, True)
        assert projected.welcome.feature_width == projected.welcome.model.hidden_size
        taps, actual = features_of_a_prompt_and_a_path(raw), features_of_a_prompt_and_a_path(projected)
        assert_same_bits(features_of_a_prompt_and_a_path(raw), taps)
    expected = taps @ Checkpoint.read(pair.drafter).weight("fc").T
    bound = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False, strict=True)


@pytest.mark.parametrize(
    ("taps", "named", "reason"),
    [(TAPS, "", "did not ask"), (TAPS, "0" * 16, "not the one"), ([0], None, "another number of taps")],
)
def test_any_other_hello_gets_raw_taps_and_the_log_says_why(verifier, tiny_pair, taps, named, reason):
    held = fingerprint(tiny_pair.drafter)
    with VerifierClient(verifier.address) as client:
        welcome = client.hello(taps, projection_fingerprint=held if named is None else named).welcome
        assert (welcome.projected, welcome.projection_fingerprint) == (False, held)
        assert client.prefill(PROMPT).features.shape == (len(PROMPT), len(taps) * TINY.hidden)
    assert reason in verifier.log.splitlines()[-1]


def test_a_drafter_follows_whatever_each_verifier_holds(start, demo_pair, tmp_path, device):
    """One weight of the other drafter differs, in its last bit."""
    other = Checkpoint.read(demo_pair.drafter)
    other.tensors["fc.weight"] = other.tensors["fc.weight"].copy()
    other.tensors["fc.weight"].view(np.uint8)[1, 8] ^= 1
    other.write_folder(tmp_path)
    settings = {"model": demo_pair.target, "device": device, "dtype": "f32"}
    address, service, results = "127.0.0.1:0", None, []
    for held, drafter_says, verifier_says in [
        (demo_pair.drafter, "projected features", "projected features"),
        (tmp_path, "another drafter's fc", "not the one"),
        ("none", "no drafter's fc", "without --drafter"),
    ]:
        verifier = start("verifier", **settings, drafter=held, listen=address)
        address = verifier.address
        service = service or start(
            "drafter", **settings, drafter=demo_pair.drafter, verifier=address, no_request_log=True
        )
        results.append(DrafterClient(service.address).generate("def mean(values):", max_tokens=32, budget=7))
        assert drafter_says in service.log.splitlines()[-1]
        assert verifier_says in verifier.log.splitlines()[-1]
        verifier.stop()
        wait_until(lambda service=service: health(service.address) == "NOT_SERVING")
    assert results[0] == results[1] == results[2]
    assert results[0].accept_lengths == results[1].accept_lengths == results[2].accept_lengths
    assert max(results[0].accept_lengths) > 1


def test_a_drafter_refuses_features_projected_by_other_weights(tiny_pair):
    with ScriptedVerifier(projected=True, projection_fingerprint="0" * 16, feature_width=TINY.hidden) as verifier:
        models = ["--model", tiny_pair.target, "--drafter", tiny_pair.drafter, "--device=cpu", "--cache-tokens=64"]
        ended = run("treespec-drafter", *models, "--verifier", verifier.address, "--listen=127.0.0.1:0")
    assert ended.returncode == 1 and "another fc" in ended.stderr
