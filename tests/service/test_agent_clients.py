"""The official clients and three agent frameworks, given only a base URL: a tool loop and typed output in each.

A scripted verifier says what a capable model would, and the next prompt shows what the client sent back. Typed output
also comes from the real demo model, which only a grammar can make write JSON."""

import asyncio
import os
from typing import Literal

import pytest

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
os.environ |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}

import agents
import anthropic
import openai
import pydantic_ai
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from scripted_chats import QUESTION, Chat, ChatVerifier, chat_model, family, kimi_calls, require_grammars


class Report(BaseModel):
    sky: Literal["wet", "dry"]
    windy: bool


THINK = 3862
REPORT = Report(sky="wet", windy=False)
REPORT_JSON = '{"sky": "wet", "windy": false}'
CALL = kimi_calls(("get_weather", '{"city": "Oslo"}'))


def get_weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"rain in {city}"


@pytest.fixture(scope="module")
def kimi(start_shared, demo_pair, tmp_path_factory):
    with ChatVerifier() as verifier:
        chat = Chat(start_shared, verifier, demo_pair, tmp_path_factory.mktemp("kimi"), family("kimi"))
        require_grammars(chat.service)
        yield chat


@pytest.fixture(scope="module")
def demo(start_shared, demo_pair, tmp_path_factory):
    """The clients send no seed and no limit, and this model may think or call for ever. So it is greedy, and its
    template closes the reasoning."""
    target = chat_model(demo_pair.target, tmp_path_factory.mktemp("target"), None)
    verifier = start_shared("verifier", model=target, drafter=demo_pair.drafter)
    folder = tmp_path_factory.mktemp("demo")
    (folder / "generation_config.json").write_text('{"do_sample": false}')
    template = folder / "unthinking.jinja"
    template.write_text("{% set enable_thinking = false %}" + family("hermes").read_text())
    chat = Chat(start_shared, verifier, demo_pair, folder, template, generation_config="auto")
    require_grammars(chat.service)
    return chat


@pytest.fixture
def use(monkeypatch):
    """Points every client that is made from now on at a service."""

    def point(chat):
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{chat.service.http_address}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://{chat.service.http_address}")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")

    return point


@pytest.fixture
def loop(kimi, use):
    """loop(ANSWER) has the model call get_weather, and then answer. The second prompt must hold the first turn."""
    use(kimi)
    scripts = []

    def begin(final, thinks=True):
        reasoning = ["I should look.</think>", "Now I know.</think>"] if thinks else ["", ""]
        scripts[:] = kimi.verifier.queue(
            *(kimi.encode(f"{thought}{said}[EOS]") for thought, said in zip(reasoning, (CALL, final), strict=True))
        )

    yield begin
    prompt = kimi.text_of(scripts[1])
    assert "<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>" in prompt
    assert "tool functions.get_weather:0: |rain in Oslo<|im_end|>" in prompt


def test_openai_parses_typed_output(demo, use):
    use(demo)
    with openai.OpenAI() as client:
        assert isinstance(
            client.chat.completions.parse(model="demo", messages=QUESTION, response_format=Report)
            .choices[0]
            .message.parsed,
            Report,
        )
        assert isinstance(
            client.responses.parse(model="demo", input="Weather?", text_format=Report).output_parsed, Report
        )
        with client.responses.stream(model="demo", input="Weather?", text_format=Report) as live:
            assert isinstance(live.get_final_response().output_parsed, Report)
        tools, named = [openai.pydantic_function_tool(Report)], {"type": "function", "function": {"name": "Report"}}
        (call,) = (
            client.chat.completions.parse(model="demo", messages=QUESTION, tools=tools, tool_choice=named)
            .choices[0]
            .message.tool_calls
        )
        assert isinstance(call.function.parsed_arguments, Report)


def test_reasoning_that_the_template_closed_stays_closed(demo):
    (choice,) = demo.client.chat.completions.create(
        model="demo", messages=QUESTION, response_format={"type": "json_object"}, logit_bias={THINK: 100}, max_tokens=1
    ).choices
    assert choice.message.content.startswith("{")


def test_anthropic_parses_typed_output_and_counts_tokens(demo, use):
    use(demo)
    with anthropic.Anthropic() as client:
        message = client.messages.parse(model="demo", messages=QUESTION, max_tokens=99, output_format=Report)
        assert isinstance(message.parsed_output, Report)
        counted = client.messages.count_tokens(model="demo", messages=QUESTION).input_tokens
        assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens
        with pytest.raises(anthropic.NotFoundError):
            client.messages.create(model="other", messages=QUESTION, max_tokens=1)


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_s_tool_runner(loop, stream):
    loop("It rains.", thinks=stream)
    fields = {"thinking": {"type": "adaptive"}, "stream": True} if stream else {}
    with anthropic.Anthropic() as client:
        tools = [anthropic.beta_tool(get_weather)]
        last = client.beta.messages.tool_runner(
            model="demo", messages=QUESTION, max_tokens=99, tools=tools, **fields
        ).until_done()
    assert ([block.type for block in last.content], last.content[-1].text) == (
        ["thinking"] * stream + ["text"],
        "It rains.",
    )


@pytest.mark.parametrize("model", ["openai-chat:demo", "openai-responses:demo"])
def test_pydantic_ai(loop, model):
    loop(kimi_calls(("final_result", REPORT_JSON)))
    agent = pydantic_ai.Agent(model, tools=[get_weather], output_type=Report, instructions="Be brief.")
    assert agent.run_sync("Weather?").output == REPORT


def test_pydantic_ai_streams(loop):
    loop("It rains.")
    assert pydantic_ai.Agent("openai:demo", tools=[get_weather]).run_stream_sync("Weather?").get_output() == "It rains."


def test_pydantic_ai_gets_typed_output_from_the_demo_model(demo, use):
    use(demo)
    assert isinstance(pydantic_ai.Agent("openai:demo", output_type=Report).run_sync("Weather?").output, Report)


@pytest.fixture(scope="module")
def runner():
    """The framework keeps one client, whose connections belong to one event loop."""
    with asyncio.Runner() as shared:
        yield shared


@pytest.mark.parametrize("stream", [False, True])
def test_openai_agents(loop, runner, stream):
    async def run():
        if not stream:
            return await agents.Runner.run(agent, "Weather?")
        result = agents.Runner.run_streamed(agent, "Weather?")
        assert [event async for event in result.stream_events()]
        return result

    loop(REPORT_JSON)
    agent = agents.Agent(
        "Forecaster",
        instructions="Be brief.",
        model="demo",
        tools=[agents.function_tool(get_weather)],
        output_type=Report,
    )
    assert runner.run(run()).final_output == REPORT


@pytest.mark.parametrize("responses", [False, True])
def test_langchain_s_tool_loop(loop, responses):
    loop("It rains.")
    weather = tool(get_weather)
    model = ChatOpenAI(model="demo", use_responses_api=responses).bind_tools([weather])
    first, *rest = model.stream(history := [HumanMessage("Weather?")])
    message = sum(rest, first)
    assert model.invoke([*history, message, *map(weather.invoke, message.tool_calls)]).text == "It rains."


def test_langchain_s_structured_output(demo, use):
    use(demo)
    assert isinstance(ChatOpenAI(model="demo").with_structured_output(Report).invoke("Weather?"), Report)
