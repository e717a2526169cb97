"""Times `treespec generate` with and without speculation, and checks that the tokens are the same.

Run it from the repository's root. By default it uses the demo pair and its ten held-out prompts.
"""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
import sys
from pathlib import Path

DEMO = Path("refs/demo")


@contextlib.contextmanager
def serving(treespec, engine):
    """Gives the options that reach a running `treespec serve`."""
    command = [treespec, "serve", *engine, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            announcement = server.stdout.readline()
            if not announcement:
                sys.exit("treespec serve did not start")
            yield ["--server", announcement.split()[-1]]
        finally:
            server.terminate()


def measure(generate, prompts, budgets, repeats):
    """By budget, each prompt's median run. Budgets alternate, so that drift in the machine touches them alike."""
    results = {budget: [] for budget in budgets}
    for prompt in prompts:
        runs = [[generate(prompt, budget) for budget in budgets] for _ in range(repeats)]
        if len({tuple(run["token_ids"]) for repeat in runs for run in repeat}) != 1:
            sys.exit(f"the tokens differ between budgets for this prompt:\n{prompt}")
        for budget, of_budget in zip(budgets, zip(*runs, strict=True), strict=True):
            results[budget].append(sorted(of_budget, key=lambda run: run["tokens_per_second"])[repeats // 2])
    return results


def overall_speed(runs):
    """All tokens over all the time that they took. Each run's first token belongs to its prompt."""
    tokens = [len(run["token_ids"]) - 1 for run in runs]
    return statistics.harmonic_mean([run["tokens_per_second"] for run in runs], weights=tokens)


def report(results):
    width = max(map(len, ["budget", *results]))
    print(f"{'budget':>{width}}  tokens/s  speed-up  slowest and fastest prompt  accepted length")
    plain = results["0"]
    for budget, runs in results.items():
        gains = [run["tokens_per_second"] / base["tokens_per_second"] for run, base in zip(runs, plain, strict=True)]
        accepted = statistics.mean(length for run in runs for length in run["accept_lengths"])
        print(
            f"{budget:>{width}}  {overall_speed(runs):8.1f}  {overall_speed(runs) / overall_speed(plain):8.2f}"
            f"  {min(gains):18.2f} to {max(gains):4.2f}  {accepted:15.2f}"
        )
    fixed = {budget: overall_speed(runs) for budget, runs in results.items() if budget.isdigit()}
    if "auto" in results and len(fixed) > 1:
        best = max(fixed, key=fixed.get)
        pairs = zip(results["auto"], results[best], strict=True)
        least = min(run["tokens_per_second"] / base["tokens_per_second"] for run, base in pairs)
        share = overall_speed(results["auto"]) / fixed[best]
        print(
            f"auto has {share:.0%} of the speed of the best fixed budget, {best}, and {least:.0%} on its worst prompt."
        )
    print(f"All budgets gave the same tokens, on {len(plain)} prompts.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--treespec", default="build/treespec", help="the program")
    parser.add_argument("--model", default=DEMO / "target", help="the target")
    parser.add_argument("--drafter", default=DEMO / "drafter", help="its drafter")
    parser.add_argument("--prompts", type=Path, default=DEMO / "prompts.json", help="a JSON list of strings")
    parser.add_argument("--chat", action="store_true", help="put each prompt through the chat template")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda")
    parser.add_argument("--ranks", default="1", help="of the verifier")
    parser.add_argument("--threads", default="auto", help="of each service")
    parser.add_argument(
        "--budgets",
        nargs="+",
        default=["auto"],
        help="to compare with 0; each may have options for services of its own, as in 'auto --merge-lookup=off'",
    )
    parser.add_argument("--max-tokens", default="128", help="for each prompt")
    parser.add_argument("--temperature", default="0", help="0 is greedy")
    parser.add_argument("--repeats", type=int, default=3, help="of each run; the median counts")
    parser.add_argument("--cold", action="store_true", help="start the services anew for every run")
    options = parser.parse_args()

    engine = ["--model", options.model, "--drafter", options.drafter, "--device", options.device]
    engine += ["--ranks", options.ranks, "--threads", options.threads]
    with contextlib.ExitStack() as running:

        @functools.cache
        def services(*more):
            words = [*engine, *more, "--quiet"]
            return words if options.cold else running.enter_context(serving(options.treespec, words))

        def generate(prompt, way):
            budget, *more = way.split()
            command = [options.treespec, "generate", *services(*more), "--prompt", prompt, "--budget", budget, "--json"]
            command += ["--max-tokens", options.max_tokens, "--temperature", options.temperature]
            return json.loads(subprocess.check_output([*command, "--chat"] if options.chat else command))

        prompts = json.loads(options.prompts.read_text())
        report(measure(generate, prompts, ["0", *options.budgets], options.repeats))


if __name__ == "__main__":
    main()
