"""Finds the built programs, and runs the two services as child processes on loopback."""

import contextlib
import http.client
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


def _as_option(name, value):
    return f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


class Service:
    """A running treespec-verifier or treespec-drafter. Keywords are options: cache_tokens=64 is --cache-tokens=64,
    quiet=True is --quiet, and False or None leaves one out. `program` is another path, or a list of words, to run
    instead, and `env` adds to the environment."""

    def __init__(self, role, program=None, env=None, **options):
        options = {"listen": "127.0.0.1:0", **options}
        options = {name: value for name, value in options.items() if value is not None and value is not False}
        program = program or BUILD_DIR / f"treespec-{role}"
        command = [*program] if isinstance(program, list | tuple) else [program]
        command += [_as_option(name, value) for name, value in options.items()]
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, text=True, env=env and {**os.environ, **env}
            )
        self._options = options
        self._address = self._metrics_address = self._http_address = None
        self._ended = False

    def _announced(self, what, option):
        """Reads a byte at a time, so that select sees the next line."""
        line, output = b"", self.process.stdout.fileno()
        while (
            not line.endswith(b"\n") and select.select([output], [], [], PATIENCE)[0] and (byte := os.read(output, 1))
        ):
            line += byte
        host = re.escape(self._options[option].rpartition(":")[0])
        announced = re.fullmatch(rf"{what} on ({host}:[1-9]\d*)\n", line.decode(errors="replace"))
        assert announced, f"the service printed {line!r} and logged:\n{self.log}"
        return announced[1]

    @property
    def address(self):
        """Waits until the service listens."""
        if self._address is None:
            self._address = self._announced("listening", "listen")
            if "metrics" in self._options:
                self._metrics_address = self._announced("metrics", "metrics")
            if "http" in self._options:
                self._http_address = self._announced("http", "http")
        return self._address

    @property
    def http_address(self):
        assert self.address and self._http_address, 'start the service with http="127.0.0.1:0"'
        return self._http_address

    @property
    def metrics_address(self):
        assert self.address and self._metrics_address, 'start the service with metrics="127.0.0.1:0"'
        return self._metrics_address

    def metrics(self):
        """A dict from each series, such as 'name' or 'name{label="x"}', to its value."""
        with contextlib.closing(http.client.HTTPConnection(self.metrics_address, timeout=PATIENCE)) as connection:
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == 200, text
        samples = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
        return {series: float(value) for series, _, value in samples}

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
