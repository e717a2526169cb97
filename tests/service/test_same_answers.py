"""Load, cache hits and preemption change neither the text nor what is accepted. On the trained demo pair."""

import pytest
from clients import Result
from deployment import Deployment, cache_states, demo_prompts, metric, wait_until_idle
from fake_verifiers import RecordingProxy, trees_of
from waiting import wait_until

PAGE = 64
SAMPLINGS = pytest.mark.parametrize("sampling", [{}, {"temperature": 0.8, "seed": 5}], ids=["greedy", "seeded"])


def finish(result):
    return result.messages[-1].finish


@pytest.fixture(scope="module")
def services(start_shared, demo_pair, device):
    return Deployment(start_shared, demo_pair, device)


@pytest.fixture(scope="module")
def verifier(services):
    return services.verifier(prefill_chunk=48)


@pytest.fixture(scope="module")
def drafter(services, verifier):
    return services.drafter(verifier)


@pytest.fixture(scope="module")
def prompts(demo_pair, drafter):
    """Token ids: ten of 20 tokens, and last a text of several pages."""
    texts = demo_prompts(demo_pair)
    ids = [drafter.client.generate(text, max_tokens=1, budget=0).prompt_ids for text in texts]
    return [*(each[-20:] for each in ids), [token for each in ids for token in each] * 2]


def unseen(prompts, mark, length=150):
    """A prompt that shares no page with that of another mark."""
    prompt = [100 + mark, *prompts[-1][: length - 1]]
    assert len(prompt) == length
    return prompt


@SAMPLINGS
def test_plain_chain_and_tree_agree_alone_among_others_and_from_the_cache(drafter, verifier, prompts, sampling):
    prompt, fields = unseen(prompts, len(sampling)), {"max_tokens": 24, **sampling}
    cold = drafter.client.generate(prompt, budget=0, **fields)
    assert finish(cold).cached_tokens == 0
    for budget in 1, 15, None, 0:
        assert drafter.client.generate(prompt, budget=budget, **fields) == cold

    shared_steps = metric(verifier, "step_sequences_count") - metric(verifier, 'step_sequences_bucket{le="5"}')
    others = [drafter.client.begin(other, max_tokens=40, budget=i % 3) for i, other in enumerate(prompts[:8])]
    calls = [drafter.client.begin(prompt, budget=budget, **fields) for budget in (0, 1, 15, None)]
    results = [Result.join(call) for call in calls]
    assert results == [cold] * 4
    assert [finish(result).cached_tokens for result in results] == [2 * PAGE] * 4
    assert all(Result.join(call).tokens for call in others)
    assert metric(verifier, "step_sequences_count") - metric(verifier, 'step_sequences_bucket{le="5"}') > shared_steps
    wait_until_idle(drafter, verifier)


@SAMPLINGS
def test_acceptance_is_the_same_after_a_hit_and_with_a_new_drafter(services, drafter, verifier, prompts, sampling):
    prompt, fields = unseen(prompts, 10 + len(sampling)), {"max_tokens": 40, "budget": 7, **sampling}
    cold = drafter.client.generate(prompt, **fields)
    computed = metric(verifier, "prompt_tokens_total")
    warm = drafter.client.generate(prompt, **fields)
    assert metric(verifier, "prompt_tokens_total") - computed == len(prompt) - 2 * PAGE
    restarted = services.drafter(verifier)
    anew = restarted.client.generate(prompt, **fields)
    restarted.stop()

    assert max(cold.accept_lengths) > 2
    assert cold == warm == anew
    assert cold.accept_lengths == warm.accept_lengths == anew.accept_lengths
    # The new drafter needs every position's features, which the verifier's cache does not hold.
    assert [finish(result).cached_tokens for result in (cold, warm, anew)] == [0, 2 * PAGE, 0]


def test_a_second_turn_finds_the_first_turns_output_cached(drafter, prompts):
    prompt = unseen(prompts, 20, 100)
    first = drafter.client.generate(prompt, max_tokens=60, budget=7, ignore_end_tokens=True)
    second = drafter.client.generate([*prompt, *first.tokens, *prompts[0]], max_tokens=4, budget=7)
    assert finish(second).cached_tokens == 2 * PAGE


def test_the_prefix_cache_can_be_turned_off(services, prompts):
    verifier = services.verifier(no_prefix_cache=True)
    drafter = services.drafter(verifier, no_prefix_cache=True)
    results = [drafter.client.generate(unseen(prompts, 0), max_tokens=3, budget=budget) for budget in (3, 3, 0)]
    assert [finish(result).cached_tokens for result in results] == [0, 0, 0]
    wait_until_idle(drafter, verifier)
    assert cache_states(drafter)["cached"] == cache_states(verifier)["cached"] == 0
    drafter.stop()
    verifier.stop()


@pytest.mark.parametrize("short", ["verifier", "drafter"])
def test_a_pool_for_two_and_a_half_requests_serves_ten_with_the_same_acceptance(services, drafter, prompts, short):
    """Each grows from one page to two, so that admitted requests have to give way."""
    jobs = [(prompt, {"temperature": 0.7 * (i % 2), "seed": i}) for i, prompt in enumerate(prompts[:10])]
    fields = {"max_tokens": 92, "budget": 3, "ignore_end_tokens": True}
    roomy = [drafter.client.begin(prompt, **sampling, **fields) for prompt, sampling in jobs]
    roomy = [Result.join(call) for call in roomy]

    verifier = services.verifier(cache_tokens=5 * PAGE if short == "verifier" else 4096)
    cramped = services.drafter(verifier, cache_tokens=5 * PAGE if short == "drafter" else 4096)
    calls = [cramped.client.begin(prompt, **sampling, **fields) for prompt, sampling in jobs]
    results = [Result.join(call) for call in calls]
    assert results == roomy
    assert [result.accept_lengths for result in results] == [result.accept_lengths for result in roomy]
    assert sum(finish(result).preemptions for result in results) == metric(cramped, "num_preemptions_total") > 0
    wait_until_idle(cramped, verifier)
    cramped.stop()
    verifier.stop()


def test_batches_overlap_and_drafters_share_steps_with_the_same_answers(services, drafter, verifier, prompts):
    fields = {"max_tokens": 24, "budget": 3}
    expected = [Result.join(call) for call in [drafter.client.begin(prompt, **fields) for prompt in prompts[:9]]]
    drafters = [services.drafter(verifier, overlap="on") for _ in range(3)]
    calls = [drafters[i % 3].client.begin(prompt, **fields) for i, prompt in enumerate(prompts[:9])]
    results = [Result.join(call) for call in calls]
    assert results == expected
    assert [result.accept_lengths for result in results] == [result.accept_lengths for result in expected]
    assert sum(metric(each, "overlapped_rounds_total") for each in drafters) > 0
    assert metric(verifier, "step_streams_count") > metric(verifier, 'step_streams_bucket{le="1"}')
    for each in drafters:
        each.stop()


class ScriptedCosts(RecordingProxy):
    """Reports that 32 rows cost no more than one, and that beyond them every row costs in full. The times are so long
    that the drafter's own cannot matter, so its choices do not depend on this machine's speed."""

    def Verify(self, requests, context):
        for response in super().Verify(requests, context):
            if response.HasField("acceptance"):
                seconds = 10 * max(1, response.acceptance.step_rows / 32)
                response.acceptance.device_seconds = response.acceptance.step_seconds = seconds
            yield response


def test_as_load_swings_speculation_stops_and_comes_back(services, verifier, prompts):
    fields = {"max_tokens": 12, "ignore_end_tokens": True, "temperature": 1.0}
    with ScriptedCosts(verifier.address) as proxy:
        drafter = services.drafter(proxy.address)
        lone = drafter.client.generate(prompts[0], max_tokens=48, budget=0)
        crowd = [drafter.client.generate(prompt[-4:], budget=0, **fields) for prompt in prompts[:4]]
        nodes = {"lone": [], "crowd": []}
        for _ in range(3):
            proxy.take("trees")
            calls = [drafter.client.begin(prompts[i % 4][-4:], **fields) for i in range(64)]
            assert [Result.join(call) for call in calls] == crowd * 16
            batches = [trees_of(batch) for batch in proxy.take("trees")]
            nodes["crowd"] += [len(tokens) - 1 for trees in batches if len(trees) >= 32 for _, tokens, _ in trees]

            result = drafter.client.generate(prompts[0], max_tokens=48)
            assert result == lone
            nodes["lone"].append(finish(result).draft_nodes / len(result.accept_lengths))
            assert len(result.accept_lengths) < 0.7 * len(lone.accept_lengths)
        assert min(nodes["lone"]) > 6
        assert sum(nodes["crowd"]) < 0.5 * len(nodes["crowd"])
        assert metric(drafter, 'spec_decode_fallbacks_total{reason="no_gain"}') > 0
        drafter.stop()


def test_a_request_that_slept_under_load_is_woken_when_it_is_alone(services, verifier, prompts):
    fields = {"max_tokens": 220, "ignore_end_tokens": True}
    with ScriptedCosts(verifier.address) as proxy:
        drafter = services.drafter(proxy.address)
        plain = drafter.client.generate(prompts[2], budget=0, **fields)
        unsure = {"temperature": 1.0, "max_tokens": 2000, "ignore_end_tokens": True}
        crowd = [drafter.client.begin([i], seed=i, **unsure) for i in range(47)]
        wait_until(lambda: metric(drafter, "num_requests_running") == 47)
        call = drafter.client.begin(prompts[2], **fields)
        wait_until(lambda: any(batch.drop_features for batch in proxy.take("trees")))
        for other in crowd:
            other.cancel()
        result = Result.join(call)
        assert result == plain
        assert metric(drafter, "spec_decode_wakings_total") > 0
        assert sum(result.accept_lengths[-10:]) > 15
        wait_until_idle(drafter, verifier)
        drafter.stop()


def test_the_metrics_agree_with_what_the_client_was_told(services, verifier, prompts):
    drafter = services.drafter(verifier)
    result = drafter.client.generate(prompts[1], max_tokens=30, budget=7, ignore_end_tokens=True)
    wait_until_idle(drafter)
    rounds = result.accept_lengths
    expected = {
        'request_success_total{finished_reason="length"}': 1,
        "prompt_tokens_total": 20,
        "generation_tokens_total": 30,
        "time_to_first_token_seconds_count": 1,
        "e2e_request_latency_seconds_count": 1,
        "inter_token_latency_seconds_count": len(rounds),
        "spec_decode_num_drafts_total": len(rounds),
        "spec_decode_num_draft_tokens_total": finish(result).draft_nodes,
        "tree_nodes_sum": 8 * len(rounds),
    }
    assert {name: metric(drafter, name) for name in expected} == expected
    by_depth = [metric(drafter, f'spec_decode_num_accepted_tokens_per_pos_total{{position="{i}"}}') for i in range(16)]
    assert sum(by_depth) == metric(drafter, "spec_decode_num_accepted_tokens_total")
    for depth, count in enumerate(by_depth):  # the limit may have cut the last round short
        assert count - sum(length > depth + 1 for length in rounds) in (0, 1)
    drafter.stop()
