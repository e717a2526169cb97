"""treespec tokenize."""

import json

import pytest
from command import succeed, treespec


def tokenize(model, text, *options):
    outcome = succeed("tokenize", "--model", model, *options, text=text)
    assert outcome.log == []
    return json.loads(outcome.output)


@pytest.mark.parametrize("text", [b"", b"\n", b"\r\n", b"\0\t\0", "\ufeff你".encode(), b"\x01" * 200_000], ids=len)
def test_nothing_is_added_or_stripped(tiny_pair, text):
    # The vocabulary merges none of these, and a byte's id is its value.
    assert tokenize(tiny_pair.target, text) == list(text)


def test_special_tokens_stay_text_unless_asked_for(tiny_pair):
    assert len(tokenize(tiny_pair.target, b"<|im_end|>")) > 1
    added = json.loads((tiny_pair.target / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    (token,) = tokenize(tiny_pair.target, b"<|im_end|>", "--parse-special")
    assert added[str(token)]["content"] == "<|im_end|>"


def test_bad_input_is_refused(tiny_pair):
    assert "UTF-8, at byte 2" in treespec("tokenize", "--model", tiny_pair.target, text=b"ab\xff").error()
    assert "no tokenizer" in treespec("tokenize", "--model", tiny_pair.drafter, text=b"ab").error()


def test_a_full_disk_is_reported(tiny_pair):
    with open("/dev/full", "wb") as full:
        assert "No space left" in treespec("tokenize", "--model", tiny_pair.target, text=b"ab", stdout=full).error()


def test_the_conformance_strings_give_tiktokens_ids(conformance, conformance_pair):
    for case in json.loads((conformance / "tokens.json").read_text())[::10]:
        assert tokenize(conformance_pair.target, case["text"].encode()) == case["ids"]
