"""Fixtures for the tests that run the built programs: devices, models and services."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import pytest
from programs import BUILD_DIR, Pair, Service

from refs import random_models

pytest.register_assert_rewrite("clients", "http_clients")
sys.path.insert(0, str(BUILD_DIR / "python"))  # the generated stubs: treespec.v1
# Children are only ever executed, so gRPC need not prepare them or report on it.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def _machine_has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


@pytest.fixture(scope="session")
def why_no_cuda(tiny_pair):
    """None where CUDA should work. Any other failure of it is then a test's failure, not a skip."""
    if not _machine_has_gpu():
        return "this machine has no GPU"
    verifier = Service("verifier", model=tiny_pair.target, device="cuda", cache_tokens=64)
    with contextlib.suppress(AssertionError):
        assert verifier.address
    verifier.kill()
    return "this build has no CUDA" if "this build was made without it" in verifier.log else None


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    reason = request.getfixturevalue("why_no_cuda") if request.param == "cuda" else None
    if reason:
        pytest.skip(reason)
    return request.param


def _write_pair(folder, target, drafter):
    pair = Pair(folder / "target", folder / "drafter")
    random_models.write_target(pair.target, target, shards=2)
    random_models.write_drafter(pair.drafter, target, drafter)
    return pair


@pytest.fixture(scope="session")
def tiny_pair(tmp_path_factory):
    """Random weights, with a tokenizer whose first 256 ids are the bytes."""
    return _write_pair(tmp_path_factory.mktemp("tiny"), random_models.TINY, random_models.TINY_DRAFTER)


@pytest.fixture(scope="session")
def real_heads_pair(tmp_path_factory):
    """The same with the head sizes of real models, which the tuned GPU kernels take in bf16."""
    return _write_pair(tmp_path_factory.mktemp("heads"), random_models.REAL_HEADS, random_models.REAL_HEADS_DRAFTER)


@pytest.fixture(scope="session")
def demo_pair(pytestconfig):
    return Pair(pytestconfig.rootpath / "refs/demo/target", pytestconfig.rootpath / "refs/demo/drafter")


@pytest.fixture(scope="session")
def conformance():
    """The folder of the trained conformance pair and its expected values."""
    shared = os.environ.get("TREESPEC_SHARED_DIR")
    if not shared or not Path(shared, "conformance").is_dir():
        pytest.skip("TREESPEC_SHARED_DIR does not hold conformance/")
    return Path(shared, "conformance")


@pytest.fixture(scope="session")
def conformance_pair(conformance):
    return Pair(conformance / "kimi-small", conformance / "kimi-small-dflash")


def _starter():
    with contextlib.ExitStack() as running:

        def start(role, **options):
            # The models are so small that one thread is the fastest, and the services then leave each other a core.
            defaults = {"device": "cpu", "threads": 1, "cache_tokens": 16384, "drain_seconds": 0}
            service = Service(role, **(defaults | options))
            running.callback(service.stop)
            return service

        yield start


@pytest.fixture
def start():
    """start("verifier", model=...) gives a Service, which must exit cleanly after the test."""
    yield from _starter()


@pytest.fixture(scope="module")
def start_shared():
    """The same for fixtures that a module's tests share."""
    yield from _starter()


@pytest.fixture(scope="session")
def isolated():
    """For tests that change the network or the mounts, which must then be their own."""
    if os.environ.get("ISOLATED_NETWORK") != os.readlink("/proc/self/ns/net"):
        pytest.skip("run this through tests/isolated")
