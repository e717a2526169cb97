"""Generate, through both real services: the result is that of plain decoding, however it was drafted or batched."""

import pytest
from clients import DrafterClient, Result, VerifierClient
from waiting import wait_until

PROMPT = "def mean(values):\n    "


# The demo pair is trained, so its drafts are accepted. On a GPU it runs the tuned kernels, in bf16.
@pytest.fixture(scope="module")
def verifier(start_shared, demo_pair, device):
    return start_shared("verifier", model=demo_pair.target, device=device)


@pytest.fixture(scope="module")
def drafter(start_shared, demo_pair, verifier, device):
    models = {"model": demo_pair.target, "drafter": demo_pair.drafter}
    return DrafterClient(start_shared("drafter", **models, verifier=verifier.address, device=device).address)


@pytest.fixture
def observer(verifier):
    with VerifierClient(verifier.address) as client:
        yield client.hello()


def test_text_streams_a_round_at_a_time(drafter, observer):
    result = drafter.generate(PROMPT, max_tokens=24, ignore_end_tokens=True)
    assert [len(message.token_ids) for message in result.messages] == [1, *result.accept_lengths]
    assert sum(bool(message.text) for message in result.messages) > 1
    assert result.tokens == observer.continuation(result.prompt_ids, 24)
    assert not result.stopped
    assert result.messages[-1].finish.prefill_seconds > 0
    assert result.messages[-1].finish.decode_seconds > 0
    assert drafter.generate(result.prompt_ids, max_tokens=24, ignore_end_tokens=True) == result


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.8, "seed": 0}], ids=["greedy", "seeded"])
def test_speculation_changes_nothing(drafter, sampling):
    fields = {"max_tokens": 24, "ignore_end_tokens": True, **sampling}
    plain = drafter.generate(PROMPT, budget=0, **fields)
    assert plain.accept_lengths == [1] * 23
    for budget in 1, 7, 31:
        drafted = drafter.generate(PROMPT, budget=budget, **fields)
        assert drafted == plain
    assert max(drafted.accept_lengths) > 1


def test_the_seed_decides_what_is_sampled(drafter):
    def sample(seed):
        return tuple(drafter.generate(PROMPT, max_tokens=12, temperature=1.0, seed=seed, ignore_end_tokens=True).tokens)

    assert len({sample(seed) for seed in (0, 0, 1, 1, 2**63, 2**63)}) == 3


def test_concurrent_requests_equal_lone_ones(drafter, observer):
    requests = [
        {
            "prompt": PROMPT * (1 + i % 4),
            "max_tokens": 10 + i,
            "budget": (0, 3, 15)[i % 3],
            "temperature": i % 2,
            "seed": i,
        }
        for i in range(9)
    ]
    alone = [drafter.generate(**request) for request in requests]
    calls = [drafter.begin(**request) for request in requests]
    assert [Result.join(call) for call in calls] == alone
    wait_until(observer.is_idle)


def test_cancelled_requests_return_all_their_pages(drafter, observer):
    expected = drafter.generate(PROMPT, max_tokens=16)
    survivor = drafter.begin(PROMPT, max_tokens=16)
    for messages_read in [0, 1, 2] * 4:
        call = drafter.begin(PROMPT, max_tokens=4000, ignore_end_tokens=True)
        for _ in range(messages_read):
            next(call)
        call.cancel()
    assert Result.join(survivor) == expected
    wait_until(observer.is_idle)
