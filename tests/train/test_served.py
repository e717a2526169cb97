"""The trainer that learns from a running verifier, at tiny sizes."""

import itertools
import json
import shutil
import signal
import types
from dataclasses import replace

import pytest

pytest.importorskip("torch")
pytest.importorskip("safetensors")

import numpy as np
import torch
from programs import run

from refs import beam, random_models
from refs.checkpoint import Checkpoint
from refs.target import Target
from refs.train import conversations, served, target_ends
from refs.train.eagle3 import Eagle3, Eagle3Sizes, taps_of
from refs.train.optimizer import Optimizer
from refs.train.verifier_client import Access

SMALL = ["--length=48", "--generation-batch=8", "--batch=4", "--anchors=16", "--rate=0.01", "--head-width=16"]


@pytest.fixture(autouse=True)
def counted_time(monkeypatch):
    """Each look at the clock takes a second, so that runs have the same steps on any machine."""
    monkeypatch.setattr(served, "time", types.SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(served, "REPORT_SECONDS", 500)
    monkeypatch.setattr(served, "SAVE_SECONDS", 500)


def accepted_length(target, drafter):
    models = ["--model", target, "--drafter", drafter, "--threads=1", "--cache-tokens=1024", "--quiet"]
    ended = run("treespec", "generate", *models, "--prompt=import os", "--max-tokens=100", "--budget=31", "--json")
    assert ended.returncode == 0, ended.stderr
    return np.mean(json.loads(ended.stdout)["accept_lengths"])


def test_eagle3_trains_on_what_it_will_compute_in_serving(tiny_pair, tmp_path):
    files = target_ends.files_of(str(tiny_pair.target))
    config = Eagle3Sizes(head_width=16, kv_heads=2).config(target_ends.read_text_config(files))
    ends = target_ends.read_ends(files, torch.device("cpu"), torch.float32)
    model = Eagle3.untrained(config, ends, torch.rand(config["vocab_size"]))
    for weight in model.weights.values():
        weight.copy_((weight + 0.1 * torch.randn_like(weight)).bfloat16())
    model.save(tmp_path)
    target, text = Target(Checkpoint.read(tiny_pair.target)), list(range(30, 50))
    features = target.forward(text).features(taps_of(config))
    anchors = [1, 9, 10]
    drafted = model.draft(torch.from_numpy(features)[None], torch.tensor([text]), torch.tensor([anchors]), 3)[0]
    for anchor, logits in zip(anchors, drafted, strict=True):
        after = beam.Eagle3(Checkpoint.read(tmp_path), target).after(features[:anchor], text[: anchor + 1])
        expected = np.stack([after(tuple(text[anchor + 1 : anchor + 1 + depth])) for depth in range(3)])
        np.testing.assert_allclose(logits, expected[:, model.tokens], atol=1e-3, equal_nan=False)


@pytest.mark.parametrize("kind", ["eagle3", "dflash"])
def test_a_recurrent_target_has_its_ends_read_and_gets_a_drafter(tmp_path, kind):
    """It has room for fewer sequences than are asked for at once."""
    folder = tmp_path / "target"
    target = Target(random_models.write_target(folder, replace(random_models.QWEN3_5, layers=4)))
    ends = target_ends.read_ends(target_ends.files_of(str(folder)), torch.device("cpu"), torch.float32)
    whole = target.forward([30, 31, 32])
    normed = torch.rms_norm(torch.from_numpy(whole.streams[-1]), ends.final_norm.shape, ends.final_norm, 1e-6)
    np.testing.assert_allclose(normed @ ends.head.T, whole.logits, atol=1e-3, equal_nan=False)
    served.main([str(folder), str(tmp_path / "out"), f"--kind={kind}", *SMALL, "--seconds=20"])
    assert accepted_length(folder, tmp_path / "out") >= 1


@pytest.mark.parametrize("kind", ["eagle3", "dflash"])
def test_one_command_trains_a_drafter_that_the_service_accepts_from(demo_pair, tmp_path, kind):
    """The service's text is longer than the drafter's window."""
    served.main([str(demo_pair.target), str(tmp_path / "new"), f"--kind={kind}", *SMALL, "--seconds=1"])
    served.main(
        [
            str(demo_pair.target),
            str(tmp_path / "trained"),
            f"--kind={kind}",
            *SMALL,
            "--seconds=900",
            "--writing-share=0.02",
        ]
    )
    assert sorted(file.name for file in (tmp_path / "trained").iterdir()) == ["config.json", "model.safetensors"]
    assert (
        accepted_length(demo_pair.target, tmp_path / "trained")
        > accepted_length(demo_pair.target, tmp_path / "new") + 0.3
    )


def test_a_stopped_run_goes_on_where_it_was(start, tmp_path, monkeypatch, capsys):
    """The pool is so small that new conversations replace the first."""
    random_models.write_target(tmp_path / "target", random_models.LLAMA, shards=2)
    (tmp_path / "token").write_text("a-token-that-is-long-enough\n")
    verifier = start("verifier", model=tmp_path / "target", token_file=tmp_path / "token")
    words = [str(tmp_path / "target"), str(tmp_path / "out"), "--verifier", verifier.address, *SMALL, "--seconds=200"]
    words += ["--writing-share=0.05", "--pool-gib=0.0005"]
    with pytest.raises(ValueError, match="token"):
        served.main(words)
    words.append(f"--verifier-token-file={tmp_path / 'token'}")
    seen, step = [], Optimizer.step

    def watched_step(optimizer, *arguments):
        before = optimizer._weights["fc.weight"].detach().clone()
        step(optimizer, *arguments)
        seen.append((optimizer.steps, before, optimizer._weights["fc.weight"].detach().clone()))
        if len(seen) == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Optimizer, "step", watched_step)
    with pytest.raises(ValueError, match="goes on from here"):
        served.main(words)
    with pytest.raises(ValueError, match="other sizes"):
        served.main([*words, "--mlp-width=32"])
    served.main(words)
    assert [steps for steps, *_ in seen] == list(range(1, len(seen) + 1)) and len(seen) > 10
    assert torch.equal(seen[4][2], seen[5][1])
    assert "going on from" in capsys.readouterr().out


def test_openings_follow_the_chat_template(start, tiny_pair, tmp_path, pytestconfig):
    shutil.copytree(tiny_pair.target, tmp_path / "target")
    turns = "{% for m in messages %}<|im_user|>{{ m.content }}<|im_end|>{% endfor %}<|im_assistant|>"
    (tmp_path / "target/chat_template.jinja").write_text(turns)
    verifier = start("verifier", model=tmp_path / "target")
    openings = conversations.find_openings(
        str(tmp_path / "target"), {}, verifier.address, Access(), [[{"role": "user", "content": "?"}]]
    )
    assert openings == conversations.Openings([515], [514, 516], [[515, ord("?"), 514, 516]])


def test_prompts_are_read_as_people_save_them(tmp_path):
    asked = [{"role": "user", "content": "é"}]
    entries = ["é", asked, {"prompt": "é"}, {"messages": [*asked, {"role": "assistant", "content": "no"}]}]
    (tmp_path / "a.json").write_text(json.dumps(entries), encoding="utf-16")
    (tmp_path / "a.jsonl").write_text("\r\n".join(map(json.dumps, entries)) + "\r\n\r\n", encoding="utf-8-sig")
    assert (
        conversations.read_prompts(tmp_path / "a.json")
        == conversations.read_prompts(tmp_path / "a.jsonl")
        == [asked] * 4
    )
    for text, cause in ("[]", "not a list of prompts"), ('["a", 3]', "entry 2"), ("[", "a.json"):
        (tmp_path / "a.json").write_text(text)
        with pytest.raises(ValueError, match=cause):
            conversations.read_prompts(tmp_path / "a.json")
