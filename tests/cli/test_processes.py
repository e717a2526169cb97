"""However treespec or one of its services ends, that is reported and nothing is left running."""

import os
import shutil
import signal
from dataclasses import replace

import pytest
from command import Command, engine, treespec, wait_until
from programs import BUILD_DIR

from refs import random_models

ENDLESS = 1 << 18  # tokens: far more than any test waits for


@pytest.fixture(scope="module")
def endless_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("endless")
    random_models.write_target(folder, replace(random_models.TINY, max_context=ENDLESS))
    return ["--model", folder, "--device=cpu", "--threads=1", "--cache-tokens", ENDLESS, "--quiet"]


@pytest.fixture
def generating(endless_model):
    with Command("generate", *endless_model, "--prompt=x", "--max-tokens", ENDLESS - 1024) as command:
        command.await_output()
        assert len(command.children()) == 2, command.finish()
        yield command


@pytest.fixture
def server(tiny_pair):
    with Command("serve", *engine(tiny_pair), "--listen=127.0.0.1:0", "--quiet") as command:
        command.address()
        yield command


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_generate_silently(generating, number):
    generating.signal_group(number)
    outcome = generating.finish()
    assert (outcome.code, outcome.log) == (-number, [])


def test_a_closed_pipe_ends_generate_silently(generating):
    generating.process.stdout.close()
    generating.process.stdout = None
    outcome = generating.finish()
    assert (outcome.code, outcome.log) == (-signal.SIGPIPE, [])


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_a_signal_ends_serve_silently(server, number, code):
    server.signal_group(number)
    outcome = server.finish()
    assert (outcome.code, outcome.output, outcome.log) == (code, b"", [])


@pytest.mark.parametrize("role", ["verifier", "drafter"])
@pytest.mark.parametrize("running", ["generating", "server"])
def test_the_death_of_a_service_is_reported(request, running, role):
    command = request.getfixturevalue(running)
    os.kill(command.child(role), signal.SIGKILL)
    outcome = command.finish()
    assert outcome.code == 1
    assert outcome.log[-1] == f"treespec: error: treespec-{role} died of signal 9 (Killed)"


@pytest.fixture
def with_services(tiny_pair, tmp_path):
    """Puts shell scripts in the services' place, and gives what starts a treespec beside them."""
    shutil.copy(BUILD_DIR / "treespec", tmp_path)

    def start(**scripts):
        for role, script in scripts.items():
            (tmp_path / f"treespec-{role}").write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / f"treespec-{role}").chmod(0o755)
        return Command("serve", "--model", tiny_pair.target, "--listen=127.0.0.1:0", folder=tmp_path)

    return start


@pytest.mark.parametrize(
    ("scripts", "cause"),
    [
        ({}, "treespec-verifier: No such file"),
        ({"verifier": "echo chatter; exit 3"}, "treespec-verifier exited with code 3"),
        ({"verifier": "echo listening on nowhere", "drafter": "exec sleep 600"}, "treespec-verifier exited"),
    ],
    ids=["missing", "silent failure", "verifier ends while the drafter loads"],
)
def test_a_service_that_fails_to_start_is_reported(with_services, scripts, cause):
    with with_services(**scripts) as command:
        assert cause in command.finish().error()


def test_ctrl_c_does_not_wait_for_loading(with_services):
    with with_services(verifier="trap '' TERM INT; exec sleep 600") as command:
        wait_until(lambda: "sleep" in command.children())
        command.signal_group(signal.SIGINT)
        outcome = command.finish()
    assert (outcome.code, outcome.log) == (0, [])


def test_the_services_are_found_through_a_link(tiny_pair, tmp_path):
    (tmp_path / "treespec").symlink_to(BUILD_DIR / "treespec")
    outcome = treespec("generate", *engine(tiny_pair), "--prompt=x", "--max-tokens=4", "--quiet", folder=tmp_path)
    assert (outcome.code, outcome.log) == (0, [])
