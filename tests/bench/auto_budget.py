"""Compares `auto` with plain decoding under a useless drafter, and with the best fixed budget under a good one.

The useless drafter is scripted. The good one is the demo's own, or scripted with --kimi. A missed target is a result,
and does not change the exit code; a failed request or a changed token does.
"""

import json
import subprocess
import sys
import time

from stage import DEMO, TREESPEC, parser, say, staged

TARGETS = {"useless": 0.95, "good": 0.90}
# A script that no longer fits the requests, or never did, would otherwise pass for a result.
LEAST_GOOD_ACCEPTED_LENGTH = 1.3


def read_options():
    made = parser(__doc__)
    made.add_argument("--concurrency", type=int, nargs="+", default=[1, 8, 32, 128], help="requests open at once")
    made.add_argument("--budgets", type=int, nargs="+", default=[1, 3, 7, 15, 31], help="the fixed ones besides 0")
    made.add_argument("--only", choices=list(TARGETS), help="one of the two drafters")
    made.add_argument("--max-tokens", type=int, help="of a request: 128, or 64 with --kimi")
    made.add_argument("--prompt-tokens", type=int, default=8, help="of a request, with --kimi")
    made.add_argument("--distinct", type=int, help="different requests: twice the concurrency, and at least 10")
    made.add_argument("--scale", type=float, default=1, help="multiplies every run's warm-up and timed span")
    made.add_argument("--repeats", type=int, help="runs of each budget; the median counts. 3, or 1 with --kimi")
    return made.parse_args()


def timing(options, drafter, concurrency):
    """A run's options for time. At --scale 1 they add up to about 50 seconds, and 55 with --kimi."""
    warm_up, seconds = 0.1, 0.32
    if options.kimi:  # its steps grow with the load
        warm_up, seconds = 0.2 + min(concurrency, 128) / 640, 0.6 + min(concurrency, 128) / 320
    if drafter == "useless":  # it has two budgets to run, and the narrower target
        seconds *= 1.5
    repeats = options.repeats or (1 if options.kimi else 3)
    return ["--warm-up", warm_up * options.scale, "--seconds", max(seconds * options.scale, 0.01), "--repeats", repeats]


def workload(options, stage, distinct):
    """The same requests in every run. Their prompts are shorter than a page, or the prefix caches are filled first."""
    words = ["--distinct", distinct, "--max-tokens", options.max_tokens or (64 if options.kimi else 128)]
    if options.kimi:  # Random weights would soon repeat themselves if greedy.
        return [*words, "--prompt-tokens", options.prompt_tokens, "--vocabulary", stage.vocabulary, "--temperature", 1]
    return [*words, "--prompts", DEMO / "prompts.json"]


def bench(service, *words):
    """Gives the results by budget. Its table goes to standard output."""
    command = [TREESPEC, "bench", "serve", "--json", "--server", service.address, *map(str, words)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=sys.stdout, check=False)
    if done.returncode != 0:
        sys.exit(f"treespec bench serve exited with code {done.returncode}")
    return {result["budget"]: result for result in json.loads(done.stdout)["results"]}


def record(stage, requests, distinct, path):
    """Saves what plain decoding gives, for the scripts."""
    say("Recording the true tokens")
    words = ["--budgets", 0, "--requests", distinct, "--concurrency", min(distinct, 256), "--warm-up", 0]
    bench(stage.drafter("--drafter=none"), *requests, *words, "--save-tokens", path)
    tokens = [token for request in json.loads(path.read_text())["requests"] for token in request["token_ids"]]
    say(f"{len(set(tokens))} of the {len(tokens)} tokens are different, from a vocabulary of {stage.vocabulary}")


def compare(drafter, concurrency, results):
    fixed = [result for budget, result in results.items() if budget != "auto"]
    best = max(fixed, key=lambda result: result["tokens_per_second"])
    ratio = results["auto"]["tokens_per_second"] / best["tokens_per_second"]
    return {
        "drafter": drafter,
        "concurrency": concurrency,
        "best_budget": best["budget"],
        "ratio": ratio,
        "met": ratio >= TARGETS[drafter],
        "results": list(results.values()),
    }


def check_acceptance(rows):
    """At the end, so that a fault here costs no measurement."""
    for drafter in TARGETS:
        results = [result for row in rows if row["drafter"] == drafter for result in row["results"]]
        lengths = [result["accepted_length"] for result in results if result["nodes_per_round"]]
        if lengths and (max(lengths) > 1 if drafter == "useless" else max(lengths) < LEAST_GOOD_ACCEPTED_LENGTH):
            sys.exit(f"the {drafter} drafter's best accepted length was {max(lengths):.2f}")


def verdict(row):
    outcome = "met" if row["met"] else "MISSED"
    return (
        f"{row['drafter']:>7} drafter, {row['concurrency']:3} requests: auto has {row['ratio']:6.1%} of budget "
        f"{row['best_budget']}'s speed; the target of {TARGETS[row['drafter']]:.0%} is {outcome}"
    )


def main():
    options = read_options()
    start_time = time.monotonic()
    rows = []
    with staged(options) as stage:
        say(f"{stage.title}; {'both drafters are' if options.kimi else 'the useless drafter is'} scripted")
        distinct = options.distinct or max(2 * max(options.concurrency), 10)
        requests = workload(options, stage, distinct)
        recording = stage.folder / "tokens.json"
        record(stage, requests, distinct, recording)
        # Each has a process of its own, so that what `auto` learns of one does not carry over to the other.
        drafters = {
            name: stage.scripted_drafter(recording, right=name == "good")
            if options.kimi or name == "useless"
            else stage.drafter()
            for name in ([options.only] if options.only else TARGETS)
        }
        assert all(service.address for service in drafters.values())  # none is still loading while another is timed
        for concurrency in options.concurrency:
            for name, service in drafters.items():
                say(f"\nThe {name} drafter, from {time.monotonic() - start_time:.0f} s")
                budgets = ",".join(map(str, [0, "auto", *(options.budgets if name == "good" else [])]))
                words = ["--concurrency", concurrency, "--budgets", budgets, *timing(options, name, concurrency)]
                rows.append(compare(name, concurrency, bench(service, *requests, *words)))
                say(verdict(rows[-1]))
                stage.save({"comparisons": rows})
        say(f"\n{stage.title}, in {time.monotonic() - start_time:.0f} s:")
        for row in sorted(rows, key=lambda row: row["drafter"], reverse=True):
            say(verdict(row))
        check_acceptance(rows)


if __name__ == "__main__":
    main()
