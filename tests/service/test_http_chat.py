"""/v1/chat/completions before a scripted verifier, which says chosen tokens: reasoning, tool calls and failures."""

import os
import re
from pathlib import Path

import openai
import pytest
from clients import Result, connect
from fake_verifiers import Gate, Script
from http_clients import TEMPLATE, assert_error, assert_refused, joined, whole
from scripted_chats import CALLS, KIMI, LLAMA, QUESTION, QWEN, TOOLS, XML, Chat, ChatVerifier, family
from treespec.v1 import drafter_pb2, drafter_pb2_grpc

THINKING = {"extra_body": {"chat_template_kwargs": {"thinking": True}}}


@pytest.fixture(scope="module")
def verifier():
    with ChatVerifier(max_context=1024) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def chat(verifier, start_shared, demo_pair, tmp_path_factory):
    return Chat(start_shared, verifier, demo_pair, tmp_path_factory.mktemp("chat"), TEMPLATE)


@pytest.fixture(scope="module")
def families(verifier, start_shared, demo_pair, tmp_path_factory):
    names = ("kimi", "hermes", "xml", "llama")
    return {
        name: Chat(start_shared, verifier, demo_pair, tmp_path_factory.mktemp(name), family(name)) for name in names
    }


SAID = {"kimi": KIMI, "hermes": QWEN, "xml": XML, "llama": LLAMA}


@pytest.mark.parametrize("name", SAID)
def test_reasoning_and_two_calls_are_one_message_however_they_come(families, name):
    chat, output = families[name], SAID[name]
    expected = ("Rain? 🌧", "Looking.", CALLS, "tool_calls") if name != "llama" else ("", "", CALLS, "tool_calls")
    answer = chat.ask(output, tools=TOOLS)
    assert whole(answer) == expected
    assert bool(expected[0]) == (
        0 < answer.usage.completion_tokens_details.reasoning_tokens < answer.usage.completion_tokens
    )
    for run in (2, 5):
        assert joined(chat.ask(output, run, tools=TOOLS, stream=True)) == expected
    seed = chat.verifier.add(Script(chat.encode(output), 8))
    with chat.client.chat.completions.stream(model="demo", messages=QUESTION, tools=TOOLS, seed=seed) as live:
        assert whole(live.get_final_completion()) == expected


@pytest.mark.parametrize(("output", "fields"), [(KIMI, THINKING), (QWEN, {})], ids=["kimi", "qwen3"])
def test_markers_are_read_even_if_the_template_shows_none(chat, output, fields):
    assert whole(chat.ask(output, tools=TOOLS, **fields)) == ("Rain? 🌧", "Looking.", CALLS, "tool_calls")


@pytest.mark.parametrize("name", SAID)
def test_arguments_arrive_while_the_model_is_still_writing_them(families, name):
    chat, gate = families[name], Gate("acceptance")
    start, middle, rest = SAID[name].partition("北京")
    begun = chat.encode(start + middle)

    def hold_the_rest(response):
        if chat.script.said > len(begun):
            gate(response)

    arguments = ""
    for chunk in chat.ask(begun + chat.encode(rest), 1, hold_the_rest, tools=TOOLS, stream=True):
        arguments += "".join(call.function.arguments for call in chunk.choices[0].delta.tool_calls or [])
        if arguments == '{"city": "北京':
            gate.open()
    assert arguments == "".join(each for _, each in CALLS)


@pytest.mark.parametrize("name", SAID)
def test_one_call_is_all_without_parallel_calls(families, name):
    _, content, calls, reason = whole(families[name].ask(SAID[name], tools=TOOLS, parallel_tool_calls=False))
    assert (calls, reason) == (CALLS[:1], "tool_calls")
    assert content == "Looking." or name == "llama"


def test_reasoning_may_mention_a_call_s_markers(families):
    output = QWEN.replace("Rain? 🌧", "I use <tool_call></tool_call>.")
    answer = families["hermes"].ask(output, tools=TOOLS, parallel_tool_calls=False)
    assert whole(answer) == ("I use <tool_call></tool_call>.", "Looking.", CALLS[:1], "tool_calls")


def called(*pairs):
    calls = [{"id": id_, "type": "function", "function": {"name": name, "arguments": "{}"}} for id_, name in pairs]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id_):
    return {"role": "tool", "tool_call_id": id_, "content": "wet"}


def test_kimi_s_ids_name_the_tool_and_never_repeat(families):
    history = [*QUESTION, called(("a", "time"), ("b", "weather")), result("b"), result("a")]
    history += [called(("functions.time:7", "time")), result("functions.time:7")]
    history += [called(("a", "weather"), ("a", "time")), result("a"), result("a")]
    chat = families["kimi"]
    calls = chat.ask(KIMI, tools=TOOLS, messages=history).choices[0].message.tool_calls
    shown = [
        "time:0",
        "weather:1",
        "weather:1",
        "time:0",
        "time:7",
        "time:7",
        "weather:8",
        "time:9",
        "weather:8",
        "time:9",
    ]
    assert re.findall(r"functions\.(\w+:\d+)", chat.prompt_text) == shown
    assert [call.id for call in calls] == ["functions.weather:10", "functions.time:11"]
    families["hermes"].ask(QWEN, tools=TOOLS, messages=history[:4])
    assert "functions." not in families["hermes"].prompt_text


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, True),
        ({"chat_template_kwargs": {"thinking": False}}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "low"}, True),
        ({"thinking": {"type": "disabled"}}, False),
        ({"thinking": {"type": "enabled"}, "reasoning_effort": "none"}, True),
        ({"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_every_switch_for_thinking_works_for_every_family(families, fields, thinks):
    for name in ("kimi", "hermes"):
        families[name].ask("[EOS]", extra_body=fields)
        assert families[name].prompt_text.endswith("</think>") != thinks


@pytest.mark.parametrize(
    ("last", "fields"),
    [
        ({"partial": True}, {}),
        ({"prefix": True}, {}),
        ({}, {"continue_final_message": True, "add_generation_prompt": False}),
    ],
)
def test_a_last_message_can_be_continued(families, last, fields):
    messages = [*QUESTION, {"role": "assistant", "content": "Dear <think>"} | last]
    for chat in families.values():
        assert whole(chat.ask(" Sir[EOS]", messages=messages, extra_body=fields))[:2] == ("", " Sir")
        assert chat.prompt_text.endswith("Dear <think>")


def test_stop_strings_apply_to_the_answer(families):
    chat = families["kimi"]
    for stream in (False, True):
        answer = chat.ask("Q: a\n\nb</think>\n\n42\n\nQ:[EOS]", 3, stop=["Q:", "\n\n"], stream=stream)
        assert (joined if stream else whole)(answer) == ("Q: a\n\nb", "42", [], "stop")
    assert whole(chat.ask("</think>one[EOT]two[EOS]", stop="[EOT]"))[1] == "one"
    seed = chat.verifier.add(Script(chat.encode("a.b</think>c.d[EOS]"), 8))
    request = drafter_pb2.GenerateRequest(chat={"messages": QUESTION}, stop=["."], sampling={"seed": seed})
    with connect(chat.service.address) as channel:
        assert Result.join(drafter_pb2_grpc.DrafterStub(channel).Generate(request)).text == "a.b</think>c"


def test_several_choices_stream_side_by_side(families):
    chat = families["hermes"]
    chat.verifier.queue(*(chat.encode(text) for text in (QWEN, "One.[EOS]", "Two.[EOS]")))
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = chat.client.chat.completions.create(
        model="demo", messages=QUESTION, tools=TOOLS, n=3, stream=True, stream_options=options
    )
    answers = [joined([chunk for chunk in chunks if chunk.choices[0].index == index]) for index in range(3)]
    assert answers == [("Rain? 🌧", "Looking.", CALLS, "tool_calls"), ("", "One.", [], "stop"), ("", "Two.", [], "stop")]
    counts = [chunk.usage.completion_tokens for chunk in chunks]
    assert counts == sorted(counts)
    assert counts[-1] == last.usage.completion_tokens == len(chat.encode(QWEN + "One.[EOS]Two.[EOS]"))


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


def test_a_chat_may_fill_the_verifier_s_cache(chat):
    answer = chat.ask("ab", messages=[{"role": "user", "content": "\x01" * 980}])
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (1024, "length")
    answer = chat.ask("ab", messages=[{"role": "user", "content": "\x01" * 980}], max_tokens=32000)
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (1024, "length")
    assert chat.client.models.retrieve("demo").max_model_len == 1024
    too_long = [{"role": "user", "content": "\x01" * 1024}]
    error = assert_refused(lambda: chat.ask("ab", messages=too_long), 400, "maximum context length is 1024 tokens")
    assert error["code"] == "context_length_exceeded"


def test_logprobs_name_every_token(chat):
    entries = chat.ask("<think>a</think>🌧[EOS]", logprobs=True).choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "<think>a</think>🌧[EOS]"
    assert [entry.logprob for entry in entries] == [-at / 8 for at in range(len(entries))]
    assert (entries[0].token, entries[3].token[:10]) == ("<think>", r"bytes:\xf0")
    chunks = chat.ask("<think>a</think>🌧[EOS]", 2, logprobs=True, stream=True)
    assert [entry for chunk in chunks if (given := chunk.choices[0].logprobs) for entry in given.content] == entries


def test_a_failure_after_the_first_token(chat):
    fail = chat.fail_after(3)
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
        ("tool_choice", {"tool_choice": "required"}),
        ("tool_choice", {"tools": TOOLS[:1], "tool_choice": TOOLS[1]}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": "often"}),
        ("tools[0].type", {"tools": [{"type": "web_search"}]}),
        ("tools[0]", {"tools": [{"type": "function"}]}),
        ("reasoning_effort", {"reasoning_effort": "some"}),
        ("thinking.type", {"extra_body": {"thinking": {"type": "loud"}}}),
        ("verbosity", {"verbosity": "low"}),
        ("function_call", {"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}),
        ("audio", {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
        ("tool_calls", {"messages": [called(("a", "f")) | {"partial": True}]}),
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
