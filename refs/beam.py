"""Drafters whose distribution depends on the path so far, in float32, and the beam search that makes their trees.

Each is a function from a path of drafted tokens to the logits of the next, in the target's ids. None keeps a cache.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from refs.arrays import Array
from refs.attention import Attention, Cache
from refs.checkpoint import Checkpoint, Config
from refs.dflash import Drafter
from refs.layers import Modules, log_softmax
from refs.target import Target, mtp_names

Path = tuple[int, ...]
Logits = Callable[[Path], Array]


def search(logits_after: Logits, budget: int, width: int, depth: int, are_logprobs: bool = False) -> dict[Path, float]:
    """The nodes, root included and best first, each with its score."""
    nodes: dict[Path, float] = {(): 0.0}
    frontier: list[Path] = [()]
    for level in range(1, depth + 1):
        for parent in frontier:
            logprobs = logits_after(parent) if are_logprobs else log_softmax(logits_after(parent))
            for token in np.argsort(-logprobs, kind="stable")[:width]:
                nodes[(*parent, int(token))] = nodes[parent] + float(logprobs[token])
        best = sorted(nodes, key=lambda path: -nodes[path])[: budget + 1]
        frontier = [path for path in best[:budget] if len(path) == level][:width]
    return {path: nodes[path] for path in best}


def _in_target_ids(checkpoint: Checkpoint, logits: Array, vocabulary: int) -> Array:
    if "d2t" not in checkpoint.tensors:
        return logits
    spread = np.full(vocabulary, -np.inf, np.float32)
    spread[np.arange(len(logits)) + checkpoint.tensors["d2t"]] = logits
    return spread


def sibling(model: Target, text: Sequence[int]) -> Logits:
    cache: Cache = {}
    model.forward(text[:-1], cache)
    return lambda path: model.forward([text[-1], *path], dict(cache)).logits[-1]


def dspark(checkpoint: Checkpoint, target: Target, features: Array, anchor: int) -> Logits:
    """`checkpoint` is in SpecForge's form, perhaps with a reduced vocabulary."""
    body = Drafter(checkpoint, target)
    states = body.states(body.context(features), anchor)[0 if body.config["sample_from_anchor"] else 1 :]
    slots = states @ checkpoint.weight("lm_head").T if "d2t" in checkpoint.tensors else target.head(states)

    def logits_after(path: Path) -> Array:
        logits = slots[len(path)]
        if body.config["markov_rank"] > 0:
            low_rank = checkpoint.weight("markov_head.markov_w1")[(anchor, *path)[-1]]
            logits = logits + checkpoint.weight("markov_head.markov_w2") @ low_rank
        return _in_target_ids(checkpoint, logits, target.config["vocab_size"])

    return logits_after


def dflash2(checkpoint: Checkpoint, target: Target, features: Array, anchor: int) -> Logits:
    """These are log-probabilities, which add up to the plain probability of the slot's candidates."""
    body = Drafter(checkpoint, target)
    states = body.states(body.context(features), anchor)[1:]
    slots = log_softmax(target.head(states))
    selector = Modules(checkpoint, "candidate_selector.", 0)
    predecessors, successors = selector.tensor("predecessor_codebook"), selector.tensor("successor_codebook")

    def logprobs_after(path: Path) -> Array:
        plain = slots[len(path)]
        best = np.argsort(-plain, kind="stable")[: body.config["selector_top_k"]]
        context = predecessors[(anchor, *path)[-1]] * selector.linear("hidden_projection", states[len(path)])
        logprobs: Array = np.full_like(plain, -np.inf)
        logprobs[best] = log_softmax(plain[best] + successors[best] @ context) + np.log(np.exp(plain[best]).sum())
        return logprobs

    return logprobs_after


def mtp(target: Target, features: Array, text: Sequence[int]) -> Logits:
    """`features` are the stream after the target's last layer, for all the text but its last token."""
    names, modules = mtp_names(target.config, target.body), target.modules

    @functools.cache
    def reach(path: Path) -> tuple[Array, Cache]:
        states, earlier = reach(path[:-1]) if path else (modules.norm(f"{target.body}.norm", features), {})
        embedded = modules.norm(names.embedding_norm, target.embed(path[-1:] or text[1:]))
        x = modules.linear(names.projection, np.concatenate([embedded, modules.norm(names.state_norm, states)], axis=1))
        cache = dict(earlier)
        x, _ = target.run_layer(names.layer, target.config["num_hidden_layers"] - 1, x, cache)
        return modules.norm(names.last_norm, x[-1:]), cache

    return lambda path: target.head(reach(path)[0])[0]


@dataclass
class Eagle3:
    checkpoint: Checkpoint
    target: Target

    def __post_init__(self) -> None:
        self._switches: Config = self.checkpoint.config
        settings = self._switches.get("transformer_layer_config", self._switches)
        self._layer = "midlayer" if "midlayer.hidden_norm.weight" in self.checkpoint.tensors else "layers.0"
        self._modules = Modules(self.checkpoint, "", settings["rms_norm_eps"])
        self._attention = Attention(settings, self._modules, settings["rms_norm_eps"])

    def project(self, features: Array) -> Array:
        """What a verifier that holds this drafter sends for these taps."""
        if self._switches.get("norm_before_fc"):
            features = self._modules.norm("input_norm", features)
        if self._switches.get("fc_norm"):
            taps = np.split(features, features.shape[1] // self.target.config["hidden_size"], axis=1)
            features = np.concatenate([self._modules.norm(f"fc_norm.{i}", tap) for i, tap in enumerate(taps)], axis=1)
        return self._modules.linear("fc", features)

    def _run(self, states: Array, tokens: Sequence[int], cache: Cache) -> Array:
        has_table = "embed_tokens.weight" in self.checkpoint.tensors
        embedded = self._modules.weight("embed_tokens")[list(tokens)] if has_table else self.target.embed(tokens)
        normed = self._modules.norm(f"{self._layer}.hidden_norm", states)
        joined = np.concatenate([self._modules.norm(f"{self._layer}.input_layernorm", embedded), normed], axis=1)
        x = normed if self._switches.get("norm_before_residual") else states
        x = x + self._attention(f"{self._layer}.self_attn", joined, cache)
        inner = self._modules.norm(f"{self._layer}.post_attention_layernorm", x)
        return np.asarray(x + self._modules.mlp(f"{self._layer}.mlp", inner))[-1:]

    def after(self, features: Array, text: Sequence[int]) -> Logits:
        """`features` are those of all the text but its last token."""

        @functools.cache
        def reach(path: Path) -> tuple[Array, Cache]:
            if not path:
                cache: Cache = {}
                return self._run(self.project(features), text[1:], cache), cache
            state, earlier = reach(path[:-1])
            cache = dict(earlier)
            state = self._modules.norm("norm", state) if self._switches.get("norm_output") else state
            return self._run(state, path[-1:], cache), cache

        def logits_after(path: Path) -> Array:
            normed = self._modules.norm("norm", reach(path)[0])
            has_head = "lm_head.weight" in self.checkpoint.tensors
            logits = self._modules.linear("lm_head", normed) if has_head else self.target.head(normed)
            return _in_target_ids(self.checkpoint, logits[0], self.target.config["vocab_size"])

        return logits_after
