"""Both services as threads of one process behave as two processes do."""

import os
import signal
import sys
import urllib.request
from pathlib import Path

from command import Command, engine, generate, treespec

sys.path.append(str(Path(__file__).parent.parent / "service"))
from clients import SMALL_WINDOW, DrafterClient, Result

TOGETHER = "--one-process=on"


def scrape(line, prefix):
    assert line.startswith(prefix)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{line.removeprefix(prefix).strip()}/metrics") as response:
        return [line.split()[0] for line in response.read().decode().splitlines() if not line.startswith("#")]


def test_the_answer_and_the_trees_are_those_of_two_processes(demo_pair, device):
    request = [*engine(demo_pair, device), "--prompt=import os", "--max-tokens=32", "--budget=7"]
    one, two = generate(*request, TOGETHER), generate(*request, "--one-process=off")
    assert (one["token_ids"], one["accept_lengths"]) == (two["token_ids"], two["accept_lengths"])
    assert max(one["accept_lengths"]) > 1


def test_each_keeps_its_metrics_and_its_name_and_a_signal_drains_both(tiny_pair, device):
    ports = ["--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", "--verifier-metrics=127.0.0.1:0"]
    with Command("serve", *engine(tiny_pair, device), *ports, TOGETHER) as server:
        address = server.address()
        assert list(server.children()) == ["treespec-both"]
        drafter = scrape(server.process.stdout.readline().decode(), "metrics on ")
        verifier = scrape(server.process.stdout.readline().decode(), "verifier metrics on ")
        for series, own, other in (drafter, "num_verifiers", "num_streams"), (verifier, "num_streams", "num_verifiers"):
            assert len(series) == len(set(series))
            assert {f"treespec:{own}", "process_resident_memory_bytes"} <= set(series)
            assert f"treespec:{other}" not in series

        fields = {"max_tokens": 600, "ignore_end_tokens": True, "budget": 0, "rules": {"top_logprobs": 20}}
        held = DrafterClient(address, SMALL_WINDOW).begin([1], **fields)
        first = next(held)
        server.process.terminate()
        assert len(Result.join([first, *held]).tokens) == 600
        outcome = server.finish()
    assert (outcome.code, outcome.output) == (0, b"")
    assert {line.partition(":")[0] for line in outcome.log} == {"treespec-verifier", "treespec-drafter"}


def test_its_death_is_reported(tiny_pair):
    with Command("serve", *engine(tiny_pair), "--listen=127.0.0.1:0", "--quiet", TOGETHER) as server:
        server.address()
        os.kill(server.child("both"), signal.SIGKILL)
        assert "treespec-both died of signal 9" in server.finish().error()


def test_a_service_that_cannot_start_says_why_in_one_line(tiny_pair):
    request = ["generate", *engine(tiny_pair), "--prompt=x", "--quiet", TOGETHER]
    assert "treespec-verifier: error: " in treespec(*request, "--memory=1MiB").error()
    assert "one rank" in treespec(*request, "--ranks=2").error(code=2)
    with Command("serve", *engine(tiny_pair), "--listen=127.0.0.1:0", "--quiet") as other:
        taken = treespec("serve", *engine(tiny_pair), "--listen", other.address(), "--quiet", TOGETHER)
    assert "treespec-drafter: error: " in taken.error()
