"""The HTTP port's options and headers, and what an operator sees of its requests."""

import json

import pytest
from fake_verifiers import Script, ScriptedVerifier
from http_clients import HTTP, answer, exchange, with_template
from programs import BUILD_DIR, Service
from waiting import wait_until

ORIGIN = "https://app.example"
CONFIG = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.25, "do_sample": True}
MARKED = {"prompt": "<|im_user|>secret", "max_tokens": 1, "return_token_ids": True}


@pytest.fixture(scope="module")
def target(demo_pair, tmp_path_factory):
    folder = with_template(demo_pair.target, tmp_path_factory.mktemp("target"), None)
    (folder / "generation_config.json").write_text(json.dumps(CONFIG))
    return folder


@pytest.fixture(scope="module")
def verifier():
    with ScriptedVerifier(full_sampling=True) as scripted:
        scripted.add(Script([65], 1))
        yield scripted


@pytest.fixture(scope="module")
def plain(start_shared, verifier, target):
    return start_shared("drafter", model=target, drafter="none", verifier=verifier.address, log_format="json", **HTTP)


@pytest.fixture(scope="module")
def served(target):
    """With every option, through treespec serve."""
    repeated = [
        "--served-model-name=a",
        "--served-model-name=b",
        "--cors-origin=http://other",
        f"--cors-origin={ORIGIN}/",
    ]
    options = {"parse_special": True, "generation_config": "auto", "http": "127.0.0.1:0", "drafter": "none"}
    program = [BUILD_DIR / "treespec", "serve", *repeated]
    service = Service("serve", program, model=target, device="cpu", threads=1, cache_tokens=256, **options)
    yield service
    service.stop()


def logged(service, **wanted):
    def find():
        lines = map(json.loads, service.log.splitlines())
        return [line for line in lines if wanted.items() <= line.items()]

    wait_until(find)
    return find()


def test_a_model_may_have_several_names(served):
    assert [model["id"] for model in json.loads(exchange(served, "GET", "/v1/models").text)["data"]] == ["a", "b"]
    assert [answer(served, "/v1/completions", MARKED | {"model": name})["model"] for name in ("b", "a", None)] == [
        "b",
        "a",
        "a",
    ]
    assert answer(served, "/v1/completions", MARKED | {"model": "c"}, 404)["error"]["code"] == "model_not_found"


def test_spellings_are_tokens_only_with_parse_special(plain, served):
    as_text, _ = (answer(plain, "/v1/completions", MARKED | {"seed": 0})["prompt_token_ids"] for _ in range(2))
    assert (answer(served, "/v1/completions", MARKED)["prompt_token_ids"][0], 3843 in as_text) == (3843, False)
    assert answer(served, "/v1/completions", MARKED | {"parse_special": False})["prompt_token_ids"] == as_text
    assert (plain.log.count("--parse-special"), served.log.count("--parse-special")) == (1, 0)


def test_a_checkpoint_s_sampling_is_the_default_only_if_asked_for(plain, verifier, served):
    script = Script([65], 1)
    answer(plain, "/v1/completions", {"prompt": "x", "max_tokens": 1, "seed": verifier.add(script)})
    assert (script.prefill.sampling.temperature, script.prefill.sampling.top_k) == (1, 0)

    def text(**fields):
        return answer(served, "/v1/completions", {"prompt": "import", "seed": 3, "max_tokens": 24} | fields)["choices"][
            0
        ]["text"]

    assert text() == text(temperature=0.5, top_k=20, top_p=0.75, repetition_penalty=1.25)
    assert text() != text(temperature=1, top_k=-1, top_p=1, repetition_penalty=1)


def test_cors_is_for_the_origins_that_are_named(plain, served):
    asking = {"Origin": ORIGIN, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    preflight = exchange(served, "OPTIONS", "/v1/messages", None, asking)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "x-api-key")
    for body in (MARKED, MARKED | {"stream": True}, {}):
        headers = exchange(served, "POST", "/v1/completions", body, {"Origin": ORIGIN}).headers
        assert (headers["Access-Control-Allow-Origin"], headers["Vary"]) == (ORIGIN, "Origin")
    for service, origin in ((plain, ORIGIN), (served, ORIGIN[:-1]), (served, ORIGIN + ".org")):
        refused = exchange(service, "OPTIONS", "/v1/messages", None, asking | {"Origin": origin})
        assert (refused.status, refused.headers["Access-Control-Allow-Origin"]) == (405, None)


def test_a_request_s_id_comes_back_and_is_logged(plain):
    def id_of(given, **fields):
        headers = {"X-Request-Id": given} if given else {}
        return exchange(plain, "POST", "/v1/completions", {"prompt": "secret", "seed": 0} | fields, headers).headers[
            "X-Request-Id"
        ]

    assert (id_of("job-1"), id_of("job:2", stream=True), id_of('a "b"\x1b' + "c" * 200)) == (
        "job-1",
        "job:2",
        "a__b__" + "c" * 122,
    )
    made_up = id_of(None)
    assert made_up != id_of(None)
    for each in ("job-1", "job:2", made_up):
        assert len(logged(plain, id=each, api="/v1/completions")) == 1
    assert "secret" not in plain.log


def test_each_refusal_is_logged_without_the_request_s_text(plain):
    cases = [
        ("/v1/completions", {"prompt": "secret", "temperature": "secret"}, "400", "temperature"),
        ("/v1/completions", {"prompt": "x", "secret": 1}, "400", "an unknown field"),
        ("/v1/completions", b'{"secret', "400", "Bad Request"),
        ("/v1/messages", {"model": "secret"}, "404", "model_not_found"),
        ("/secret", {}, "404", "unknown_url"),
    ]
    for index, (path, body, status, cause) in enumerate(cases):
        answer(plain, path, body, int(status), {"X-Request-Id": f"refused-{index}"})
        (line,) = logged(plain, id=f"refused-{index}")
        assert (line["status"], line["cause"]) == (status, cause)
    assert "secret" not in plain.log


def test_metrics_are_on_the_http_port_too(plain):
    response = exchange(plain, "GET", "/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "\ntreespec:num_verifiers 1\n" in response.text
    assert "\nprocess_resident_memory_bytes " in response.text
