"""Finds the built programs, and runs the two services as child processes on loopback."""

import os
import re
import select
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

BUILD_DIR = Path(os.environ.get("TREESPEC_BUILD_DIR") or "build").resolve()
PATIENCE = 120  # seconds; only a hang should ever reach it


@dataclass(frozen=True)
class Pair:
    target: Path
    drafter: Path


def run(program, *arguments, **keywords):
    """Runs a built program to its end, and gives its exit code and output as text."""
    command = [BUILD_DIR / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False, **keywords)


class Service:
    """A running treespec-verifier or treespec-drafter. Keywords are options: cache_tokens=64 is --cache-tokens=64."""

    def __init__(self, role, **options):
        options = {"listen": "127.0.0.1:0", **options}
        command = [BUILD_DIR / f"treespec-{role}"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        self._address = None
        self._ended = False

    @property
    def address(self):
        """Waits until the service listens."""
        if self._address is None:
            ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE)
            line = self.process.stdout.readline() if ready else ""
            announced = re.fullmatch(r"listening on (127\.0\.0\.1:[1-9]\d*)\n", line)
            assert announced, f"the service printed {line!r} and logged:\n{self.log}"
            self._address = announced[1]
        return self._address

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def _end(self, signal_number):
        self._ended = True
        self.process.send_signal(signal_number)
        try:
            return self.process.communicate(timeout=PATIENCE)[0]
        finally:
            self.process.kill()

    def stop(self, signal_number=signal.SIGTERM):
        """Asserts a clean exit, which under the sanitizers also means that nothing leaked."""
        if not self._ended:
            output = self._end(signal_number)
            assert self.process.returncode == 0, f"exit code {self.process.returncode}; the log:\n{self.log}"
            assert self._address is None or output == ""

    def kill(self):
        self._end(signal.SIGKILL)
