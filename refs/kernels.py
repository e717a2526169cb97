"""The three kernels that define the system: the tree builder, tree attention and the acceptor."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refs.arrays import Array
from refs.layers import attend, log_softmax


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root, whose parent is -1. Parents come before their children."""

    tokens: list[int]
    parents: list[int]
    scores: list[float]  # the sum of log-probabilities from the root


def top_k(logits: Array, k: int) -> tuple[Array, Array]:
    """Each row's best tokens, the lower id first on a tie, and their float32 log-probabilities."""
    tokens = np.argsort(-logits, axis=-1, kind="stable")[..., :k]
    logprobs = np.take_along_axis(log_softmax(logits.astype(np.float64)), tokens, -1)
    return tokens.astype(np.int32), logprobs.astype(np.float32)


def build_tree(root: int, tokens: Array, logprobs: Array, budget: int) -> Tree:
    """DDTree: the `budget` likeliest paths through the candidates [depths, k], best first.

    A path is the ranks that it takes at each depth, and a tie goes to the path that sorts first. A depth's candidates
    end at the first whose log-probability is not finite. Scores are doubles, and a sibling's comes from its elder's.
    """
    usable = [row[: np.append(np.isfinite(row), False).argmin()].tolist() for row in logprobs]
    tree = Tree([root], [-1], [0.0])
    frontier: list[tuple[float, tuple[int, ...], int]] = []  # minus the score, the path, the parent

    def offer(base: float, path: tuple[int, ...], parent: int) -> None:
        depth, rank = len(path) - 1, path[-1]
        if depth < len(usable) and rank < len(usable[depth]):
            heapq.heappush(frontier, (-(base + usable[depth][rank]), path, parent))

    offer(0.0, (0,), 0)
    while frontier and len(tree.tokens) <= budget:
        cost, path, parent = heapq.heappop(frontier)
        depth, rank, score = len(path) - 1, path[-1], -cost
        offer(score - usable[depth][rank], (*path[:-1], rank + 1), parent)
        offer(score, (*path, 0), len(tree.tokens))
        tree.tokens.append(int(tokens[depth, rank]))
        tree.parents.append(parent)
        tree.scores.append(score)
    return tree


def ancestry(parents: Sequence[int]) -> Array:
    """Boolean [nodes, nodes]: whether the column is the row itself or one of its ancestors."""
    mask = np.eye(len(parents), dtype=bool)
    for node in range(1, len(parents)):
        mask[node] |= mask[parents[node]]
    return mask


def tree_attention(
    queries: Array,
    keys: Array,
    values: Array,
    parents: Sequence[int],
    scale: float,
    *,
    bidirectional: bool = False,
    window: int = 0,
) -> Array:
    """Each node's attention over the prefix, its ancestors and itself, in float64.

    Keys and values hold the prefix and then the nodes; shapes are those of `attend`. Absorbed MLA is one KV head whose
    values are the leading columns of its keys. With `bidirectional`, nodes see all other nodes. A `window` hides the
    keys that are that many positions away, or more.
    """
    prefix = len(keys) - len(parents)
    lineage = ancestry(parents)
    visible = np.hstack([np.ones((len(parents), prefix), bool), lineage | bidirectional])
    if window:
        positions = np.concatenate([np.arange(prefix), prefix + lineage.sum(-1) - 1])
        visible &= np.abs(positions[prefix:, None] - positions) < window
    return attend(queries.astype(np.float64), keys.astype(np.float64), values.astype(np.float64), visible, scale)


def accept(tree: Tree, choices: Sequence[int]) -> list[int]:
    """The nodes on the accepted path, root first. choices[node] is the target's token after that node."""
    children = {(tree.parents[node], tree.tokens[node]): node for node in range(1, len(tree.tokens))}
    path = [0]
    while child := children.get((path[-1], choices[path[-1]])):
        path.append(child)
    return path
