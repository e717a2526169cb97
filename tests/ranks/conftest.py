"""Fixtures for verifiers of several ranks, whose tests use the service tests' clients."""

import socket
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parent.parent / "service"))
pytest.register_assert_rewrite("teams")


@pytest.fixture
def leader():
    """A free address on loopback, which stays reserved: rank 0 can share it, and until then it refuses connections."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def team(start, tiny_pair):
    """team(ranks, ...) starts a verifier. On a GPU all ranks share one, where connecting them takes many seconds."""

    def start_team(ranks, **options):
        defaults = {"model": tiny_pair.target, "dtype": "f32", "cache_tokens": 1024, "rank_timeout": 100}
        return start("verifier", ranks=ranks, **defaults | options)

    return start_team


@pytest.fixture
def host(team, leader):
    """host(ranks, first_rank, local_ranks, ...) starts some of a verifier's ranks, as one of several hosts would."""

    def start_host(ranks, first_rank, local_ranks=1, **options):
        return team(ranks, leader=leader, first_rank=first_rank, local_ranks=local_ranks, **options)

    return start_host
