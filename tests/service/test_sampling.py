"""Sampling rules through both real services: they do what they say, and speculation does not change them."""

import numpy as np
import pytest
from clients import VerifierClient
from sampling_cases import RULES, TOP_COUNT, Sampler


@pytest.fixture(scope="module")
def verifier(start_shared, demo_pair, device):
    return start_shared("verifier", model=demo_pair.target, device=device)


@pytest.fixture(scope="module")
def sampler(start_shared, demo_pair, verifier, device):
    models = {"model": demo_pair.target, "drafter": demo_pair.drafter}
    return Sampler(start_shared("drafter", **models, verifier=verifier.address, device=device).address)


@pytest.fixture(scope="module")
def plain(sampler):
    """By name, each case decoded plainly and alone."""
    return {name: sampler.sample(0, **rules) for name, rules in RULES.items()}


def logits_before_each_token(verifier, result):
    with VerifierClient(verifier.address) as client:
        sequence = client.hello().prefill(result.prompt_ids, want_logits=True)
        rows = [sequence.logits[-1]]
        for token in result.tokens[:-1]:
            sequence.root = token
            rows.append(client.decode(sequence, 1)[0].logits[0])
    return np.array(rows, np.float64)


def allowed_tokens(logits, prompt, output, rules):
    """Best first."""
    logits = logits.copy()
    for entry in rules.get("logit_bias", ()):
        logits[entry["token_id"]] += entry["bias"]
    seen, penalty = list({*prompt, *output}), rules.get("repetition_penalty", 1)
    logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    counts = np.bincount(np.array(output, int), minlength=len(logits))
    logits -= counts * rules.get("frequency_penalty", 0) + (counts > 0) * rules.get("presence_penalty", 0)
    order = np.argsort(-logits, kind="stable")
    if "temperature" not in rules:
        return order[:1]
    weights = np.exp((logits[order] - logits.max()) / rules["temperature"])
    weights = weights[weights >= rules.get("min_p", 0)][: rules.get("top_k")]
    return order[: np.searchsorted(weights.cumsum(), rules.get("top_p", 1) * weights.sum()) + 1]


@pytest.mark.parametrize("name", RULES)
def test_a_rule_is_obeyed_and_leaves_the_log_probabilities_alone(sampler, verifier, plain, name):
    rules, sample = RULES[name], plain[name]
    result = sample.result
    without = sampler.sample(0, **{key: rules[key] for key in ("temperature", "seed") if key in rules})
    assert result.tokens != without.result.tokens

    logits = logits_before_each_token(verifier, result)
    for index, token in enumerate(result.tokens):
        assert token in allowed_tokens(logits[index], result.prompt_ids, result.tokens[:index], rules)
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    top = np.argsort(-logits, axis=1, kind="stable")[:, :TOP_COUNT]
    assert sample.top_tokens == top.ravel().tolist()
    close = {"rtol": 0, "atol": 1e-4, "equal_nan": False}
    np.testing.assert_allclose(sample.top_logprobs, np.take_along_axis(logprobs, top, 1).ravel(), **close)
    np.testing.assert_allclose(result.logprobs, logprobs[np.arange(len(logits)), result.tokens], **close)


@pytest.mark.parametrize("budget", [3, 15])
def test_speculation_and_company_change_nothing(sampler, plain, budget):
    no_rules = {"temperature": 0.8, "seed": 0, "top_logprobs": 0}
    *drafted, beside = sampler.sample_together(budget, [*RULES.values(), no_rules])
    assert dict(zip(RULES, drafted, strict=True)) == plain
    assert all(max(sample.result.accept_lengths) > 1 for sample in drafted)
    assert beside == sampler.sample(0, **no_rules)
    assert beside.top_tokens == []


def test_frequencies_over_seeds_match_the_exact_distribution(sampler):
    draws, kept, temperature = 300, 4, 2
    cases = [{"seed": seed} for seed in range(draws)]
    rules = {"max_tokens": 1, "temperature": temperature, "top_k": kept, "top_logprobs": kept}
    samples = [
        sample
        for first in range(0, draws, 30)
        for sample in sampler.sample_together(0, cases[first : first + 30], **rules)
    ]
    chances = np.exp(np.array(samples[0].top_logprobs) / temperature)
    chances /= chances.sum()
    tokens = [sample.result.tokens[0] for sample in samples]
    counts = np.array([tokens.count(token) for token in samples[0].top_tokens])
    assert counts.sum() == draws
    assert (np.abs(counts - draws * chances) <= 4 * np.sqrt(draws * chances * (1 - chances))).all()
