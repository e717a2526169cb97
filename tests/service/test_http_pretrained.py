"""Real models, loaded by name, through the official client. They download, so TREESPEC_PRETRAINED must be set."""

import contextlib
import json
import os

import pytest

if not os.environ.get("TREESPEC_PRETRAINED"):
    pytest.skip("set TREESPEC_PRETRAINED=1 to download and run real models", allow_module_level=True)

from http_clients import joined, official, whole
from programs import BUILD_DIR, Service

WEATHER = {
    "name": "get_weather",
    "description": "Gives the weather in a city now.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@contextlib.contextmanager
def served(name):
    options = {"model": name, "http": "127.0.0.1:0", "cache_tokens": 2048}
    with contextlib.ExitStack() as running:
        service = Service("serve", program=[BUILD_DIR / "treespec", "serve"], **options)
        running.callback(service.kill)
        try:
            client = running.enter_context(official(service.http_address))
        except AssertionError:
            if "(HTTP " in service.log:
                pytest.skip(f"{name} does not download: {service.log}")
            raise
        assert [model.id for model in client.models.list()] == [client.models.retrieve(name).id] == [name]
        yield lambda messages, **fields: client.chat.completions.create(
            model=name, messages=messages, temperature=0, **fields
        )
        service.stop()


def test_smollm2_answers():
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with served("HuggingFaceTB/SmolLM2-135M-Instruct") as ask:
        answer = whole(ask(question))
        print(answer)
        assert "Paris" in answer[1]
        assert answer[3] == "stop"
        assert joined(ask(question, stream=True, extra_body={"budget": 0})) == answer
        schema = {"properties": {"capital": {"type": "string"}}, "required": ["capital"], "additionalProperties": False}
        held = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema | {"type": "object"}}}
        assert "Paris" in json.loads(whole(ask(question, response_format=held, max_tokens=40))[1])["capital"]


def test_qwen3_reasons_and_calls_a_tool():
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    tools = [{"type": "function", "function": WEATHER}]
    with served("Qwen/Qwen3-0.6B") as ask:
        answer = ask(messages, tools=tools, max_tokens=400)
        print(whole(answer))
        reasoning, content, ((name, arguments),), finish = whole(answer)
        assert (content, name, json.loads(arguments), finish) == ("", "get_weather", {"city": "Paris"}, "tool_calls")
        assert "Paris" in reasoning
        message = answer.choices[0].message
        messages += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "17 C, raining"}]
        quick = {"chat_template_kwargs": {"enable_thinking": False}}
        reasoning, content, calls, finish = joined(ask(messages, tools=tools, stream=True, extra_body=quick))
        print(content)
        assert (reasoning, calls, finish) == ("", [], "stop")
        assert "17" in content
