"""No body, however large or dense, holds up other requests or takes much of the drafter's memory."""

import json
import re
import select
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from http_clients import answer, begin, connect, exchange
from scripted_chats import QUESTION, Chat, ChatVerifier, family
from waiting import wait_until

MB = 10**6
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def chat(start_shared, demo_pair, tmp_path_factory):
    with ChatVerifier(max_context=1024) as verifier:
        yield Chat(start_shared, verifier, demo_pair, tmp_path_factory.mktemp("chat"), family("xml"))


class Memory:
    """The drafter's resident memory, with its peak counted from now."""

    def __init__(self, service):
        self._folder = Path(f"/proc/{service.process.pid}")
        if re.search(r"lib[at]san", (self._folder / "maps").read_text()):
            pytest.skip("a sanitizer's allocator keeps what is freed")
        (self._folder / "clear_refs").write_text("5")
        self.start = self.read("VmRSS")

    def read(self, key):
        return 1024 * int(re.search(rf"{key}:\s*(\d+) kB", (self._folder / "status").read_text())[1])

    def assert_within(self, limit, kept):
        print(
            f"MB at first, at most and now: {self.start // MB}, {self.read('VmHWM') // MB}, {self.read('VmRSS') // MB}"
        )
        assert self.read("VmHWM") < limit
        wait_until(lambda: self.read("VmRSS") < self.start + kept)


def compact(body):
    return json.dumps(body, separators=(",", ":")).encode()


def with_schema(schema):
    return compact({"messages": QUESTION, "tools": [{"function": {"name": "f", "parameters": schema}}]})


def test_a_huge_prompt_is_refused_without_being_tokenized(chat):
    error = answer(chat.service, "/v1/completions", {"prompt": " " * 8_000_000, "seed": 0}, 400)["error"]
    assert (error["code"], "more than" in error["message"]) == ("context_length_exceeded", True)


def test_clients_that_hang_up_hold_nobody(chat):
    for _ in range(3):
        begin(chat.service, prompt=" " * 8_000_000).close()
    assert chat.ask("a[EOS]").choices[0].message.content == "a"
    assert exchange(chat.service, "GET", "/health").status == 200
    assert answer(chat.service, "/tokenize", compact({"prompt": "a"}).ljust(2 << 20))["count"] == 1


def test_tokenizing_stops_when_its_client_has_gone(chat):
    """Counting has no context to stop at, and this text takes seconds."""

    def cpu_seconds():
        return float(
            re.search(r"^process_cpu_seconds_total (.+)", exchange(chat.service, "GET", "/metrics").text, re.MULTILINE)[
                1
            ]
        )

    def has_been_cut_short():
        before, body = cpu_seconds(), compact({"prompt": " " * 8_000_000})
        seen = chat.service.log.count("/tokenize")
        with connect(chat.service) as connection:
            connection.sendall(
                b"POST /tokenize HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
            )
            wait_until(lambda: cpu_seconds() > before + 0.4 or select.select([connection], [], [], 0)[0])
            if select.select([connection], [], [], 0)[0]:
                return False
        wait_until(lambda: chat.service.log.count("/tokenize") > seen)
        return True

    wait_until(has_been_cut_short)
    assert "the client has gone" in chat.service.log


def test_dense_json_is_refused_before_it_is_parsed(chat):
    assert "limit" in answer(chat.service, CHAT, with_schema({"a": [{}] * 2_700_000}), 400)["error"]["message"]
    assert "levels" in answer(chat.service, CHAT, b'{"a":' + b"[" * 100_000, 400)["error"]["message"]
    dense = compact({"a": [{}] * 200_000}).decode()
    calls = [{"function": {"name": "f", "arguments": dense}}] * 2
    refused = answer(chat.service, CHAT, {"messages": [{"role": "assistant", "tool_calls": calls}]}, 400)
    assert "tool_calls[1].function.arguments: passes" in refused["error"]["message"]


def test_millions_of_objects_take_little_memory(chat):
    memory = Memory(chat.service)
    answer(chat.service, CHAT, with_schema({"a": [{}] * 2_700_000}), 400)
    memory.assert_within(300 * MB, kept=20 * MB)


def test_the_costliest_bodies_at_once_stay_under_a_gigabyte(chat):
    memory = Memory(chat.service)
    bodies = [
        (CHAT, with_schema({"a": [{}] * 299_000})),
        (CHAT, with_schema({"a": [{}] * 299_000, "b": [""] * 590_000})),
        (CHAT, compact({"messages": [{"role": "user", "a": [{}] * 5}] * 32_768})),
        ("/v1/responses", compact({"input": [{"role": "user"}] * 140_000})),
        ("/v1/messages", compact({"messages": QUESTION, "tools": [{"name": "f"}] * 140_000})),
        ("/v1/completions", compact({"prompt": [1] * 1_190_000})),
        ("/tokenize", compact({"prompt": " " * 8_000_000})),
        ("/detokenize", compact({"tokens": [3851] * 1_190_000})),
        *[(CHAT, b" " * (8 << 20))] * 32,
    ]
    with ThreadPoolExecutor(len(bodies)) as threads:
        statuses = set(threads.map(lambda each: exchange(chat.service, "POST", *each).status, bodies))
    assert {400} <= statuses <= {200, 400, 429}
    assert chat.ask("a[EOS]").choices[0].message.content == "a"
    memory.assert_within(900 * MB, kept=300 * MB)
