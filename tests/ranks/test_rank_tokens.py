"""With a token, ranks on other hosts must have it too, and all that they exchange with rank 0 is encrypted."""

import contextlib
import select
import socket
import struct
import threading

import pytest
from guards import BEARER, TOKEN
from programs import PATIENCE
from teams import PROMPT, assert_gives_up, continuation, exit_code, wait_for_line
from treespec.v1 import verifier_pb2_grpc


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\n")
    return tmp_path / "token"


@pytest.fixture
def bearing_clients(monkeypatch):
    """Has VerifierClient send the token."""

    class Stub(verifier_pb2_grpc.VerifierStub):
        def __init__(self, channel):
            super().__init__(channel)
            verify = self.Verify
            self.Verify = lambda requests: verify(requests, metadata=BEARER)

    monkeypatch.setattr(verifier_pb2_grpc, "VerifierStub", Stub)


def call(address):
    name, port = address.split(":")
    return socket.create_connection((name, int(port)), PATIENCE)


@contextlib.contextmanager
def relay(address):
    """Gives an address that leads to `address`, and the bytes that have passed either way."""
    seen, other_end, ending = bytearray(), {}, threading.Event()

    def run():
        while not ending.is_set():
            for ready in select.select([listener, *other_end], [], [], 0.05)[0]:
                if ready is listener:
                    near, far = held.enter_context(listener.accept()[0]), held.enter_context(call(address))
                    other_end.update({near: far, far: near})
                    continue
                with contextlib.suppress(OSError):
                    data = ready.recv(1 << 16)
                    seen.extend(data)
                    other_end[ready].sendall(data) if data else other_end.pop(ready).shutdown(socket.SHUT_WR)

    with contextlib.ExitStack() as held, socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=run)
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", seen
        finally:
            ending.set()
            thread.join()


@pytest.mark.parametrize("guarded", [False, True])
def test_a_token_hides_the_prompt_and_changes_no_answer(team, host, leader, token, bearing_clients, guarded):
    options = {"token_file": token if guarded else None}
    first = host(4, 0, 2, **options)
    wait_for_line(first, "waiting at")
    with relay(leader) as (address, seen):
        other = team(4, leader=address, first_rank=2, **options)
        assert continuation(first) == continuation(team(1))
        first.stop()
        assert exit_code(other) == 0, other.log
    assert (struct.pack(f"={len(PROMPT)}i", *PROMPT) in seen) != guarded
    assert TOKEN.encode() not in seen


def test_strangers_are_told_why_and_do_not_harm_the_join(host, leader, token, tmp_path):
    first = host(2, 0, token_file=token)
    wait_for_line(first, "waiting at")
    (tmp_path / "wrong").write_text("another")
    assert_gives_up(host(3, 1), "needs its token")
    assert_gives_up(host(3, 1, token_file=tmp_path / "wrong"), "another token")
    with contextlib.ExitStack() as held:
        for opening in [b"\x16"] * 150 + [b"\x16" * 300]:
            held.enter_context(call(leader)).sendall(opening)
        other = host(2, 1, token_file=token)
        assert first.address
    other.kill()
    assert_gives_up(first, "rank 1 has died")


def test_a_rank_with_a_token_joins_no_leader_without_it(host, token):
    first = host(2, 0)
    assert_gives_up(host(2, 1, token_file=token), "has no --token-file")
    assert first.process.poll() is None
