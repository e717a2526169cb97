"""The requests of inputs/requests.json in TREESPEC_SHARED_DIR, as stock clients send them, on published templates."""

import json
import os
from pathlib import Path

import pytest
from http_clients import answer, with_template
from huggingface_hub import snapshot_download
from scripted_chats import Chat, ChatVerifier, kimi_calls, require_grammars
from tokenizers import Tokenizer

SHARED = Path(os.environ.get("TREESPEC_SHARED_DIR") or "/nonexistent")
if not (SHARED / "inputs/requests.json").is_file():
    pytest.skip("TREESPEC_SHARED_DIR does not hold inputs/requests.json", allow_module_level=True)
CASES = {case["id"]: case for case in json.loads((SHARED / "inputs/requests.json").read_text())}
OSLO = [("get_weather", {"city": "Oslo"})]
CALL = "</think>" + kimi_calls(("get_weather", '{"city": "Oslo"}')) + "<|im_end|>"


def apply_edit(folder, edit):
    file = folder / edit["file"]
    if "merge" in edit:
        config = json.loads(file.read_text())
        text = json.dumps(config | {key: config[key] | value for key, value in edit["merge"].items()})
    else:
        text = edit.get("write") or (SHARED / edit["copy_from"].removeprefix("../shared/")).read_text()
    file.unlink(missing_ok=True)
    file.write_text(text)


@pytest.fixture(scope="module")
def served(start_shared, demo_pair, tmp_path_factory):
    """Gives a case's service. Those with the same edits share one."""
    chats = {}

    def serve(name):
        edits = CASES[name]["edits"]
        if json.dumps(edits) not in chats:
            folder = with_template(demo_pair.target, tmp_path_factory.mktemp("model"), None)
            for edit in edits:
                apply_edit(folder, edit)
            chats[json.dumps(edits)] = Chat(start_shared, verifier, None, folder)
        return chats[json.dumps(edits)]

    with ChatVerifier(max_context=8192) as verifier:
        yield serve


def send(chat, name, says="a b<|im_end|>", status=200, **fields):
    case = CASES[name]
    body = case["body"] | {"seed": chat.seed(case.get("model_says", says))} | fields
    return answer(chat.service, case["route"].removeprefix("POST "), body, status)


def parts_of(given):
    (choice,) = given["choices"]
    message = choice["message"]
    calls = [
        (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in message.get("tool_calls", [])
    ]
    return message.get("reasoning_content"), message["content"], calls, choice["finish_reason"]


REPLIES = {
    "kimi-said-id-1": ("Check.", None, OSLO, "tool_calls"),
    "kimi-said-id-2": ("Check.", None, OSLO, "tool_calls"),
    "stop-special": (None, "one", [], "stop"),
    "stop-reasoning-1": ("The Question: is easy", "42", [], "stop"),
    "stop-reasoning-2": ("First.\n\nThen.", "42", [], "stop"),
    "xml-call-1": (None, None, OSLO, "tool_calls"),
    "xml-call-2": (None, "Waiting.", [("wait", {"seconds": 5})], "tool_calls"),
    "call-in-reasoning-1": ("Check.", None, OSLO, "tool_calls"),
    "call-in-reasoning-2": ("Check.", None, OSLO, "tool_calls"),
}


@pytest.mark.parametrize("name", REPLIES)
def test_the_reply(served, name):
    assert parts_of(send(served(name), name)) == REPLIES[name]


# What the prompt holds. A "$" is its end.
PROMPTS = {
    "kimi-history-id": ["<|tool_call_begin|>functions.get_weather:0<", "## Return of functions.get_weather:0\n"],
    "thinking-key": ["<think></think>$"],
    "message-field": ["</think>Dear$"],
    "field-effort": ["<think>$"],
    "field-thinking": ["<think></think>$"],
    "field-continue": ["</think>Dear$"],
    "surrogate": ["cut here \ufffd<"],
    "history-arguments-1": ["<function=get_weather>\n</function>"],
    "history-arguments-2": ['"parameters": {}}'],
    "null-content": ['Weather in Oslo?;CALL get_weather {"city":"Oslo"};wet;$'],
    "jinja-arguments": ["[city=Oslo]"],
}


@pytest.mark.parametrize("name", PROMPTS)
def test_the_prompt(served, name):
    chat = served(name)
    send(chat, name)
    assert [part for part in PROMPTS[name] if part not in chat.prompt_text + "$"] == []


@pytest.mark.parametrize("name", ["field-strict", "field-required"])
def test_calls_are_held_to_a_grammar(served, name):
    """test_http_constraints.py has what a real verifier makes of it."""
    chat = served(name)
    require_grammars(chat.service)
    assert parts_of(send(chat, name, CALL, max_tokens=99))[2] == OSLO
    assert "get_weather" in chat.script.prefill.grammar.lark


def test_one_call_at_most(served):
    twice = "</think>" + kimi_calls(*[("get_weather", '{"city": "Oslo"}')] * 2) + "<|im_end|>"
    assert parts_of(send(served("field-parallel"), "field-parallel", twice, max_tokens=99))[1:] == (
        None,
        OSLO,
        "tool_calls",
    )


def test_running_usage(served):
    *chunks, done = send(served("field-usage-stats"), "field-usage-stats")
    assert (chunks[0]["usage"]["completion_tokens"] > 0, chunks[-1]["usage"]["completion_tokens"], done) == (
        True,
        2,
        "[DONE]",
    )


def test_a_cache_smaller_than_the_context(served):
    chat = served("cache-overflow")
    assert parts_of(send(chat, "cache-overflow", "</think>a b"))[1] == "a"
    assert chat.client.models.retrieve("demo").max_model_len == 8192
    error = send(chat, "cache-overflow", status=400, messages=[{"role": "user", "content": "a " * 9000}])["error"]
    assert (error["code"], "maximum context length is 8192 tokens" in error["message"]) == (
        "context_length_exceeded",
        True,
    )


def test_echo(start, demo_pair):
    verifier = start("verifier", model=demo_pair.target, drafter="none")
    service = Chat(start, verifier, None, demo_pair.target).service
    (choice,) = answer(service, "/v1/completions", CASES["field-echo"]["body"])["choices"]
    first, *scores = choice["logprobs"]["token_logprobs"]
    assert (choice["text"].startswith("import os"), first, len(scores) > 1) == (True, None, True)
    assert all(score < 0 for score in scores)


def test_smollm2_s_markers_and_overflow(start):
    name = CASES["completion-markers"]["serve"]
    try:
        folder = Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except OSError as error:
        pytest.skip(f"{name} does not download: {error}")
    with ChatVerifier(max_context=8192) as verifier:
        chat = Chat(start, verifier, None, folder, parse_special=True)
        expected = (
            Tokenizer.from_file(str(folder / "tokenizer.json"))
            .encode(CASES["completion-markers"]["body"]["prompt"])
            .ids
        )
        assert (send(chat, "completion-markers")["prompt_token_ids"], len(expected)) == (expected, 14)
        error = send(chat, "overflow-words", status=400, messages=[{"role": "user", "content": "a " * 9000}])["error"]
        assert "maximum context length is 8192 tokens" in error["message"]
