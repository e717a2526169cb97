"""Floods of connections, a lack of files, and messages that are huge or inflate: the ports stay open for others."""

import contextlib
import os
import resource
import socket
from dataclasses import replace

import grpc
import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, VerifierClient, assert_fails, connect, health
from deployment import METRICS, metric
from grpc import StatusCode
from programs import BUILD_DIR, PATIENCE
from treespec.v1 import drafter_pb2, drafter_pb2_grpc
from waiting import wait_until

from refs import random_models

PROMPT = [1, 2, 3]
FLOOD = 1100
LONG = {"max_tokens": 700, "ignore_end_tokens": True, "rules": {"top_logprobs": 20}}


@pytest.fixture(scope="module")
def services(start_shared, tmp_path_factory):
    """Both have 1,024 files at most, and the test has enough for a flood."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2 * FLOOD:
        pytest.skip("the limit on open files is too low for a flood")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * FLOOD), hard))
    model = tmp_path_factory.mktemp("model")
    random_models.write_target(model, replace(random_models.TINY, max_context=8192))

    def limited(role, **options):
        program = ["prlimit", "--nofile=1024:1024", BUILD_DIR / f"treespec-{role}"]
        return start_shared(role, program=program, model=model, **METRICS, **options)

    verifier = limited("verifier")
    drafter = limited("drafter", verifier=verifier.address, http="127.0.0.1:0")
    return {"model": model, "verifier": verifier, "drafter": drafter}


def open_socket(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def files_of(service):
    return {int(name) for name in os.listdir(f"/proc/{service.process.pid}/fd")}


def http_health(service):
    """Gives the status line, or None if the connection was cut."""
    with contextlib.suppress(ConnectionError), open_socket(service.http_address) as connection:
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        return connection.makefile("rb").readline()[9:12] or None


def grpc_health(service):
    with contextlib.suppress(grpc.RpcError):
        return health(service.address)


@contextlib.contextmanager
def flood(address):
    with contextlib.ExitStack() as held:
        for _ in range(FLOOD):
            with contextlib.suppress(ConnectionError):
                held.enter_context(open_socket(address))
        yield


def test_idle_connections_keep_nobody_out_and_cut_no_call(services):
    drafter, verifier = services["drafter"], services["verifier"]
    expected = DrafterClient(drafter.address).generate(PROMPT, **LONG)
    call = DrafterClient(drafter.address, SMALL_WINDOW).begin(PROMPT, **LONG)
    first = next(call)
    for address in drafter.address, verifier.address, drafter.http_address, drafter.metrics_address:
        with flood(address):
            # A probe that arrives within the burst itself may be refused.
            wait_until(lambda: grpc_health(drafter) == grpc_health(verifier) == "SERVING")
            wait_until(lambda: http_health(drafter) == b"200")
            assert DrafterClient(drafter.address).generate(PROMPT, max_tokens=3).tokens == expected.tokens[:3]
    result = Result.join([first, *call])
    assert (result, result.messages[-1].finish.failovers) == (expected, 0)
    with VerifierClient(verifier.address) as client:
        assert client.hello().continuation(PROMPT, 3) == expected.tokens[:3]
    for service in drafter, verifier:
        wait_until(lambda service=service: len(files_of(service)) < 64)
        assert "ulimit -n" in service.log and "connection_cut" in service.log


@pytest.mark.parametrize("role", ["drafter", "verifier"])
def test_a_port_comes_back_once_there_are_files_again(services, role):
    def has_logged_a_refusal():
        """The log drops refusals in a second that has had many, so this causes another."""
        connections.append(open_socket(service.address))
        return "no file left" in service.log

    service = services[role]
    assert service.address
    resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (max(files_of(service)) + 1, 1024))
    try:
        connections = [open_socket(service.address) for _ in range(max(files_of(service)))]
        wait_until(has_logged_a_refusal)
    finally:
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    for connection in connections:
        connection.close()
    assert health(service.address) == "SERVING"


def test_a_port_whose_connections_are_all_in_use_refuses_calls_but_answers_health(start, services):
    verifier = services["verifier"]
    drafter = start("drafter", model=services["model"], verifier=verifier.address, connections=2)
    calls = [DrafterClient(drafter.address, SMALL_WINDOW).begin(PROMPT, **LONG) for _ in range(2)]
    assert all(next(call).token_ids for call in calls)
    late = DrafterClient(drafter.address)
    assert_fails(lambda: late.generate(PROMPT), StatusCode.RESOURCE_EXHAUSTED, "limit of 2 gRPC connections")
    assert health(drafter.address) == "SERVING"
    for call in calls:
        call.cancel()
    wait_until(lambda: drafter.log.count('status="cancelled"') == 2)
    assert late.generate(PROMPT, max_tokens=2).tokens


@pytest.mark.parametrize("text", [" " * 8_000_000, "ab " * 2_600_000], ids=["spaces", "words"])
def test_a_huge_prompt_is_refused_without_being_tokenized(services, text):
    client = DrafterClient(services["drafter"].address)
    assert_fails(lambda: client.generate(text), StatusCode.INVALID_ARGUMENT, "more than 12288 tokens", "room for 8191")
    assert_fails(lambda: client.generate("\x01" * 9000), StatusCode.INVALID_ARGUMENT, "has 9000 tokens")


def test_many_huge_prompts_hold_no_other_request_up(services):
    drafter = services["drafter"]
    calls = [DrafterClient(drafter.address).begin(" " * 8_000_000) for _ in range(12)]
    for call in calls[::2]:
        call.cancel()
    assert DrafterClient(drafter.address).generate("a", max_tokens=1).tokens
    for call in calls[1::2]:
        assert call.code() in (StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED)
    wait_until(lambda: metric(drafter, "num_requests_waiting") == 0)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_messages_work_and_count_as_they_inflate(services, compression):
    drafter = services["drafter"]
    with connect(drafter.address) as channel:

        def generate(text):
            request = drafter_pb2.GenerateRequest(text=text, max_tokens=3, cache_salt="salt" * 50_000)
            return Result.join(drafter_pb2_grpc.DrafterStub(channel).Generate(request, compression=compression))

        assert generate("a" * 300) == DrafterClient(drafter.address).generate("a" * 300, max_tokens=3)
        assert_fails(lambda: generate("a" * 9_000_000), StatusCode.RESOURCE_EXHAUSTED, "inflates", 8 << 20)
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert_fails(lambda: check(bytes(1 << 20), compression=compression), StatusCode.RESOURCE_EXHAUSTED, "inflates")
