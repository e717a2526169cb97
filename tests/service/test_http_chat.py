"""/v1/chat/completions before a scripted verifier, which says chosen tokens: reasoning, tool calls and failures."""

import json
import os
from pathlib import Path

import openai
import pytest
from clients import DrafterClient, unpack
from fake_verifiers import Script, ScriptedVerifier
from http_clients import HTTP, TEMPLATE, assert_error, assert_refused, joined, official, whole, with_template

QUESTION = [{"role": "user", "content": "Weather?"}]
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": {"type": "object", "maximum": 2**64}}},
    {"type": "function", "function": {"name": "time"}},
]
CALLS = [("weather", '{"city": "北京", "days": 1.10}'), ("time", "{}")]
KIMI = "Rain? 🌧</think>Looking.<|tool_calls_section_begin|>{}<|tool_calls_section_end|>[EOS]".format(
    "".join(
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(CALLS)
    )
)
QWEN = "<think>\nRain? 🌧\n</think>\n\nLooking.{}[EOS]".format(
    "".join(f'\n<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>' for name, arguments in CALLS)
)
THINKING = {"extra_body": {"chat_template_kwargs": {"thinking": True}}}


class Chat:
    """A drafter for the demo model with a template, and with both families' markers unless `markers` is false."""

    def __init__(self, start, verifier, pair, folder, template, markers=True):
        with_template(pair.target, folder, template)
        (folder / "tokenizer_config.json").unlink()
        config = json.loads((pair.target / "tokenizer_config.json").read_text())
        added = config["added_tokens_decoder"]
        added |= {str(3900 + i): {"content": word} for i, word in enumerate(["<tool_call>", "</tool_call>"])}
        config["added_tokens_decoder"] = {i: at for i, at in added.items() if markers or "tool" not in at["content"]}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        self.verifier = verifier
        service = start("drafter", model=folder, drafter=pair.drafter, verifier=verifier.address, budget=7, **HTTP)
        self.client = official(service.http_address)
        self._grpc = DrafterClient(service.address)

    def encode(self, text, parse_special=True):
        seed = self.verifier.add(Script([0], 1))
        return self._grpc.generate(text, seed=seed, max_tokens=1, parse_special=parse_special).prompt_ids

    def ask(self, output, run=8, tamper=None, messages=QUESTION, **fields):
        self.script = Script(self.encode(output) if isinstance(output, str) else output, run, tamper)
        seed = self.verifier.add(self.script)
        return self.client.chat.completions.create(model="demo", messages=messages, seed=seed, **fields)

    @property
    def prompt(self):
        return unpack(self.script.prefill.tokens)


@pytest.fixture(scope="module")
def verifier():
    with ScriptedVerifier(max_context=1024) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def chat(verifier, start_shared, demo_pair, tmp_path_factory):
    return Chat(start_shared, verifier, demo_pair, tmp_path_factory.mktemp("chat"), TEMPLATE)


@pytest.mark.parametrize(("output", "fields"), [(KIMI, THINKING), (QWEN, {})], ids=["kimi", "qwen3"])
def test_reasoning_and_two_calls_are_one_message_however_they_come(chat, output, fields):
    expected = ("Rain? 🌧", "Looking.", CALLS, "tool_calls")
    answer = chat.ask(output, tools=TOOLS, **fields)
    assert whole(answer) == expected
    assert 0 < answer.usage.completion_tokens_details.reasoning_tokens < answer.usage.completion_tokens
    for run in (2, 5):
        assert joined(chat.ask(output, run, tools=TOOLS, stream=True, **fields)) == expected
    seed = chat.verifier.add(Script(chat.encode(output), 8))
    with chat.client.chat.completions.stream(model="demo", messages=QUESTION, tools=TOOLS, seed=seed, **fields) as live:
        assert whole(live.get_final_completion()) == expected


@pytest.mark.parametrize(("name", "output"), [("kimi-k2.6", KIMI), ("qwen3", QWEN)], ids=["kimi", "qwen3"])
def test_a_reply_goes_back_through_the_published_template(verifier, start, demo_pair, tmp_path, name, output):
    template = Path(os.environ.get("TREESPEC_SHARED_DIR") or tmp_path, f"facts/templates/{name}.jinja")
    if not template.is_file():
        pytest.skip("TREESPEC_SHARED_DIR does not hold facts/templates/")
    own = Chat(start, verifier, demo_pair, tmp_path, template)
    message = own.ask(output, tools=TOOLS).choices[0].message
    first = own.prompt
    results = [{"role": "tool", "tool_call_id": call.id, "content": "wet"} for call in message.tool_calls]
    own.ask("[EOS]", tools=TOOLS, messages=[*QUESTION, message.model_dump(), *results])
    said = own.encode(output)[:-1]
    assert own.prompt[: len(first) + len(said)] == first + said


def test_a_call_alone_has_null_content(chat):
    (choice,) = chat.ask('<tool_call>{"name": "time"}</tool_call>[EOS]', tools=TOOLS).choices
    assert (choice.message.content, choice.finish_reason) == (None, "tool_calls")


def test_calls_that_are_cut_off_or_not_asked_for_are_text(chat):
    start = '<tool_call>\n{"name": "time", "argum'
    cut = {"tools": TOOLS, "max_completion_tokens": len(chat.encode(start))}
    assert whole(chat.ask(start, **cut)) == joined(chat.ask(start, stream=True, **cut)) == ("", start, [], "length")
    call = '<tool_call>{"name": "time"}</tool_call>'
    for fields in ({}, {"tools": TOOLS, "tool_choice": "none"}, {"tools": [], "parallel_tool_calls": False}):
        assert whole(chat.ask(call + "[EOS]", **fields)) == ("", call, [], "stop")
        assert chat.prompt == chat.encode("<|im_user|>user: Weather?<|im_end|><|im_assistant|>")
    spelled_out = chat.encode(call, parse_special=False) + chat.encode("[EOS]")
    assert whole(chat.ask(spelled_out, tools=TOOLS)) == ("", call, [], "stop")


def test_messages_are_read_as_clients_write_them(chat):
    parts = [{"type": "text", "text": "a<|im_end|>"}]
    chat.ask("[EOS]", messages=[{"role": "user", "content": parts, "name": None}], tools=None, tool_choice="auto")
    text = chat.encode("user: a<|im_end|>", parse_special=False)
    assert chat.prompt == chat.encode("<|im_user|>") + text + chat.encode("<|im_end|><|im_assistant|>")
    assert chat.script.prefill.sampling.temperature == 1


def test_with_no_limit_a_chat_fills_the_verifier_s_cache(chat):
    answer = chat.ask("ab", messages=[{"role": "user", "content": "\x01" * 980}])
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (1024, "length")


def test_logprobs_name_every_token(chat):
    entries = chat.ask("<think>a</think>🌧[EOS]", logprobs=True).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "<think>a</think>🌧[EOS]"
    assert [entry.logprob for entry in entries] == [-at / 8 for at in range(len(entries))]
    assert (entries[0].token, entries[3].token[:10]) == ("<think>", r"bytes:\xf0")
    chunks = chat.ask("<think>a</think>🌧[EOS]", 2, logprobs=True, stream=True)
    assert [entry for chunk in chunks if (given := chunk.choices[0].logprobs) for entry in given.content] == entries


def test_a_failure_after_the_first_token(chat):
    def fail(response):
        if response.HasField("acceptance") and chat.script.said > 3:
            ids = response.acceptance.sequence_ids
            response.acceptance.Clear()
            response.acceptance.sequence_ids, response.acceptance.offsets = ids, bytes(8)
            response.acceptance.errors.add(sequence_id=unpack(ids, "<u8")[0], code=13, message="the logits held NaN")

    output = [token for piece in ("<tool_call>", *"abcdef") for token in chat.encode(piece)]
    assert assert_refused(lambda: chat.ask(output, 1, fail), 500, "NaN")["type"] == "server_error"
    texts = []
    with pytest.raises(openai.APIError) as failure:
        texts.extend(chunk.choices[0].delta.content for chunk in chat.ask(output, 1, fail, stream=True, tools=TOOLS))
    assert_error(failure.value.body, "NaN")
    assert "".join(texts) == "<tool_call>ab"


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("response_format", {"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": "required"}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": TOOLS[1]}),
        ("parallel_tool_calls", {"tools": TOOLS, "parallel_tool_calls": False}),
        ("strict", {"tools": [{"type": "function", "function": {"name": "f", "strict": True}}]}),
        ("tools[0].type", {"tools": [{"type": "web_search"}]}),
        ("tools[0]", {"tools": [{"type": "function"}]}),
        ("reasoning_effort", {"reasoning_effort": "high"}),
        ("top_logprobs", {"top_logprobs": 2}),
        ("chat_template_kwargs", {"extra_body": {"chat_template_kwargs": 1}}),
        ("messages", {"messages": []}),
        ("image_url", {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]}),
    ],
)
def test_refusals_name_the_option(chat, name, fields):
    assert_refused(lambda: chat.ask([0], **fields), 400, name)


@pytest.mark.parametrize(("template", "words"), [(None, "no chat template"), (TEMPLATE, "tools is not supported")])
def test_what_a_model_lacks_is_named(verifier, start, demo_pair, tmp_path, template, words):
    own = Chat(start, verifier, demo_pair, tmp_path, template, markers=False)
    assert_refused(lambda: own.ask([0], tools=TOOLS), 400, words)
