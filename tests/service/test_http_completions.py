"""/v1/completions and /v1/models on the demo model: the same results as gRPC, and nothing ignored."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from deployment import Deployment, metric
from http_clients import (
    HTTP,
    TEMPLATE,
    assert_error,
    assert_refused,
    events,
    exchange,
    official,
    with_template,
)
from http_clients import answer as posted
from programs import Pair
from waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of this route

PROMPT = "def mean(values):\n    # 平均 é\n"


@pytest.fixture(scope="module")
def service(start_shared, demo_pair, tmp_path_factory):
    target = with_template(demo_pair.target, tmp_path_factory.mktemp("demo"), TEMPLATE)
    deployment = Deployment(start_shared, Pair(target, demo_pair.drafter))
    verifier = deployment.verifier(cache_tokens=4096)
    drafter = deployment.drafter(verifier, **HTTP)
    with official(drafter.http_address) as drafter.openai:
        yield drafter
    assert "mean(values)" not in drafter.log


def complete(service, prompt=PROMPT, stream=False, **fields):
    return service.openai.completions.create(model="demo", prompt=prompt, stream=stream, extra_body=fields)


def post(service, body):
    response = exchange(service, "POST", "/v1/completions", body)
    assert response.status == 200, response.text
    return json.loads(response.text)["choices"][0]


RULES = [
    {"top_k": 3},
    {"top_p": 0.5},
    {"min_p": 0.3},
    {"repetition_penalty": 1.8},
    {"presence_penalty": 2},
    {"frequency_penalty": -2},
]


def test_results_equal_grpc_s_with_every_rule(service):
    cases = [({}, {}), *((rule, rule) for rule in RULES), ({"top_p": 0}, {"top_k": 1})]
    cases.append(({"logit_bias": {"65": 9}}, {"logit_bias": [{"token_id": 65, "bias": 9}]}))
    texts = []
    for fields, rules in cases:
        expected = service.client.generate(PROMPT, temperature=0.9, seed=7, rules=rules, max_tokens=24, budget=0)
        answer = complete(service, temperature=0.9, seed=7, max_tokens=24, budget=0, return_token_ids=True, **fields)
        (choice,) = answer.choices
        assert (answer.prompt_token_ids, choice.token_ids) == (expected.prompt_ids, expected.tokens)
        assert (choice.text, choice.finish_reason) == (expected.text, "stop" if expected.stopped else "length")
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == expected.usage
        texts.append(choice.text)
    assert texts[0] not in texts[1:]


def test_concurrent_streams_join_to_grpc_s_text(service):
    def streamed(budget):
        options = {"stream_options": {"include_usage": True}, "temperature": 0, "max_tokens": 32, "budget": budget}
        return list(complete(service, stream=True, **options))

    expected = service.client.generate(PROMPT, max_tokens=32)
    with ThreadPoolExecutor(4) as threads:
        for *chunks, last in threads.map(streamed, [0, 1, 7, None]):
            assert "".join(chunk.choices[0].text for chunk in chunks) == expected.text
            assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
            assert (last.choices, last.usage.total_tokens) == ([], sum(expected.usage))
            assert {chunk.id for chunk in chunks} == {last.id}
    response = exchange(service, "POST", "/v1/completions", {"prompt": PROMPT, "stream": True})
    assert response.headers["Content-Type"].startswith("text/event-stream")
    assert events(response.text)[-1] == "[DONE]"


def test_the_budget_is_the_request_s_own(service):
    def nodes(budget):
        before = metric(service, "spec_decode_num_draft_tokens_total")
        complete(service, max_tokens=2, temperature=0, budget=budget)
        return metric(service, "spec_decode_num_draft_tokens_total") - before

    assert (nodes(0), nodes(5)) == (0, 5)


def test_defaults_and_limits(service):
    expected = service.client.generate(PROMPT, temperature=1, seed=3, max_tokens=16)
    assert complete(service, seed=3).choices[0].text == expected.text
    assert len({complete(service, temperature=50).choices[0].text for _ in range(3)}) == 3
    assert complete(service, temperature=0, max_tokens=9, max_completion_tokens=3).usage.completion_tokens == 3


def test_stops(service):
    plain = service.client.generate(PROMPT, max_tokens=24)
    stop, token = plain.text[12:16], plain.tokens[5]
    for fields, same in [
        ({"stop": stop}, {"stop": [stop]}),
        ({"stop": ["never", "", stop]}, {"stop": [stop]}),
        ({"stop_token_ids": [token]}, {"stop_token_ids": [token]}),
    ]:
        expected = service.client.generate(PROMPT, max_tokens=24, **same)
        (choice,) = complete(service, temperature=0, max_tokens=24, **fields).choices
        assert (choice.text, choice.finish_reason) == (expected.text, "stop")


def test_seeds_keep_their_bits(service):
    spellings = {2**53 + 1: [f"{2**53 + 1}", f"{2**53 + 1}.0"], 2**64 - 1: [f"{2**64 - 1}", "-1"], 3000: ["3e3"]}
    spellings |= {2**63 + 1: [f"{2**63 + 1}"], 0: ["0", "0.0"]}
    for seed, spelled in spellings.items():
        expected = service.client.generate("x", temperature=50, seed=seed, max_tokens=4).text
        for each in spelled:
            body = f'{{"metadata": {{"seed": 1}}, "prompt": "x", "temperature": 50, "seed" : {each} , "max_tokens": 4}}'
            assert post(service, body)["text"] == expected


def test_logprobs(service):
    expected = service.client.generate(PROMPT, temperature=2, seed=1, rules={"top_logprobs": 3}, max_tokens=20)
    best = np.reshape([value for message in expected.messages for value in message.top_logprobs], (20, 3))
    fields = {"temperature": 2, "seed": 1, "max_tokens": 20, "logprobs": 3}
    given = complete(service, **fields).choices[0].logprobs
    assert np.float32(given.token_logprobs).tolist() == expected.logprobs
    assert np.float32([list(top.values())[:3] for top in given.top_logprobs]).tolist() == best.tolist()
    assert [top[token] for token, top in zip(given.tokens, given.top_logprobs, strict=True)] == given.token_logprobs
    for token, offset in zip(given.tokens, given.text_offset, strict=True):
        assert token.startswith("bytes:") or expected.text.startswith(token, offset)
    pieces = [chunk.choices[0].logprobs.model_dump() for chunk in complete(service, stream=True, **fields)]
    assert {key: [each for piece in pieces for each in piece[key]] for key in pieces[0]} == given.model_dump()


def test_a_chat_s_alternatives(service):
    fields = {"messages": [{"role": "user", "content": PROMPT}], "logprobs": True, "top_logprobs": 2, "max_tokens": 8}
    answer = service.openai.chat.completions.create(
        model="demo", temperature=0, extra_body={"return_token_ids": True}, **fields
    )
    expected = service.client.generate(answer.prompt_token_ids, rules={"top_logprobs": 2}, max_tokens=8)
    entries = answer.choices[0].logprobs.content
    assert answer.choices[0].message.content == expected.text
    assert [entry.top_logprobs[0].bytes for entry in entries] == [entry.bytes for entry in entries]
    given = [top.logprob for entry in entries for top in entry.top_logprobs]
    assert np.float32(given).tolist() == [value for message in expected.messages for value in message.top_logprobs]


def test_cached_tokens_are_counted(service):
    prompt = list(range(300, 440))
    answers = [complete(service, prompt, max_tokens=2, budget=3) for _ in range(2)]
    counts = [answer.usage.prompt_tokens_details.cached_tokens for answer in answers]
    assert counts[0] == 0 < counts[1] < len(prompt)


def test_salts_part_the_cache(service):
    def cached(**fields):
        return complete(
            service, list(range(500, 640)), max_tokens=2, budget=3, **fields
        ).usage.prompt_tokens_details.cached_tokens

    assert (cached(cache_salt="a"), cached(cache_salt="b"), cached()) == (0, 0, 0)
    assert cached(cache_salt="b") > 0


def test_choices_share_their_prompt_and_have_seeds_of_their_own(service):
    prompt, fields = list(range(700, 1000)), {"temperature": 1.5, "max_tokens": 8, "return_token_ids": True}
    before = metric(service, "prompt_tokens_cached_total")
    together = complete(service, prompt, n=4, seed=5, **fields)
    assert metric(service, "prompt_tokens_cached_total") - before >= 3 * 256
    alone = [complete(service, prompt, seed=5 + index * 1000000000000037, **fields).choices[0] for index in range(4)]
    assert [(each.index, each.token_ids) for each in together.choices] == [(i, alone[i].token_ids) for i in range(4)]
    assert len({each.text for each in alone}) == 4
    assert (together.usage.prompt_tokens, together.usage.completion_tokens) == (
        300,
        sum(len(each.token_ids) for each in alone),
    )


def test_each_prompt_of_a_list_gets_what_it_would_alone(service):
    prompts, fields = ["import", [300, 301], PROMPT], {"n": 2, "seed": 9, "max_tokens": 6, "return_token_ids": True}
    alone = [complete(service, [prompt], **fields) for prompt in prompts]
    expected = [(each.prompt_token_ids, choice.text) for each in alone for choice in each.choices]
    together = complete(service, prompts, **fields)
    assert [(choice.prompt_token_ids, choice.text) for choice in together.choices] == expected
    assert together.usage.total_tokens == sum(each.usage.total_tokens for each in alone)
    texts = [""] * 6
    for chunk in complete(service, prompts, stream=True, **fields):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [text for _, text in expected]
    assert len({choice.text for choice in complete(service, ["x"] * 3, temperature=50).choices}) == 3


def test_echo_puts_the_prompt_first(service):
    plain = complete(service, temperature=0, return_token_ids=True)
    for prompt in (PROMPT, plain.prompt_token_ids):
        assert complete(service, prompt, temperature=0, echo=True).choices[0].text == PROMPT + plain.choices[0].text
    chunks = complete(service, stream=True, temperature=0, echo=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == PROMPT + plain.choices[0].text


def test_echo_scores_a_prompt_with_the_bits_of_generation(service):
    fields = {"logprobs": 2, "echo": True, "return_token_ids": True}
    first = complete(service, temperature=1.5, seed=2, max_tokens=12, **fields)
    (generated,), count = first.choices, len(first.prompt_token_ids)
    plain = complete(service, temperature=1.5, seed=2, max_tokens=12, logprobs=2).choices[0]
    assert generated.logprobs.token_logprobs[count:] == plain.logprobs.token_logprobs
    assert (generated.logprobs.token_logprobs[0], generated.logprobs.top_logprobs[0]) == (None, None)
    for token, offset in zip(generated.logprobs.tokens, generated.logprobs.text_offset, strict=True):
        assert token.startswith("bytes:") or generated.text.startswith(token, offset)
    ids = first.prompt_token_ids + generated.token_ids
    scored = complete(service, [ids, ids[:1]], max_tokens=0, **fields)
    assert (scored.choices[0].logprobs, scored.choices[0].text) == (generated.logprobs, generated.text)
    assert (scored.usage.completion_tokens, scored.choices[0].finish_reason) == (0, "length")
    assert scored.choices[1].logprobs.token_logprobs == [None]
    (chunk,) = complete(service, ids, stream=True, max_tokens=0, **fields)
    assert chunk.choices[0].logprobs == generated.logprobs
    chat = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 0}
    assert posted(service, "/v1/chat/completions", chat)["choices"][0]["message"]["content"] == ""
    assert posted(service, "/v1/messages", chat)["content"] == []


def test_min_tokens_holds_an_end_off(service):
    ending = {"temperature": 0, "logit_bias": {"3841": 100}}
    counts = [complete(service, min_tokens=least, **ending).usage.completion_tokens for least in (0, 5)]
    assert counts == [1, 6]
    assert_refused(lambda: complete(service, min_tokens=17), 400, "min_tokens")


def test_a_prediction_saves_rounds_and_changes_no_token(service):
    def run(**fields):
        before = metric(service, "spec_decode_num_drafts_total")
        text = complete(service, temperature=1.2, seed=4, max_tokens=48, budget=15, **fields).choices[0].text
        return text, metric(service, "spec_decode_num_drafts_total") - before

    text, rounds = run()
    for content in (text, [{"type": "text", "text": part} for part in (text[:9], text[9:])]):
        predicted, fewer = run(prediction={"type": "content", "content": content})
        assert (predicted, fewer < rounds) == (text, True)


def test_tokenize_gives_a_prompt_s_ids_and_detokenize_its_text(service):
    text = PROMPT + "<|im_end|>"
    for fields in ({}, {"parse_special": True}):
        ids = complete(service, text, max_tokens=1, return_token_ids=True, **fields).prompt_token_ids
        given = posted(service, "/tokenize", {"model": "demo", "prompt": text, "return_token_strs": True} | fields)
        assert (given["tokens"], given["count"], given["max_model_len"]) == (ids, len(ids), 4096)
        assert (given["token_strs"][-1] == "<|im_end|>") == bool(fields)
        assert posted(service, "/detokenize", {"tokens": ids}) == {"prompt": text}
    chat = {"messages": [{"role": "user", "content": text}], "tools": [{"function": {"name": "f"}}]}
    ids = posted(service, "/v1/chat/completions", chat | {"max_tokens": 1, "return_token_ids": True})[
        "prompt_token_ids"
    ]
    assert posted(service, "/tokenize", chat)["tokens"] == ids
    assert posted(service, "/tokenize", {"prompt": "\x01" * 9000})["count"] == 9000
    assert posted(service, "/tokenize", {"prompt": ""})["tokens"] == []
    assert posted(
        service, "/detokenize", {"tokens": posted(service, "/tokenize", {"prompt": "a🌧"})["tokens"][:-1]}
    ) == {"prompt": "a\ufffd"}
    assert posted(service, "/detokenize", {"tokens": [4096]}, 400)["error"]["param"] == "tokens"
    assert posted(service, "/tokenize", {"prompt": [1]}, 400)["error"]["param"] == "prompt"


def test_half_a_surrogate_pair_is_a_replacement_character(service):
    cut = "\ud83d \ude00\ud83d\U0001f600\\ud83d\ud83d"
    ids = posted(service, "/tokenize", {"prompt": cut})["tokens"]
    assert posted(service, "/detokenize", {"tokens": ids})["prompt"] == "\ufffd \ufffd\ufffd\U0001f600\\ud83d\ufffd"


def test_untidy_bodies_work_as_clean_ones(service):
    clean = {"prompt": "a\0<|im_end|>", "max_tokens": 8, "temperature": 0}
    expected = service.client.generate(clean["prompt"], max_tokens=8)
    neutral = {"n": 1.0, "best_of": 1, "echo": False, "suffix": "", "response_format": {"type": "text"}, "user": "me"}
    neutral |= {"store": True, "service_tier": "flex", "prompt_cache_retention": "24h"}
    neutral |= {"stop": [], "logit_bias": {}, "logprobs": False, "top_k": -1, "stream_options": {}, "model": ""}
    for body in [
        b"\xef\xbb\xbf" + json.dumps(clean, indent=2).replace("\n", "\r\n").encode(),
        clean | {"max_tokens": 8.0, "prompt": [clean["prompt"]]},
        clean | {"prompt": [[float(token) for token in expected.prompt_ids]]},
        clean | neutral,
        clean | dict.fromkeys([*neutral, "seed", "top_p", "stream", "budget", "never_heard_of"]),
        iter([json.dumps(clean)[:9].encode(), json.dumps(clean)[9:].encode()]),  # in chunks
    ]:
        assert post(service, body)["text"] == expected.text
    assert complete(service, "<|im_end|>", parse_special=True, return_token_ids=True).prompt_token_ids == [3842]


REFUSED = [
    ("n", 257),
    ("best_of", 3),
    ("echo", 1),
    ("suffix", "x"),
    ("response_format", {"type": "yaml"}),
    ("guided_grammar", "a+"),
    ("messages", []),
    ("stream_options", {"chunk_size": 2}),
    ("stream", "yes"),
    ("max_tokens", -1),
    ("max_tokens", 1.5),
    ("temperature", -1),
    ("top_p", 2),
    ("repetition_penalty", 0.001),
    ("logprobs", 21),
    ("logit_bias", {"a": 1}),
    ("logit_bias", {"4096": 1}),
    ("seed", 2**64),
    ("seed", 0.5),
    ("seed", "1"),
    ("stop", [1]),
    ("stop", ["a"] * 65),
    ("stop_token_ids", [-1]),
    ("budget", 1024),
    ("prompt", ["a", 1]),
    ("prompt", ["a"] * 257),
    ("cache_salt", 1),
    ("prediction", {"content": 1}),
    ("prompt", [4096]),
    ("prompt", ""),
    ("prompt", None),
]


def test_what_cannot_be_done_is_refused_by_name(service):
    refused = 'request_failure_total{reason="refused"}'
    before = metric(service, refused)
    for name, value in REFUSED:
        response = exchange(service, "POST", "/v1/completions", {"prompt": "x", name: value})
        assert response.status == 400, (name, response.text)
        error = assert_error(json.loads(response.text)["error"], name)
        assert (error["param"], error["type"]) == (name, "invalid_request_error")
    wait_until(lambda: metric(service, refused) == before + len(REFUSED))
    for stream in (False, True):  # by the scheduler
        assert_refused(lambda stream=stream: complete(service, stream=stream, stop_token_ids=[1] * 1025), 400, "limit")
    assert assert_refused(lambda: complete(service, [1] * 2**18), 400, 2**18)["code"] == "context_length_exceeded"
    for body in (b"", b"[1]", b'{"prompt": "\xff"}', b'{"prompt": "x"'):
        response = exchange(service, "POST", "/v1/completions", body)
        assert response.status == 400
        assert_error(json.loads(response.text)["error"], "the request")


def test_models_and_other_routes(service):
    (model,) = service.openai.models.list()
    assert model.id == "demo"
    assert service.openai.models.retrieve("demo") == model
    for action in (
        lambda: service.openai.models.retrieve("other/one"),
        lambda: service.openai.completions.create(model="other/one", prompt="x"),
    ):
        assert assert_refused(action, 404, "other/one", "demo")["code"] == "model_not_found"
    assert_refused(lambda: service.openai.embeddings.create(model="demo", input="x"), 404, "/v1/embeddings")
    response = exchange(service, "GET", "/v1/completions")
    assert (response.status, response.headers["Allow"]) == (405, "POST")
    assert exchange(service, "GET", "/health").status == exchange(service, "GET", "/v1/models/").status == 200
    assert exchange(service, "POST", "/v1/completions", b"x", {"Content-Encoding": "gzip"}).status == 415


def test_bodies_have_a_limit(service):
    body = b'{"prompt": "x"}'.ljust(8 << 20)
    assert post(service, body)["finish_reason"]
    for too_large in (body + b" ", iter([body, b" "])):
        response = exchange(service, "POST", "/v1/completions", too_large)
        assert response.status == 413
        assert_error(json.loads(response.text)["error"], 8 << 20)
