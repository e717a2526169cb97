"""Measures accepted length with the drafter at 16, 8 and 4 bits, and checks that the tokens are plain decoding's.

Run it from the repository's root. The prompts open definitions in refs/, on which neither pair was trained.
"""

import sys

import acceptance
from acceptance import generate_all, listening, rounds_of

BITS = "16", "8", "4"


def count_rounds(options, target, drafter, prompts):
    """By bits, the rounds that each prompt took; and the tokens that they added in all."""
    engine = [*acceptance.engine_options(options, target), "--dtype", "bf16"]
    rounds, plain = {}, None
    with listening(
        f"{options.treespec}-verifier", *engine, "--drafter", "none" if options.raw_taps else drafter
    ) as verifier:
        engine += ["--drafter", drafter, "--verifier", verifier]
        for bits in BITS:
            with listening(f"{options.treespec}-drafter", *engine, "--drafter-bits", bits) as server:
                plain = plain or generate_all(options, server, prompts, "--budget", "0")
                runs = generate_all(options, server, prompts, "--budget", options.budget)
            for prompt, run, expected in zip(prompts, runs, plain, strict=True):
                if run["token_ids"] != expected["token_ids"]:
                    sys.exit(f"at {bits} bits the tokens differ from plain decoding's for this prompt:\n{prompt}")
            rounds[bits] = rounds_of(runs)
    return rounds, sum(rounds_of(plain))


def report(name, rounds, tokens):
    for bits, own in rounds.items():
        change, error = acceptance.change_in_length(rounds["16"], own)
        print(f"{name:<12}{bits:>4}  {tokens / sum(own):15.3f}  {change:+7.2%}  {error:14.2%}", flush=True)


def main():
    parser = acceptance.make_parser(__doc__, prompts=64, max_tokens=96)
    parser.add_argument("--raw-taps", action="store_true", help="the drafter applies its own fc, not the verifier")
    options = parser.parse_args()

    prompts = acceptance.choose_prompts(options.prompts)
    print("pair        bits  accepted length   change  standard error")
    for name, pair in acceptance.choose_pairs(options).items():
        report(name, *count_rounds(options, *pair, prompts))
    print(f"Every setting gave plain decoding's tokens, on {len(prompts)} prompts.")


if __name__ == "__main__":
    main()
