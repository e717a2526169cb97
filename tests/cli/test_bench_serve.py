"""treespec bench serve: the requests that it sends, what it counts, and what makes it fail.

Times are checked only against bounds that a slow machine cannot break.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from command import Command, engine, succeed, treespec, wait_until
from programs import PATIENCE
from treespec.v1 import drafter_pb2, drafter_pb2_grpc

ONCE = ["--warm-up=0", "--concurrency=1", "--requests=3"]


class FakeDrafter(drafter_pb2_grpc.DrafterServicer):
    """Token n of an answer is 1000 * seed + n. A round adds one token more than the budget, and `auto` is 2."""

    def __init__(self, fault=None, pause=0.0, together=1):
        self.requests = []
        self.peers = set()
        self.authorizations = set()
        self._fault = fault
        self._pause = pause
        self._together = threading.Barrier(together)

    def Generate(self, request, context):
        self.requests.append(request)
        self.peers.add(context.peer())
        self.authorizations.add(dict(context.invocation_metadata()).get("authorization"))
        self._together.wait(PATIENCE)
        budget = request.budget if request.HasField("budget") else 2
        fault = self._fault if request.sampling.seed == 2 and budget > 0 else None
        tokens = [1000 * request.sampling.seed + n for n in range(request.max_tokens - (fault == "short"))]
        if fault == "token":
            tokens[5] = 7
        prompt = request.token_ids.ids or request.text.encode()
        yield drafter_pb2.GenerateResponse(prompt_ids=prompt, token_ids=tokens[:1], logprobs=[0])
        rounds = [tokens[first : first + budget + 1] for first in range(1, len(tokens), budget + 1)]
        for added in rounds:
            time.sleep(self._pause)
            yield drafter_pb2.GenerateResponse(token_ids=added, logprobs=[0] * len(added))
        if fault == "status":
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no room")
        finish = drafter_pb2.Finish(
            prompt_tokens=len(prompt),
            accept_lengths=map(len, rounds),
            draft_nodes=budget * len(rounds),
            cached_tokens=len(prompt) // 2 if self._fault == "cache" and budget > 0 else 0,
        )
        if fault != "unfinished":
            yield drafter_pb2.GenerateResponse(finish=finish)


@contextlib.contextmanager
def serving(drafter, credentials=None):
    server = grpc.server(ThreadPoolExecutor(16), options=[("grpc.so_reuseport", 0)])
    drafter_pb2_grpc.add_DrafterServicer_to_server(drafter, server)
    port = server.add_secure_port("127.0.0.1:0", credentials or grpc.insecure_server_credentials())
    server.start()
    try:
        yield ["bench", "serve", "--server", f"127.0.0.1:{port}"]
    finally:
        server.stop(None).wait()


def bench(drafter, *options):
    with serving(drafter) as command:
        return json.loads(succeed(*command, "--json", *options).output)["results"]


def budget_of(request):
    return request.budget if request.HasField("budget") else "auto"


def test_every_budget_gets_the_same_requests_in_turns():
    drafter = FakeDrafter()
    options = ["--budgets=0,3,auto", "--repeats=2", "--temperature=0.5", "--prompt-tokens=20", "--vocabulary=50"]
    bench(drafter, *ONCE, "--max-tokens=9", *options)
    sent = [(budget_of(request), request.sampling.seed) for request in drafter.requests]
    assert sent == [(budget, seed) for budget in (0, 3, "auto", "auto", 3, 0) for seed in range(3)]
    prompts = {(request.sampling.seed, tuple(request.token_ids.ids)) for request in drafter.requests}
    assert len(prompts) == len({ids for _, ids in prompts}) == 3
    assert all(len(ids) == 20 and max(ids) < 50 for _, ids in prompts)
    assert {(r.max_tokens, r.sampling.temperature, r.ignore_end_tokens) for r in drafter.requests} == {(9, 0.5, True)}


def test_the_streams_are_open_at_once_on_one_connection():
    drafter = FakeDrafter(together=8)
    (result,) = bench(drafter, "--warm-up=0", "--concurrency=8", "--requests=16", "--budgets=0", "--max-tokens=2")
    assert result["requests"] == len(drafter.requests) == 16
    assert len(drafter.peers) == 1


def test_the_figures_follow_from_the_answers():
    plain, tree = bench(FakeDrafter(pause=0.004), *ONCE, "--budgets=0,3", "--max-tokens=9", "--repeats=3")
    for result, budget in ((plain, 0), (tree, 3)):
        assert (result["concurrency"], result["budget"], result["requests"]) == (1, budget, 3)
        assert (result["accepted_length"], result["nodes_per_round"], result["cached_share"]) == (budget + 1, budget, 0)
        assert result["tokens_per_second"] == sorted(result["tokens_per_second_by_run"])[1]
        assert result["tokens_per_second"] * result["seconds"] == pytest.approx(27)
        assert result["requests_per_second"] * result["seconds"] == pytest.approx(3)
        first, each = result["seconds_to_first_token"], result["seconds_per_token"]
        assert 0 < first["median"] <= first["p99"] < result["seconds"]
        assert 0 < each["median"] <= each["p99"] < result["seconds"] / 8
        assert first["p99"] + 8 * each["p99"] >= 0.004 * 8 / (budget + 1)
    assert plain["speed_up"] == 1
    assert tree["speed_up"] == pytest.approx(tree["tokens_per_second"] / plain["tokens_per_second"])


def test_a_span_shorter_than_a_round_still_gives_a_rate():
    drafter = FakeDrafter(pause=0.2)
    options = ["--concurrency=4", "--budgets=3", "--warm-up=0", "--seconds=0.01", "--max-tokens=400", "--json"]
    with serving(drafter) as command:
        outcome = succeed(*command, *options)
    (result,) = json.loads(outcome.output)["results"]
    assert any("its figures are rough" in line for line in outcome.log)
    assert 0 < result["tokens_per_second"] < 2 * (4 * 4 / 0.2)  # whole messages would give 0, or at least 400
    assert (result["requests"], result["accepted_length"], result["speed_up"]) == (0, None, None)
    assert sorted(request.max_tokens for request in drafter.requests) == [1, 100, 200, 300, 400]


def test_prompts_that_a_cache_could_keep_are_sent_before_any_budget(tmp_path):
    (tmp_path / "prompts.json").write_text('["one",\r\n"två"]', "utf-8-sig")
    drafter = FakeDrafter()
    bench(drafter, *ONCE, "--prompts", tmp_path / "prompts.json", "--max-tokens=8", "--budgets=0,auto")
    sent = [(request.text, budget_of(request), request.max_tokens) for request in drafter.requests]
    assert sent[:2] == [("one", 1, 3), ("två", 1, 3)]
    assert sent[2:] == [(text, budget, 8) for budget in (0, "auto") for text in ("one", "två", "one")]


@pytest.mark.parametrize("fault", [None, "cache"])
def test_the_table_warns_if_the_cache_favoured_a_budget(fault):
    with serving(FakeDrafter(fault)) as command:
        outcome = succeed(*command, *ONCE, "--max-tokens=7")
    rows = [line.split() for line in outcome.output.decode().splitlines()[2:]]
    cached = "0.50" if fault else "0.00"
    assert [row[:2] + row[-3:] for row in rows] == [
        ["1", "0", "1.00", "0.0", "0.00"],
        ["1", "auto", "3.00", "2.0", cached],
    ]
    assert any("the prefix cache served 50%" in line for line in outcome.log) == bool(fault)


def test_requests_repeat_after_the_distinct_ones_and_their_tokens_are_saved(tmp_path):
    drafter = FakeDrafter()
    bench(drafter, *ONCE, "--distinct=2", "--budgets=0", "--max-tokens=2", "--save-tokens", tmp_path / "tokens.json")
    assert [request.sampling.seed for request in drafter.requests] == [0, 1, 0]
    assert json.loads((tmp_path / "tokens.json").read_text())["requests"] == [
        {"seed": 0, "prompt_tokens": 32, "token_ids": [0, 1]},
        {"seed": 1, "prompt_tokens": 32, "token_ids": [1000, 1001]},
    ]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("token", "token 5 is 7, but was 2005 under budget 0"),
        ("status", "no room"),
        ("short", "after 7 tokens instead of 8"),
        ("unfinished", "without a result"),
    ],
)
def test_one_bad_answer_fails_the_benchmark(fault, cause):
    with serving(FakeDrafter(fault)) as command:
        error = treespec(*command, *ONCE, "--max-tokens=8").error()
    assert "request 2 under budget auto: " in error
    assert cause in error


def test_a_server_that_does_not_answer_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in treespec("bench", "serve", "--server", address).error()


def test_it_reaches_a_server_with_tls_and_a_token(tmp_path):
    key, certificate, token = (tmp_path / name for name in ("key.pem", "certificate.pem", "token"))
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=drafter.test"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    token.write_text("a-token-for-this-test\n")
    drafter = FakeDrafter()
    with serving(drafter, grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])) as command:
        command += [*ONCE, "--max-tokens=2", "--tls-ca", certificate, "--token-file", token]
        treespec(*command, "--tls-name=other.test").error()
        assert not drafter.requests
        succeed(*command, "--tls-name=drafter.test")
    assert drafter.authorizations == {"Bearer a-token-for-this-test"}


def test_the_death_of_its_own_verifier_ends_it(tiny_pair):
    options = ["--concurrency=" + ",".join(["2"] * 32), "--budgets=0", "--seconds=0.3", "--warm-up=0", "--quiet"]
    with Command("bench", "serve", *engine(tiny_pair), *options) as running:
        running.await_output()
        os.kill(running.child("verifier"), signal.SIGKILL)
        outcome = running.finish()
    assert outcome.code == 1
    assert "treespec-verifier died of signal 9" in outcome.log[-1]


def test_an_interrupt_ends_it():
    drafter = FakeDrafter(pause=0.01)
    with serving(drafter) as command, Command(*command, "--seconds=1000") as running:
        wait_until(lambda: drafter.requests)
        running.signal_group(signal.SIGINT)
        assert running.finish().code == -signal.SIGINT


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--concurrency=0", "--concurrency"),
        ("--concurrency=auto", "--concurrency"),
        ("--budgets=0,", "--budgets"),
        ("--budgets=1024", "--budgets"),
        ("--requests=8 --seconds=1", "--requests cannot be used with --seconds"),
        ("--requests=7", "too few"),
        ("--prompts=nowhere", "nowhere"),
        ("--prompts=README.md", "README.md: line 1"),
        ("--prompts=refs/demo/training.json", "not a JSON list"),
        ("--prompts=refs/demo/prompts.json --prompt-tokens=4", "--prompt-tokens cannot be used"),
        ("--device=cpu", "--device cannot be used with --server"),
    ],
)
def test_a_bad_command_line_is_explained(options, cause):
    assert cause in treespec("bench", "serve", "--server=127.0.0.1:1", *options.split()).error(code=2)


def test_it_starts_the_services_itself(tiny_pair):
    options = ["--concurrency=1,4", "--budgets=0,3,auto", "--requests=4", "--max-tokens=8", "--warm-up=0.02"]
    options += ["--prompt-tokens=80", "--temperature=1", "--json"]
    results = json.loads(succeed("bench", "serve", *engine(tiny_pair), *options).output)["results"]
    assert [(r["concurrency"], r["budget"]) for r in results] == [(c, b) for c in (1, 4) for b in (0, 3, "auto")]
    assert all(result["requests"] == 4 and result["accepted_length"] >= 1 for result in results)
    assert [result["nodes_per_round"] > 0 for result in results if result["budget"] != "auto"] == [False, True] * 2
    assert {result["cached_share"] for result in results} == {0.8}  # one page of each prompt, whatever the budget
