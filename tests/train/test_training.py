"""The training scripts, their text and their tokenizer, at tiny sizes on the CPU."""

import dataclasses
import itertools
import json
import types

import pytest

pytest.importorskip("torch")
pytest.importorskip("safetensors")
pytest.importorskip("tiktoken")
pytest.importorskip("tokenizers")

import numpy as np
import torch

from refs.train import corpus, demo, distillation, pretraining, tokenizer
from refs.train import drafter as drafter_script
from refs.train.dflash import Drafter, DrafterSizes
from refs.train.random_target import write_random_target
from refs.train.target import Target

CPU = torch.device("cpu")
TINY = dataclasses.replace(
    demo.DEMO.target, vocabulary=576, hidden=32, layers=2, heads=1, query_rank=32, dense_width=32, expert_width=32
)
RECIPE = distillation.Recipe(length=32, generation_batch=8, batch=4, anchors=4, rate=1e-2)
RECIPE_OPTIONS = ["--seconds=3", "--length=32", "--generation-batch=4", "--batch=2", "--anchors=4"]


@pytest.fixture(autouse=True)
def counted_time(monkeypatch):
    """Each look at the clock takes a second, so that runs have the same steps on any machine."""
    clock = types.SimpleNamespace(monotonic=itertools.count().__next__)
    for module in ("optimizer", "distillation", "demo"):
        monkeypatch.setattr(f"refs.train.{module}.time", clock)


def test_awkward_strings_encode_as_the_reference_does(conformance):
    encoding = tokenizer.load_tokenizer(conformance / "kimi-small")
    cases = json.loads((conformance / "tokens.json").read_text())
    assert [encoding.encode_ordinary(case["text"]) for case in cases] == [case["ids"] for case in cases]


def test_tests_vendored_and_generated_files_are_left_out(tmp_path):
    text = "".join(f"value_{number * 7919 % 1000} = {number**5}\n" for number in range(60))
    files = {
        "kept.py": "# Copyright\n\n" + text,
        "test_kept.py": text,
        "tests/helper.py": text,
        "_vendor/other.py": text,
        "made.py": "# Automatically generated\n" + text,
        "table.py": "x = 1\n" * 500,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    source = corpus.read_source("package", "1", "MIT", tmp_path, max_characters=10**6)
    assert source.training + source.held_out == [text]


def test_a_prompt_that_the_training_text_holds_is_passed_over():
    copied, fresh = (f"def {name}(argument):\n" + "    argument = argument + 1\n" * 3 for name in ("copied", "fresh"))
    sources = [corpus.Source("package", "1", "MIT", [copied], ["\n" * 20 + copied + fresh + "pass\n"])]
    assert corpus.held_out_prompts(sources, 1) == [fresh]
    with pytest.raises(ValueError, match="1 prompts, not 2"):
        corpus.held_out_prompts(sources, 2)


def test_only_the_later_copy_of_a_run_counts_as_a_repeat():
    tokens = torch.tensor([[0, 1, 2, 3, 9, 0, 1, 2, 3, 2, 1, 0]])
    assert pretraining.ends_repeat(tokens, 3)[0].nonzero().flatten().tolist() == [7, 8]


def test_rounds_skip_the_positions_that_they_accept():
    assert distillation.round_lengths([7, 2, 7, 7, 0, 1, 7], first_anchor=1) == [3, 1, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_target_learns_a_cycle_and_its_drafter_learns_to_draft_it(dtype):
    text = torch.randperm(20).repeat(10)
    target = pretraining.new_target(dataclasses.replace(TINY, vocabulary=32).config(), CPU, dtype)
    pretraining.pretrain(target, text, batch=4, context=16, seconds=120)
    assert pretraining.evaluate(target, text[None, :17])["loss"] < 1

    drafter = Drafter.untrained(DrafterSizes(block=4, head_width=16).config(target.config), target.ends)
    assert distillation.accepted_chain_length(drafter, target, text, RECIPE) < 1.5
    distillation.distil(drafter, target, text, dataclasses.replace(RECIPE, length=16, generation_batch=2), seconds=150)
    assert distillation.accepted_chain_length(drafter, target, text, dataclasses.replace(RECIPE, length=16)) > 3


def test_the_demo_command_writes_a_pair_that_loads(tmp_path):
    plan = demo.Plan(TINY, DrafterSizes(), RECIPE, source_characters=100_000, batch=2, context=16, sample_length=16)
    demo.make_demo(tmp_path, plan, 20, CPU, torch.bfloat16)
    target = Target.load(tmp_path / "target", CPU, torch.float32)
    drafter = Drafter.load(tmp_path / "drafter", target.ends)
    encoding = tokenizer.load_tokenizer(tmp_path / "target")
    assert encoding.n_vocab == target.config["vocab_size"] == TINY.vocabulary
    assert (
        encoding.decode([target.config["eos_token_id"], drafter.config["dflash_config"]["mask_token_id"]])
        == "[EOS][UNK]"
    )
    assert {bytes([byte]) for byte in range(256)} | {b"in", b"  "} <= set(encoding.token_byte_values())
    assert len(set(json.loads((tmp_path / "prompts.json").read_text()))) == demo.PROMPTS
    assert json.loads((tmp_path / "sources.json").read_text())[0]["name"] == "CPython"


def test_the_drafter_script_takes_a_kimi_folder_text_and_sizes(conformance, tmp_path):
    sizes = ["--layers=3", "--block=5", "--taps=4,0", "--window=16", "--full-layers=1", "--mlp-width=64"]
    drafter_script.main([str(conformance / "kimi-small"), str(tmp_path), "--text", __file__, *sizes, *RECIPE_OPTIONS])
    drafter = Drafter.load(tmp_path, Target.load(conformance / "kimi-small", CPU, torch.float32).ends)
    assert (drafter.block, drafter.taps) == (5, [4, 0])
    assert drafter.config["layer_types"] == ["sliding_attention", "sliding_attention", "full_attention"]
    assert all(weight.isfinite().all() for weight in drafter.weights.values())


@pytest.fixture
def arguments_without_tokenizer(tmp_path):
    write_random_target(tmp_path / "target", TINY, seed=0)
    np.save(tmp_path / "ids.npy", np.arange(100))
    return [str(tmp_path / "target"), str(tmp_path / "drafter"), f"--ids={tmp_path / 'ids.npy'}", *RECIPE_OPTIONS]


def test_the_drafter_script_takes_token_ids(arguments_without_tokenizer, tmp_path):
    drafter_script.main(arguments_without_tokenizer)
    assert Drafter.load(tmp_path / "drafter", Target.load(tmp_path / "target", CPU, torch.float32).ends).taps == [0]


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--taps=0,2", "layers from 0 to 1"),
        ("--taps=1,1", "different layers"),
        ("--heads=3", "3 heads do not divide"),
        ("--block=1", "2 to 64 rows"),
        ("--block=9", "less than four blocks"),
        ("--mask-token=576", "below 576"),
    ],
)
def test_the_drafter_script_refuses_sizes_that_cannot_work(option, complaint, arguments_without_tokenizer, tmp_path):
    with pytest.raises(ValueError, match=complaint):
        drafter_script.main([*arguments_without_tokenizer, option])
    assert not (tmp_path / "drafter").exists()
