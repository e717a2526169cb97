"""The standard health check on both services, and a drafter whose verifier stalls, dies and comes back."""

import contextlib
import queue
import signal

import pytest
from clients import DrafterClient, assert_fails, connect, health
from grpc import StatusCode
from waiting import wait_until

PROMPT = [1, 2, 3]
CHECK = "/grpc.health.v1.Health/Check"


@pytest.fixture(scope="module")
def services(start_shared, tiny_pair, device):
    verifier = start_shared("verifier", model=tiny_pair.target, device=device)
    drafter = start_shared("drafter", model=tiny_pair.target, verifier=verifier.address)
    return {"Verifier": verifier, "Drafter": drafter}


@pytest.mark.parametrize(("own", "other"), [("Verifier", "Drafter"), ("Drafter", "Verifier")])
def test_a_service_answers_for_itself_only(services, own, other):
    address = services[own].address
    assert health(address) == health(address, f"treespec.v1.{own}") == "SERVING"
    for name in f"treespec.v1.{other}", "treespec.v1", f"treespec.v1.{own}/":
        assert_fails(lambda name=name: health(address, name), StatusCode.NOT_FOUND, own)
    with connect(address) as channel:
        assert_fails(lambda: channel.unary_unary("/grpc.health.v1.Health/Other")(b""), StatusCode.UNIMPLEMENTED)
        assert_fails(lambda: channel.unary_unary(CHECK)(b"\x0a\x7f"), StatusCode.INVALID_ARGUMENT, "parsed")
        assert_fails(lambda: channel.stream_unary(CHECK)(iter([])), StatusCode.INVALID_ARGUMENT, "no request")


def test_a_check_that_never_asks_holds_up_neither_others_nor_the_exit(start, tiny_pair):
    verifier, nothing = start("verifier", model=tiny_pair.target), queue.SimpleQueue()
    with connect(verifier.address) as channel:
        silent = channel.stream_unary(CHECK).future(iter(nothing.get, None))
        assert channel.unary_unary(CHECK)(b"")
        verifier.stop()
        assert_fails(silent.result, StatusCode.UNAVAILABLE)
    nothing.put(None)


@contextlib.contextmanager
def stopped(service):
    service.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        service.process.send_signal(signal.SIGCONT)


def await_health(service, status):
    wait_until(lambda: health(service.address) == status)


def test_a_stalled_verifier_fails_requests_and_health_until_it_goes_on(start, tiny_pair):
    verifier = start("verifier", model=tiny_pair.target)
    service = start("drafter", model=tiny_pair.target, verifier=verifier.address, verifier_timeout=2, failover_wait=0)
    drafter = DrafterClient(service.address)
    expected = drafter.generate(PROMPT, max_tokens=8)
    call = drafter.begin(PROMPT, max_tokens=8000, ignore_end_tokens=True)
    next(call)
    with stopped(verifier):
        assert_fails(lambda: list(call), StatusCode.UNAVAILABLE, verifier.address, "--verifier-timeout")
        assert health(service.address) == "NOT_SERVING"
        assert_fails(lambda: drafter.generate(PROMPT), StatusCode.UNAVAILABLE, "no other")
    await_health(service, "SERVING")
    assert drafter.generate(PROMPT, max_tokens=8) == expected

    with stopped(verifier):  # this time with no request to notice it
        await_health(service, "NOT_SERVING")
    await_health(service, "SERVING")


def test_a_drafter_finds_a_restarted_verifier_unasked_and_logs_only_the_changes(start, tiny_pair):
    verifier = start("verifier", model=tiny_pair.target)
    service = start("drafter", model=tiny_pair.target, verifier=verifier.address, failover_wait=0, no_request_log=True)
    assert health(service.address) == "SERVING"
    verifier.kill()
    await_health(service, "NOT_SERVING")
    for _ in range(3):
        assert_fails(lambda: DrafterClient(service.address).generate(PROMPT), StatusCode.UNAVAILABLE, "no other")
    assert start("verifier", model=tiny_pair.target, listen=verifier.address).address
    await_health(service, "SERVING")
    _, lost, found = service.log.splitlines()
    assert "lost the verifier" in lost and "connected" in found
