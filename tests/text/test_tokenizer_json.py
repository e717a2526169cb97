"""tokenizer.json, on tokenizers that are trained here."""

import functools
import json
import unicodedata

import families
import pytest
from comparison import check_against_library, encode, run


@functools.cache
def _trained(family):
    return family().to_str()


def saved(family):
    return json.loads(_trained(family))


def write(folder, tokenizer, config=None):
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    if config is not None:
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("family", families.ALL)
def test_ids_equal_the_librarys(family, tmp_path):
    check_against_library(write(tmp_path, saved(family)), 2000, seed=1 + families.ALL.index(family))


def as_oldest_files_are(tokenizer):
    tokenizer["model"]["merges"] = [" ".join(pair) for pair in tokenizer["model"]["merges"]]
    del tokenizer["model"]["type"], tokenizer["model"]["ignore_merges"]
    return json.dumps(tokenizer)


def as_version_2_is(tokenizer):
    split, _ = tokenizer["pre_tokenizer"]["pretokenizers"]
    split["pattern"]["Regex"] = {"pattern": split["pattern"]["Regex"], "syntax": "fancy_regex"}
    tokenizer["model"]["byte_level"] = True
    return json.dumps(tokenizer | {"version": "2.0", "pre_tokenizer": split, "piece_normalizer": None})


def as_an_editor_leaves_it(tokenizer):
    tokenizer["model"]["vocab"] = {token: float(id_) for token, id_ in tokenizer["model"]["vocab"].items()}
    return "\ufeff" + json.dumps(tokenizer, indent=1, ensure_ascii=False).replace("\n", "\r\n")


@pytest.mark.parametrize("save", [as_oldest_files_are, as_version_2_is, as_an_editor_leaves_it])
def test_every_way_of_saving_reads_alike(save, tmp_path):
    texts = families.training_texts()[:200]
    expected = encode(write(tmp_path, saved(families.qwen3)), texts)
    (tmp_path / "tokenizer.json").write_bytes(save(saved(families.qwen3)).encode())
    assert encode(tmp_path, texts) == expected


def test_the_config_adds_tokens_and_a_leading_one(tmp_path):
    tokenizer, first = saved(families.deepseek_v3), "<｜begin▁of▁sentence｜>"
    config = {"add_bos_token": True, "bos_token": {"content": first}}
    config["added_tokens_decoder"] = {"0": {"content": first, "special": True}, "2000": {"content": "<new>"}}
    empty, new, spelled = encode(write(tmp_path, tokenizer, config), ["", "<new>", first + "<new>"])
    assert (empty.plain, empty.prompt, new.prompt, spelled.prompt) == ([], [0], [0, 2000], [0, 2000])
    assert encode(write(tmp_path, tokenizer, config | {"add_bos_token": False}), ["<new>"])[0].prompt == [2000]


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merging_never_makes_a_special_token(ignore_merges, tmp_path):
    tokenizer = saved(families.gpt2)
    the = tokenizer["model"]["vocab"]["the"]
    tokenizer["added_tokens"].append({"id": the, "content": "the", "special": True})
    tokenizer["model"]["ignore_merges"] = ignore_merges
    (encoded,) = encode(write(tmp_path, tokenizer), ["the"])
    assert the not in encoded.plain
    assert (encoded.decoded, encoded.prompt) == (b"the", [the])


def test_long_words_finish(tmp_path):
    """In quadratic time, each of these would take hours."""
    length = 300_000
    texts = ["a" * length, " " * length, "the" * (length // 3), "x" + "\u0301\u0323" * (length // 2)]
    expected = [*texts[:3], "x" + "\u0323" * (length // 2) + "\u0301" * (length // 2)]
    assert unicodedata.normalize("NFC", texts[3][:5]) == "x\u0323\u0323\u0301\u0301"
    encoded = encode(write(tmp_path, saved(families.qwen3)), texts)
    assert [each.decoded == text.encode() for each, text in zip(encoded, expected, strict=True)] == [True] * 4


def split(pattern, behavior="Isolated"):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, {"type": "ByteLevel"}]}}


def template(*single):
    pieces = [{"Sequence" if name == "A" else "SpecialToken": {"id": name}} for name in single]
    tokens = {"<s>": {"ids": [0]}, "<far>": {"ids": [99999]}}
    return {"post_processor": {"type": "TemplateProcessing", "single": pieces, "special_tokens": tokens}}


REFUSALS = [
    ({"model": {"type": "Unigram", "vocab": []}}, "the model Unigram is not supported"),
    ({"model": {"dropout": 0.1}}, "dropout"),
    ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
    ({"model": {"byte_fallback": True}}, "byte_fallback is not supported, and the byte 0x"),
    ({"model": {"unk_token": "<|endoftext|>"}}, "unk_token"),
    ({"model": {"vocab": {"▁the": 7}}}, "token 7 is not spelled as byte-level BPE"),
    ({"model": {"vocab": {"a": 7, "b": 7}}}, "token id 7 is out of range or used twice"),
    ({"model": {"vocab": None}}, "vocab is missing"),
    ({"model": {"merges": ["t h", "th"]}}, "merge 2 is not a pair"),
    ({"model": {"merges": [["t", "no such"]]}}, "merge 1 joins or makes a token that vocab lacks"),
    ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "NFKC"}]}}, "the normalizer NFKC"),
    ({"pre_tokenizer": {"type": "Metaspace"}}, "the pre_tokenizer Metaspace"),
    ({"pre_tokenizer": None}, "only byte-level BPE"),
    ({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "add_prefix_space"),
    ({"post_processor": {"type": "RobertaProcessing"}}, "the post_processor RobertaProcessing"),
    ({"decoder": {"type": "WordPiece"}}, "the decoder WordPiece"),
    ({"added_tokens": {}}, "added_tokens must be a list"),
    ({"added_tokens": [{"content": "a"}]}, "id is missing"),
    (split("a", "Removed"), "the behavior Removed"),
    (split(r"[\p{L}&&[^a]]"), "uses &&"),
    (split(r"\w+"), r"uses \w"),
    (split(r"\s+$"), "uses $"),
    (split(r"\p{N}{1,3}+"), "uses {1,3}+"),
    (split("(a"), "missing closing parenthesis"),
    (template("<s>", "A", "<s>"), "anything but one leading token"),
    (template("A", "<s>"), "anything but one leading token"),
    (template("<far>", "A"), "adds token 99999"),
]


@pytest.mark.parametrize(("change", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_anything_else_is_refused_by_name(change, cause, tmp_path):
    tokenizer = saved(families.smollm2)
    changed = tokenizer | change | {"model": tokenizer["model"] | change.get("model", {})}
    outcome = run(write(tmp_path, changed), ["a"])
    assert outcome.returncode == 1
    assert outcome.stderr.decode().startswith(f"{tmp_path}/tokenizer.json: ")
    assert cause in outcome.stderr.decode()
