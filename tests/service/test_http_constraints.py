"""Formats and tool calls held by grammars, on the demo model. It knows no JSON and no tool, and samples hot, so
whatever is sound in its answers is the grammar's doing."""

import json
import re

import jsonschema
import pytest
from http_clients import answer, assert_refused, whole
from scripted_chats import QUESTION, Chat, chat_model, family, require_grammars

END, THINK, END_THINK, SECTION, SECTION_END, TOOL_CALL = 3841, 3862, 3863, 3851, 3852, 3900
FAMILIES = ["kimi", "hermes", "xml", "llama"]
SMALL = {"type": "integer", "minimum": 10, "maximum": 99}
SCHEMA = {
    "type": "object",
    "$defs": {"Unit": {"enum": ["C", 'deg "F"']}, "Small": SMALL},
    "properties": {
        "city": {"type": "string", "minLength": 2, "maxLength": 5},
        "unit": {"$ref": "#/$defs/Unit"},
        "days": {"type": "array", "items": {"$ref": "#/$defs/Small"}, "maxItems": 2},
        "note": {"anyOf": [{"type": "string", "maxLength": 2}, SMALL, {"type": "null"}]},
        "mode": {"type": ["string", "boolean"], "enum": ["7", True]},
        "rare": {"const": "x"},
    },
    "required": ["city", "unit", "days", "note", "mode"],
    "additionalProperties": False,
}
NO_ARGUMENTS = {"maxProperties": 0}
FORMAT = {"type": "json_schema", "json_schema": {"name": "weather", "schema": SCHEMA}}


def tool(name, schema=None, strict=True):
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}}


TOOLS = [tool("weather", SCHEMA), tool("time")]


@pytest.fixture(scope="module")
def families(start_shared, demo_pair, tmp_path_factory):
    target = chat_model(demo_pair.target, tmp_path_factory.mktemp("target"), None)
    verifier = start_shared("verifier", model=target, drafter="lookup", cache_tokens=4096)
    chats = {
        name: Chat(
            start_shared, verifier, demo_pair, tmp_path_factory.mktemp(name), family(name), drafter="lookup", budget=4
        )
        for name in FAMILIES
    }
    require_grammars(chats["kimi"].service)
    return chats


def ask(chat, favoured=(), n=1, **fields):
    """Reasoning ends at once, and so does the answer as soon as it may. Gives each choice as `whole` does."""
    biases = {END_THINK: 100, END: 50, SECTION_END: 50} | dict(favoured)
    fields = {"temperature": 2, "seed": 1, "max_tokens": 250, "logit_bias": biases, "n": n} | fields
    given = chat.client.chat.completions.create(model="demo", messages=QUESTION, **fields)
    return [whole(given.model_copy(update={"choices": [choice]})) for choice in given.choices]


def assert_sound(calls):
    for name, arguments in calls:
        jsonschema.validate(json.loads(arguments), {"weather": SCHEMA, "time": NO_ARGUMENTS}[name])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_required_call_comes_and_obeys_its_schema(families, name):
    named = {"type": "function", "function": {"name": "weather"}}
    for choice, names in (("required", {"weather", "time"}), (named, {"weather"})):
        for _, content, calls, reason in ask(families[name], n=2, tools=TOOLS, tool_choice=choice):
            assert (content, len(calls), reason) == ("", 1, "tool_calls")
            assert calls[0][0] in names
            assert_sound(calls)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_tool_that_is_not_strict_can_be_forced_too(families, name):
    chat = families[name]
    closing = {chat.encode(mark)[0]: 40 for mark in (" {", "{", "}", "/")}
    loose = [tool('a "b"', {"not": "enforceable"}, strict=False), tool("other", strict=False)]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": loose[:1]}}
    assert ask(chat, closing, tools=loose, tool_choice=choice)[0][1:] == ("", [('a "b"', "{}")], "tool_calls")


@pytest.mark.parametrize("name", FAMILIES)
def test_with_auto_the_model_chooses_between_text_and_sound_calls(families, name):
    chat = families[name]
    opening = {SECTION: 70, TOOL_CALL: 70} if name != "llama" else {chat.encode("{")[0]: 70}
    ((_, _, calls, reason),) = ask(chat, opening, tools=TOOLS[1:], parallel_tool_calls=False)
    assert (calls, reason) == ([("time", "{}")], "tool_calls")
    ((_, content, calls, reason),) = ask(chat, {END: -100, SECTION: -100, TOOL_CALL: -100}, tools=TOOLS, max_tokens=8)
    assert (bool(content), calls, reason) == (True, [], "length")


@pytest.mark.parametrize(("name", "opening"), [("kimi", 3853), ("hermes", TOOL_CALL), ("xml", TOOL_CALL)])
def test_calls_may_be_several_unless_that_is_forbidden(families, name, opening):
    fields = {"tools": TOOLS[1:], "tool_choice": "required", "max_tokens": 70}
    assert len(ask(families[name], {opening: 70}, **fields)[0][2]) > 1
    assert ask(families[name], {opening: 70}, parallel_tool_calls=False, **fields)[0][2:] == (
        [("time", "{}")],
        "tool_calls",
    )


def test_a_format_holds_the_answer_and_leaves_tools_to_the_model(families):
    chat = families["hermes"]
    for fields in ({}, {"tools": TOOLS}):
        ((_, content, calls, reason),) = ask(chat, {TOOL_CALL: -100}, response_format=FORMAT, **fields)
        jsonschema.validate(json.loads(content), SCHEMA)
        assert (calls, reason) == ([], "stop")
    assert ask(chat, {TOOL_CALL: 40}, response_format=FORMAT, tools=TOOLS[1:])[0][1:3] == ("", [("time", "{}")])
    assert ask(chat, {chat.encode("}")[0]: 100}, response_format={"type": "json_object"})[0][1] == "{}"


def test_reasoning_stays_free(families):
    kimi, hermes = families["kimi"], families["hermes"]
    never_ends = {END_THINK: -100, END: -100}
    free = ask(kimi, never_ends, max_tokens=12)
    assert free[0][0]
    assert ask(kimi, never_ends, max_tokens=12, response_format=FORMAT) == free
    assert ask(hermes, never_ends | {THINK: 100}, max_tokens=1, response_format=FORMAT)[0][1] == ""
    assert ask(hermes, {THINK: 100}, response_format=FORMAT, reasoning_effort="none")[0][1].startswith('{"city": ')
    ((_, _, calls, _),) = ask(kimi, {END_THINK: -100, SECTION: 100}, tools=TOOLS[1:], tool_choice="required")
    assert calls == [("time", "{}")]


def test_the_other_apis_spell_the_same_constraints(families):
    chat = families["hermes"]
    shared = {"temperature": 2, "seed": 1, "logit_bias": {END: 50, THINK: -100}}
    flat = {"type": "json_schema", "name": "weather", "schema": SCHEMA}

    def respond(**fields):
        return answer(chat.service, "/v1/responses", {"input": "Weather?"} | shared | fields)["output"][0]

    def message(**fields):
        return answer(chat.service, "/v1/messages", {"messages": QUESTION} | shared | fields)["content"][0]

    tools = [{"name": "weather", "input_schema": SCHEMA, "strict": True}]
    function = {"type": "function", "name": "weather"}
    for value in (
        json.loads(respond(text={"format": flat})["content"][0]["text"]),
        json.loads(
            respond(tools=[function | {"parameters": SCHEMA, "strict": True}], tool_choice=function)["arguments"]
        ),
        json.loads(message(output_config={"format": flat})["text"]),
        message(tools=tools, tool_choice={"type": "any"})["input"],
        message(tools=tools, tool_choice={"type": "tool", "name": "weather"})["input"],
    ):
        jsonschema.validate(value, SCHEMA)


@pytest.mark.parametrize(
    ("kind", "value", "pattern"),
    [
        ("regex", "[a-c]{3}/\\d", "[a-c]{3}/\\d"),
        ("choice", ["yes", "no"], "yes|no"),
        ("json", SMALL, "\\d\\d"),
        ("json", json.dumps(SMALL), "\\d\\d"),
    ],
)
def test_vllm_s_spellings(families, kind, value, pattern):
    chat = families["kimi"]
    for fields in ({f"guided_{kind}": value}, {"structured_outputs": {kind: value}}):
        assert re.fullmatch(pattern, ask(chat, extra_body=fields)[0][1])
        assert re.fullmatch(
            pattern, answer(chat.service, "/v1/completions", {"prompt": "x = "} | fields)["choices"][0]["text"]
        )


def with_property(schema):
    return {"tools": [tool("f", {"properties": {"a": schema}})]}


@pytest.mark.parametrize(
    ("name", "words", "fields"),
    [
        ("kimi", ["response_format", "not"], {"response_format": FORMAT | {"json_schema": {"schema": {"not": SMALL}}}}),
        ("kimi", ["tools", "dependencies"], with_property({"dependencies": {"a": ["b"]}})),
        ("kimi", ["guided_regex"], {"guided_regex": "("}),
        ("kimi", ["guided_choice"], {"guided_choice": []}),
        ("kimi", ["structured_outputs.grammar"], {"structured_outputs": {"grammar": "root ::= 'a'"}}),
        ("kimi", ["response_format", "guided_regex"], {"response_format": FORMAT, "guided_regex": "a"}),
        ("kimi", ["guided_regex", "tools"], {"tools": TOOLS, "guided_regex": "a"}),
        ("kimi", ["response_format", "begun"], {"response_format": FORMAT, "continue_final_message": True}),
        ("xml", ["tool f", "pattern"], with_property({"type": "string", "pattern": "a"})),
        ("xml", ["tool f", "maxLength"], with_property({"anyOf": [{"type": "string"}], "maxLength": 1})),
        ("xml", ["tool f", "$ref"], with_property({"$ref": "#"})),
        ("xml", ["tool f", "anyOf"], {"tools": [tool("f", {"anyOf": [SCHEMA]})]}),
        ("xml", ["tool f", "required"], {"tools": [tool("f", {"required": ["a", 1]})]}),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(families, name, words, fields):
    assert_refused(lambda: ask(families[name], extra_body=fields), 400, *words)
