"""The deployments' own commands, environment, health checks and proxy configuration, run as processes."""

import contextlib
import http.client
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Result, assert_fails, connect
from containers import TOKEN, Engine
from grpc import StatusCode
from network import Network
from programs import PATIENCE, run
from tools import install, require
from treespec.v1 import drafter_pb2, drafter_pb2_grpc
from waiting import wait_until
from workloads import DEPLOYMENTS, workloads

PROMPT, TOKENS = "def mean(values):", 12
AUTHORIZATION = {"authorization": f"Bearer {TOKEN}"}
FINISHED = 'request_success_total{finished_reason="length"}'
CANCELLED = 'request_failure_total{reason="cancelled"}'
GENERATED = "generation_tokens_total"
ENDLESS = {"max_tokens": 3000, "budget": 0, "return_token_ids": True}


@pytest.fixture(scope="module")
def network(isolated, tmp_path_factory):
    require("bwrap", "curl", "dnsmasq", "haproxy")
    with contextlib.closing(Network(tmp_path_factory.mktemp("network"))) as network:
        yield network


@pytest.fixture(scope="module")
def prefix(network, tmp_path_factory):
    return install(tmp_path_factory.mktemp("prefix"))


@pytest.fixture(scope="module")
def expected(network, demo_pair):
    options = ["--prompt", PROMPT, "--max-tokens", TOKENS, "--budget", 0, "--device", "cpu", "--threads", 1]
    done = run("treespec", "generate", "--model", demo_pair.target, "--ignore-end-tokens", *options)
    assert done.returncode == 0 and done.stdout, done.stderr
    return done.stdout


def without_gpus(deployment):
    """Kimi's deployments get the demo's model and sizes, and two ranks on the CPU. The rest stays as it is."""
    loads, demo = workloads(deployment), workloads(deployment.replace("kimi", "demo"))
    if "kimi" in deployment:
        for name in "verifier", "drafter":
            for option in "TREESPEC_MODEL", "TREESPEC_DRAFTER", "TREESPEC_THREADS", "TREESPEC_CACHE_TOKENS":
                loads[name].environment[option] = demo[name].environment[option]
            loads[name].environment["TREESPEC_DEVICE"] = "cpu"
        loads["verifier"].environment["TREESPEC_RANKS"] = "2"
    # So that a new verifier is found in 1 s, not 5.
    loads["drafter"].environment["TREESPEC_RESOLVE_INTERVAL"] = "1"
    return loads


@pytest.fixture
def engine(request, network, prefix, tmp_path):
    engine = Engine(without_gpus(getattr(request, "param", "compose demo")), network, prefix, tmp_path)
    yield engine
    for container in engine.containers[::-1]:
        engine.remove(container)


class Client:
    """Calls the proxy. All its gRPC calls share one connection."""

    def __init__(self, engine):
        (proxy,) = engine.replicas("proxy")
        self._host = proxy.host.address
        self.channel = connect(f"{self._host}:50051")

    def by_grpc(self, headers=AUTHORIZATION):
        request = drafter_pb2.GenerateRequest(text=PROMPT, max_tokens=TOKENS, ignore_end_tokens=True)
        stub = drafter_pb2_grpc.DrafterStub(self.channel)
        return Result.join(stub.Generate(request, timeout=PATIENCE, metadata=list(headers.items()))).text

    def post(self, headers=AUTHORIZATION, **fields):
        body = {"prompt": PROMPT, "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True} | fields
        connection = http.client.HTTPConnection(self._host, 8000, timeout=PATIENCE)
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        return contextlib.closing(connection)

    def by_http(self):
        with self.post() as connection:
            response = connection.getresponse()
            body = response.read()
        assert response.status == 200, body
        return json.loads(body)["choices"][0]["text"]


def assert_every_replica_works(engine, ask, expected):
    """The proxy takes a second or two to find a drafter, so this asks until each replica has had a share."""
    services = engine.replicas("drafter") + engine.replicas("verifier")
    before = [service.metric(GENERATED) for service in services]

    def all_have_worked():
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(lambda _: ask(), range(6))) == [expected] * 6
        return all(service.metric(GENERATED) > count for service, count in zip(services, before, strict=True))

    wait_until(all_have_worked)


def tokens_of(response):
    """The token ids of a stream, as they arrive."""
    for line in response:
        if line.startswith(b"data: {"):
            yield from json.loads(line.removeprefix(b"data: "))["choices"][0].get("token_ids") or []


@pytest.mark.parametrize("engine", DEPLOYMENTS, indirect=True)
def test_two_replicas_of_each_service_share_the_work_and_stop_cleanly(engine, expected):
    engine.up(verifier=2, drafter=2, proxy=1)
    client = Client(engine)
    assert_every_replica_works(engine, client.by_grpc, expected)
    assert_every_replica_works(engine, client.by_http, expected)

    if engine.replicas("drafter")[0].workload.token_path:
        assert_fails(lambda: client.by_grpc(headers={}), StatusCode.UNAUTHENTICATED)
        with client.post(headers={}) as connection:
            assert connection.getresponse().status == 401

    client.channel.close()
    for container in engine.containers[::-1]:
        container.begin_stop()
        assert container.exit_code() == 0, container.log


def test_each_service_scales_alone(engine, expected):
    engine.up(verifier=1, drafter=1, proxy=1)
    client = Client(engine)
    old = engine.replicas("verifier") + engine.replicas("drafter")
    for name in "verifier", "drafter":
        engine.await_health(engine.start(name))
        assert_every_replica_works(engine, client.by_grpc, expected)

    # The proxy trusts a new address until it has checked it, which it does every second.
    time.sleep(2)
    assert_every_replica_works(engine, client.by_grpc, expected)

    # For a moment the proxy takes the old drafter for healthy, and must then try the other.
    for container in old:
        container.begin_stop()
        assert container.exit_code() == 0
        engine.remove(container)
        assert_every_replica_works(engine, client.by_grpc, expected)
        assert_every_replica_works(engine, client.by_http, expected)

    engine.remove(*engine.replicas("verifier"))
    wait_until(lambda: not any(container.is_healthy() for container in engine.containers))
    (proxy,) = engine.replicas("proxy")
    wait_until(lambda: all(f"'{name}' has no server available" in proxy.log for name in ("grpc", "http")))


def test_the_proxy_holds_nothing_back_and_passes_a_hang_up_on(engine):
    engine.up(verifier=1, drafter=1, proxy=1)
    client = Client(engine)
    verifier, drafter, _ = engine.containers
    with client.post(stream=True, **ENDLESS) as connection:
        tokens = tokens_of(connection.getresponse())
        next(tokens)
        verifier.send_signal(signal.SIGSTOP)
        received = 1
        while received < drafter.metric(GENERATED):
            next(tokens)
            received += 1
        verifier.send_signal(signal.SIGCONT)
    wait_until(lambda: drafter.metric(CANCELLED) + drafter.metric(FINISHED) == 1)

    # This one does not stream, so no failed write can tell the proxy.
    before = drafter.metric(GENERATED)
    with client.post(**ENDLESS):
        wait_until(lambda: drafter.metric(GENERATED) > before)
    wait_until(lambda: drafter.metric(CANCELLED) + drafter.metric(FINISHED) == 2)
    assert drafter.metric(FINISHED) == 0


def test_a_stream_outlasts_the_stop_of_everything_that_serves_it(engine):
    engine.up(verifier=1, drafter=1, proxy=1)
    with Client(engine).post(stream=True, **ENDLESS | {"max_tokens": 200}) as connection:
        tokens = tokens_of(connection.getresponse())
        next(tokens)
        for container in engine.containers:
            container.begin_stop()
        assert len(list(tokens)) == 199
    assert [container.exit_code() for container in engine.containers] == [0, 0, 0]
