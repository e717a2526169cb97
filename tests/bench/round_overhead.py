"""Measures a round's time outside the devices' work, with one request through both real services.

It is the time from the first token to the last, less what each service says that it waited for its device, over the
rounds. So it holds gRPC both ways, scheduling, checking, staging, launching and the client's stream. Whatever happens
during a wait counts as the device's: a graph's start, the wake-up, and two processes taking turns on one GPU.

Run it from the repository's root. By default it uses the demo pair.
"""

import argparse
import contextlib
import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import grpc
from generate_speed import DEMO, serving

KIMI_HIDDEN = 7168
PROMPT = [1, 0, 1]  # so short that the drafter's pass over it is like any round's


def write_wide_pair(folder):
    """Small models with Kimi's hidden size. With only two tokens to choose from, any tree has a long accepted path."""
    sys.path.insert(0, ".")
    models = importlib.import_module("refs.random_models")
    target = models.TargetSpec(vocabulary=2, hidden=KIMI_HIDDEN, layers=1, tokenizer=False)
    models.write_target(folder / "target", target)
    models.write_drafter(folder / "drafter", target, models.DrafterSpec(layers=1))
    return folder / "target", folder / "drafter"


def measure(generate, request):
    """One request's accepted length, and its microseconds a round."""
    arrivals = []
    for response in generate(request):
        arrivals.append(time.perf_counter())
        finish = response.finish
    seconds = {
        "at the client": arrivals[-1] - arrivals[0],
        "round": finish.decode_seconds,
        "drafter's device": finish.drafter_device_seconds,
        "verifier's device": finish.verifier_device_seconds,
        "outside": finish.decode_seconds - finish.drafter_device_seconds - finish.verifier_device_seconds,
    }
    each_round = {name: value * 1e6 / len(finish.accept_lengths) for name, value in seconds.items()}
    return {"accepted length": statistics.mean(finish.accept_lengths), **each_round}


def report(runs_by_budget):
    names = list(next(iter(runs_by_budget.values()))[0])
    print("Microseconds a round, for the request with the median time outside the devices")
    print("budget", *names, "least and most", sep="   ")
    for budget, runs in runs_by_budget.items():
        runs = sorted(runs, key=lambda run: run["outside"])
        columns = [f"{runs[len(runs) // 2][name]:{len(name)}.1f}" for name in names]
        print(f"{budget:6}", *columns, f"{runs[0]['outside']:.0f} to {runs[-1]['outside']:.0f}", sep="   ")


def run_requests(address, options):
    sys.path.insert(0, str(options.treespec.parent / "python"))  # the stubs that the build generates
    messages = importlib.import_module("treespec.v1.drafter_pb2")
    stubs = importlib.import_module("treespec.v1.drafter_pb2_grpc")
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        generate = stubs.DrafterStub(channel).Generate
        fields = {"token_ids": {"ids": PROMPT}, "max_tokens": options.max_tokens, "ignore_end_tokens": True}
        runs = {}
        for budget in options.budgets:
            request = messages.GenerateRequest(budget=budget, **fields)
            measure(generate, request)  # records the graphs
            runs[budget] = [measure(generate, request) for _ in range(options.repeats)]
        return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--treespec", type=Path, default=Path("build/treespec"), help="the program")
    parser.add_argument("--model", default=DEMO / "target", help="the target")
    parser.add_argument("--drafter", default=DEMO / "drafter", help="its drafter")
    parser.add_argument("--kimi-features", action="store_true", help="use a random pair that sends 14 KB a token")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--threads", default="auto", help="of each service, on a CPU")
    parser.add_argument("--budgets", nargs="+", type=int, default=[0, 15, 32], help="0 is plain decoding")
    parser.add_argument("--max-tokens", type=int, default=256, help="of each request; at least 2")
    parser.add_argument("--repeats", type=int, default=5, help="requests for each budget")
    options = parser.parse_args()
    if options.max_tokens < 2 or options.repeats < 1:
        parser.error("--max-tokens must be at least 2, and --repeats at least 1")

    with contextlib.ExitStack() as stack:
        target, drafter = options.model, options.drafter
        engine = ["--device", options.device, "--threads", options.threads, "--cache-tokens", "4096"]
        if options.kimi_features:
            target, drafter = write_wide_pair(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            engine += ["--dtype", "bf16"]
        _, address = stack.enter_context(serving(options.treespec, ["--model", target, "--drafter", drafter, *engine]))
        report(run_requests(address, options))


if __name__ == "__main__":
    main()
