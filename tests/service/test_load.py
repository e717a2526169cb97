"""Cancellation, deadlines, limits and NaN under load: nothing leaks, and other requests go on. On random weights."""

import random
import time

import numpy as np
import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, Tree, VerifierClient, assert_fails, assert_sequence_error, pack
from deployment import RUNNING, WAITING, Deployment, cache_states, metric, wait_until_idle
from fake_verifiers import RecordingProxy, trees_of
from grpc import StatusCode
from programs import Pair
from treespec.v1 import verifier_pb2
from waiting import wait_until

from refs.arrays import to_bf16
from refs.random_models import TINY, DrafterSpec, random_target, write_drafter

ENDLESS = {"max_tokens": 8000, "ignore_end_tokens": True}
PLACES = 25  # sequences on the verifier
POISON = 700  # a token whose embedding is NaN


def random_prompt(seed, length):
    return random.Random(seed).choices(range(500), k=length)


@pytest.fixture(scope="module")
def services(start_shared, tiny_pair, device):
    return Deployment(start_shared, tiny_pair, device)


@pytest.fixture(scope="module")
def verifier(services):
    return services.verifier(max_sequences=PLACES, prefill_chunk=8, cache_tokens=32768)


@pytest.fixture(scope="module")
def drafter(services, verifier):
    return services.drafter(verifier, cache_tokens=32768)


@pytest.fixture
def unharmed(drafter, verifier):
    """After the test both services hold nothing, and answer as before."""
    before = drafter.client.generate([1, 2, 3], max_tokens=8, budget=3)
    yield
    wait_until_idle(drafter, verifier)
    assert drafter.client.generate([1, 2, 3], max_tokens=8, budget=3) == before
    assert "error" not in drafter.log + verifier.log


def cancel_all(drafter, calls):
    name = 'request_failure_total{reason="cancelled"}'
    before = metric(drafter, name)
    for call in calls:
        assert call.cancel()
    wait_until(lambda: metric(drafter, name) == before + len(calls))


def test_cancelling_200_queued_requests(drafter, unharmed):
    running = [drafter.client.begin([seed], budget=0, **ENDLESS) for seed in range(PLACES)]
    wait_until(lambda: drafter.metrics()[RUNNING] == PLACES)
    queued = [drafter.client.begin(random_prompt(seed, 70)) for seed in range(200)]
    wait_until(lambda: drafter.metrics()[WAITING] == 200)
    cancel_all(drafter, queued)
    cancel_all(drafter, running)


def test_cancelling_250_requests_in_prefill(drafter, verifier, unharmed):
    for wave in range(10):
        calls = [drafter.client.begin(random_prompt(f"{wave} {i}", 250), **ENDLESS) for i in range(PLACES)]
        wait_until(lambda: drafter.metrics()[RUNNING] == PLACES)
        cancel_all(drafter, calls)
        wait_until_idle(drafter, verifier)
    assert metric(verifier, "sequence_errors_total") > 100  # the prompts that were cut short


def test_cancelling_500_requests_while_they_are_drafted_and_verified(drafter, unharmed):
    for wave in range(20):
        calls = [drafter.client.begin([wave, i], budget=[3, None, 7][i % 3], **ENDLESS) for i in range(PLACES)]
        for call in calls:
            next(call)
        for call in calls:
            time.sleep(random.random() * 4e-4)  # to fall at every point of a round
            assert call.cancel()


def test_cancelling_50_requests_whose_clients_do_not_read(drafter, verifier, unharmed):
    def has_stalled():
        before = metric(drafter, "generation_tokens_total")
        drafter.client.generate([1], max_tokens=5)  # others go on meanwhile
        return metric(drafter, "generation_tokens_total") == before + 5

    deaf = DrafterClient(drafter.address, SMALL_WINDOW)
    for count in 20, 20, 10:
        calls = [deaf.begin([i], rules={"top_logprobs": 20}, budget=i % 2, **ENDLESS) for i in range(count)]
        wait_until(lambda count=count: drafter.metrics()[RUNNING] == count)
        wait_until(has_stalled)
        wait_until(lambda count=count: verifier.metrics()[RUNNING] == count)
        assert cache_states(drafter)["owned"] > 0
        assert cache_states(verifier)["owned"] > 0
        cancel_all(drafter, calls)


def test_a_deadline_ends_a_request_and_frees_it(drafter, unharmed):
    deaf = DrafterClient(drafter.address, SMALL_WINDOW)
    call = deaf.begin([1], timeout=0.2, **ENDLESS)
    assert call.code() == StatusCode.DEADLINE_EXCEEDED


def test_a_long_prompt_holds_up_no_other_request(drafter, verifier, unharmed):
    long = drafter.client.begin(random_prompt(0, 8000), max_tokens=1)
    wait_until(lambda: metric(verifier, "num_requests_prefilling") == 1)
    assert len(drafter.client.generate([1, 2, 3], max_tokens=4).tokens) == 4
    assert metric(verifier, "num_requests_prefilling") == 1
    long.cancel()


def test_an_interleaving_stream_cannot_use_a_sequence_before_its_prompt_ends(verifier, unharmed):
    with VerifierClient(verifier.address) as client:
        client.send(hello=verifier_pb2.Hello(protocol_version=1, interleave=True))
        client.welcome = client.receive("welcome")
        ready = client.prefill([1, 2, 3])
        client.send_prefill(random_prompt(1, 8000), sequence_id=99)
        early = Tree.chain(ready)
        trees = {"sequence_ids": np.uint64(99).tobytes(), "rounds": bytes(4), "offsets": np.int32([0, 1]).tobytes()}
        client.send(trees=trees | {"tokens": np.int32(early.tokens).tobytes(), "parents": np.int32(-1).tobytes()})
        client.send(release={"sequence_ids": [99]})
        answers = []
        while not answers or not answers[-1].HasField("released"):
            answers.append(next(client.call))
        (acceptance,) = [answer.acceptance for answer in answers if answer.HasField("acceptance")]
        assert_sequence_error(acceptance.errors[0], StatusCode.FAILED_PRECONDITION, "prompt has not ended")
        assert_sequence_error(answers[-2].prefill.error, StatusCode.CANCELLED, "released")
        assert answers[-1].released.open_sequences == 1
        assert client.verify([early])[0].error is None


def test_prompts_stay_out_of_the_logs(drafter, verifier):
    secret = "a7f3-confidential"
    drafter.client.generate(secret, max_tokens=4, stop=[secret])
    assert_fails(lambda: drafter.client.generate(secret, temperature=-1), StatusCode.INVALID_ARGUMENT)
    assert secret not in drafter.log + verifier.log + str(drafter.metrics()) + str(verifier.metrics())


def test_a_request_that_outgrows_the_drafters_context_goes_on_plainly(services, verifier, tmp_path):
    write_drafter(tmp_path, TINY, DrafterSpec(max_context=40))
    drafter = services.drafter(verifier, drafter=tmp_path)
    fields = {"max_tokens": 60, "ignore_end_tokens": True}
    result = drafter.client.generate([1] * 10, budget=3, **fields)
    assert result == drafter.client.generate([1] * 10, budget=0, **fields)
    assert 0 < result.messages[-1].finish.draft_nodes <= 3 * 30
    assert metric(drafter, 'spec_decode_fallbacks_total{reason="context"}') == 1
    wait_until_idle(drafter)
    drafter.stop()


def test_auto_goes_plainly_rather_than_wait_for_the_drafters_cache(services, verifier):
    drafter = services.drafter(verifier, cache_tokens=1024)
    deaf = DrafterClient(drafter.address, SMALL_WINDOW)
    holder = deaf.begin(random_prompt(2, 300), rules={"top_logprobs": 20}, budget=1, **ENDLESS)
    wait_until(lambda: drafter.metrics()[RUNNING] == 1)
    assert drafter.client.generate(random_prompt(3, 800), max_tokens=3).messages[-1].finish.draft_nodes == 0
    assert metric(drafter, 'spec_decode_fallbacks_total{reason="draft_cache"}') == 1
    holder.cancel()
    drafter.stop()


def test_a_request_that_can_never_fit_is_refused_while_others_wait(services):
    verifier = services.verifier(cache_tokens=320)
    drafter = services.drafter(verifier)
    calls = [drafter.client.begin([i] * 30, max_tokens=90, ignore_end_tokens=True) for i in range(10)]
    assert_fails(lambda: drafter.client.generate([1], max_tokens=320), StatusCode.RESOURCE_EXHAUSTED, 321, 320)
    results = [Result.join(call) for call in calls]
    alone = [drafter.client.generate([i] * 30, max_tokens=90, ignore_end_tokens=True, budget=0) for i in range(10)]
    assert results == alone
    wait_until_idle(drafter, verifier)
    drafter.stop()
    verifier.stop()


class PoisoningProxy(RecordingProxy):
    """Puts the poison in the last node of every tree that has drafts, where it is rejected."""

    def _record(self, requests):
        for request in super()._record(requests):
            if request.HasField("trees"):
                trees = [
                    tokens if len(tokens) == 1 else [*tokens[:-1], POISON] for _, tokens, _ in trees_of(request.trees)
                ]
                request.trees.tokens = pack([token for tokens in trees for token in tokens])
            yield request


def test_nan_fails_its_own_request_and_changes_no_other(start, tiny_pair, tmp_path, device):
    target = random_target(TINY)
    target.tensors["language_model.model.embed_tokens.weight"][POISON] = to_bf16(np.full(TINY.hidden, np.nan))
    target.write_folder(tmp_path)
    services = Deployment(start, Pair(tmp_path, tiny_pair.drafter), device)
    verifier = services.verifier(cache_tokens=448)
    with PoisoningProxy(verifier.address) as proxy:
        drafter = services.drafter(proxy.address, cache_tokens=2048)

        def begin_healthy(budget):
            return [drafter.client.begin(random_prompt(i, 60), max_tokens=8, budget=budget) for i in range(4)]

        clean = [Result.join(call) for call in begin_healthy(0)]
        calls = begin_healthy(3)
        in_prompt = drafter.client.begin([POISON] * 100)
        in_output = drafter.client.begin([1], rules={"logit_bias": [{"token_id": POISON, "bias": 100}]}, budget=3)
        for poisoned in in_prompt, in_output:
            assert_fails(lambda poisoned=poisoned: list(poisoned), StatusCode.INTERNAL, "NaN")
        assert [Result.join(call) for call in calls] == clean

        # This leaves NaN in every page.
        assert_fails(lambda: drafter.client.generate([POISON] * 440, max_tokens=2), StatusCode.INTERNAL, "NaN")
        proxy.take("trees")
        assert [Result.join(call) for call in begin_healthy(7)] == clean
        assert any(POISON in tokens for batch in proxy.take("trees") for _, tokens, _ in trees_of(batch))
        wait_until_idle(drafter, verifier)
        drafter.stop()
