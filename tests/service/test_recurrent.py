"""A target with recurrent layers through the services, when its states run short and when ranks share them."""

import numpy as np
import pytest
from clients import Result, VerifierClient
from deployment import Deployment, metric, wait_until_idle
from programs import Pair

from refs.checkpoint import Checkpoint
from refs.random_models import TINY_QWEN3_5, write_target
from refs.target import Target

FEW_TOKENS = {"logit_bias": [{"token_id": token, "bias": 100} for token in (7, 10)], "top_logprobs": 20}
FIELDS = {"ignore_end_tokens": True, "temperature": 1.0, "seed": 3, "max_tokens": 16, "rules": FEW_TOKENS}
SYSTEM = list(range(20, 160))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid")
    write_target(folder, TINY_QWEN3_5)
    return Pair(folder, "mtp")


def cached_tokens(result):
    return result.messages[-1].finish.cached_tokens


@pytest.mark.parametrize("cache_dtype", ["auto", "fp8"])
def test_nine_requests_on_four_states_give_their_lone_answers(start, pair, device, cache_dtype):
    services = Deployment(start, pair, device, cache_dtype=cache_dtype)
    verifier = services.verifier(cache_states=4, prefill_chunk=50)
    drafter = services.drafter(verifier)
    prompts = [SYSTEM + [200 + index // 2] * (13 * index) for index in range(9)]
    alone = [drafter.client.generate(prompt, budget=0, cache_salt=f"{len(prompt)}", **FIELDS) for prompt in prompts]
    calls = [drafter.client.begin(prompt, budget=3 * index, **FIELDS) for index, prompt in enumerate(prompts)]
    together = [Result.join(call) for call in calls]
    assert together == alone
    assert max(max(result.accept_lengths) for result in together) > 2
    assert metric(drafter, 'spec_decode_fallbacks_total{reason="error"}') == 0
    wait_until_idle(verifier, drafter)


def test_prompts_resume_after_earlier_prompts_and_where_two_have_parted(start, pair, device):
    services = Deployment(start, pair, device)
    client = services.drafter(services.verifier(), drafter="lookup").client
    first, second, third = (SYSTEM + [question] * 70 for question in (300, 301, 302))
    next_turn = first + [7] * 100
    prompts = [first, first, next_turn, next_turn, second, third]
    results = [client.generate(prompt, **FIELDS) for prompt in prompts]
    assert [cached_tokens(result) for result in results] == [0, 192, 192, 256, 0, 128]
    for index, prompt in enumerate(prompts):
        assert results[index] == client.generate(prompt, budget=0, cache_salt=f"{index}", **FIELDS)


def test_three_ranks_resume_and_replay_their_shares(start, pair):
    services = Deployment(start, pair)
    client = services.drafter(services.verifier(ranks=3)).client
    cold, warm = (client.generate(SYSTEM, budget=budget, **FIELDS) for budget in (0, 12))
    cached = client.generate(SYSTEM, budget=12, **FIELDS)
    assert cold == warm == cached and cached_tokens(cached) == 128 and max(cached.accept_lengths) > 2
    greedy = client.generate(SYSTEM, budget=12, max_tokens=8, ignore_end_tokens=True)
    assert list(greedy.tokens) == Target(Checkpoint.read(pair.target)).generate(SYSTEM, 8)


def test_an_fp8_cache_has_another_digest_since_it_gives_other_logits(start, pair, device):
    def meet(cache_dtype):
        with VerifierClient(
            start("verifier", model=pair.target, device=device, cache_dtype=cache_dtype).address
        ) as client:
            return client.hello().welcome.weights_digest, client.prefill(SYSTEM, want_logits=True).logits

    (digest, logits), (fp8_digest, fp8_logits) = meet("auto"), meet("fp8")
    assert digest != fp8_digest
    assert 0 < np.linalg.norm(fp8_logits - logits) < 0.15 * np.linalg.norm(logits)
