"""The demo's drafter in the speculators form, through the whole command."""

import json

import numpy as np
import pytest
from command import generate, small_device, succeed, treespec

from refs.checkpoint import Checkpoint
from refs.speculators import as_speculators, with_reduced_vocabulary

REQUEST = [*small_device(), "--prompt=def main():\n", "--max-tokens=32", "--budget=15"]


@pytest.fixture(scope="module")
def original(demo_pair):
    return generate("--model", demo_pair.target, "--drafter", demo_pair.drafter, *REQUEST)


@pytest.fixture
def whole(demo_pair):
    return as_speculators(Checkpoint.read(demo_pair.drafter))


@pytest.fixture
def reduced(demo_pair, whole, original):
    tokens = np.union1d(original["token_ids"], np.arange(0, whole.config["draft_vocab_size"], 5))
    return with_reduced_vocabulary(whole, Checkpoint.read(demo_pair.target), tokens)


def pair_with(drafter, demo_pair, folder):
    drafter.write_folder(folder)
    return ["--model", demo_pair.target, "--drafter", folder]


def test_both_forms_give_the_same_rounds(demo_pair, whole, original, tmp_path):
    result = generate(*pair_with(whole, demo_pair, tmp_path), *REQUEST)
    assert (result["token_ids"], result["accept_lengths"]) == (original["token_ids"], original["accept_lengths"])


def test_a_reduced_vocabulary_is_planned_and_served(demo_pair, whole, reduced, original, tmp_path):
    def planned_bytes(drafter):
        outcome = succeed("plan", "--json", "--gpu-memory=8GB", *pair_with(drafter, demo_pair, tmp_path))
        return json.loads(outcome.output)["drafter"]["weight_bytes"]

    assert planned_bytes(whole) > planned_bytes(reduced)
    result = generate(*pair_with(reduced, demo_pair, tmp_path), *REQUEST)
    assert result["token_ids"] == original["token_ids"] and max(result["accept_lengths"]) > 2


@pytest.mark.parametrize("damage", [lambda d2t: d2t[1:], lambda d2t: d2t + 10**6, lambda d2t: -np.arange(len(d2t))])
def test_a_wrong_mapping_is_refused(demo_pair, reduced, tmp_path, damage):
    reduced.tensors["d2t"] = damage(reduced.tensors["d2t"])
    line = treespec("generate", *pair_with(reduced, demo_pair, tmp_path), *REQUEST, "--quiet").error()
    assert str(tmp_path / "model.safetensors") in line and "d2t" in line
