"""/v1/responses and /v1/messages before a scripted verifier: the same prompts and replies as a chat completion's."""

import json

import pytest
from guards import TOKEN, Secrets
from http_clients import answer, assert_error, assert_refused, exchange
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from scripted_chats import CALLS, QWEN, TOOLS, WEATHER, Chat, ChatVerifier, family, hermes_calls

FLAT_TOOLS = [{"type": "function", "strict": False} | tool["function"] for tool in TOOLS]
ANTHROPIC_TOOLS = [
    {"name": "weather", "input_schema": WEATHER, "cache_control": {"type": "ephemeral"}},
    {"name": "time"},
]
QUESTION = {"role": "user", "content": "Weather?"}
THINKS = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


@pytest.fixture(scope="module")
def verifier():
    with ChatVerifier(max_context=1024) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def chat(verifier, start_shared, demo_pair, tmp_path_factory):
    return Chat(start_shared, verifier, demo_pair, tmp_path_factory.mktemp("chat"), family("hermes"))


@pytest.fixture(scope="module")
def second_prompt(chat):
    """What a chat completion makes of the turn after QWEN."""
    system = {"role": "system", "content": "Be brief."}
    message = chat.ask(QWEN, tools=TOOLS).choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "wet"} for call in message.tool_calls]
    chat.ask("[EOS]", tools=TOOLS, messages=[system, QUESTION, message.model_dump(), *results, QUESTION])
    assert "Rain? 🌧|Looking.<tool_call>" in chat.prompt_text
    return chat.prompt


def letters(chat):
    return [token for letter in "abcdef" for token in chat.encode(letter)]


def respond(chat, output, run=8, tamper=None, status=200, **fields):
    return answer(
        chat.service, "/v1/responses", {"input": "Weather?", "seed": chat.seed(output, run, tamper)} | fields, status
    )


def items_of(response):
    texts = [
        (item["type"], item.get("name"), item.get("arguments") or item["content"][0]["text"])
        for item in response["output"]
    ]
    return texts, response["status"]


ITEMS = [("reasoning", None, "Rain? 🌧"), ("message", None, "Looking."), *(("function_call", *call) for call in CALLS)]


def test_a_response_s_items_go_back_in_as_the_same_conversation(chat, second_prompt):
    first = respond(
        chat, QWEN, tools=FLAT_TOOLS, store=True, include=["reasoning.encrypted_content"], metadata={"a": "b"}
    )
    typed = Response.model_validate(first)
    assert items_of(first) == (ITEMS, "completed")
    assert (typed.output_text, typed.metadata, typed.tools[0].name) == ("Looking.", {"a": "b"}, "weather")
    assert (typed.usage.input_tokens, typed.usage.output_tokens) == (len(chat.prompt), len(chat.encode(QWEN)))
    assert typed.usage.output_tokens_details.reasoning_tokens > 0
    outputs = ["wet", [{"type": "input_text", "text": "wet"}]]
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": text}
        for call, text in zip(typed.output[2:], outputs, strict=True)
    ]
    again = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Weather?"}]}
    respond(
        chat, "[EOS]", tools=FLAT_TOOLS, instructions="Be brief.", input=[QUESTION, *first["output"], *results, again]
    )
    assert chat.prompt == second_prompt


def test_a_response_s_events_build_its_items(chat):
    given = respond(chat, QWEN, 2, tools=FLAT_TOOLS, stream=True)
    typed = TypeAdapter(list[ResponseStreamEvent]).validate_python(given)
    assert [event.sequence_number for event in typed] == list(range(len(typed)))
    assert [event.type for event in (*typed[:2], typed[-1])] == [
        "response.created",
        "response.in_progress",
        "response.completed",
    ]
    assert items_of(given[-1]["response"]) == (ITEMS, "completed")
    for index, item in enumerate(given[-1]["response"]["output"]):
        first, *between, last = (event for event in given if event.get("output_index") == index)
        assert (first["type"], last["type"], last["item"]) == (
            "response.output_item.added",
            "response.output_item.done",
            item,
        )
        assert {event["item_id"] for event in between} == {item["id"]}
        assert "".join(event.get("delta", "") for event in between) == ITEMS[index][2]
    indices = [event["output_index"] for event in given[2:-1]]
    assert indices == sorted(indices)
    with chat.client.responses.stream(
        model="demo", input="Hi", tools=FLAT_TOOLS, extra_body={"seed": chat.seed(QWEN, 2)}
    ) as live:
        assert live.get_final_response().output_text == "Looking."


def test_a_response_that_is_cut_off_or_fails_says_so(chat):
    cut = respond(chat, "abc def ghi", max_output_tokens=2, reasoning={"effort": "none", "summary": "auto"})
    assert (cut["status"], cut["output"][0]["status"], cut["incomplete_details"]) == (
        "incomplete",
        "incomplete",
        {"reason": "max_output_tokens"},
    )
    assert chat.prompt_text.endswith("</think>")
    assert respond(chat, "abc def ghi", max_output_tokens=2, stream=True)[-1]["type"] == "response.incomplete"
    failed = TypeAdapter(ResponseStreamEvent).validate_python(
        respond(chat, letters(chat), 1, chat.fail_after(3), stream=True)[-1]
    )
    assert (failed.type, failed.response.output_text) == ("response.failed", "abc")
    assert "NaN" in failed.response.error.message


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("previous_response_id", {"previous_response_id": "resp_1"}),
        ("conversation", {"conversation": "c"}),
        ("background", {"background": True}),
        ("tools[0].type", {"tools": [{"type": "web_search"}]}),
        ("input[0].type", {"input": [{"type": "item_reference", "id": "a"}]}),
        ("input[0].role", {"input": ["text"]}),
        ("input[1]", {"input": [QUESTION, {"type": "function_call", "name": "f"}]}),
        ("input_image", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}),
        ("input", {"input": []}),
        ("include", {"include": ["message.output_text.logprobs"]}),
        ("text.verbosity", {"text": {"verbosity": "low"}}),
        ("text.format", {"text": {"format": {"type": "grammar"}}}),
        ("reasoning.mode", {"reasoning": {"mode": "pro"}}),
    ],
)
def test_a_response_s_refusals_name_the_field(chat, name, fields):
    assert_refused(lambda: chat.client.responses.create(model="demo", input="Hi", extra_body=fields), 400, name)


def message(chat, output, run=8, tamper=None, status=200, **fields):
    body = {"model": "demo", "messages": [QUESTION], "max_tokens": 500, "seed": chat.seed(output, run, tamper)}
    return answer(chat.service, "/v1/messages?beta=true", body | fields, status)


def blocks_of(content):
    return [(block["type"], block.get("name"), block.get("input", block.get(block["type"]))) for block in content]


BLOCKS = [
    ("thinking", None, "Rain? 🌧"),
    ("text", None, "Looking."),
    *(("tool_use", name, json.loads(given)) for name, given in CALLS),
]


def test_a_message_s_blocks_go_back_in_as_the_same_conversation(chat, second_prompt):
    first = message(chat, QWEN, tools=ANTHROPIC_TOOLS, metadata={"user_id": "me"}, **THINKS)
    assert (blocks_of(first["content"]), first["stop_reason"]) == (BLOCKS, "tool_use")
    assert (first["usage"]["input_tokens"], first["usage"]["output_tokens"]) == (
        len(chat.prompt),
        len(chat.encode(QWEN)),
    )
    outputs = ["wet", [{"type": "text", "text": "wet"}]]
    results = [
        {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        for call, text in zip(first["content"][2:], outputs, strict=True)
    ]
    turns = [
        QUESTION,
        {"role": "assistant", "content": first["content"]},
        {"role": "user", "content": [*results, {"type": "text", "text": "Weather?"}]},
    ]
    second = {"tools": ANTHROPIC_TOOLS, "system": [{"type": "text", "text": "Be brief."}], "messages": turns} | THINKS
    message(chat, "[EOS]", **second)
    assert chat.prompt == second_prompt
    assert answer(chat.service, "/v1/messages/count_tokens", second) == {"input_tokens": len(second_prompt)}
    results[0]["is_error"] = True
    message(chat, "[EOS]", **second)
    assert chat.prompt_text.count("Error: wet") == 1


def test_a_message_s_events_build_its_blocks(chat):
    start, *middle, ending, stop = message(chat, QWEN, 2, tools=ANTHROPIC_TOOLS, stream=True, **THINKS)
    assert (start["type"], start["message"]["content"], stop["type"]) == ("message_start", [], "message_stop")
    assert (ending["delta"]["stop_reason"], ending["usage"]["output_tokens"]) == ("tool_use", len(chat.encode(QWEN)))
    assert [event["index"] for event in middle] == sorted(event["index"] for event in middle)
    for index, (kind, name, expected) in enumerate(BLOCKS):
        first, *deltas, last = (event for event in middle if event["index"] == index)
        assert (first["content_block"]["type"], first["content_block"].get("name"), last["type"]) == (
            kind,
            name,
            "content_block_stop",
        )
        text = "".join(event["delta"].get("partial_json" if name else kind, "") for event in deltas)
        assert (json.loads(text) if name else text) == expected


def test_why_a_message_ends(chat):
    def ending(output, **fields):
        given = message(chat, output, **fields)
        return blocks_of(given["content"])[-1][2], given["stop_reason"], given["stop_sequence"]

    assert ending("a;b.[EOS]") == ("a;b.", "end_turn", None)
    assert chat.prompt_text.endswith("<think></think>")
    assert ending("a;b.[EOS]", stop_sequences=[".", ";"]) == ("a", "stop_sequence", ";")
    assert ending(letters(chat), max_tokens=2) == ("ab", "max_tokens", None)
    single = {"type": "auto", "disable_parallel_tool_use": True}
    assert ending(QWEN, tools=ANTHROPIC_TOOLS, tool_choice=single) == (BLOCKS[2][2], "tool_use", None)
    broken = hermes_calls(("time", "{,}")) + "[EOS]"
    assert ending(broken, tools=ANTHROPIC_TOOLS) == ({"INVALID_JSON": "{,}"}, "tool_use", None)
    assert ending("ir[EOS]", messages=[QUESTION, {"role": "assistant", "content": "Dear S"}])[0] == "ir"
    assert chat.prompt_text.endswith("Dear S")
    failed = message(chat, letters(chat), 1, chat.fail_after(3), stream=True)[-1]
    assert (failed["type"], failed["error"]["type"]) == ("error", "api_error")


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("tools[0].type", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("image", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}),
        ("messages[0].role", {"messages": [{"role": "tool", "content": "a"}]}),
        ("messages[0]", {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]}),
        ("messages", {"messages": [], "system": "a"}),
        ("tool_choice", {"tool_choice": {"type": "tool", "name": "f"}}),
        ("container", {"container": "c"}),
        ("prompt is too long", {"system": "\x01" * 1024}),
    ],
)
def test_a_message_s_refusals_name_the_field(chat, words, fields):
    given = message(chat, [0], status=400, **fields)
    assert (given["type"], given["error"]["type"]) == ("error", "invalid_request_error")
    assert words in given["error"]["message"]


def test_the_token_may_come_as_an_api_key(verifier, start, demo_pair, tmp_path):
    secrets = Secrets.write(tmp_path / "secrets")
    (tmp_path / "model").mkdir()
    service = Chat(start, verifier, demo_pair, tmp_path / "model", family("kimi"), token_file=secrets.token).service
    path, body = "/v1/messages/count_tokens", {"messages": [QUESTION]}
    for headers in ({"x-api-key": TOKEN}, {"Authorization": f"Bearer {TOKEN}", "x-api-key": "other"}):
        assert answer(service, path, body, 200, headers)["input_tokens"] > 0
    for headers in ({}, {"x-api-key": "wrong"}, {"x-api-key": ""}):
        assert answer(service, path, body, 401, headers)["error"]["type"] == "authentication_error"
    assert_error(json.loads(exchange(service, "GET", "/metrics").text)["error"], "token")
