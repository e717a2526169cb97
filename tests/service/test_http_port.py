"""The HTTP port's guards, limits and end, mostly before a verifier that answers when a test lets it."""

import json
import signal
import socket
import ssl
import time

import openai
import pytest
from deployment import METRICS, Deployment, metric, wait_until_idle
from fake_verifiers import Gate, Script, ScriptedVerifier
from guards import TOKEN, Secrets
from http_clients import HTTP, assert_error, assert_refused, begin, connect, events, exchange, official, with_template
from programs import run
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

LETTERS = list(b"abc")


@pytest.fixture
def verifier():
    with ScriptedVerifier(max_sequences=1) as scripted:
        yield scripted


@pytest.fixture
def drafter(verifier, start, tiny_pair):
    return lambda **options: start(
        "drafter", model=tiny_pair.target, drafter="none", verifier=verifier.address, **HTTP | METRICS | options
    )


@pytest.fixture(scope="module")
def real(start_shared, tiny_pair):
    deployment = Deployment(start_shared, tiny_pair)
    behind = deployment.verifier()
    return deployment.drafter(behind, budget=0, **HTTP), behind


def held(service, verifier, **fields):
    """A request that has its first token, and gets no more until the gate is opened."""
    gate = Gate("acceptance")
    connection = begin(service, prompt="x", max_tokens=3, seed=verifier.add(Script(LETTERS, 1, gate)), **fields)
    gate.wait_until_reached()
    return connection, gate


def text_of(response):
    *chunks, done = events(response.read().decode())
    assert done == "[DONE]"
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def test_tls_and_the_token(drafter, verifier, tmp_path):
    secrets = Secrets.write(tmp_path)
    service = drafter(**secrets.server)
    trust = ssl.create_default_context(cafile=secrets.ca)
    request = {"model": "demo", "prompt": "x", "max_tokens": 3, "seed": verifier.add(Script(LETTERS, 1))}
    with official(service.http_address, "https", TOKEN, trust) as client:
        assert client.completions.create(**request).choices[0].text == "abc"
        assert "".join(chunk.choices[0].text for chunk in client.completions.create(**request, stream=True)) == "abc"
    with official(service.http_address, "https", "wrong", trust) as client:
        assert assert_refused(lambda: client.completions.create(**request), 401, "token")["code"] == "invalid_api_key"
        assert_refused(client.models.list, 401, "token")
        assert client.get(f"https://{service.http_address}/health", cast_to=object) == {"status": "ok"}
    with official(service.http_address, "http", TOKEN) as client, pytest.raises(openai.APIConnectionError):
        client.models.list()
    assert TOKEN not in service.log


def test_only_idle_and_surplus_connections_are_cut_off(drafter, verifier):
    service = drafter(http_idle_seconds=1, http_connections=2)
    stream, gate = held(service, verifier, stream=True)
    queued = begin(service, prompt="x", max_tokens=3, seed=verifier.add(Script(LETTERS, 1)))
    wait_until(lambda: metric(service, "num_requests_waiting") == 1)
    with connect(service) as idle:
        surplus = exchange(service, "POST", "/v1/completions")
        assert (surplus.status, surplus.text) == (503, "the service has reached its limit of 2 HTTP connections")
        assert exchange(service, "GET", "/health").status == 200
        assert idle.recv(1) == b""
    time.sleep(0.1)  # the other two are older still
    gate.open()
    assert text_of(stream.getresponse()) == "abc"
    assert json.load(queued.getresponse())["choices"][0]["text"] == "abc"
    stream.close()
    queued.close()


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_frees_the_request(real, stream):
    service, behind = real
    cancelled = 'request_failure_total{reason="cancelled"}'
    before, tokens = metric(service, cancelled), metric(service, "generation_tokens_total")
    connection = begin(service, prompt="x", stream=stream, max_tokens=8000, ignore_eos=True)
    wait_until(lambda: metric(service, "generation_tokens_total") > tokens)
    connection.close()
    wait_until_idle(service, behind)
    assert metric(service, cancelled) == before + 1


def test_a_client_that_stops_reading_is_paused(real):
    def another_runs_alone():
        before = metric(service, "generation_tokens_total")
        exchange(service, "POST", "/v1/completions", {"prompt": "y", "max_tokens": 8, "ignore_eos": True})
        return metric(service, "generation_tokens_total") == before + 8

    service, _ = real
    connection = begin(service, prompt="x", stream=True, logprobs=20, max_tokens=1000, ignore_eos=True)
    response = connection.getresponse()
    wait_until(another_runs_alone)
    wait_until(lambda: metric(service, "num_requests_running") == 1)
    *chunks, done = events(response.read().decode())
    connection.close()
    assert (sum(len(chunk["choices"][0]["logprobs"]["tokens"]) for chunk in chunks), done) == (1000, "[DONE]")


def test_a_full_queue_and_draining(drafter, verifier):
    service = drafter(max_queue=1, drain_seconds=600)
    stream, gate = held(service, verifier, stream=True)
    queued = begin(service, prompt="x")
    wait_until(lambda: metric(service, "num_requests_waiting") == 1)
    with official(service.http_address) as client:
        assert_refused(lambda: client.completions.create(model="demo", prompt="x"), 429, "queue")
        queued.close()
        wait_until(lambda: metric(service, "num_requests_waiting") == 0)
        service.process.send_signal(signal.SIGTERM)
        wait_until(lambda: exchange(service, "GET", "/health").status == 503)
        assert_refused(lambda: client.completions.create(model="demo", prompt="x"), 503, "shutting down")
        gate.open()
        assert text_of(stream.getresponse()) == "abc"
        assert service.process.wait() == 0
    stream.close()


def test_stopping_tells_the_open_requests(drafter, verifier):
    service = drafter()
    stream, gate = held(service, verifier, stream=True)
    queued = begin(service, prompt="x", stream=True)
    wait_until(lambda: metric(service, "num_requests_waiting") == 1)
    with connect(service):
        service.stop(signal.SIGINT)
    gate.open()
    first, last = events(stream.getresponse().read().decode())
    assert first["choices"][0]["text"] == "a"
    assert assert_error(last["error"], "shutting down")["type"] == "server_error"
    assert queued.getresponse().status == 503
    stream.close()
    queued.close()


def test_a_model_with_no_tokenizer_takes_token_ids(verifier, start, tiny_pair, tmp_path):
    (with_template(tiny_pair.target, tmp_path, None) / "tiktoken.model").unlink()
    service = start("drafter", model=tmp_path, drafter="none", verifier=verifier.address, **HTTP)
    fields = {"model": "demo", "seed": verifier.add(Script(LETTERS, 1)), "max_tokens": 2}
    with official(service.http_address) as client:
        answer = client.completions.create(prompt=[1], logprobs=0, extra_body={"return_token_ids": True}, **fields)
        (choice,) = answer.choices
        assert (choice.text, choice.token_ids, choice.logprobs.tokens[0]) == ("", LETTERS[:2], "token_id:97")
        assert_refused(lambda: client.completions.create(prompt="x", **fields), 400, "no tokenizer")
        assert_refused(lambda: client.chat.completions.create(messages=[], **fields), 400, "no tokenizer")


def test_a_port_in_use_is_an_error_at_start(tiny_pair):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ports = ["--listen=127.0.0.1:0", f"--verifier={address}", f"--http={address}"]
        result = run("treespec-drafter", f"--model={tiny_pair.target}", *ports)
    assert result.returncode == 1
    assert f"cannot serve HTTP on {address}" in result.stderr
