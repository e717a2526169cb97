"""Clients and drafters that share a verifier: none stalls, starves or overhears another. On random weights."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
from clients import DrafterClient, Result, Tree, VerifierClient, assert_fails, assert_sequence_error, tree_batch, unpack
from deployment import METRICS, Deployment, cache_states, metric, wait_until_idle
from fake_verifiers import Gate, RecordingProxy, Script, ScriptedVerifier
from grpc import StatusCode
from treespec.v1 import verifier_pb2
from waiting import wait_until

from refs import random_models


@pytest.fixture
def services(start, tiny_pair):
    return Deployment(start, tiny_pair)


def random_prompt(seed, length):
    return random.Random(seed).choices(range(500), k=length)


def test_wide_trees_take_turns_and_a_plain_request_goes_in_every_batch(start, tiny_pair):
    with ScriptedVerifier(max_tree_nodes=1024) as verifier:
        drafter = start("drafter", model=tiny_pair.target, verifier=verifier.address, **METRICS)
        client, gate, batches = DrafterClient(drafter.address), Gate("acceptance"), []

        def record(response):
            gate(response)
            if response.HasField("acceptance"):
                batches.append(unpack(response.acceptance.sequence_ids, "<u8"))

        def begin(budget, max_tokens, tamper=None):
            seed = verifier.add(Script([7, 8, 9], 1, tamper))
            return client.begin([1], seed=seed, budget=budget, max_tokens=max_tokens)

        calls = [begin(0, 60, record)]
        gate.wait_until_reached()
        calls += [begin(1023, 3) for _ in range(16)]
        wait_until(lambda: metric(drafter, "num_requests_running") == 17)
        gate.open()
        assert all(Result.join(call).tokens for call in calls)
        drafter.stop()
    assert len(batches) == len(verifier.batch_sizes) == 59 and max(verifier.batch_sizes) == 2
    turns = [batch[1] for batch in batches if len(batch) == 2]
    assert sorted(turns[:16]) == sorted(turns[16:]) == list(range(2, 18))


def test_a_verifier_shows_that_it_is_alive_within_a_long_step(start, tmp_path):
    random_models.write_target(tmp_path, replace(random_models.QWEN3, layers=4, max_context=2048))
    verifier = start("verifier", model=tmp_path, portable_kernels=True)
    with VerifierClient(verifier.address) as client, VerifierClient(verifier.address) as older:
        older.hello()
        client.send(hello=verifier_pb2.Hello(protocol_version=1, heartbeats=True))
        client.send_prefill([1])
        next(each for each in client.call if each.HasField("prefill"))
        for rounds in range(7):  # The tree doubles until its step is long enough to need a heartbeat.
            sequence = SimpleNamespace(id=1, root=7, rounds=rounds)
            client.send(trees=tree_batch([Tree.chain(sequence, [7] * ((16 << rounds) - 1))]))
            heartbeats = 0
            while (answer := next(client.call)).HasField("working"):
                heartbeats += 1
            if answer.acceptance.step_seconds > 0.7:
                break
        else:
            pytest.skip("this machine is too fast for any step to need a heartbeat")
        assert older.release().open_sequences == 1  # It asked for no heartbeats, and got none.
    assert heartbeats > 0


class SlowVerifier(RecordingProxy):
    """Takes three seconds over each prompt, with or without heartbeats."""

    shows_life = True

    def Verify(self, requests, context):
        for response in super().Verify(requests, context):
            for _ in range(30 * response.HasField("prefill")):
                time.sleep(0.1)
                if self.shows_life:
                    yield verifier_pb2.VerifyResponse(working={})
            yield response


def test_a_slow_verifier_is_taken_for_dead_only_without_heartbeats(services):
    with SlowVerifier(services.verifier().address) as slow:
        drafter = services.drafter(slow.address, verifier_timeout=2, failover_wait=0)
        assert drafter.client.generate([1], max_tokens=2).messages[-1].finish.failovers == 0
        assert slow.take("hello")[-1].heartbeats
        slow.shows_life = False
        assert_fails(lambda: drafter.client.generate([1]), StatusCode.UNAVAILABLE, "--verifier-timeout")
        drafter.stop()


def test_a_long_prompt_gets_its_turn_beside_another_drafters_short_ones(services):
    verifier = services.verifier(cache_tokens=1024)
    busy, patient = services.drafter(verifier), services.drafter(verifier)
    done = threading.Event()

    def ask_without_pause(seed):
        count = 0
        while not done.is_set():
            count += 1
            assert busy.client.generate([seed, count % 500], max_tokens=20 + seed, budget=0, ignore_end_tokens=True)
        return count

    with ThreadPoolExecutor(6) as pool:
        counts = [pool.submit(ask_without_pause, seed) for seed in range(6)]
        try:
            wait_until(lambda: metric(verifier, "num_requests_running") >= 3)
            assert patient.client.generate(random_prompt(0, 900), max_tokens=2, budget=0).tokens
        finally:
            done.set()
    assert all(count.result() > 0 for count in counts)


@pytest.mark.parametrize("limit", [{"cache_tokens": 256}, {"max_sequences": 1}])
def test_room_goes_to_the_stream_that_keeps_asking_until_it_stops(services, limit):
    verifier = services.verifier(**limit)
    with VerifierClient(verifier.address) as holder, VerifierClient(verifier.address) as waiter:
        held = holder.hello().prefill([1] * 100)

        def refuse(client, prompt):
            assert_sequence_error(client.try_prefill(prompt).error, StatusCode.RESOURCE_EXHAUSTED)

        refuse(waiter.hello(), [2] * 200)
        holder.release(held)
        held = holder.prefill([1] * 100)  # One refusal is no claim.

        def is_passed_over():
            """False only if this machine is so slow that the claim has lapsed."""
            nonlocal held
            refuse(waiter, [2] * 200)
            holder.release(held)
            held = holder.try_prefill([1] * 100)
            return held.error is not None

        wait_until(is_passed_over)
        wait_until(lambda: holder.try_prefill([1] * 100).error is None)


@pytest.mark.parametrize("drafter_kind", ["dflash", "lookup"])
def test_salts_part_both_caches_and_the_metrics_show_what_clients_get(services, drafter_kind):
    verifier = services.verifier(cache_tokens=4096)
    drafter = services.drafter(verifier, **({"drafter": "lookup"} if drafter_kind == "lookup" else {}))
    prompt, results = random_prompt(0, 200), []

    def hits(salt):
        before = metric(drafter, "draft_cache_hits_total")
        results.append(drafter.client.generate(prompt, max_tokens=4, budget=3, cache_salt=salt))
        wait_until_idle(drafter, verifier)
        return results[-1].messages[-1].finish.cached_tokens, metric(drafter, "draft_cache_hits_total") - before

    warm = (192, 192 if drafter_kind == "dflash" else 0)
    assert [hits(salt) for salt in ["a", "b", "", "a\0"]] == [(0, 0)] * 4
    assert [hits(salt) for salt in ["a", "b", ""]] == [warm] * 3
    assert all(result == results[0] for result in results)
    assert metric(drafter, "prefix_cache_queries_total") == 7 * 200
    assert metric(drafter, "prefix_cache_hits_total") == metric(verifier, "prefix_cache_hits_total") == 3 * 192
    assert cache_states(drafter) == cache_states(verifier) == {"free": 4096 - 4 * 192, "owned": 0, "cached": 4 * 192}
