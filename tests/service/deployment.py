"""Drafters and verifiers with their metrics on, and what can be read from those."""

import json

from clients import DrafterClient
from waiting import wait_until

METRICS = {"metrics": "127.0.0.1:0"}
RUNNING, WAITING = "treespec:num_requests_running", "treespec:num_requests_waiting"


def metric(service, name):
    return service.metrics()[f"treespec:{name}"]


def cache_states(service):
    """Free, owned and cached tokens, which must add up to the pool. Call it while nothing moves."""
    values = service.metrics()
    states = {state: values[f'treespec:kv_cache_tokens{{state="{state}"}}'] for state in ("free", "owned", "cached")}
    assert min(states.values()) >= 0
    assert sum(states.values()) == values["treespec:kv_cache_capacity_tokens"] > 0
    return states


def wait_until_idle(*services):
    """They must come back to no sequence and all their pages."""
    for service in services:
        watched = (RUNNING, WAITING, "treespec:kv_cache_usage_perc")
        wait_until(lambda service=service, watched=watched: not any(map(service.metrics().get, watched)))
        assert cache_states(service)["owned"] == 0


def demo_prompts(pair):
    return json.loads((pair.target.parent / "prompts.json").read_text())


class Deployment:
    """Starts services of one pair on one device. `start` is the fixture of that name."""

    def __init__(self, start, pair, device="cpu", **verifier_options):
        self._start = start
        self._verifier_options = verifier_options
        self._common = {"model": pair.target, "drafter": pair.drafter, "device": device, **METRICS}

    def verifier(self, **options):
        return self._start("verifier", **self._common | self._verifier_options | options)

    def drafter(self, *verifiers, **options):
        """Gives it once it has reached them all, with a `client`."""
        names = ",".join(getattr(verifier, "address", verifier) for verifier in verifiers)
        service = self._start("drafter", **self._common | {"verifier": names} | options)
        service.client = DrafterClient(service.address)
        wait_until(lambda: metric(service, "num_verifiers") >= len(verifiers))
        return service
