"""Runs workloads as an engine would: each replica is process 1 of a host of its own, on a read-only root.

That root is not the image. It has this machine's programs and libraries, and an install of the build under test.
"""

import contextlib
import http.client
import json
import os
import signal
import subprocess

import grpc
from clients import health
from network import GATEWAY
from programs import PATIENCE
from waiting import wait_until
from workloads import ROOT

TOKEN = "a-token-for-the-containers"
SYSTEM = ["/bin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/sys"]


def _sandbox(workload, prefix, folder):
    """The words that run a command inside a replica."""
    resolver = f"nameserver {GATEWAY}\n" + (f"search {workload.search_domain}\n" if workload.search_domain else "")
    (folder / "resolv.conf").write_text(resolver)
    (folder / "token").write_text(TOKEN)
    files = {path: path for path in SYSTEM if os.path.exists(path)} | {
        "/usr/local/bin": prefix / "bin",
        "/usr/share": prefix / "share",
        "/etc/haproxy/haproxy.cfg": ROOT / "deploy/haproxy.cfg",
        "/etc/resolv.conf": folder / "resolv.conf",
    }
    if workload.token_path:
        files[workload.token_path] = folder / "token"
    environment = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"} | workload.stage.environment | workload.environment

    words = ["bwrap", "--unshare-user", "--uid", workload.stage.user, "--cap-drop", "ALL", "--clearenv"]
    words += ["--unshare-pid", "--as-pid-1", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    for target, source in files.items():
        words += ["--ro-bind", source, target]
    for target in workload.writable:
        words += ["--tmpfs", target]
    for name, value in environment.items():
        words += ["--setenv", name, value]
    return [*words, "--remount-ro", "/"]


class Container:
    def __init__(self, workload, host, prefix, folder):
        self.workload, self.host = workload, host
        self._inside = [*host.enter, *_sandbox(workload, prefix, folder)]
        self._log = folder / "log"
        reader, writer = os.pipe()
        with self._log.open("w") as log:
            command = [*self._inside, "--info-fd", str(writer), *workload.command]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, pass_fds=[writer])
        os.close(writer)
        with open(reader) as pipe:
            info = pipe.read()
        assert info, self.log
        self._pid = json.loads(info)["child-pid"]

    @property
    def log(self):
        return f"--- {self.workload.name} at {self.host.address}\n{self._log.read_text()}"

    def is_healthy(self):
        assert self._process.poll() is None, self.log
        check = self.workload.health_check
        if isinstance(check, list):
            done = subprocess.run([*self._inside, *check], capture_output=True, timeout=PATIENCE, check=False)
            return done.returncode == 0
        try:
            return health(f"{self.host.address}:{check}") == "SERVING"
        except grpc.RpcError:
            return False

    def metric(self, series):
        port = int(self.workload.environment["TREESPEC_METRICS"].rpartition(":")[2])
        with contextlib.closing(http.client.HTTPConnection(self.host.address, port, timeout=PATIENCE)) as connection:
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
            lines = connection.getresponse().read().decode().splitlines()
        (value,) = (line.rpartition(" ")[2] for line in lines if line.startswith(f"treespec:{series} "))
        return float(value)

    def send_signal(self, number):
        if self._process.poll() is None:
            os.kill(self._pid, number)

    def begin_stop(self):
        self.send_signal(signal.Signals[self.workload.stage.stop_signal])

    def exit_code(self):
        return self._process.wait(self.workload.stop_seconds)


class Engine:
    """Starts and names the replicas of some workloads."""

    def __init__(self, workloads, network, prefix, folder):
        self._workloads, self._network, self._prefix, self._folder = workloads, network, prefix, folder
        self.containers = []

    def replicas(self, name):
        return [container for container in self.containers if container.workload.name == name]

    def start(self, name):
        host, workload = self._network.add_host(), self._workloads[name]
        folder = self._folder / host.address
        folder.mkdir()
        self.containers.append(Container(workload, host, self._prefix, folder))
        # Compose names a container once it runs, and Kubernetes once it is ready.
        if workload.search_domain is None:
            self._network.name(host, workload.dns_names)
        return self.containers[-1]

    def await_health(self, *containers):
        for container in containers:
            wait_until(container.is_healthy)
            self._network.name(container.host, container.workload.dns_names)

    def up(self, **counts):
        """Starts them in this order, but each only once those that it depends on are healthy."""
        for name, count in counts.items():
            for needed in self._workloads[name].after:
                assert self.replicas(needed), f"{name} depends on {needed}"
                self.await_health(*self.replicas(needed))
            for _ in range(count):
                self.start(name)
        self.await_health(*self.containers)

    def remove(self, container):
        container.send_signal(signal.SIGKILL)
        container.exit_code()
        self._network.name(container.host, [])
        self.containers.remove(container)
        print(container.log)  # pytest shows it after a failure
