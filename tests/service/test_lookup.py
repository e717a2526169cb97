"""The lookup drafter, which is the default: plain decoding's answers, in fewer rounds where the text repeats."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import SMALL_WINDOW, DrafterClient, Result
from deployment import Deployment, demo_prompts, metric, wait_until_idle
from programs import Pair

# A model that may choose only two tokens repeats itself, however it samples.
TWO_TOKENS = {"logit_bias": [{"token_id": token, "bias": 100} for token in (7, 8)]}
REPEATING = {"ignore_end_tokens": True, "temperature": 1.0, "seed": 3, "rules": TWO_TOKENS | {"top_logprobs": 20}}


def finish(result):
    return result.messages[-1].finish


def accepted_length(result):
    return sum(result.accept_lengths) / len(result.accept_lengths)


@pytest.fixture(scope="module")
def demo(start_shared, demo_pair, device):
    services = Deployment(start_shared, Pair(demo_pair.target, None), device)
    verifier = services.verifier(drafter="lookup")
    return services.drafter(verifier), services.drafter(verifier, drafter="none")


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.7, "seed": 5}], ids=["greedy", "sampled"])
def test_every_budget_gives_plain_decodings_answer(demo, demo_pair, sampling):
    lookup, plain = demo
    prompt = demo_prompts(demo_pair)[0][:80] * 3
    fields = {"max_tokens": 32, "ignore_end_tokens": True, **sampling}
    expected = plain.client.generate(prompt, budget=8, **fields)
    assert set(expected.accept_lengths) == {1}
    for budget in None, 0, 1, 12:
        result = lookup.client.generate(prompt, budget=budget, **fields)
        assert result == expected
        if budget is not None:
            assert (accepted_length(result) > 1) == (budget > 0)


def test_a_path_may_be_as_long_as_the_budget(demo):
    lookup, plain = demo
    fields = {"max_tokens": 150, "rules": {"logit_bias": [{"token_id": 7, "bias": 100}]}}
    result = lookup.client.generate([7] * 100, budget=70, **fields)
    assert result == plain.client.generate([7] * 100, **fields)
    assert (result.accept_lengths, finish(result).draft_nodes) == ([71, 71, 7], 146)


def test_the_automatic_budget_drafts_and_never_sleeps(start, tiny_pair):
    services = Deployment(start, Pair(tiny_pair.target, None))
    drafter = services.drafter(services.verifier())
    # With no times yet, the first round sends all that it may.
    first = drafter.client.generate([7] * 64, max_tokens=8, rules={"logit_bias": [{"token_id": 7, "bias": 100}]})
    assert first.accept_lengths[0] > 1
    # Nothing repeats in this one, so drafts do not pay.
    fresh = drafter.client.generate([1], max_tokens=100, ignore_end_tokens=True, rules={"repetition_penalty": 100})
    assert len(fresh.accept_lengths) > 50
    assert not any(value for series, value in drafter.metrics().items() if "fallbacks" in series)


def test_drafting_survives_preemption_and_failover(start, tiny_pair):
    services = Deployment(start, Pair(tiny_pair.target, None))
    verifier = services.verifier(cache_tokens=768)
    drafter = services.drafter(verifier)
    fields = REPEATING | {"max_tokens": 700}
    expected = drafter.client.generate([1], budget=0, **fields)

    def assert_drafts_to_the_end(result):
        assert result == expected
        assert max(result.accept_lengths[-20:]) > 1

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(Result.join, [drafter.client.begin([1], budget=6, **fields) for _ in range(3)]))
    assert metric(drafter, "num_preemptions_total") > 0
    for result in results:
        assert_drafts_to_the_end(result)
    wait_until_idle(verifier)

    # It cannot end before its client reads.
    held = DrafterClient(drafter.address, SMALL_WINDOW).begin([1], budget=6, **fields)
    first = next(held)
    verifier.kill()
    assert services.verifier(listen=verifier.address).address
    result = Result.join([first, *held])
    assert finish(result).failovers == 1
    assert_drafts_to_the_end(result)
