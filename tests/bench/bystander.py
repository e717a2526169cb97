"""Sends a drafter the costliest requests that its ports take, and measures its memory and a bystander's longest wait.

Each kind goes alone, and then many of all kinds at once. The bystander decodes plainly throughout, so each of its
messages is one step. It fails if a service ends, or if the bystander does.
"""

import argparse
import contextlib
import json
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from stage import BUILD_DIR, DEMO, ROOT, say

sys.path += [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests/service")]
from clients import DrafterClient, connect
from http_clients import TEMPLATE, exchange, with_template
from programs import PATIENCE, Service
from treespec.v1.drafter_pb2 import GenerateRequest

BYTES = 8_000_000
CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "a"}]


def message(**fields):
    return None, GenerateRequest(max_tokens=1, **fields).SerializeToString()


def body(path, **fields):
    return path, json.dumps({"max_tokens": 1, **fields}, separators=(",", ":")).encode()


def tool(schema):
    return [{"function": {"name": "f", "parameters": schema}}]


def costly_requests():
    """Each is a path, or None for gRPC, and the bytes to send."""
    wide_schema = {"properties": {f"k{i}": {"type": "string", "maxLength": 999} for i in range(20_000)}}
    return {
        "gRPC: spaces": message(text=" " * BYTES),
        "gRPC: token ids": message(token_ids={"ids": [1] * BYTES}),
        "gRPC: empty stops": message(text="a", stop=[""] * (BYTES // 2)),
        "gRPC: empty messages": message(chat={"messages": [{}] * (BYTES // 2)}),
        "gRPC: empty biases": message(text="a", sampling={"logit_bias": [{}] * (BYTES // 2)}),
        "gRPC: unknown fields": (None, message(text="a")[1] + b"\x78\x00" * (BYTES // 2)),
        "gRPC: a prediction": message(text="a", prediction_ids={"ids": [1] * BYTES}),
        "gRPC: choices": message(text="a", grammar={"choices": {"texts": [""] * (BYTES // 2)}}),
        "gRPC: a wide schema": message(text="a", grammar={"json_schema": json.dumps(wide_schema)}),
        "HTTP: spaces": body("/v1/completions", prompt=" " * BYTES),
        "HTTP: token ids": body("/v1/completions", prompt=[1] * 1_190_000),
        "HTTP: too many objects": body(CHAT, messages=QUESTION, tools=tool({"a": [{}] * 2_700_000})),
        "HTTP: the most objects": body(CHAT, messages=QUESTION, tools=tool({"a": [{}] * 299_000, "b": [""] * 590_000})),
        "HTTP: messages": body(CHAT, messages=QUESTION * 32_768),
        "HTTP: a prediction": body(
            CHAT, messages=QUESTION, prediction={"type": "content", "content": "a " * (BYTES // 2)}
        ),
        "HTTP: /tokenize": ("/tokenize", json.dumps({"prompt": " " * BYTES}).encode()),
        "HTTP: /detokenize": ("/detokenize", json.dumps({"tokens": [3851] * 1_190_000}).encode()),
    }


def send(drafter, path, data):
    """Gives the status."""
    if path is None:
        with connect(drafter.address) as channel:
            call = channel.unary_stream("/treespec.v1.Drafter/Generate")(data, timeout=PATIENCE)
            with contextlib.suppress(grpc.RpcError):
                list(call)
            return call.code().name
    return str(exchange(drafter, "POST", path, data).status)


def stand_by(address, longest_wait):
    """In a process of its own, so that the senders' threads do not hold it up."""
    client = DrafterClient(address)
    last = time.monotonic()
    while True:
        for _ in client.begin([1], max_tokens=200, budget=0, ignore_end_tokens=True):
            now = time.monotonic()
            with longest_wait.get_lock():
                longest_wait.value = max(longest_wait.value, now - last)
            last = now


@contextlib.contextmanager
def measured(name, drafter, longest_wait):
    folder = Path(f"/proc/{drafter.process.pid}")
    (folder / "clear_refs").write_text("5")
    longest_wait.value, statuses = 0, set()
    yield statuses
    time.sleep(0.3)
    peak = int(re.search(r"VmHWM:\s*(\d+)", (folder / "status").read_text())[1]) << 10
    say(f"{name:28}{peak / 1e6:8.0f}{longest_wait.value * 1e3:10.1f}  {' '.join(sorted(statuses))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--copies", type=int, default=4, help="of each kind, when all go at once")
    options = parser.parse_args()
    requests = costly_requests()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        model = with_template(DEMO / "target", Path(folder), TEMPLATE)
        engine = {"model": model, "drafter": DEMO / "drafter", "device": "cpu", "threads": 1, "cache_tokens": 8192}
        verifier = Service("verifier", BUILD_DIR / "treespec-verifier", **engine)
        running.callback(verifier.stop)
        drafter = Service(
            "drafter", BUILD_DIR / "treespec-drafter", **engine, verifier=verifier.address, http="127.0.0.1:0"
        )
        running.callback(drafter.stop)
        processes = multiprocessing.get_context("spawn")
        longest_wait = processes.Value("d")
        bystander = processes.Process(target=stand_by, args=(drafter.address, longest_wait))
        bystander.start()
        running.callback(bystander.kill)
        while bystander.is_alive() and not longest_wait.value:
            time.sleep(0.1)

        say(f"{'':28}{'Peak MB':>8}{'Wait, ms':>10}  Statuses")
        with measured("Nothing", drafter, longest_wait):
            time.sleep(2)
        for name, request in requests.items():
            with measured(name, drafter, longest_wait) as statuses:
                statuses.add(send(drafter, *request))
        crowd = [*requests.values()] * options.copies
        with (
            measured(f"{len(crowd)} at once", drafter, longest_wait) as statuses,
            ThreadPoolExecutor(len(crowd)) as pool,
        ):
            statuses.update(pool.map(lambda request: send(drafter, *request), crowd))
        if not bystander.is_alive():
            sys.exit("the bystander's request failed")


if __name__ == "__main__":
    main()
