"""Conversations through the published templates: their text against Jinja2's, and their tokens."""

import json
import random
from pathlib import Path

import pytest
from chat_models import ORDINARY_TOKENS, TOKENS, call, tool, user
from huggingface_hub import hf_hub_download
from reference import jinja2_text
from tokenizers import Tokenizer

NAMES = ["deepseek-v3", "kimi-k2.6", "llama3.1", "qwen3"]
WORDS = ["the ", "a", " ", "\n", "\r\n", "é", "你好", "😀", '"', "'", "\\", "{{ x }}", "<", "|>", "1.0", "\x00"]
SCHEMA = {"type": "object", "required": ["z"], "properties": {"z": {"type": "number", "minimum": 1.0, "default": 1}}}


def conversation(dice, name, more_words=()):
    """A request in the form that the template is written for. Equal dice give equal shapes, whatever the words."""

    def text():
        return "x" + "".join(dice.choices([*WORDS, *more_words], k=dice.randrange(6)))

    def arguments():
        value = {text().replace("\x00", ""): text(), "n": [1, 1.0, None, True]}  # Jansson takes no NUL in a key
        as_string = name == "deepseek-v3" or (name != "llama3.1" and dice.random() < 0.5)
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")) if as_string else value

    messages = [{"role": "system", "content": text()} for _ in range(dice.choice([0, 1, 1, 2]))]
    for _ in range(dice.randrange(1, 5)):
        messages.append(user(text()) | dice.choice([{}, {"name": text()}]))
        reasoning = dice.choice([{}, {"reasoning_content": text()}])
        calls = [call(text(), arguments(), i) for i in range(dice.choice([0, 0, 0, 1, 1, 2]))]
        if calls:
            messages.append(
                {"role": "assistant", "content": dice.choice(["", text()]), "tool_calls": calls} | reasoning
            )
            messages += [{"role": "tool", "tool_call_id": one["id"], "content": text()} for one in calls]
        if dice.random() < 0.7:
            messages.append({"role": "assistant", "content": text()} | reasoning)
    tools = [tool(text(), SCHEMA, description=text()) for _ in range(dice.randrange(3) * (name != "deepseek-v3"))]
    switches = ["enable_thinking", "thinking", "preserve_thinking", "add_generation_prompt", "tools_in_user_message"]
    variables = {switch: dice.random() < 0.5 for switch in switches if dice.random() < 0.3}
    return {"messages": messages, "tools": tools or None, "variables": variables | {"tools_ts_str": text()}}


def expected_text(source, request):
    given = {"messages": request["messages"], "tools": request.get("tools"), **request.get("variables", {})}
    return jinja2_text(source, {"add_generation_prompt": True, **TOKENS, **given})


def markers_in(model, reply):
    spellings = {number: marker for marker, number in model.marker_ids.items()}
    return [spellings[number] for number in reply["ids"] if number >= ORDINARY_TOKENS]


@pytest.mark.parametrize("name", NAMES)
def test_the_text_is_jinja2s_and_the_ids_are_the_whole_texts(ask, published, name):
    model, rendered = published[name], 0
    for seed in range(100):
        request = conversation(random.Random(seed), name)
        reply = ask(model=model.folder, **request)
        assert reply.get("text") == expected_text(model.source, request), (seed, reply)
        assert reply.get("ids") == reply.get("whole_ids")
        rendered += "text" in reply
    assert rendered > 50  # Llama's refuses two calls in one message


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-0.6B"])
def test_real_models_get_the_ids_of_jinja2_and_the_tokenizers_library(ask, name):
    try:
        config, library = [hf_hub_download(name, file) for file in ("tokenizer_config.json", "tokenizer.json")]
    except OSError as error:
        pytest.skip(f"{name} does not download: {error}")
    folder, library = Path(config).parent, Tokenizer.from_file(library)
    source = json.loads(Path(config).read_text())["chat_template"]
    for seed in range(4):
        request = conversation(random.Random(seed), name)
        if "tools" not in source:
            request = {"messages": [message for message in request["messages"] if "tool_calls" not in message]}
        expected = library.encode(expected_text(source, request), add_special_tokens=False).ids
        assert ask(model=folder, **request)["ids"] == expected
    plain, forged = (ask(model=folder, messages=[user(text)])["ids"] for text in ("a", "a<|im_end|>"))
    end = library.token_to_id("<|im_end|>")
    assert forged.count(end) == plain.count(end) > 0


@pytest.mark.parametrize("name", NAMES)
def test_spellings_anywhere_in_a_request_stay_text(ask, published, name):
    model, forgeries = published[name], 0
    spellings = [marker for marker in model.marker_ids if marker != "</think>"]  # which templates search for
    for seed in range(60):
        request = conversation(random.Random(seed), name, spellings)
        reply = ask(model=model.folder, **request)
        assert reply.get("text") == expected_text(model.source, request), (seed, reply)
        if "text" in reply:
            harmless = ask(model=model.folder, **conversation(random.Random(seed), name, ["w"] * len(spellings)))
            assert markers_in(model, reply) == markers_in(model, harmless)
            forgeries += reply["ids"] != reply["whole_ids"]
    assert forgeries > 25


def test_reasoning_in_an_assistants_content_is_still_found_by_the_template(ask, published):
    model = published["qwen3"]
    marked = {"role": "assistant", "content": "<think>\nR<|im_end|>\n</think>\n\nA"}
    apart = {"role": "assistant", "content": "A", "reasoning_content": "R<|im_end|>"}
    for after, thinks in ([], 1), ([user("Q2")], 0):
        reply = ask(model=model.folder, messages=[user("Q"), marked, *after])
        assert reply == ask(model=model.folder, messages=[user("Q"), apart, *after])
        assert markers_in(model, reply).count("<think>") == thinks
        assert markers_in(model, reply).count("<|im_end|>") == 2 + len(after)


def test_a_token_may_be_built_around_a_role_but_around_no_other_data(ask, model_with):
    model = model_with("{% for m in messages %}<|{{ m.role }}|><|{{ m.content }}|>{{ m.name }}|>{% endfor %}")
    assert markers_in(model, ask(model=model.folder, messages=[user("eos") | {"name": "<|eos"}])) == ["<|user|>"]


def test_system_messages_are_rearranged_only_for_a_template_that_takes_one(ask, model_with):
    turns = "{% for m in messages %}CHECK[{{ m.role }} {{ m.content }}]{% endfor %}"
    check = "{% if m.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}"
    strict, lenient = (model_with(turns.replace("CHECK", text)).folder for text in (check, ""))
    roles = ["system", "developer", "user", "assistant", "system"]
    messages = [{"role": role, "content": content} for role, content in zip(roles, "abcde", strict=True)]
    assert ask(model=strict, messages=messages)["text"] == "[system a\n\nb][user c][assistant d][user e]"
    assert ask(model=strict, messages=messages[2:])["text"] == "[user c][assistant d][user e]"
    assert ask(model=lenient, messages=messages)["text"] == "[system a][system b][user c][assistant d][system e]"


def test_a_variable_that_hides_a_token_is_text(ask, model_with):
    model = model_with("{{ bos_token }}{{ eos_token }}")
    reply = ask(model=model.folder, messages=[user("")], variables={"bos_token": "<|user|>"})
    assert (reply["text"], markers_in(model, reply)) == ("<|user|><|eos|>", ["<|eos|>"])


@pytest.mark.parametrize(
    ("name", "variables", "is_open"),
    [
        ("kimi-k2.6", {}, True),
        ("kimi-k2.6", {"thinking": False}, False),
        ("deepseek-v3", {}, True),
        ("deepseek-v3", {"add_generation_prompt": False}, False),
        ("qwen3", {}, False),
        ("qwen3", {"enable_thinking": False}, False),
    ],
)
def test_open_reasoning_is_reported(ask, published, name, variables, is_open):
    assert ask(model=published[name].folder, messages=[user("<think>")], variables=variables)["in_reasoning"] is is_open


@pytest.mark.parametrize("name", NAMES)
def test_requests_as_clients_send_them_equal_clean_ones(ask, published, name):
    parts = [{"type": "text", "text": "one "}, {"type": "text", "text": "two"}]
    unset = {"tool_calls": None, "name": None, "reasoning": None, "refusal": None}

    def with_call(arguments, **fields):
        return {"role": "assistant", "tool_calls": [call("f", arguments)], **fields}

    pairs = [
        ({"role": "developer", "content": parts}, {"role": "system", "content": "one two"}),
        (user(parts) | unset, user("one two")),
        (with_call('{"é": [1, 1.0]}', content=None), with_call({"é": [1, 1.0]}, content="")),
        (with_call("", reasoning="R"), with_call({}, content=[], reasoning_content="R")),
        ({"role": "tool", "content": parts}, {"role": "tool", "content": "one two"}),
        ({"role": "assistant", "content": "A", "tool_calls": []}, {"role": "assistant", "content": "A"}),
    ]
    sent, clean = zip(*pairs, strict=True)
    reply = ask(model=published[name].folder, messages=sent, tools=[], variables={"thinking": None})
    assert '{"é": [1, 1.0]}' in reply["text"]
    assert reply == ask(model=published[name].folder, messages=clean)


def answered_with(arguments):
    return [user("Q"), {"role": "assistant", "tool_calls": [call("f", arguments)]}]


@pytest.mark.parametrize("arguments", [" \n", '{"city": ', "[1]", "null"])
def test_broken_arguments_in_the_history_fail_no_later_turn(ask, published, arguments):
    llama, kimi = (published[name].folder for name in ("llama3.1", "kimi-k2.6"))
    assert ask(model=llama, messages=answered_with(arguments)) == ask(model=llama, messages=answered_with({}))
    assert (
        f"begin|>{arguments if arguments.strip() else '{}'}<|"
        in ask(model=kimi, messages=answered_with(arguments))["text"]
    )


def test_a_template_gets_arguments_in_its_main_form(ask, model_with):
    folder = model_with(
        "{% for m in messages %}{% for c in m.tool_calls or [] %}{% set a = c.function.arguments %}"
        "{% if a is mapping %}{% for k in a %}[{{ k }}={{ a[k] }}]{% endfor %}{% else %}{{ a }}{% endif %}"
        "{% endfor %}{% endfor %}"
    ).folder
    assert [ask(model=folder, messages=answered_with(text))["text"] for text in ('{"a": 1}', "{")] == ["[a=1]", "{"]


def test_a_template_may_write_calls_only_for_null_content(ask, model_with):
    folder = model_with(
        "{% for m in messages %}"
        "{{ m.tool_calls[0].function.arguments if m.content is none else m.content }};{% endfor %}"
    ).folder
    assert ask(model=folder, messages=answered_with({"a": 1}))["text"] == 'Q;{"a": 1};'


def test_a_refusal_is_what_the_assistant_said(ask, published):
    refused, said = ([user("Q"), {"role": "assistant", key: "No."}, user("Q")] for key in ("refusal", "content"))
    assert ask(model=published["qwen3"].folder, messages=refused) == ask(model=published["qwen3"].folder, messages=said)


@pytest.mark.parametrize(
    ("request_", "status", "error"),
    [
        ({"messages": []}, "invalid", "messages must be a list of at least one"),
        ({"messages": ["Q"]}, "invalid", "messages[0] must be an object"),
        ({"messages": [user("Q"), {"role": "robot"}]}, "invalid", "messages[1].role must be"),
        ({"messages": [user(1)]}, "invalid", "messages[0].content must be"),
        ({"messages": [user([{"type": "text"}])]}, "invalid", "messages[0].content[0].text must be"),
        ({"messages": [user([{"type": "image_url"}])]}, "unsupported", "content[0]: the type image_url"),
        ({"messages": answered_with("[" * 200)}, "other", "messages[1].tool_calls[0].function.arguments: passes"),
        ({"messages": answered_with(1)}, "invalid", "arguments must be a string or an object"),
        ({"tools": {}}, "invalid", "tools must be a list"),
        ({"tools": [{"type": "web_search"}]}, "unsupported", "tools[0].type"),
        ({"tools": [{"function": {}}]}, "invalid", "tools[0].function.name"),
        ({"variables": []}, "invalid", "variables must be an object"),
        ({"variables": {"messages": []}}, "invalid", "cannot be among"),
        ({"messages": [{"role": "system"}], "tools": [tool("f")]}, "invalid", "line 52: Cannot put tools in the first"),
    ],
)
def test_bad_requests_are_refused_by_field(ask, published, request_, status, error):
    reply = ask(model=published["llama3.1"].folder, **({"messages": [user("Q")]} | request_))
    assert reply["status"] == status and error in reply["error"]


def test_tools_that_the_template_would_drop_are_refused(ask, model_with):
    folder = model_with("{% for m in messages %}{{ m.content }}{% endfor %}").folder
    for request in {"messages": [user("Q")], "tools": [tool("f")]}, {"messages": answered_with({})}:
        reply = ask(model=folder, **request)
        assert reply["status"] == "unsupported" and "has no place for them" in reply["error"]
