"""Health watches, deadlines, oversized messages and peers that hang."""

import contextlib
import signal
from dataclasses import replace

import grpc
import pytest
from clients import DrafterClient, VerifierClient, assert_fails, connect, health
from grpc import StatusCode
from programs import PATIENCE, run
from treespec.v1 import drafter_pb2, drafter_pb2_grpc
from waiting import wait_until

from refs import random_models

ENDLESS = 1 << 18  # tokens: far more than any test waits for
SERVING, NOT_SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x02", b"\x08\x03"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endless")
    random_models.write_target(folder, replace(random_models.TINY, max_context=ENDLESS))
    return {"model": folder, "cache_tokens": ENDLESS}


@pytest.fixture(scope="module")
def services(start_shared, model):
    verifier = start_shared("verifier", max_message_mib=4, keepalive=2, **model)
    return verifier, start_shared("drafter", verifier=verifier.address, **model)


def watch(channel, request=b""):
    return channel.unary_stream("/grpc.health.v1.Health/Watch")(request, timeout=PATIENCE)


def await_sequences(verifier, count):
    with VerifierClient(verifier.address) as onlooker:
        onlooker.hello()
        wait_until(lambda: onlooker.release().open_sequences == count)


def test_a_watch_hears_each_change_once(start, model):
    verifier = start("verifier", **model)
    drafter = start("drafter", verifier=verifier.address, **model)
    with connect(drafter.address) as channel:
        changes, unknown = watch(channel), watch(channel, b"\x0a\x01x")
        assert (next(changes), next(unknown)) == (SERVING, SERVICE_UNKNOWN)
        verifier.kill()
        assert next(changes) == NOT_SERVING
        start("verifier", listen=verifier.address, **model)
        assert next(changes) == SERVING
        drafter.stop()
        assert next(changes) == NOT_SERVING
        for call in changes, unknown:
            assert_fails(lambda call=call: next(call), StatusCode.UNAVAILABLE, "shutting down")


def test_watches_are_bounded_and_keep_no_check_out(services):
    verifier, _ = services

    def is_watched():
        with contextlib.suppress(grpc.RpcError):
            return next(watch(channel)) == SERVING

    with connect(verifier.address) as channel:
        held = [watch(channel) for _ in range(1024)]
        assert all(next(call) == SERVING for call in held)
        assert_fails(lambda: next(watch(channel)), StatusCode.RESOURCE_EXHAUSTED, "1024 health watches")
        assert health(verifier.address) == "SERVING"
        held.pop().cancel()
        wait_until(is_watched)


def test_a_deadline_ends_the_request_on_both_services(services):
    verifier, drafter = services
    request = drafter_pb2.GenerateRequest(text="x", max_tokens=ENDLESS - 1024, ignore_end_tokens=True)
    with connect(drafter.address) as channel:
        call = drafter_pb2_grpc.DrafterStub(channel).Generate(request, timeout=0.5)
        assert_fails(lambda: list(call), StatusCode.DEADLINE_EXCEEDED)
        await_sequences(verifier, 0)
    options = ["generate", "--server", drafter.address, "--prompt=x", "--ignore-end-tokens", "--json"]
    ended = run("treespec", *options, "--max-tokens", request.max_tokens, "--timeout=0.2")
    assert (ended.returncode, ended.stdout) == (1, "") and "timeout" in ended.stderr
    await_sequences(verifier, 0)
    assert run("treespec", *options, "--max-tokens=2", "--timeout", PATIENCE).returncode == 0


def test_an_oversized_message_is_refused_with_the_limit(services):
    verifier, drafter = services
    client = DrafterClient(drafter.address)
    assert_fails(lambda: client.generate("x" * (8 << 20)), StatusCode.RESOURCE_EXHAUSTED, 8 << 20)
    assert client.generate("x", max_tokens=2).tokens
    with VerifierClient(verifier.address) as direct:
        assert_fails(lambda: direct.hello().prefill([1] * (1 << 20)), StatusCode.RESOURCE_EXHAUSTED, 4 << 20)


def test_a_hung_drafter_loses_its_sequences_and_clients_that_ping_keep_theirs(start, services, model):
    verifier, _ = services
    drafter = start("drafter", verifier=verifier.address, **model)
    eager = [("grpc.keepalive_time_ms", 1000), ("grpc.http2.max_pings_without_data", 0)]
    with VerifierClient(verifier.address, eager) as idle:
        sequence = idle.hello().prefill([1, 2, 3])
        call = DrafterClient(drafter.address).begin("x", max_tokens=ENDLESS - 1024, ignore_end_tokens=True)
        next(call)
        drafter.process.send_signal(signal.SIGSTOP)
        try:
            await_sequences(verifier, 1)
        finally:
            drafter.kill()
        assert idle.decode(sequence, 1)[0].error is None
