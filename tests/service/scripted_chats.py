"""Drafters for the demo model with each family's chat template, before a verifier that says chosen text."""

import json
from collections import deque

import pytest
from clients import unpack
from fake_verifiers import Script, ScriptedVerifier
from http_clients import HTTP, TEMPLATE, answer, exchange, official, with_template

QUESTION = [{"role": "user", "content": "Weather?"}]
WEATHER = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "number", "maximum": 2**64}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "time"}},
]
CALLS = [("weather", '{"city": "北京", "days": 1.10}'), ("time", "{}")]


def kimi_calls(*calls):
    each = "<|tool_call_begin|>functions.{1}:{0}<|tool_call_argument_begin|>{2}<|tool_call_end|>"
    written = "".join(each.format(index, *call) for index, call in enumerate(calls))
    return f"<|tool_calls_section_begin|>{written}<|tool_calls_section_end|>"


def hermes_calls(*calls):
    return "\n".join(f'<tool_call>\n{{"name": "{name}", "arguments": {given}}}\n</tool_call>' for name, given in calls)


KIMI = f"Rain? 🌧</think>Looking.{kimi_calls(*CALLS)}[EOS]"
QWEN = f"<think>\nRain? 🌧\n</think>\n\nLooking.\n{hermes_calls(*CALLS)}[EOS]"
XML = (
    "<think>\nRain? 🌧\n</think>\n\nLooking.\n\n<tool_call>\n<function=weather>\n<parameter=city>\n北京\n</parameter>\n"
    "<parameter=days>\n1.10\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=time>\n</function>\n</tool_call>[EOS]"
)
LLAMA = "; ".join(f'{{"name": "{name}", "parameters": {given}}}' for name, given in CALLS) + "[EOS]"


def require_grammars(service):
    response = exchange(service, "POST", "/v1/completions", {"prompt": "a", "guided_regex": "("})
    if "which this server lacks" in response.text:
        pytest.skip(response.text)
    assert response.status == 400


def family(name):
    return TEMPLATE.with_name(f"{name}.jinja")


def chat_model(target, folder, template, markers=True):
    """The demo target with a template, and with both families' markers unless `markers` is false."""
    with_template(target, folder, template)
    (folder / "tokenizer_config.json").unlink()
    config = json.loads((target / "tokenizer_config.json").read_text())
    added = config["added_tokens_decoder"]
    added |= {str(3900 + i): {"content": word} for i, word in enumerate(["<tool_call>", "</tool_call>"])}
    config["added_tokens_decoder"] = {i: at for i, at in added.items() if markers or "tool" not in at["content"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


class _Scripts(list):
    """A seed that names no script, as a random one does, takes the next that is queued."""

    def __init__(self):
        super().__init__()
        self.queued = deque()

    def __getitem__(self, seed):
        return super().__getitem__(seed) if seed < len(self) else self.queued.popleft()


class ChatVerifier(ScriptedVerifier):
    def __init__(self, **limits):
        super().__init__(obeys_grammars=True, **limits)
        self._scripts = _Scripts()

    def queue(self, *outputs):
        """For clients that send no seed. Gives the scripts."""
        scripts = [Script(tokens, 3) for tokens in outputs]
        self._scripts.queued.clear()
        self._scripts.queued.extend(scripts)
        return scripts


class Chat:
    """A drafter whose model is `chat_model`'s, or the folder as it is if `pair` is None."""

    def __init__(self, start, verifier, pair, folder, template=None, markers=True, **options):
        if pair:
            chat_model(pair.target, folder, template, markers)
        self.verifier = verifier
        usual = {"drafter": pair.drafter if pair else "none", "budget": 7}
        self.service = start("drafter", model=folder, verifier=verifier.address, **HTTP | usual | options)
        self.client = official(self.service.http_address)

    def encode(self, text, parse_special=True):
        return answer(self.service, "/tokenize", {"prompt": text, "parse_special": parse_special})["tokens"]

    def seed(self, output, run=8, tamper=None):
        """Gives the seed of a request that gets this output."""
        self.script = Script(self.encode(output) if isinstance(output, str) else output, run, tamper)
        return self.verifier.add(self.script)

    def ask(self, output, run=8, tamper=None, messages=QUESTION, **fields):
        seed = self.seed(output, run, tamper)
        return self.client.chat.completions.create(model="demo", messages=messages, seed=seed, **fields)

    def text_of(self, script):
        """The prompt that the script was given."""
        return answer(self.service, "/detokenize", {"tokens": unpack(script.prefill.tokens)})["prompt"]

    @property
    def prompt(self):
        return unpack(self.script.prefill.tokens)

    @property
    def prompt_text(self):
        return self.text_of(self.script)

    def fail_after(self, tokens):
        """A `tamper` with which the latest script fails."""

        def fail(response):
            if response.HasField("acceptance") and self.script.said > tokens:
                ids = response.acceptance.sequence_ids
                response.acceptance.Clear()
                response.acceptance.sequence_ids, response.acceptance.offsets = ids, bytes(8)
                response.acceptance.errors.add(
                    sequence_id=unpack(ids, "<u8")[0], code=13, message="the logits held NaN"
                )

        return fail
