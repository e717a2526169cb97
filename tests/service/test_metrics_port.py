"""The HTTP port for metrics: its format, its refusals and its bounds."""

import contextlib
import http.client
import itertools
import math
import socket
import time
from pathlib import Path

import pytest
from clients import DrafterClient
from programs import PATIENCE, run
from prometheus_client.parser import text_string_to_metric_families
from waiting import wait_until


@pytest.fixture(scope="module")
def services(start_shared, tiny_pair):
    shared = {"model": tiny_pair.target, "metrics": "127.0.0.1:0"}
    verifier = start_shared("verifier", **shared)
    drafter = start_shared("drafter", verifier=verifier.address, drafter=tiny_pair.drafter, **shared)
    DrafterClient(drafter.address).generate("hello", max_tokens=16, budget=4)
    return {"verifier": verifier, "drafter": drafter}


def fetch(service, method="GET", path="/metrics"):
    with contextlib.closing(http.client.HTTPConnection(service.metrics_address, timeout=PATIENCE)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.getheader("Content-Type"), response.read().decode()


@pytest.mark.parametrize("role", ["verifier", "drafter"])
def test_prometheus_reads_the_exposition(services, role):
    status, kind, text = fetch(services[role])
    assert (status, kind) == (200, "text/plain; version=0.0.4; charset=utf-8")
    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    samples = [sample for family in families for sample in family.samples]
    assert len(samples) == len(services[role].metrics())  # so no series is there twice
    assert all(math.isfinite(sample.value) for sample in samples)
    assert {family.type for family in families} == {"counter", "gauge", "histogram"}
    for family in families:
        assert family.documentation and family.samples
        if family.type == "histogram":
            *buckets, _, count = family.samples
            assert buckets[-1].labels["le"] == "+Inf" and buckets[-1].value == count.value
            for low, high in itertools.pairwise(buckets):
                assert float(low.labels["le"]) < float(high.labels["le"]) and low.value <= high.value


def test_the_process_reports_its_memory_and_start(start, tiny_pair):
    before = time.time()
    verifier = start("verifier", model=tiny_pair.target, metrics="127.0.0.1:0")
    metrics = verifier.metrics()
    assert before <= metrics["process_start_time_seconds"] <= time.time()
    resident_kib = int(Path(f"/proc/{verifier.process.pid}/status").read_text().split("VmRSS:")[1].split()[0])
    assert metrics["process_resident_memory_bytes"] == pytest.approx(1024 * resident_kib, rel=0.2)
    assert metrics["process_cpu_seconds_total"] > 0


def test_other_requests_are_refused(services):
    verifier = services["verifier"]
    assert fetch(verifier, path="/")[0] == fetch(verifier, path="/metrics/")[0] == 404
    assert fetch(verifier, "POST")[0] == 405
    assert fetch(verifier, "HEAD")[::2] == (200, "")
    assert fetch(verifier, path="/metrics?name=x")[0] == 200


def test_one_host_cannot_hold_all_connections(services):
    verifier = services["verifier"]
    host, port = verifier.metrics_address.split(":")

    def call_from_elsewhere():
        return socket.create_connection((host, int(port)), PATIENCE, source_address=("127.0.0.2", 0))

    with contextlib.ExitStack() as held:
        silent = [held.enter_context(call_from_elsewhere()) for _ in range(140)]
        assert silent[0].recv(1) == b""
        assert verifier.metrics()
    wait_until(lambda: len(list(Path(f"/proc/{verifier.process.pid}/fd").iterdir())) < 32)


def test_a_port_that_cannot_be_had_is_an_error_at_start(services, tiny_pair):
    for address, cause in (services["verifier"].metrics_address, "in use"), ("9090", "HOST:PORT"):
        ended = run("treespec-verifier", "--model", tiny_pair.target, "--listen=127.0.0.1:0", "--metrics", address)
        assert (ended.returncode, ended.stdout) == (1, "")
        assert address in ended.stderr and cause in ended.stderr
