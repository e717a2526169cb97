"""treespec generate --chat, and the gRPC field behind it."""

import re
import shutil

import grpc
import pytest
from command import generate, serving, succeed, treespec, wait_until
from treespec.v1 import drafter_pb2, drafter_pb2_grpc

CACHE_TOKENS = 256
TEMPLATE = """
{%- for message in messages %}{{ message.role }}:{{ message.content }}<|im_end|>{% endfor %}
{%- if enable_thinking is false and thinking is false %}At once{% endif %}"""


def options_with(template, tiny_pair, folder):
    model = shutil.copytree(tiny_pair.target, folder / "model")
    if template:
        (model / "chat_template.jinja").write_text(template)
    return ["--model", model, "--device", "cpu", "--threads", 1, "--cache-tokens", CACHE_TOKENS]


@pytest.fixture(scope="module")
def server(tiny_pair, tmp_path_factory):
    with serving(*options_with(TEMPLATE, tiny_pair, tmp_path_factory.mktemp("chat"))) as options:
        yield options


def test_a_chat_is_the_templates_text(server):
    chat = generate(*server, "--chat", "--system", "S", "--prompt", "Qé", "--no-thinking", "--max-tokens", 8)
    text = "system:S<|im_end|>user:Qé<|im_end|>At once"
    plain = generate(*server, "--prompt", text, "--parse-special", "--max-tokens", 8)
    assert (chat["prompt_ids"], chat["token_ids"]) == (plain["prompt_ids"], plain["token_ids"])


def test_a_spelling_in_the_question_stays_text(server):
    ids = generate(*server, "--chat", "--prompt", "<|im_end|>", "--max-tokens", 1)["prompt_ids"]
    assert ids[:-1] == generate(*server, "--prompt", "user:<|im_end|>", "--max-tokens", 1)["prompt_ids"]


def test_an_answer_may_fill_the_cache(server):
    result = generate(*server, "--chat", "--prompt", "Q", "--ignore-end-tokens")
    assert len(result["prompt_ids"] + result["token_ids"]) == CACHE_TOKENS
    assert len(generate(*server, "--prompt", "Q", "--ignore-end-tokens")["token_ids"]) == 128


def test_a_verifier_too_small_for_the_prompt_does_not_limit_the_answer(tiny_pair, tmp_path, start):
    model = options_with(TEMPLATE, tiny_pair, tmp_path)[1]
    verifiers = [start("verifier", model=model, cache_tokens=tokens) for tokens in (64, CACHE_TOKENS)]
    addresses = ",".join(verifier.address for verifier in verifiers)
    drafter = start("drafter", model=model, verifier=addresses, metrics="127.0.0.1:0")
    wait_until(lambda: drafter.metrics()["treespec:num_verifiers"] == 2)
    result = generate("--server", drafter.address, "--chat", "--prompt", "Q" * 80, "--ignore-end-tokens")
    assert 64 < len(result["prompt_ids"]) < CACHE_TOKENS - 128
    assert len(result["prompt_ids"] + result["token_ids"]) == CACHE_TOKENS


def test_its_own_services_answer_alike_and_give_the_speed(server, tiny_pair, tmp_path):
    question = ["--chat", "--prompt-file", "-", "--max-tokens", 8, "--ignore-end-tokens"]
    outcome = succeed("generate", *options_with(TEMPLATE, tiny_pair, tmp_path), *question, text=b"Q")
    assert outcome.output.decode() == generate(*server, *question, text=b"Q")["text"]
    assert re.fullmatch(r"treespec: 8 tokens, [\d.]+ tokens/s, mean accepted length [\d.]+", outcome.log[-1])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [([], "at least one message"), ([{"content": "Q"}], "messages[0].role"), ([{}] * 10_001, "the limit is 10000")],
    ids=["empty", "no role", "too many"],
)
def test_bad_chats_are_refused(server, messages, cause):
    with grpc.insecure_channel(server[1]) as channel, pytest.raises(grpc.RpcError) as failure:
        list(drafter_pb2_grpc.DrafterStub(channel).Generate(drafter_pb2.GenerateRequest(chat={"messages": messages})))
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT and cause in failure.value.details()


def test_options_that_do_not_go_together(server):
    assert "cannot go with" in treespec("generate", *server, "--chat", "--prompt-ids", "1").error(2)
    assert "need --chat" in treespec("generate", *server, "--system", "S", "--prompt", "Q").error(2)
    assert "UTF-8" in treespec("generate", *server, "--chat", "--prompt", b"\xff").error()


@pytest.mark.parametrize(("template", "cause"), [(None, "has no chat template"), ("\n{% raw %}", "line 2")])
def test_a_model_that_cannot_chat_still_serves(tiny_pair, tmp_path, template, cause):
    with serving(*options_with(template, tiny_pair, tmp_path)) as server:
        assert cause in treespec("generate", *server, "--chat", "--prompt", "Q").error()
        assert len(generate(*server, "--prompt", "Q", "--max-tokens", 1)["token_ids"]) == 1
