"""Cases for the builder and the acceptor: candidates, the trees that they give, and a target's walk through each."""

import itertools
from collections.abc import Sequence

import numpy as np

from refs import kernels
from refs.arrays import Array, round_to_bf16
from refs.cases import Case, int32

VOCABULARY = 1100


def _choices(random: np.random.Generator, tree: kernels.Tree, wanted_length: int) -> list[int]:
    """A token after each node, such that the walk ends at a random node as near to that length as the tree has.

    The rest is bait: nodes off the path choose one of their children, and the last chooses another node's child.
    """
    lineage = kernels.ancestry(tree.parents)
    misses = np.abs(lineage.sum(-1) - wanted_length)
    path = np.flatnonzero(lineage[random.choice(np.flatnonzero(misses == misses.min()))]).tolist()
    choices = random.integers(VOCABULARY, size=len(tree.tokens)).tolist()
    for node in [*range(1, len(tree.tokens)), *path[1:]]:
        choices[tree.parents[node]] = tree.tokens[node]
    children = {token for token, parent in zip(tree.tokens, tree.parents, strict=True) if parent == path[-1]}
    bait = itertools.chain(reversed(tree.tokens), range(VOCABULARY))
    choices[path[-1]] = next(token for token in bait if token not in children)
    return list(choices)


def _case(random: np.random.Generator, tokens: Array, logprobs: Array, budgets: Sequence[int]) -> Case:
    """Candidates are [trees, depths, k]. The arrays of nodes and of steps hold one tree after another."""
    roots = random.integers(VOCABULARY, size=len(budgets)).tolist()
    trees = [kernels.build_tree(*inputs) for inputs in zip(roots, tokens, logprobs, budgets, strict=True)]
    choices = [_choices(random, tree, 1 + index % (tokens.shape[1] + 1)) for index, tree in enumerate(trees)]
    paths = [kernels.accept(*inputs) for inputs in zip(trees, choices, strict=True)]
    return {
        "vocabulary": int32(VOCABULARY),
        "candidate_tokens": tokens,
        "candidate_logprobs": logprobs,
        "budgets": int32(budgets),
        "sizes": int32([len(tree.tokens) for tree in trees]),
        "tokens": int32(np.concatenate([tree.tokens for tree in trees])),
        "parents": int32(np.concatenate([tree.parents for tree in trees])),
        "scores": np.concatenate([tree.scores for tree in trees]),
        "choices": int32(np.concatenate(choices)),
        "lengths": int32([len(path) for path in paths]),
        "steps": int32(np.concatenate(paths)),
    }


def cases() -> dict[str, Case]:
    random = np.random.default_rng(0)
    out = {}

    def draw(trees: int, depths: int, spread: float) -> Array:
        return spread * random.standard_normal((trees, depths, VOCABULARY), np.float32)

    def add(name: str, logits: Array, k: int, budgets: Sequence[int]) -> None:
        out[name] = _case(random, *kernels.top_k(logits, k), budgets)

    def add_with_logprobs(name: str, logprobs: Array, budgets: Sequence[int]) -> None:
        trees, depths, k = logprobs.shape
        out[name] = _case(random, kernels.top_k(draw(trees, depths, 1), k)[0], logprobs.astype(np.float32), budgets)

    add("default", draw(16, 7, 12), 31, [31] * 16)
    add("wide", draw(4, 7, 1), 64, [64] * 4)
    add("chain", draw(8, 7, 3), 1, [7] * 8)
    add("underfull", draw(8, 3, 3), 2, [64] * 8)
    add("underfull chain", draw(2, 15, 3), 1, [512, 16])
    add("root alone", draw(1, 7, 3), 1, [0])
    add("one depth", draw(2, 1, 3), 40, [40, 41])
    add("mixed budgets", draw(11, 7, 8), 128, [0, 1, 2, 3, 30, 31, 32, 33, 63, 64, 128])
    add("15 depths", draw(16, 15, 25), 64, [64] * 16)
    add("budget 512", draw(3, 15, 10), 512, [512, 511, 256])
    add("largest tree", draw(2, 15, 4), 1023, [1023, 1022])
    add("BF16 logits", round_to_bf16(100 + draw(4, 7, 6)), 100, [100] * 4)
    add("equal logits", draw(2, 7, 0), 20, [20, 300])
    add("equal depths", draw(3, 1, 8).repeat(15, axis=1), 64, [64, 200, 512])
    add_with_logprobs("all scores tie", np.zeros((3, 15, 3)), [10, 100, 512])
    add_with_logprobs("scores tie across depths", np.tile(-0.5 * np.arange(1, 9), (3, 15, 1)), [7, 65, 512])

    # With terms this far apart the doubles round, so a sibling's score depends on how it was derived.
    magnitudes = np.sort(10.0 ** random.uniform(-14, 2, (4, 6, 3)), axis=-1)
    add_with_logprobs("rounded scores", -magnitudes, [512] * 4)

    cut = kernels.top_k(draw(6, 5, 3), 6)[1]
    cut[0, :, 2:] = -np.inf
    cut[1, 2, :] = -np.inf
    cut[2, 0, :] = -np.inf
    cut[3] = np.nan
    cut[4, 1, 1] = np.nan
    cut[5, 0, 3] = np.inf
    add_with_logprobs("candidates that are not finite", cut, [100] * 6)

    # These start from the logits. A device's log-softmax differs in its last bits, so no two scores may be close.
    while "from logits" not in out or np.abs(np.diff(out["from logits"]["scores"])).min() < 2e-4:
        logits = draw(8, 7, 12)
        add("from logits", logits, 15, [15] * 8)
        out["from logits"]["draft_logits"] = logits

    # A GPU sizes its frontier by the budget, and at first compares only the upper halves of the scores.
    add("budgets that fill a frontier", draw(4, 15, 2), 257, [64, 65, 256, 257])
    add_with_logprobs("scores that nearly tie", -1 - np.sort(random.uniform(0, 2e-6, (3, 6, 9))), [64, 256, 700])
    return out
