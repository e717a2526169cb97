"""Several verifiers: placement, names, failures and draining. Whatever happens to them, the text is the same."""

import ctypes.util
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, VerifierClient, assert_fails, assert_sequence_error, health
from deployment import RUNNING, Deployment, metric, wait_until_idle
from grpc import StatusCode
from waiting import wait_until

PROMPT = [1, 2, 3]
LONG = {"max_tokens": 700, "ignore_end_tokens": True, "budget": 0, "rules": {"top_logprobs": 20}}


@pytest.fixture
def services(start, tiny_pair):
    return Deployment(start, tiny_pair)


class Held:
    """A request that has begun and cannot end before `finish`, as its client does not read."""

    def __init__(self, drafter, prompt=PROMPT):
        self._client = DrafterClient(drafter.address, SMALL_WINDOW)
        self.call = self._client.begin(prompt, **LONG)
        self._first = next(self.call)

    def finish(self):
        return Result.join([self._first, *self.call])


def test_requests_go_where_load_is_least_or_their_prefix_is(services):
    verifiers = [services.verifier() for _ in range(3)]
    drafter = services.drafter(*verifiers)
    held = [Held(drafter, [i]) for i in range(6)]
    assert [verifier.metrics()[RUNNING] for verifier in verifiers] == [2, 2, 2]
    for request in held:
        request.call.cancel()
    wait_until_idle(*verifiers)

    prompts = [random.Random(seed).choices(range(500), k=330) for seed in range(4)]
    for cached in 0, 320, 320:
        for prompt in prompts:
            assert drafter.client.generate(prompt, max_tokens=2).messages[-1].finish.cached_tokens == cached


@pytest.mark.parametrize("short", ["places", "verifier's cache", "drafter's cache"])
def test_a_client_that_does_not_read_gives_way_to_a_queued_request(services, short):
    limit = {"places": {"max_sequences": 1}, "verifier's cache": {"cache_tokens": 1024}}.get(short, {})
    drafter = services.drafter(services.verifier(**limit), cache_tokens=1024)
    prompt, fields = [5] * 200, LONG | {"budget": 1}
    expected = drafter.client.generate(prompt, **fields)
    call = DrafterClient(drafter.address, SMALL_WINDOW).begin(prompt, **fields)
    first = next(call)
    assert drafter.client.generate([6] * 900, max_tokens=2, budget=1).tokens
    result = Result.join([first, *call])
    assert (result, result.messages[-1].finish.preemptions) == (expected, 1)


def test_a_drafter_avoids_the_verifier_that_another_has_loaded(services):
    busy, idle = services.verifier(), services.verifier()
    first = services.drafter(busy)
    held = [Held(first, [i]) for i in range(4)]
    second = services.drafter(busy, idle)
    second.client.generate(PROMPT, max_tokens=20)  # by its end, both have told their load
    wait_until_idle(idle)
    held += [Held(second, [i]) for i in range(4)]
    assert [verifier.metrics()[RUNNING] for verifier in (busy, idle)] == [4, 4]


def test_one_verifier_under_two_names_counts_once(services, start):
    verifier = services.verifier()
    port = verifier.address.rpartition(":")[2]
    drafter = services.drafter(f"{verifier.address}, localhost:{port},[::ffff:127.0.0.1]:{port}")
    wait_until(lambda: metric(verifier, "num_streams") >= 2)
    assert drafter.client.generate(PROMPT, max_tokens=2).tokens
    assert metric(drafter, "num_verifiers") == 1


def test_verifiers_come_and_go_with_their_name(services, tmp_path):
    wrapper = ctypes.util.find_library("nss_wrapper")
    if wrapper is None:
        pytest.skip("nss_wrapper is not installed")
    first = services.verifier(listen="127.0.0.2:0")
    port = first.address.rpartition(":")[2]
    second = services.verifier(listen=f"127.0.0.3:{port}")
    hosts = tmp_path / "hosts"

    def publish(*addresses):
        """nss_wrapper reads the file again once its time has changed."""
        (tmp_path / "next").write_text("".join(f"{address} verifiers.test\n" for address in addresses))
        os.utime(tmp_path / "next", (0, hosts.stat().st_mtime + 1 if hosts.exists() else 1))
        (tmp_path / "next").replace(hosts)

    publish("127.0.0.2")
    env = {"LD_PRELOAD": wrapper, "NSS_WRAPPER_HOSTS": str(hosts), "NSS_WRAPPER_DISABLE_DEEPBIND": "1"}
    env["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    drafter = services.drafter(f"verifiers.test:{port}", env=env, resolve_interval=1)
    expected = drafter.client.generate(PROMPT, **LONG)
    held = Held(drafter)
    assert second.address
    publish("127.0.0.2", "127.0.0.3")
    wait_until(lambda: metric(drafter, "num_verifiers") == 2)
    publish("127.0.0.3")
    wait_until(lambda: metric(drafter, "num_verifiers") == 1)

    # The one that has left the name finishes what it has, and is then let go.
    result = held.finish()
    assert (result, result.messages[-1].finish.failovers) == (expected, 0)
    wait_until(lambda: metric(first, "num_streams") == 0)
    assert drafter.client.generate(PROMPT, max_tokens=5).tokens == expected.tokens[:5]


def test_a_request_waits_for_its_only_verifier_to_come_back(start, tiny_pair, device):
    services = Deployment(start, tiny_pair, device)
    verifier = services.verifier()
    drafter = services.drafter(verifier)
    expected = drafter.client.generate(PROMPT, **LONG)
    held = Held(drafter)
    verifier.kill()
    wait_until(lambda: health(drafter.address) == "NOT_SERVING")
    arriving = drafter.client.begin(PROMPT, max_tokens=5)
    assert services.verifier(listen=verifier.address).address
    result = held.finish()
    assert (result, result.messages[-1].finish.failovers) == (expected, 1)
    assert Result.join(arriving).tokens == expected.tokens[:5]


def test_the_wait_for_another_verifier_is_bounded_and_names_the_cause(services):
    verifier = services.verifier()
    drafter = services.drafter(verifier, failover_wait=1)
    held = Held(drafter)
    verifier.kill()
    arriving = drafter.client.begin(PROMPT)
    assert_fails(held.finish, StatusCode.UNAVAILABLE, "lost the verifier", verifier.address, "--failover-wait")
    assert_fails(lambda: list(arriving), StatusCode.UNAVAILABLE, verifier.address)


def test_a_request_does_not_move_to_a_verifier_with_other_arithmetic(services):
    verifier = services.verifier()
    other = services.verifier(dtype="bf16")
    address = other.address
    other.kill()
    drafter = services.drafter(f"{verifier.address},{address}", failover_wait=0)
    held = Held(drafter)
    assert services.verifier(dtype="bf16", listen=address).address
    wait_until(lambda: metric(drafter, "num_verifiers") == 2)
    verifier.kill()
    assert_fails(held.finish, StatusCode.UNAVAILABLE, "f32", "bf16", "could change")
    assert drafter.client.generate(PROMPT, max_tokens=2).tokens


def test_a_draining_drafter_finishes_what_it_has_and_takes_no_more(services):
    drafter = services.drafter(services.verifier(), drain_seconds=100)
    expected = drafter.client.generate(PROMPT, **LONG)
    held = Held(drafter)
    drafter.process.send_signal(signal.SIGTERM)
    wait_until(lambda: health(drafter.address) == "NOT_SERVING")
    assert_fails(lambda: drafter.client.generate(PROMPT), StatusCode.UNAVAILABLE, "shutting down")
    assert held.finish() == expected
    assert drafter.process.wait(60) == 0


def test_a_draining_verifier_finishes_what_it_has_and_new_requests_go_elsewhere(services):
    verifiers = [services.verifier(drain_seconds=100) for _ in range(2)]
    drafter = services.drafter(*verifiers)
    held = Held(drafter)
    leaving, staying = sorted(verifiers, key=lambda verifier: -verifier.metrics()[RUNNING])
    with VerifierClient(leaving.address) as client:
        client.hello()
        leaving.process.send_signal(signal.SIGTERM)
        wait_until(lambda: health(leaving.address) == "NOT_SERVING")
        assert_sequence_error(client.try_prefill(PROMPT).error, StatusCode.UNAVAILABLE, "shutting down")
        assert client.release().draining
    others = [Held(drafter) for _ in range(3)]
    assert staying.metrics()[RUNNING] == 3
    results = [request.finish() for request in (held, *others)]
    assert results == results[:1] * 4
    assert metric(drafter, "num_failovers_total") == 0
    assert leaving.process.wait(60) == 0


def test_a_request_that_finds_only_a_draining_verifier_is_told_so(services):
    verifier = services.verifier(drain_seconds=100)
    drafter = services.drafter(verifier, failover_wait=0)
    held = Held(drafter)
    verifier.process.send_signal(signal.SIGTERM)
    wait_until(lambda: health(verifier.address) == "NOT_SERVING")
    assert_fails(lambda: drafter.client.generate(PROMPT), StatusCode.UNAVAILABLE, verifier.address, "shutting down")
    held.call.cancel()


@pytest.mark.parametrize("role", ["drafter", "verifier"])
def test_draining_ends_at_its_limit(services, role):
    verifier = services.verifier(drain_seconds=1)
    drafter = services.drafter(verifier, drain_seconds=1, failover_wait=0)
    held = Held(drafter)
    {"drafter": drafter, "verifier": verifier}[role].stop()
    assert_fails(held.finish, StatusCode.UNAVAILABLE)


def job(number):
    """Greedy and seeded, some with penalties' history to rebuild; plain, fixed and automatic."""
    chance = random.Random(number)
    prompt = chance.choices(range(500), k=chance.choice([3, 70, 140]))
    sampling = {"temperature": 0.9, "seed": number} if number % 2 else {}
    rules = {"frequency_penalty": 0.5, "repetition_penalty": 1.2} if number % 4 < 2 else {}
    return prompt, {"max_tokens": 60, "ignore_end_tokens": True, "rules": rules, **sampling}


def test_32_streams_keep_their_text_while_verifiers_are_killed_paused_and_restarted(services):
    verifiers = [services.verifier() for _ in range(3)]
    drafters = [services.drafter(*verifiers, verifier_timeout=1, failover_wait=100) for _ in range(2)]
    jobs = [job(number) for number in range(32)]
    calls = [drafters[0].client.begin(prompt, budget=0, **fields) for prompt, fields in jobs]
    undisturbed = [Result.join(call) for call in calls]
    over = threading.Event()

    def stream(number):
        prompt, fields = jobs[number]
        moves = 0
        while not over.is_set():
            result = drafters[number // 16].client.generate(prompt, budget=[None, 0, 5][number % 3], **fields)
            assert result == undisturbed[number]
            moves += result.messages[-1].finish.failovers
        return moves

    def failovers():
        return sum(metric(drafter, "num_failovers_total") for drafter in drafters)

    def busiest():
        wait_until(lambda: any(verifier.metrics()[RUNNING] for verifier in verifiers))
        return max(range(3), key=lambda index: verifiers[index].metrics()[RUNNING])

    with ThreadPoolExecutor(32) as pool:
        streams = [pool.submit(stream, number) for number in range(32)]
        try:
            for fault in range(54):
                tokens = sum(metric(drafter, "generation_tokens_total") for drafter in drafters)
                wait_until(lambda: sum(metric(each, "generation_tokens_total") for each in drafters) > tokens + 150)  # noqa: B023
                index = busiest()
                victim = verifiers[index]
                if fault % 3 == 2:  # a pause: some until the drafters give the verifier up, and most shorter
                    before = failovers()
                    victim.process.send_signal(signal.SIGSTOP)
                    wait_until(lambda: failovers() > before) if fault % 18 == 2 else time.sleep(0.05)  # noqa: B023
                    victim.process.send_signal(signal.SIGCONT)
                    continue
                victim.kill() if fault % 3 == 0 else victim.stop()
                verifiers[index] = services.verifier(listen=victim.address)
                assert verifiers[index].address
        finally:
            over.set()
            for verifier in verifiers:
                verifier.process.send_signal(signal.SIGCONT)
        moves = [each.result() for each in streams]
    assert sum(moves) >= 50
    wait_until_idle(*drafters, *verifiers)

    wait_until(lambda: metric(drafters[0], "num_verifiers") == 3)
    held = [Held(drafters[0], [i]) for i in range(6)]
    assert sum(verifier.metrics()[RUNNING] for verifier in verifiers) == len(held)
    drafters[0].kill()
    wait_until_idle(*verifiers)
    assert_fails(held[0].finish, StatusCode.UNAVAILABLE)
