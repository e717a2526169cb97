"""Injects faults into two drafters and three verifiers under 32 streams, and checks that no token changes.

A request may fail only if its own drafter was killed. The faults follow one another without a pause, and leave at least
one true verifier running. The model has random weights, and everything stays on loopback.
"""

import argparse
import collections
import contextlib
import http.client
import os
import random
import resource
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from stage import BUILD_DIR, ROOT, say

sys.path += [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests/service")]
from clients import DrafterClient, Result
from deployment import metric
from programs import Service
from waiting import wait_until

from refs.arrays import to_bf16, to_float32
from refs.random_models import TINY, random_target, write_drafter, write_target, write_tokenizer

STREAMS, DISTINCT_REQUESTS, FLOOD = 32, 48, 1100
VERIFIER_TIMEOUT = 2
O_PROJ = "language_model.model.layers.1.self_attn.o_proj.weight"


def open_socket(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), 10)


def reserved_address(running):
    """A port that no other socket can be given while its service is away."""
    holder = running.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{holder.getsockname()[1]}"


class Cable:
    """A TCP relay, which can be cut, or made to hold its bytes back."""

    def __init__(self, target):
        self._target, self._sockets = target, []
        self.flowing = threading.Event()
        self.flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            try:
                far = open_socket(self._target)
            except OSError:
                near.close()
                continue
            self._sockets = [each for each in [*self._sockets, near, far] if each.fileno() >= 0]
            for source, sink in (near, far), (far, near):
                source.settimeout(None)
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=(source, sink), daemon=True).start()

    def _relay(self, source, sink):
        with source:
            with contextlib.suppress(OSError):
                while (data := source.recv(1 << 16)) and self.flowing.wait():
                    sink.sendall(data)
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def write_models(folder):
    """The true pair, and targets that are nearly it."""
    write_target(folder / "true")
    write_drafter(folder / "drafter")
    for name, factor in ("merged", 1.02), ("nan", np.nan):
        target = random_target(TINY)
        target.tensors[O_PROJ] = to_bf16(to_float32(target.tensors[O_PROJ]) * np.float32(factor))
        target.write_folder(folder / name)
        write_tokenizer(folder / name, TINY.vocabulary)
    for name in "damaged", "swapped":
        shutil.copytree(folder / "true", folder / name)
    (shard,) = (folder / "damaged").glob("*.safetensors")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2 & ~1] ^= 0x10
    shard.write_bytes(data)
    ranks = folder / "swapped/tiktoken.model"
    lines = [line.split() for line in ranks.read_text().splitlines()]
    lines[300][0], lines[301][0] = lines[301][0], lines[300][0]
    ranks.write_text("".join(f"{token} {rank}\n" for token, rank in lines))


class Site:
    """The services, and a method for each kind of fault."""

    def __init__(self, folder, running, dice):
        self._folder, self._dice = folder, dice
        self._addresses = [reserved_address(running) for _ in range(3)]
        self.cables = [Cable(address) for address in self._addresses]
        self.verifiers = [self._verifier(i) for i in range(3)]
        self.drafters = [self._drafter() for _ in range(2)]
        self.killed = set()  # drafters' process ids
        self.peak_bytes = 0
        self._settle()

    def _service(self, role, model="true", **options):
        program = ["prlimit", "--nofile=1024:1024", BUILD_DIR / f"treespec-{role}"]
        engine = {"model": self._folder / model, "drafter": self._folder / "drafter", "device": "cpu", "threads": 1}
        return Service(role, program, **engine, metrics="127.0.0.1:0", drain_seconds=1, **options)

    def _verifier(self, index, model="true"):
        return self._service("verifier", model, listen=self._addresses[index], cache_tokens=2048)

    def _drafter(self):
        names = ",".join(cable.address for cable in self.cables)
        options = {"verifier_timeout": VERIFIER_TIMEOUT, "http": "127.0.0.1:0", "no_request_log": True}
        drafter = self._service("drafter", verifier=names, cache_tokens=8192, **options)
        drafter.client = DrafterClient(drafter.address)
        return drafter

    def _settle(self, least=2):
        for service in self.drafters + self.verifiers:
            assert service.address and service.process.poll() is None, service.log
            status = Path(f"/proc/{service.process.pid}/status").read_text()
            self.peak_bytes = max(self.peak_bytes, int(status.partition("VmHWM:")[2].split()[0]) << 10)
        for drafter in self.drafters:
            wait_until(lambda drafter=drafter: sound_verifiers(drafter) >= least)

    def _pause(self, seconds):
        time.sleep(self._dice.uniform(0, seconds))

    def _any_service(self):
        return self._dice.choice(self.drafters + self.verifiers)

    def _replace_verifier(self, signal_number, impostor=None):
        index = self._dice.randrange(3)
        self.verifiers[index].kill() if signal_number == signal.SIGKILL else self.verifiers[index].stop(signal_number)
        if impostor:
            other = self._verifier(index, impostor)
            if impostor == "nan":
                assert other.process.wait(60) == 1 and "NaN" in other.log
            else:
                assert other.address
                time.sleep(1.1)  # A drafter tries an absent verifier every second.
                self.cables[
                    self._dice.choice([i for i in range(3) if i != index])
                ].cut()  # Its requests look for a home.
                self._pause(0.5)
                assert not metric(other, "prompt_tokens_total"), f"the {impostor} verifier was given a request"
            other.kill()
        self.verifiers[index] = self._verifier(index)

    def kill_a_verifier(self):
        self._replace_verifier(signal.SIGKILL)

    def drain_a_verifier(self):
        self._replace_verifier(signal.SIGTERM)

    def bring_back_another_model(self):
        self._settle(least=3)
        self._replace_verifier(signal.SIGKILL, self._dice.choice(["merged", "damaged", "swapped"]))

    def bring_back_nan_weights(self):
        self._replace_verifier(signal.SIGKILL, "nan")

    def kill_a_drafter(self):
        index = self._dice.randrange(2)
        old, self.drafters[index] = self.drafters[index], self._drafter()
        self.killed.add(old.process.pid)
        old.kill()

    def _stall(self):
        """Mostly briefly, and now and then for longer than a drafter waits."""
        time.sleep(VERIFIER_TIMEOUT + 0.5) if self._dice.random() < 0.1 else self._pause(0.3)

    def pause_a_service(self):
        process = self._any_service().process
        process.send_signal(signal.SIGSTOP)
        self._stall()
        process.send_signal(signal.SIGCONT)

    def cut_a_cable(self):
        self._dice.choice(self.cables).cut()

    def stall_a_cable(self):
        cable = self._dice.choice(self.cables)
        cable.flowing.clear()
        self._stall()
        cable.flowing.set()

    def flood_a_port(self):
        service = self._any_service()
        address = self._dice.choice([service.address, service.metrics_address, self.drafters[0].http_address])
        with contextlib.ExitStack() as held:
            for _ in range(FLOOD):
                with contextlib.suppress(OSError):
                    held.enter_context(open_socket(address))

    def run_out_of_files(self):
        service = self._any_service()
        files = max(map(int, os.listdir(f"/proc/{service.process.pid}/fd"))) + 1
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (files, 1024))
        with contextlib.ExitStack() as held:
            for _ in range(files):
                with contextlib.suppress(OSError):
                    held.enter_context(open_socket(service.address))
            self._pause(0.1)
        resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))

    def send_a_huge_prompt(self):
        call = self._dice.choice(self.drafters).client.begin(" " * 8_000_000)
        if self._dice.random() < 0.5:
            self._pause(0.02)
            call.cancel()
        assert call.code() in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.CANCELLED), call.details()

    def send_huge_json(self):
        body = b'{"messages":[],"tools":[' + b"{}," * 2_700_000 + b"{}]}"
        with contextlib.closing(
            http.client.HTTPConnection(self._dice.choice(self.drafters).http_address)
        ) as connection:
            connection.request("POST", "/v1/chat/completions", body)
            assert connection.getresponse().status in (400, 413)

    def send_wide_trees(self):
        client = self._dice.choice(self.drafters).client
        calls = [client.begin([1, i], max_tokens=3, budget=1023) for i in range(16)]
        self._pause(0.5)
        for call in calls:
            call.cancel()

    def inject(self, fault):
        fault(self)
        self._settle()

    def close(self):
        for service in self.drafters + self.verifiers:
            service.stop()


def sound_verifiers(drafter):
    with contextlib.suppress(OSError, http.client.HTTPException):  # A flood may still be draining from its port.
        values = drafter.metrics()
        return values["treespec:num_verifiers"] - values["treespec:num_verifiers_set_aside"]
    return 0


FAULTS = {
    Site.kill_a_verifier: 3,
    Site.drain_a_verifier: 1,
    Site.bring_back_another_model: 1,
    Site.bring_back_nan_weights: 1,
    Site.kill_a_drafter: 1,
    Site.pause_a_service: 3,
    Site.cut_a_cable: 3,
    Site.stall_a_cable: 2,
    Site.flood_a_port: 1,
    Site.run_out_of_files: 1,
    Site.send_a_huge_prompt: 1,
    Site.send_huge_json: 1,
    Site.send_wide_trees: 1,
}


def request_fields(number):
    dice = random.Random(number)
    prompt = random.Random(number % 4).choices(range(500), k=70) + dice.choices(range(500), k=dice.randrange(60))
    sampling = {"temperature": dice.choice([0, 1.0]), "seed": number, "rules": dice.choice([{}, {"top_k": 20}])}
    return {"prompt": prompt, "max_tokens": dice.randrange(20, 120), "ignore_end_tokens": True, **sampling}


def stream(site, expected, done, seed):
    dice, outcomes = random.Random(seed), collections.Counter()
    while not done.is_set():
        number, drafter = dice.randrange(DISTINCT_REQUESTS), site.drafters[seed % 2]
        budget = dice.choice([{}, {"budget": 0}, {"budget": 7}])
        try:
            result = Result.join(drafter.client.begin(**request_fields(number), **budget, cache_salt=dice.choice("ab")))
        except grpc.RpcError as error:
            is_excused = drafter.process.pid in site.killed
            outcomes["lost with their drafter" if is_excused else f"FAILED: {error.details()}"] += 1
            continue
        outcomes["unchanged" if result == expected[number] else "CHANGED"] += 1
        outcomes["failovers"] += result.messages[-1].finish.failovers
        outcomes["preemptions"] += result.messages[-1].finish.preemptions
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000, help="how many to inject")
    parser.add_argument("--seed", type=int, default=1, help="of their order")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    dice, done, start_time = random.Random(options.seed), threading.Event(), time.monotonic()
    faults = dice.choices(list(FAULTS), list(FAULTS.values()), k=options.faults)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        write_models(Path(folder))
        site = running.enter_context(contextlib.closing(Site(Path(folder), running, dice)))
        expected = [site.drafters[0].client.generate(**request_fields(i), budget=0) for i in range(DISTINCT_REQUESTS)]
        with ThreadPoolExecutor(STREAMS) as pool:
            streams = [pool.submit(stream, site, expected, done, seed) for seed in range(STREAMS)]
            try:
                for count, fault in enumerate(faults, 1):
                    site.inject(fault)
                    if count % 50 == 0:
                        say(f"{count} faults in {time.monotonic() - start_time:.0f} s")
            finally:
                done.set()
    outcomes = sum((each.result() for each in streams), collections.Counter())
    for name, count in [*collections.Counter(fault.__name__ for fault in faults).items(), *outcomes.items()]:
        say(f"{count:7} {name.replace('_', ' ')}")
    say(f"No service held more than {site.peak_bytes / 1e6:.0f} MB.")
    if not outcomes["unchanged"] or any(name.startswith(("FAILED", "CHANGED")) for name in outcomes):
        sys.exit("a request failed or changed")


if __name__ == "__main__":
    main()
