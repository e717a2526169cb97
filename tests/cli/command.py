"""Runs the treespec command in a session of its own, so that whatever it starts can be found."""

import contextlib
import json
import os
import re
import select
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from programs import BUILD_DIR, PATIENCE


def engine(pair, device="cpu"):
    """The engine options for a pair. Its models are so small that one thread is the fastest."""
    return ["--model", pair.target, "--drafter", pair.drafter, *small_device(device)]


def small_device(device="cpu"):
    return ["--device", device, "--threads", 1, "--cache-tokens", 4096]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@dataclass
class Outcome:
    code: int
    output: bytes
    log: list[str]

    def error(self, code=1):
        """Asserts a failure that printed one line and nothing else, and gives the line."""
        assert (self.code, self.output, len(self.log)) == (code, b"", 1), self
        assert re.match(r"treespec(-verifier|-drafter)?: error: ", self.log[0])
        return self.log[0]


class Command:
    """A running treespec. As a context manager, it is killed on the way out if it still runs."""

    def __init__(self, *arguments, folder=BUILD_DIR, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        self.process = subprocess.Popen([folder / "treespec", *words], bufsize=0, start_new_session=True, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def children(self):
        """The ids of the session's other live processes, by the start of their names."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, ValueError):
                name, fields = path.read_text().split("(", 1)[1].rsplit(")", 1)
                state, _, _, session = fields.split()[:4]
                pid = int(path.parent.name)
                if int(session) == self.process.pid and pid != self.process.pid and state not in "ZX":
                    found[name[: len("treespec-draft")]] = pid
        return found

    def child(self, role):
        return self.children()[f"treespec-{role[:5]}"]

    def await_output(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0]

    def address(self):
        self.await_output()
        announced = re.fullmatch(rb"listening on (127\.0\.0\.1:[1-9]\d*)\n", self.process.stdout.readline())
        assert announced, self.finish()
        return announced[1].decode()

    def signal_group(self, signal_number):
        """As a terminal does for Ctrl-C."""
        os.killpg(self.process.pid, signal_number)

    def finish(self, text=None):
        """Waits for the end, and asserts that nothing was left running."""
        output, log = self.process.communicate(text, timeout=PATIENCE)
        wait_until(lambda: not self.children())
        return Outcome(self.process.returncode, output or b"", (log or b"").decode(errors="replace").splitlines())


def treespec(*arguments, text=None, **keywords):
    with Command(*arguments, **keywords) as command:
        return command.finish(text)


def succeed(*arguments, text=None):
    outcome = treespec(*arguments, text=text)
    assert outcome.code == 0, outcome
    return outcome


def generate(*arguments, text=None):
    return json.loads(succeed("generate", "--json", *arguments, text=text).output)


@contextlib.contextmanager
def serving(*options):
    """Gives the options that reach a new `treespec serve`, which must then stop cleanly."""
    with Command("serve", "--listen=127.0.0.1:0", *options) as server:
        yield ["--server", server.address()]
        server.process.terminate()
        outcome = server.finish()
        assert (outcome.code, outcome.output) == (0, b""), outcome
