"""The treespec command on a model folder with a tokenizer.json."""

import contextlib
import http.client
import json
import shutil

import families
import pytest
from programs import PATIENCE, run

from refs import random_models


@pytest.fixture
def model(tiny_pair, tmp_path):
    folder = shutil.copytree(tiny_pair.target, tmp_path / "model")
    (folder / "tiktoken.model").unlink()
    (folder / "tokenizer_config.json").unlink()
    return folder


def generate(model, *prompt):
    engine = ["--model", model, "--device", "cpu", "--threads", 1, "--cache-tokens", 256]
    return run("treespec", "generate", *engine, "--max-tokens", 8, "--json", *prompt)


def test_a_prompt_gets_the_leading_token_and_tokenize_does_not(model):
    library = families.llama3(size=random_models.TINY.vocabulary - 3)
    library.save(str(model / "tokenizer.json"))
    text = "the quick fox"
    result = json.loads(generate(model, "--prompt", text).stdout)
    assert result["prompt_ids"] == library.encode(text).ids
    assert result["text"] == library.decode(result["token_ids"])
    assert json.loads(run("treespec", "tokenize", "--model", model, input=text).stdout) == result["prompt_ids"][1:]


def test_an_http_prompt_gets_the_leading_token(model, start):
    library = families.llama3(size=random_models.TINY.vocabulary - 3)
    library.save(str(model / "tokenizer.json"))
    drafter = start("drafter", model=model, verifier=start("verifier", model=model).address, http="127.0.0.1:0")
    body = json.dumps({"prompt": "the quick fox", "max_tokens": 1, "return_token_ids": True})
    with contextlib.closing(http.client.HTTPConnection(drafter.http_address, timeout=PATIENCE)) as connection:
        connection.request("POST", "/v1/completions", body)
        assert json.load(connection.getresponse())["prompt_token_ids"] == library.encode("the quick fox").ids


def test_a_refused_tokenizer_leaves_token_ids_working(model):
    (model / "tokenizer.json").write_text(json.dumps({"model": {"type": "Unigram"}}))
    assert json.loads(generate(model, "--prompt-ids", "1,2,3").stdout)["token_ids"]
    for refused in (generate(model, "--prompt", "a"), run("treespec", "tokenize", "--model", model, input="a")):
        assert refused.returncode == 1
        assert "the model Unigram is not supported" in refused.stderr.splitlines()[-1]
