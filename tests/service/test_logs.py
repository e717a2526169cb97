"""What an operator reads of requests and refusals."""

import fcntl
import json
import os
import subprocess

import pytest
from clients import SMALL_WINDOW, DrafterClient, VerifierClient, assert_fails, connect
from grpc import StatusCode
from programs import BUILD_DIR
from waiting import wait_until

SECRET = "swordfish"


@pytest.fixture(scope="module")
def verifier(start_shared, tiny_pair):
    return start_shared("verifier", model=tiny_pair.target, log_format="json")


def events(service, name):
    return [line for line in map(json.loads, service.log.splitlines()) if line.get("event") == name]


def test_each_request_and_refusal_has_one_object_without_its_text(start, tiny_pair, verifier):
    drafter = start("drafter", model=tiny_pair.target, verifier=verifier.address, log_format="json")
    client = DrafterClient(drafter.address, SMALL_WINDOW)
    result = client.generate(SECRET, max_tokens=5, ignore_end_tokens=True, request_id='a"\n' + "é" * 100)
    assert_fails(lambda: client.generate(SECRET, temperature=-1, request_id="b"), StatusCode.INVALID_ARGUMENT)
    call = client.begin(SECRET, max_tokens=900, ignore_end_tokens=True, rules={"top_logprobs": 20}, request_id="c")
    next(call)
    call.cancel()
    wait_until(lambda: len(events(drafter, "request")) == 2)

    served, cancelled = events(drafter, "request")
    assert 0 < served.pop("first_token_seconds") <= served.pop("seconds")
    assert served.pop("time").endswith("Z")
    assert served == {
        "level": "info",
        "program": "treespec-drafter",
        "event": "request",
        "api": "grpc",
        "id": 'a"\n' + "é" * 62 + "?",
        "status": "ok",
        "finish": "length",
        "prompt_tokens": len(result.prompt_ids),
        "cached_tokens": 0,
        "completion_tokens": 5,
        "rounds": len(result.accept_lengths),
        "verifier": verifier.address,
        "preemptions": 0,
        "failovers": 0,
    }
    assert (cancelled["id"], cancelled["status"], cancelled["cause"]) == ("c", "cancelled", "the client has gone")
    (refusal,) = events(drafter, "refusal")
    assert (refusal["id"], refusal["status"]) == ("b", "invalid_argument") and "temperature" in refusal["cause"]
    assert SECRET not in drafter.log + verifier.log


def test_a_verifier_logs_its_refusals(verifier):
    with VerifierClient(verifier.address) as client:
        assert_fails(lambda: client.hello(vocab_size=5), StatusCode.FAILED_PRECONDITION)
    with connect(verifier.address) as channel:
        assert_fails(lambda: channel.unary_unary("/no/Such")(b""), StatusCode.UNIMPLEMENTED)
    assert [refusal["status"] for refusal in events(verifier, "refusal")] == ["failed_precondition", "unimplemented"]


def test_text_lines_cannot_be_forged_and_can_be_turned_off(start, tiny_pair, verifier):
    for no_request_log in False, True:
        drafter = start("drafter", model=tiny_pair.target, verifier=verifier.address, no_request_log=no_request_log)
        DrafterClient(drafter.address).generate([1], max_tokens=1, request_id='x" status="bad\nerror: y')
        lines = [line for line in drafter.log.splitlines() if "connected" not in line]
        start_of_line = 'treespec-drafter: event="request" api="grpc" id="x\\" status=\\"bad\\nerror: y" status="ok" '
        assert [line.startswith(start_of_line) for line in lines] == ([] if no_request_log else [True])


def test_a_log_that_nobody_reads_holds_no_request_up(tiny_pair, verifier):
    command = [BUILD_DIR / "treespec-drafter", "--model", tiny_pair.target, "--verifier", verifier.address]
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 8192)
    with subprocess.Popen(
        [*command, "--listen=127.0.0.1:0"], stdout=subprocess.PIPE, stderr=writer, text=True
    ) as drafter:
        try:
            client = DrafterClient(drafter.stdout.readline().split()[-1])
            assert all(client.generate([1], max_tokens=1, request_id="x" * 128).tokens for _ in range(40))
            written = os.read(reader, 1 << 16).count(b'event="request"')
            client.generate([1], max_tokens=1)
            assert 0 < written < 40 and os.read(reader, 1 << 16).endswith(b" dropped_lines=%d\n" % (40 - written))
        finally:
            drafter.terminate()
    os.close(reader)
    os.close(writer)
    assert drafter.returncode == 0
