"""Looks at a verifier's processes, and at how they end."""

import contextlib
from pathlib import Path

from clients import VerifierClient
from programs import PATIENCE
from waiting import wait_until

PROMPT = [5, 300, 17, 41, 256, 9]


def followers(service):
    """The process ids of the ranks that the service forked, in rank order."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == service.process.pid:
                found.append(int(stat.parent.name))
    return sorted(found, key=lambda pid: (pid < service.process.pid, pid))


def state_of(pid):
    """The letter that ps shows, or None once the process has been reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None


def wait_for_line(service, words):
    wait_until(lambda: words in service.log or service.process.poll() is not None)
    assert words in service.log


def exit_code(service):
    """Waits for the service to end of its own accord."""
    code = service.process.wait(PATIENCE)
    service.kill()
    return code


def assert_one_error(log, *words):
    errors = [line for line in log.splitlines() if line.startswith("treespec-verifier: error: ")]
    assert len(errors) == 1, log
    for word in words:
        assert str(word) in errors[0]


def assert_gives_up(service, *words):
    assert exit_code(service) == 1, service.log
    assert_one_error(service.log, *words)


def assert_never_loads(service, *words):
    assert_gives_up(service, *words)
    assert "verifier: load" not in service.log


def continuation(service, count=6, **sampling):
    with VerifierClient(service.address) as client:
        return client.hello().continuation(PROMPT, count, **sampling)
