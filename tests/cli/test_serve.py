"""What treespec serve passes on to its two services, and how it drains."""

import contextlib
import json
import re
import signal
import ssl
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest
from command import Command, engine, generate, small_device, treespec, wait_until

from refs import random_models

sys.path.append(str(Path(__file__).parent.parent / "service"))
from clients import SMALL_WINDOW, DrafterClient, Result, assert_fails, health
from grpc import StatusCode
from guards import BEARER, TOKEN, Secrets


def words_of(server, role):
    return Path(f"/proc/{server.child(role)}/cmdline").read_text().replace("\0", " ")


def test_each_service_gets_its_own_options(tiny_pair):
    own = {
        "drafter": ["--budget 3", "--max-queue 5", "--no-draft-noise", "--keepalive 9"],
        "verifier": ["--max-sequences 7", "--prefill-chunk 32"],
    }
    both = ["--drain-seconds 4", "--no-prefix-cache"]
    given = " ".join([*own["drafter"], *own["verifier"], *both]).split()
    with Command("serve", *engine(tiny_pair), "--listen=127.0.0.1:0", *given) as server:
        assert generate("--server", server.address(), "--prompt=x", "--max-tokens=4")["token_ids"]
        for role, options in own.items():
            assert [option for option in options + both if option not in words_of(server, role)] == []


def test_the_http_port_is_announced_and_names_the_model_as_typed(tiny_pair):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with Command("serve", *engine(tiny_pair), "--listen=127.0.0.1:0", "--http=127.0.0.1:0") as server:
        server.address()
        address = server.process.stdout.readline().decode().removeprefix("http on ").strip()
        with opener.open(f"http://{address}/v1/models") as response:
            assert json.load(response)["data"][0]["id"] == str(tiny_pair.target)


def test_a_bare_model_and_a_port_serve_http(tiny_pair, monkeypatch):
    monkeypatch.setenv("TREESPEC_HTTP", "hidden by --port")
    with Command("serve", tiny_pair.target, *small_device(), "--listen=127.0.0.1:0", "--port=0") as server:
        server.address()
        address = re.fullmatch(r"http on (127\.0\.0\.1:\d+)\n", server.process.stdout.readline().decode())[1]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/v1/models") as reply:
            assert json.load(reply)["data"][0]["id"] == str(tiny_pair.target)


def test_the_port_variable_that_kubernetes_sets_is_passed_over(monkeypatch):
    monkeypatch.setenv("TREESPEC_PORT", "tcp://127.0.0.1:8000")
    assert "--model is required" in treespec("serve").error(2)


def test_every_port_is_guarded(tiny_pair, tmp_path):
    secrets = Secrets.write(tmp_path)
    guards = ["--tls-cert", secrets.cert, "--tls-key", secrets.key, "--token-file", secrets.token]
    ports = [f"--{name}=127.0.0.1:0" for name in ("listen", "metrics", "verifier-metrics")]
    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=secrets.ca))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
    with Command("serve", *engine(tiny_pair), *guards, *ports) as server:
        front = server.address()
        assert generate("--server", front, *secrets.client, "--prompt=x", "--max-tokens=4")["token_ids"]
        inner = re.search(r"--verifier (\S+)", words_of(server, "drafter"))[1]
        assert "needs a token" in treespec("generate", "--server", inner, "--prompt=x").error()
        for prefix in "metrics on ", "verifier metrics on ":
            url = f"https://{server.process.stdout.readline().decode().removeprefix(prefix).strip()}/metrics"
            assert b"process_start_time" in opener.open(urllib.request.Request(url, headers=dict(BEARER))).read()
            with pytest.raises(urllib.error.HTTPError, match="401"):
                opener.open(url)
        assert TOKEN not in words_of(server, "drafter") + words_of(server, "verifier")
        server.process.terminate()
        assert server.finish().code == 0


def test_a_bad_port_or_secret_is_found_before_loading(tiny_pair, tmp_path):
    for option, value in ("--metrics", "9090"), ("--verifier-metrics", "9091"), ("--token-file", tmp_path / "none"):
        assert str(value) in treespec("serve", *engine(tiny_pair), option, value).error(2)


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    random_models.write_target(folder, replace(random_models.TINY, max_context=1 << 18))
    return ["--model", folder, "--device=cpu", "--threads=1", "--cache-tokens", 1 << 18, "--quiet"]


@contextlib.contextmanager
def draining(model, tokens):
    """Gives a server that has had SIGTERM in the middle of a call, the call, and its first message."""
    with Command("serve", *model, "--listen=127.0.0.1:0", "--drain-seconds=600") as server:
        address = server.address()
        call = DrafterClient(address, SMALL_WINDOW).begin("x", max_tokens=tokens, ignore_end_tokens=True)
        first = next(call)
        server.signal_group(signal.SIGTERM)
        wait_until(lambda: health(address) == "NOT_SERVING")
        yield server, call, first
        outcome = server.finish()
        assert (outcome.code, outcome.log) == (0, [])


def test_sigterm_lets_an_open_call_finish(long_model):
    with draining(long_model, 2000) as (_, call, first):
        assert len(Result.join([first, *call]).tokens) == 2000


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_ends_the_drain(long_model, number):
    with draining(long_model, 1 << 17) as (server, call, _):
        server.signal_group(number)
        assert_fails(lambda: list(call), StatusCode.UNAVAILABLE)
