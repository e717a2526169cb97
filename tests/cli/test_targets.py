"""Grouped-query targets, with tied heads or recurrent layers, through both services."""

import json
import shutil

from command import engine, generate, small_device, succeed, treespec
from programs import Pair

from refs.random_models import QWEN3, REAL_HEADS_DRAFTER, TINY_QWEN3_5, write_drafter, write_target
from refs.target import Target

PROMPT = [5, 6, 7, 300]
NEW_TOKENS = 24


def test_a_drafter_with_a_tied_head_and_any_ranks_give_the_references_tokens(tmp_path, device):
    pair = Pair(tmp_path / "target", tmp_path / "drafter")
    checkpoint = write_target(pair.target, QWEN3, shards=3)
    write_drafter(pair.drafter, QWEN3, REAL_HEADS_DRAFTER)
    assert "lm_head.weight" not in checkpoint.tensors
    expected = Target(checkpoint).generate(PROMPT, NEW_TOKENS)
    request = ["--prompt-ids", ",".join(map(str, PROMPT)), "--max-tokens", NEW_TOKENS, "--budget=100", "--dtype=f32"]
    for ranks in [1, 3] if device == "cpu" else [1]:
        result = generate(*engine(pair, device), *request, "--ranks", ranks)
        assert result["token_ids"] == expected
        assert result["draft_nodes"] > 0


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_stored_head_wins_over_a_config_that_ties_it(tiny_pair, tmp_path, device):
    model = shutil.copytree(tiny_pair.target, tmp_path / "tied")
    edit_json(model / "config.json", lambda config: config["text_config"].update(tie_word_embeddings=True))
    request = [*small_device(device), "--prompt=hello", "--max-tokens=8"]
    outcome = succeed("generate", "--json", model, *request)
    result, unedited = json.loads(outcome.output), generate(tiny_pair.target, *request)
    assert (result["token_ids"], result["logprobs"]) == (unedited["token_ids"], unedited["logprobs"])
    assert sum("tie_word_embeddings" in line and "lm_head is stored" in line for line in outcome.log) == 1


def test_a_head_that_only_the_index_names_is_not_a_stored_one(tmp_path, device):
    checkpoint = write_target(tmp_path, QWEN3, shards=2)
    edit_json(
        tmp_path / "model.safetensors.index.json",
        lambda index: index["weight_map"].update({"lm_head.weight": index["weight_map"]["model.embed_tokens.weight"]}),
    )
    request = [tmp_path, *small_device(device), "--prompt-ids=5,6", "--max-tokens=4", "--dtype=f32"]
    assert generate(*request)["token_ids"] == Target(checkpoint).generate([5, 6], 4)
    edit_json(tmp_path / "config.json", lambda config: config.pop("tie_word_embeddings"))
    assert "set tie_word_embeddings" in treespec("generate", *request).error()


def test_qwen3_5_drafts_with_its_own_head_unless_a_folder_has_that_name(tmp_path, device, monkeypatch):
    expected = Target(write_target(tmp_path / "target", TINY_QWEN3_5)).generate(PROMPT, NEW_TOKENS)
    request = [tmp_path / "target", *small_device(device), "--drafter=mtp", "--dtype=f32", "--budget=20"]
    request += ["--prompt-ids", ",".join(map(str, PROMPT)), "--max-tokens", NEW_TOKENS]
    for one_process in "on", "off":
        result = generate(*request, "--one-process", one_process)
        assert result["token_ids"] == expected and result["draft_nodes"] > 0
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mtp").mkdir()
    assert "mtp" in (error := treespec("generate", *request).error()) and "config.json" in error
