"""Separately started processes find each other by address, as those of several hosts would."""

import contextlib
import dataclasses
import shutil
import socket
import struct

import pytest
from programs import PATIENCE
from teams import assert_gives_up, assert_never_loads, continuation, exit_code, wait_for_line

from refs import random_models


def call(address):
    name, port = address.split(":")
    return socket.create_connection((name, int(port)), PATIENCE)


def assert_serves_and_stops(team, first, *others):
    assert continuation(first) == continuation(team(1))
    first.stop()
    for other in others:
        assert other.process.stdout.read() == ""
        assert exit_code(other) == 0, other.log


def test_the_leader_starts_first(team, host, leader, device):
    first = host(2, 0, device=device)
    wait_for_line(first, f"waiting at {leader}")
    assert_serves_and_stops(team, first, host(2, 1, device=device))


def test_the_leader_starts_last_and_closes_its_port(team, host, leader):
    others = host(5, 2, 2), host(5, 4, "auto")
    for other in others:
        wait_for_line(other, "looking for rank 0")
    first = host(5, 0, 2, threads=2)
    assert first.address
    with pytest.raises(ConnectionRefusedError):
        call(leader)
    assert_serves_and_stops(team, first, *others)


def test_stray_connections_do_not_harm_the_join(team, host, leader):
    first = host(2, 0)
    wait_for_line(first, "waiting at")
    with contextlib.ExitStack() as held:
        silent = [held.enter_context(call(leader)) for _ in range(100)]
        silent[-1].sendall(b"treespec")
        call(leader).close()
        held.enter_context(call(leader)).sendall(b"GET / HTTP/1.1\r\n" * 20)
        assert_serves_and_stops(team, first, host(2, 1))
        assert silent[0].recv(1) == b""


def test_a_rank_with_no_place_is_told_why_and_one_that_left_can_be_replaced(team, host):
    first, leaver = host(4, 0, 2), host(4, 2)
    wait_for_line(leaver, "reached rank 0")
    assert_gives_up(host(4, 1), "rank 1 has already joined")
    assert_gives_up(host(4, 2), "rank 2 has already joined")
    assert_gives_up(host(8, 6), "no rank 6 among 4")
    leaver.kill()
    assert_serves_and_stops(team, first, host(4, 2, 2))


def test_the_wait_for_other_hosts_is_bounded(host, leader):
    assert_gives_up(host(2, 1, join_timeout=1), leader, "refused")
    assert_gives_up(host(4, 0, 2, join_timeout=1), "ranks 2, 3 did not join", "--join-timeout")


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ({"ranks": 3}, ["rank 1 has --ranks 3", "rank 0 has 2"]),
        ({"dtype": "bf16"}, ["rank 1 has --dtype bf16", "rank 0 has f32"]),
        ({"max_sequences": 9}, ["rank 1 has --max-sequences 9", "rank 0 has 256"]),
        ({"cache_tokens": "auto"}, ["rank 1 has --cache-tokens auto", "rank 0 has 1024"]),
    ],
    ids=["count", "dtype", "sequences", "cache"],
)
def test_hosts_with_other_settings_are_refused_with_both_values(host, theirs, words):
    for each in host(2, 0), host(**{"ranks": 2, "first_rank": 1} | theirs):
        assert_never_loads(each, *words)


def test_hosts_with_other_weights_are_refused(host, tiny_pair, tmp_path):
    random_models.write_target(tmp_path / "target", dataclasses.replace(random_models.TINY, seed=5))
    for each in host(2, 0), host(2, 1, model=tmp_path / "target"):
        assert_never_loads(each, "rank 1 has a target with fingerprint")
    other = dataclasses.replace(random_models.TINY_DRAFTER, seed=5)
    random_models.write_drafter(tmp_path / "drafter", random_models.TINY, other)
    for drafter, words in (tmp_path / "drafter", "with fingerprint"), ("none", "none"):
        for each in host(2, 0, drafter=tiny_pair.drafter), host(2, 1, drafter=drafter):
            assert_never_loads(each, f"rank 1 has --drafter {words}", "but rank 0 has")


def test_another_version_is_refused_with_both(host, leader):
    first = host(2, 0)
    wait_for_line(first, "waiting at")
    with call(leader) as other:
        other.sendall(struct.pack("=16s48s3i", b"treespec ranks", b"99.0", 2, 1, 0))
        assert b"version 99.0" in other.recv(256, socket.MSG_WAITALL)
    assert_never_loads(first, "rank 1 has version 99.0", "wire format")


def test_one_hosts_failure_to_start_is_named_on_all(host, tmp_path):
    for each in host(3, 0, 2), host(3, 2, model=tmp_path):
        assert_never_loads(each, "rank 2: ", tmp_path)


def test_the_tightest_host_sets_the_cache(host):
    first, tight = (host(2, rank, cache_tokens="auto", memory=size) for rank, size in enumerate(["2GB", "100MB"]))
    assert first.address
    assert 0 < int(first.log.split("a cache of ")[1].split()[0]) < 2**18
    first.stop()
    assert exit_code(tight) == 0
    for each in host(2, 0), host(2, 1, memory="1MB"):
        assert_never_loads(each, "rank 1: ", "--memory")


def test_hosts_whose_weights_differ_do_not_start(host, tiny_pair, tmp_path):
    shutil.copytree(tiny_pair.target, tmp_path, dirs_exist_ok=True)
    shard = max(tmp_path.glob("*.safetensors"))
    data = bytearray(shard.read_bytes())
    data[len(data) // 2 & ~1] ^= 1
    shard.write_bytes(data)
    for service in [host(3, 0, 2), host(3, 2, model=tmp_path)]:
        assert_gives_up(service, "rank 2's host has other weights than rank 0's")


def test_hosts_that_differ_in_their_limits_do_not_load(host):
    for service in [host(2, 0), host(2, 1, sm120_limits=True)]:
        assert_never_loads(service, "rank 1 has --sm120-limits on, but rank 0 has off")
