"""treespec health, on each state of a service."""

import signal
import socket
import sys
from pathlib import Path

from command import engine, serving, succeed, treespec, wait_until

sys.path.append(str(Path(__file__).parent.parent / "service"))
from guards import Secrets


def test_both_services_answer_and_a_drafter_needs_a_verifier(tiny_pair, start):
    verifier = start("verifier", model=tiny_pair.target)
    drafter = start("drafter", model=tiny_pair.target, verifier=verifier.address)
    for service in (verifier, drafter):
        assert succeed("health", "--server", service.address).output == b"SERVING\n"
    verifier.kill()
    wait_until(lambda: treespec("health", "--server", drafter.address).code != 0)
    assert f"{drafter.address}: it is not serving" in treespec("health", "--server", drafter.address).error()


def test_a_closed_port_fails():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert address in treespec("health", "--server", address).error()


def test_a_stalled_service_fails_at_the_timeout(tiny_pair, start):
    verifier = start("verifier", model=tiny_pair.target)
    address = verifier.address
    verifier.process.send_signal(signal.SIGSTOP)
    try:
        assert "timeout" in treespec("health", "--server", address, "--timeout=0.2").error()
    finally:
        verifier.process.send_signal(signal.SIGCONT)


def test_it_speaks_tls_and_needs_no_token(tiny_pair, tmp_path):
    secrets = Secrets.write(tmp_path)
    guards = ["--tls-cert", secrets.cert, "--tls-key", secrets.key, "--token-file", secrets.token]
    with serving(*engine(tiny_pair), *guards) as server:
        assert succeed("health", *server, "--tls-ca", secrets.ca).output == b"SERVING\n"
        assert server[1] in treespec("health", *server).error()


def test_a_bad_address_is_a_usage_error():
    assert "--server" in treespec("health", "--server", "no-port").error(2)
