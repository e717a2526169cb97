"""A rank that dies or stops makes calls fail and health go down. Nothing hangs, and nothing is left behind."""

import os
import signal
import time

import grpc
import pytest
from clients import DrafterClient, VerifierClient, assert_fails, health
from teams import PROMPT, assert_gives_up, continuation, exit_code, followers, state_of, wait_for_line
from waiting import wait_until

UNAVAILABLE = grpc.StatusCode.UNAVAILABLE
TIMEOUT = {"cpu": 3, "cuda": 15}  # it also bounds the start's collectives
FAULTS = pytest.mark.parametrize(
    ("fault", "cause"), [(signal.SIGKILL, "has died"), (signal.SIGSTOP, "has been silent")], ids=["killed", "stopped"]
)


def assert_ends(verifier, ranks, client, cause):
    assert_fails(client.receive_prefill, UNAVAILABLE, cause)
    assert_gives_up(verifier, cause)
    assert_fails(lambda: health(verifier.address), UNAVAILABLE)
    assert [state_of(pid) for pid in ranks] == [None] * len(ranks)


@FAULTS
def test_a_follower_fails_while_idle(team, fault, cause):
    verifier = team(3, rank_timeout=TIMEOUT["cpu"])
    with VerifierClient(verifier.address) as client:
        client.hello()
        assert health(verifier.address) == "SERVING"
        ranks = followers(verifier)
        os.kill(ranks[1], fault)
        assert_ends(verifier, ranks, client, f"rank 2 {cause}")


@FAULTS
def test_a_follower_fails_within_a_step(team, device, fault, cause):
    verifier = team(2, device=device, rank_timeout=TIMEOUT[device] if fault == signal.SIGSTOP else 100)
    with VerifierClient(verifier.address) as client:
        client.hello().prefill(PROMPT)
        (follower,) = followers(verifier)
        os.kill(follower, signal.SIGSTOP)
        wait_until(lambda: state_of(follower) == "T")
        client.send_prefill(PROMPT)
        time.sleep(0.3)  # rank 0 is then waiting in a collective
        os.kill(follower, fault)
        assert_ends(verifier, [follower], client, f"rank 1 {cause}")


def test_a_drafters_client_learns_the_cause(team, start, tiny_pair):
    verifier = team(3, cache_tokens=8192)
    drafter = start("drafter", model=tiny_pair.target, verifier=verifier.address, failover_wait=0)
    call = DrafterClient(drafter.address).begin(PROMPT, max_tokens=8000)
    next(call)
    os.kill(followers(verifier)[0], signal.SIGKILL)
    assert_fails(lambda: list(call), UNAVAILABLE, "rank 1 has died")
    assert_gives_up(verifier, "rank 1 has died")


@FAULTS
def test_another_host_sees_the_leader_fail(host, fault, cause):
    first, second = host(3, 0, rank_timeout=TIMEOUT["cpu"]), host(3, 1, 2, rank_timeout=TIMEOUT["cpu"])
    assert continuation(first)
    (follower,) = followers(second)
    first.process.send_signal(fault)
    assert_gives_up(second, f"rank 0 {cause}")
    assert state_of(follower) is None
    first.kill()


def test_every_host_learns_which_rank_died(host):
    first, second = host(4, 0, 2), host(4, 2, 2)
    assert continuation(first)
    os.kill(followers(second)[0], signal.SIGKILL)
    assert_gives_up(first, "rank 3 has died")
    assert_gives_up(second, "rank 3 has died")


def test_a_host_that_is_told_to_stop_takes_the_others_down(host):
    first, second = host(2, 0), host(2, 1)
    assert continuation(first)
    second.stop()
    assert_gives_up(first, "rank 1 was told to stop")


def test_followers_die_with_a_killed_leader(team):
    verifier = team(3)
    assert verifier.address
    ranks = followers(verifier)
    os.kill(ranks[0], signal.SIGSTOP)
    verifier.kill()
    wait_until(lambda: all(state_of(pid) in (None, "Z") for pid in ranks))


def test_a_stopped_follower_does_not_hold_up_a_shutdown(team):
    verifier = team(2)
    assert verifier.address
    (follower,) = followers(verifier)
    os.kill(follower, signal.SIGSTOP)
    verifier.process.terminate()
    assert_gives_up(verifier, "rank 1", "killed")
    assert state_of(follower) is None


def test_signals_are_left_to_the_leader_and_a_suspended_team_goes_on(team):
    verifier = team(3, rank_timeout=TIMEOUT["cpu"])
    before = continuation(verifier)
    ranks = followers(verifier)
    os.kill(ranks[0], signal.SIGINT)
    os.kill(ranks[1], signal.SIGTERM)
    for number, pause in (signal.SIGSTOP, TIMEOUT["cpu"] + 0.5), (signal.SIGCONT, 0.3):
        for pid in verifier.process.pid, *ranks:
            os.kill(pid, number)
        time.sleep(pause)
    assert continuation(verifier) == before
    verifier.stop(signal.SIGINT)
    assert [state_of(pid) for pid in ranks] == [None, None]


def test_a_leader_that_is_told_to_stop_while_starting_ends_every_host_cleanly(host):
    # The start cannot finish while one host is stopped.
    first, stopped = host(3, 0), host(3, 1)
    wait_for_line(stopped, "reached rank 0")
    stopped.process.send_signal(signal.SIGSTOP)
    third = host(3, 2)
    for each in first, third:
        wait_for_line(each, "have joined")
    first.stop()
    assert exit_code(third) == 0
    assert "error" not in first.log + third.log
    stopped.kill()
