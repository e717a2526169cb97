"""Sends mixed requests through both real services, and checks that their memory stays flat.

The requests are greedy and sampled, plain and drafted, cached and cold, cancelled, timed out and malformed, against a
cache so small that some are preempted. The model has random weights. Memory is each process's resident size; the first
fifth of the run, in which caches and allocators fill, is not judged.
"""

import argparse
import collections
import contextlib
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from stage import ROOT, say

sys.path += [str(ROOT), str(ROOT / "tests"), str(ROOT / "tests/service")]
from clients import DrafterClient, Result
from deployment import Deployment, wait_until_idle
from programs import Pair, Service

from refs.random_models import write_drafter, write_target

PARTS = 10
ALLOWED_GROWTH_BYTES = 2 << 20  # 260 bytes for each judged request of 10,000
EXPECTED = {"cancel": {"CANCELLED"}, "deadline": {"DEADLINE_EXCEEDED"}, "malformed": {"INVALID_ARGUMENT"}}


def send(client, number):
    """Gives how the request ended."""
    chance = random.Random(number)
    kind = chance.choices(["whole", "cancel", "deadline", "malformed"], [14, 3, 1, 2])[0]
    prompt = [chance.randrange(4)] * chance.choice([0, 64, 200]) + chance.choices(range(500), k=chance.randint(1, 80))
    rules = chance.choice(
        [{}, {"top_p": 0.9, "top_logprobs": 5}, {"frequency_penalty": 1, "logit_bias": [{"token_id": 7, "bias": 2}]}]
    )
    fields = {
        "temperature": -1 if kind == "malformed" else chance.choice([0, 0.8]),
        "seed": number,
        "rules": rules,
        "budget": chance.choice([None, None, 0, 3, 15]),
        "max_tokens": chance.randint(1, 40),
        "stop": chance.choice([[], ["e", "xyz"]]),
    }
    fields |= {"timeout": chance.random() * 0.02} if kind == "deadline" else {}
    call = client.begin("some text " * chance.randint(1, 9) if number % 5 == 0 else prompt, **fields)
    try:
        if kind == "cancel":
            next(call)
            call.cancel()
            list(call)
        else:
            Result.join(call)
    except grpc.RpcError as error:
        if error.code().name not in EXPECTED.get(kind, ()):
            raise
        return error.code().name
    return "OK"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--requests", type=int, default=10000, help="in all")
    parser.add_argument("--concurrency", type=int, default=16, help="requests open at once")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        pair = Pair(Path(folder, "target"), Path(folder, "drafter"))
        write_target(pair.target)
        write_drafter(pair.drafter)

        def start(role, **settings):
            service = Service(role, threads=1, cache_tokens=1536, **settings)
            running.callback(service.stop)
            return service

        services = Deployment(start, pair, options.device)
        verifier = services.verifier()
        drafter = services.drafter(verifier)
        pool = running.enter_context(ThreadPoolExecutor(options.concurrency))
        endings, sizes = collections.Counter(), []
        say("requests  drafter, MB  verifier, MB")
        for part in range(PARTS):
            client = DrafterClient(drafter.address)  # connections come and go too
            numbers = range(part * options.requests // PARTS, (part + 1) * options.requests // PARTS)
            endings.update(pool.map(lambda number, client=client: send(client, number), numbers))
            client.channel.close()
            wait_until_idle(drafter, verifier)
            sizes.append([service.metrics()["process_resident_memory_bytes"] for service in (drafter, verifier)])
            say(f"{numbers.stop:8}  {sizes[-1][0] / 1e6:11.2f}  {sizes[-1][1] / 1e6:12.2f}")
        preemptions = drafter.metrics()["treespec:num_preemptions_total"]

    say(f"{dict(endings)}, with {preemptions:.0f} preemptions")
    growth = max(last - early for early, last in zip(sizes[PARTS // 5 - 1], sizes[-1], strict=True))
    say(f"The larger growth after the first fifth is {growth / 1e6:.2f} MB")
    sys.exit(0 if growth <= ALLOWED_GROWTH_BYTES else "That is not flat")


if __name__ == "__main__":
    main()
