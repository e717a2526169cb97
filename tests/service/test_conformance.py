"""The trained conformance pair, in float32 through both services, against the published implementations' values."""

import json

import numpy as np
import pytest
from clients import DrafterClient, VerifierClient
from fake_verifiers import RecordingProxy, trees_of

from refs.checkpoint import read_safetensors


@pytest.fixture(scope="module")
def expected(conformance):
    cases = json.loads((conformance / "expected.json").read_text())
    assert cases
    return cases


@pytest.fixture(scope="module")
def verifier(start_shared, conformance_pair, device):
    models = {"model": conformance_pair.target, "drafter": conformance_pair.drafter}
    return start_shared("verifier", **models, device=device, dtype="f32")


@pytest.fixture(scope="module")
def features(request):
    return getattr(request, "param", "projected features")


@pytest.fixture(scope="module")
def proxy(verifier, features):
    with RecordingProxy(verifier.address, allow_projection=features == "projected features") as recording:
        yield recording


@pytest.fixture(scope="module")
def drafter(start_shared, conformance_pair, proxy, features, device):
    models = {"model": conformance_pair.target, "drafter": conformance_pair.drafter}
    service = start_shared("drafter", **models, verifier=proxy.address, device=device, dtype="f32")
    assert service.address and f"sends {features}" in service.log
    yield DrafterClient(service.address)
    service.stop()


def generate(drafter, case, budget):
    result = drafter.generate(case["prompt"], max_tokens=len(case["token_ids"]), budget=budget)
    assert result.prompt_ids == case["prompt_ids"]
    assert result.tokens == case["token_ids"]
    assert result.text == case["text"]
    return result


def test_plain_decoding_gives_the_reference_tokens(drafter, proxy, expected):
    proxy.take("trees")
    for case in expected:
        generate(drafter, case, budget=0)
    assert {len(tokens) for batch in proxy.take("trees") for _, tokens, _ in trees_of(batch)} == {1}


@pytest.mark.parametrize(
    ("budget", "features"),
    [(7, "projected features"), (31, "projected features"), (7, "raw taps")],
    indirect=["features"],
)
def test_trees_and_accepted_lengths_are_the_reference_ones(drafter, proxy, expected, budget):
    for case in expected:
        proxy.take("trees")
        result = generate(drafter, case, budget)
        trees = [tree for batch in proxy.take("trees") for tree in trees_of(batch)]
        first = case["first_tree"][str(budget)]
        assert trees[0][1:] == ([case["token_ids"][0], *first["node_token_ids"]], first["parents"])
        assert {len(tokens) for _, tokens, _ in trees} == {budget + 1}

        # The reference runs past the token limit, where the service cuts the last round short.
        *whole, last = result.accept_lengths
        reference = case["accept_lengths"][str(budget)]
        assert whole == reference[: len(whole)]
        assert last <= reference[len(whole)]


def test_first_round_logits_and_taps_are_the_reference_ones(verifier, conformance, conformance_pair, expected):
    tensors = read_safetensors(conformance / "first_round.safetensors")
    config = json.loads((conformance_pair.drafter / "config.json").read_text())
    with VerifierClient(verifier.address) as client:
        client.hello(config["dflash_config"]["target_layer_ids"])
        sequence = client.prefill(expected[0]["prompt_ids"], want_logits=True)
    for actual, name in (sequence.logits, "target_logits"), (sequence.features, "taps"):
        tolerance = 2e-5 * np.abs(tensors[name]).max()
        np.testing.assert_allclose(actual, tensors[name], rtol=0, atol=tolerance, equal_nan=False, strict=True)


def test_awkward_prompts_get_the_reference_ids(drafter, conformance):
    cases = [case for case in json.loads((conformance / "tokens.json").read_text()) if case["ids"]]
    assert len(cases) > 100
    for case in cases:
        assert drafter.generate(case["text"], max_tokens=1, budget=0).prompt_ids == case["ids"]
