"""What treespec generate prints, with its own services and through --server."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import engine, generate, serving, small_device, succeed, treespec
from programs import Pair

from refs import kdtr

DEMO = Pair(Path("refs/demo/target"), Path("refs/demo/drafter"))
PROMPT = ["--prompt", "a tree of drafts", "--max-tokens", 24]
SUMMARY = r"treespec: 24 tokens, \d+\.\d tokens/s, mean accepted length \d+\.\d\d"


def answer(result):
    """All that speculation may not change."""
    varying = ("accept_lengths", "tokens_per_second", "draft_nodes", "cached_tokens")
    return {key: value for key, value in result.items() if key not in varying}


@pytest.fixture(scope="module")
def server(tiny_pair, device):
    with serving(*engine(tiny_pair, device)) as options:
        yield options


@pytest.fixture(scope="module")
def plain(server):
    return generate(*server, *PROMPT, "--budget", 0)


def test_json_has_the_documented_keys(plain):
    keys = ["prompt_ids", "token_ids", "text", "finish_reason", "accept_lengths", "tokens_per_second", "logprobs"]
    assert list(plain) == [*keys, "top_logprobs", "cached_tokens", "draft_nodes", "preemptions", "failovers"]
    assert len(plain["token_ids"]) == len(plain["logprobs"]) == 24
    assert all(logprob <= 0 for logprob in plain["logprobs"])
    assert plain["finish_reason"] == "length"
    assert plain["accept_lengths"] == [1] * 23
    assert plain["tokens_per_second"] > 0


def test_one_token_has_no_rounds_and_no_rate(server):
    result = generate(*server, *PROMPT, "--max-tokens=1")
    assert (len(result["token_ids"]), result["accept_lengths"], result["tokens_per_second"]) == (1, [], 0)


@pytest.mark.parametrize("budget", [1, 31, "auto"])
def test_a_budget_changes_nothing_but_the_rounds(server, plain, budget):
    result = generate(*server, *PROMPT, "--budget", budget)
    assert answer(result) == answer(plain)
    assert sum(result["accept_lengths"]) == 23


@pytest.mark.parametrize("drafter", ["own", "none", "absent"])
def test_own_services_answer_like_a_server(tiny_pair, device, plain, drafter):
    choice = {"own": ["--drafter", tiny_pair.drafter], "none": ["--drafter=none"], "absent": []}[drafter]
    assert answer(generate("--model", tiny_pair.target, *choice, *small_device(device), *PROMPT)) == answer(plain)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_drafter_changes_nothing_but_the_rounds(tiny_pair, device, plain, bits):
    outcome = succeed("generate", "--json", *engine(tiny_pair, device), *PROMPT, "--drafter-bits", bits)
    assert answer(json.loads(outcome.output)) == answer(plain)
    assert any(f"quantised to {bits} bits" in line for line in outcome.log)


def test_other_drafter_bits_are_refused(tiny_pair):
    line = treespec("generate", *engine(tiny_pair), *PROMPT, "--drafter-bits=5").error(code=2)
    assert "--drafter-bits" in line and "5" in line and "16" in line


def test_a_seed_decides_the_sample(server, plain):
    def sample(seed, budget):
        return generate(*server, *PROMPT, "--temperature=1.5", "--seed", seed, "--budget", budget)["token_ids"]

    first = sample(0, 0)
    assert first == sample(0, 15)
    assert first != plain["token_ids"]
    assert first != sample(2**63, 15)


def test_text_streams_exactly_and_the_summary_goes_to_the_log(server, plain):
    outcome = succeed("generate", *server, *PROMPT)
    assert outcome.output.decode() == plain["text"]
    assert len(outcome.log) == 1 and re.fullmatch(SUMMARY, outcome.log[0])
    assert succeed("generate", *server, *PROMPT, "--quiet").log == []
    joined = treespec("generate", *server, *PROMPT, stderr=subprocess.STDOUT)
    assert re.fullmatch(SUMMARY, joined.output.decode().splitlines()[-1])


def test_every_form_of_a_prompt_gives_the_same_answer(server, plain, tmp_path):
    (tmp_path / "prompt").write_text(PROMPT[1])
    ids = plain["prompt_ids"]
    for form in (
        ["--prompt-file", tmp_path / "prompt"],
        ["--prompt-ids", ",".join(map(str, ids))],
        ["--prompt-ids", json.dumps(ids)],
    ):
        assert answer(generate(*server, *form, "--max-tokens=24")) == answer(plain)
    streamed = succeed("generate", *server, "--prompt-ids", json.dumps(ids), "--max-tokens=24")
    assert streamed.output.decode() == plain["text"]


def test_a_prompt_file_saved_on_windows_reads_as_a_clean_one(server, tmp_path):
    text = "café 😀\n\n\rend\n"
    ids = generate(*server, "--prompt", text, "--max-tokens=1")["prompt_ids"]
    for encoding in "utf-8", "utf-16-le", "utf-16-be":
        (tmp_path / "prompt").write_text("\ufeff" + text, encoding, newline="\r\n")
        assert generate(*server, "--prompt-file", tmp_path / "prompt", "--max-tokens=1")["prompt_ids"] == ids


@pytest.mark.parametrize("special", [[], ["--parse-special"]])
def test_a_prompt_on_standard_input_is_tokenized_whole(server, tiny_pair, special):
    text = "a\0b<|im_end|>你好\r\n".encode()
    ids = json.loads(succeed("tokenize", "--model", tiny_pair.target, *special, text=text).output)
    assert generate(*server, "--prompt-file=-", "--max-tokens=1", *special, text=text)["prompt_ids"] == ids


def test_the_earliest_stop_string_ends_the_text(server, plain):
    stop = re.findall("[a-z]{2}", plain["text"])[-1]
    result = generate(*server, *PROMPT, "--stop", "never in the text", "--stop", stop)
    assert (result["text"], result["finish_reason"]) == (plain["text"].split(stop)[0], "stop")


def test_a_refused_request_gives_one_line_and_the_server_goes_on(server, plain):
    assert "99999" in treespec("generate", *server, "--prompt-ids=1,99999").error()
    assert "UTF-8" in treespec("generate", *server, "--prompt", b"\xff").error()
    assert "empty" in treespec("generate", *server, "--prompt=").error()
    assert "stop" in treespec("generate", *server, *PROMPT, "--stop=").error()
    assert answer(generate(*server, *PROMPT)) == answer(plain)


def test_an_end_token_ends_generation_unless_ignored(tiny_pair, tmp_path):
    for file in tiny_pair.target.iterdir():
        if file.name != "generation_config.json":
            (tmp_path / file.name).symlink_to(file)
    options = ["--model", tmp_path, *small_device(), *PROMPT]
    tokens = generate(*options)["token_ids"]
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [tokens[5]]}))
    ended = generate(*options)
    assert (ended["token_ids"], ended["finish_reason"]) == (tokens[: tokens.index(tokens[5]) + 1], "stop")
    assert generate(*options, "--ignore-end-tokens")["token_ids"] == tokens


@pytest.mark.parametrize("name", ["model_yarn_int4", "model_neox_groups"])
def test_a_bundle_gives_its_golden_tokens(name, device):
    if not os.environ.get("TREESPEC_BUNDLE_DIR"):
        pytest.skip("TREESPEC_BUNDLE_DIR is not set")
    path = Path(os.environ["TREESPEC_BUNDLE_DIR"], f"{name}.kdtr")
    bundle = kdtr.read(path)
    golden = bundle["golden_tokens"].tolist()
    model = ["--model", path, "--dtype=f32", *small_device(device)]
    prompt = ["--prompt-ids", bundle["prompt"].tolist(), "--max-tokens", len(golden)]
    line = ",".join(map(str, golden)).encode() + b"\n"
    assert succeed("generate", *model, *prompt).output == line
    with serving(*model) as server:
        assert succeed("generate", *server, *prompt).output == line
        assert "tokenizer" in treespec("generate", *server, "--prompt=text").error()
        result = generate(*server, *prompt)
    assert (result["token_ids"], result["text"]) == (golden, "")
    logits = bundle["golden_logits"].astype(np.float64)
    expected = logits[np.arange(len(golden)), golden] - np.logaddexp.reduce(logits, axis=1)
    np.testing.assert_allclose(result["logprobs"], expected, atol=1e-3)


def test_the_conformance_pair_gives_the_expected_text_and_rounds(conformance, conformance_pair, device):
    case = json.loads((conformance / "expected.json").read_text())[0]
    request = ["--prompt", case["prompt"], "--max-tokens", len(case["token_ids"]), "--budget=7"]
    result = generate(*engine(conformance_pair, device), "--dtype=f32", *request)
    for key in ("prompt_ids", "token_ids", "text"):
        assert result[key] == case[key]
    # The reference ran past the token limit, which cuts the last round short here.
    rounds = result["accept_lengths"]
    assert rounds[:-1] == case["accept_lengths"]["7"][: len(rounds) - 1]


def test_the_services_get_the_ranks_and_agree_on_projection(tiny_pair):
    request = [*engine(tiny_pair), "--dtype=f32", *PROMPT, "--json"]
    outcome = succeed("generate", *request, "--ranks=3", "--rank-timeout=100", "--verifier-timeout=100", "--memory=1GB")
    assert json.loads(outcome.output)["token_ids"] == generate(*request)["token_ids"]
    assert "on 3 x CPU" in "\n".join(outcome.log) and "sends projected features" in "\n".join(outcome.log)


def test_the_demo_drafter_saves_rounds_and_changes_no_token(device):
    if not (DEMO.drafter / "config.json").exists():
        pytest.skip("refs/demo has no model")
    request = ["--prompt", 'def mean(values):\n    """', "--max-tokens=32", "--ignore-end-tokens"]
    with serving(*engine(DEMO, device)) as server:
        plain = generate(*server, *request, "--budget=0")
        drafted = generate(*server, *request, "--budget=7")
        assert answer(generate(*server, *request)) == answer(plain)
    assert answer(drafted) == answer(plain)
    assert plain["text"].strip()
    assert len(drafted["accept_lengths"]) < 0.75 * len(plain["accept_lengths"])
