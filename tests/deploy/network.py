"""Hosts on a bridge, with a DNS server for their names, inside the namespaces of tests/isolated."""

import itertools
import signal
import subprocess
from dataclasses import dataclass

from tools import output_of

SUBNET = "192.0.2"  # reserved for documentation; nothing routes out of these namespaces anyway
GATEWAY = f"{SUBNET}.1"


@dataclass(frozen=True)
class Host:
    address: str
    enter: tuple  # the words that run a command there


def _ip(script, *options):
    output_of("ip", *options, "-batch", "-", input=script.replace("; ", "\n"))


class Network:
    def __init__(self, folder):
        output_of("mount", "-t", "tmpfs", "tmpfs", "/run")  # where `ip netns` keeps its names
        _ip(f"link add hub type bridge; address add {GATEWAY}/24 dev hub; link set hub up")
        self._numbers = itertools.count(2)
        self._names = {}
        self._hosts_file = folder / "hosts"
        self._hosts_file.touch()
        options = ["--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--address=/#/"]
        self._dns = subprocess.Popen(["dnsmasq", *options, f"--addn-hosts={self._hosts_file}"], stderr=subprocess.PIPE)
        assert any(b"read " in line for line in self._dns.stderr), "dnsmasq did not start"

    def close(self):
        self._dns.kill()
        self._dns.communicate()

    def add_host(self):
        number = next(self._numbers)
        name, address = f"host{number}", f"{SUBNET}.{number}"
        _ip(f"netns add {name}; link add {name} up master hub type veth peer name eth0 netns {name}")
        _ip(f"link set lo up; address add {address}/24 dev eth0; link set eth0 up", "-netns", name)
        return Host(address, ("nsenter", f"--net=/run/netns/{name}"))

    def name(self, host, names):
        """Replaces the host's names. Hosts may share one."""
        self._names[host.address] = names
        lines = (f"{address} {name}\n" for address, names in self._names.items() for name in names)
        self._hosts_file.write_text("".join(lines))
        self._dns.send_signal(signal.SIGHUP)
        assert any(b"read " in line for line in self._dns.stderr), "dnsmasq has died"
