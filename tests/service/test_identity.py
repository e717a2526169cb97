"""Verifiers whose model is not quite the same, or is broken. On random weights."""

import contextlib
import json
import shutil
import threading
import time

import grpc
import numpy as np
import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, VerifierClient, assert_fails
from deployment import RUNNING, Deployment, metric
from fake_verifiers import RecordingProxy
from grpc import StatusCode
from programs import run
from waiting import wait_until

from refs.arrays import to_bf16, to_float32
from refs.random_models import TINY, random_target, write_tokenizer

PROMPT = [1, 2, 3]
LONG = {"max_tokens": 700, "ignore_end_tokens": True, "budget": 0, "rules": {"top_logprobs": 20}}
EMBEDDING = "language_model.model.embed_tokens.weight"
O_PROJ = "language_model.model.layers.1.self_attn.o_proj.weight"
POISON = 301


@pytest.fixture
def services(start, tiny_pair):
    return Deployment(start, tiny_pair)


def write_changed(folder, name, change):
    target = random_target(TINY)
    values = to_float32(target.tensors[name])
    change(values)
    target.tensors[name] = to_bf16(values)
    target.write_folder(folder)
    write_tokenizer(folder, TINY.vocabulary)
    return folder


def poisoned(folder):
    """Only the rows that hold the token POISON meet its NaN."""
    return write_changed(folder, EMBEDDING, lambda values: values[POISON].fill(np.nan))


def merge_an_adapter(original, folder):
    write_changed(folder, O_PROJ, lambda values: np.multiply(values, 1.02, out=values))


def damage_a_shard(original, folder):
    shutil.copytree(original, folder, dirs_exist_ok=True)
    shard = max(folder.glob("*.safetensors"))
    data = bytearray(shard.read_bytes())
    data[len(data) // 2 & ~1] ^= 1
    shard.write_bytes(data)


def edit_config(original, folder, **settings):
    shutil.copytree(original, folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config["text_config"] |= settings
    (folder / "config.json").write_text(json.dumps(config))


def change_a_setting(original, folder):
    edit_config(original, folder, rms_norm_eps=2e-5)


def swap_two_ids(original, folder):
    shutil.copytree(original, folder, dirs_exist_ok=True)
    ranks = folder / "tiktoken.model"
    lines = [line.split() for line in ranks.read_text().splitlines()]
    lines[300][0], lines[301][0] = lines[301][0], lines[300][0]
    ranks.write_text("".join(f"{token} {rank}\n" for token, rank in lines))


def welcome_of(verifier):
    with VerifierClient(verifier.address) as client:
        return client.hello().welcome


@pytest.mark.parametrize("change", [merge_an_adapter, damage_a_shard, change_a_setting, swap_two_ids])
def test_an_open_request_waits_for_its_own_model(services, tiny_pair, tmp_path, change):
    change(tiny_pair.target, tmp_path)
    first = services.verifier()
    drafter = services.drafter(first)
    expected = drafter.client.generate(PROMPT, **LONG)
    call = DrafterClient(drafter.address, SMALL_WINDOW).begin(PROMPT, **LONG)
    messages = [next(call)]
    first.kill()

    other = services.verifier(model=tmp_path, listen=first.address)
    answered = len(expected.tokens)
    if change is swap_two_ids:
        wait_until(lambda: "gives ids other meanings" in drafter.log)
    else:
        answered += len(drafter.client.generate(PROMPT, max_tokens=2, budget=0).tokens)  # A new request may use it.
    reader = threading.Thread(target=messages.extend, args=[call])
    reader.start()

    def has_read_all():
        read = sum(len(message.token_ids) for message in messages)
        return answered + read == metric(drafter, "generation_tokens_total")

    wait_until(has_read_all)
    time.sleep(0.1)  # It is free to go on now.
    assert metric(drafter, "num_requests_waiting") == 1
    assert metric(other, "prompt_tokens_total") == (0 if change is swap_two_ids else len(PROMPT))
    other.stop()
    services.verifier(listen=first.address)
    reader.join()
    assert Result.join(messages) == expected


def test_a_request_that_finds_only_other_weights_says_so(services, tiny_pair, tmp_path):
    merge_an_adapter(tiny_pair.target, tmp_path)
    verifiers = [services.verifier(), services.verifier(model=tmp_path)]
    drafter = services.drafter(*verifiers, failover_wait=0)
    assert metric(drafter, "num_verifiers_set_aside") == 1
    digests = [welcome_of(verifier).weights_digest for verifier in verifiers]
    call = DrafterClient(drafter.address, SMALL_WINDOW).begin(PROMPT, **LONG)
    next(call)
    max(verifiers, key=lambda verifier: verifier.metrics()[RUNNING]).kill()
    assert_fails(lambda: list(call), StatusCode.UNAVAILABLE, "began with the weights", *digests)


def test_new_requests_get_the_weights_that_most_verifiers_have(services, tiny_pair, tmp_path):
    merge_an_adapter(tiny_pair.target, tmp_path)
    old, new = [services.verifier(), services.verifier()], services.verifier(model=tmp_path)
    drafter = services.drafter(*old, new)

    def answers():
        return {tuple(drafter.client.generate(PROMPT, max_tokens=4).logprobs) for _ in range(6)}

    (before,) = answers()
    assert f"the verifier at {new.address} is set aside" in drafter.log
    old[0].stop()
    wait_until(lambda: metric(drafter, "num_verifiers") == 2)
    assert answers() == {before} and metric(new, "prompt_tokens_total") == 0
    services.verifier(model=tmp_path, listen=old[0].address)
    wait_until(lambda: metric(drafter, "num_verifiers") == 3)
    (after,) = answers()
    assert after != before and metric(drafter, "num_verifiers_set_aside") == 1


def test_the_digest_is_the_same_however_the_model_is_saved_and_sharded(services, tiny_pair, tmp_path):
    edit_config(tiny_pair.target, tmp_path / "resaved", max_position_embeddings=512, transformers_version="9.9")
    random_target(TINY).write_folder(tmp_path / "whole")
    verifiers = [
        services.verifier(),
        services.verifier(ranks=3, drafter="none"),
        services.verifier(model=tmp_path / "resaved"),
        services.verifier(model=tmp_path / "whole"),
    ]
    (digest,) = {welcome_of(verifier).weights_digest for verifier in verifiers}
    assert len(digest) == 16 and digest in verifiers[0].log


class OlderVerifier(RecordingProxy):
    """Has none of the fields that say what its model is, or that it parts caches."""

    def Verify(self, requests, context):
        for response in super().Verify(requests, context):
            if response.HasField("welcome"):
                for name in "weights_digest", "tokenizer_digest", "parts_caches":
                    response.welcome.ClearField(name)
            if not response.HasField("working"):
                yield response


@pytest.fixture
def unnamed():
    """unnamed(verifier) hides its weights' digest, so that only its failures can give it away, as a faulty device's."""
    with contextlib.ExitStack() as running:
        yield lambda verifier: running.enter_context(OlderVerifier(verifier.address))


def test_an_older_verifier_serves_all_but_salted_requests(services, unnamed):
    verifier = services.verifier()
    expected = services.drafter(verifier).client.generate(PROMPT, max_tokens=9)
    drafter = services.drafter(unnamed(verifier))
    assert drafter.client.generate(PROMPT, max_tokens=9) == expected
    assert_fails(lambda: drafter.client.generate(PROMPT, cache_salt="a"), StatusCode.UNIMPLEMENTED, "cache_salt")


def test_a_verifier_whose_trial_step_gives_nan_does_not_start(tmp_path):
    write_changed(tmp_path, O_PROJ, lambda values: values.put(5, np.nan))
    ended = run("treespec-verifier", "--model", tmp_path, "--device=cpu", "--listen=127.0.0.1:0", "--cache-tokens=64")
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "NaN" in ended.stderr


# The first meets the NaN in its prompt, and the second after some tokens, once its penalties have worn the others down.
IN_PROMPT = {"prompt": [POISON, 1], "max_tokens": 8}
IN_OUTPUT = {
    "prompt": [1],
    "max_tokens": 40,
    "rules": {
        "frequency_penalty": 2,
        "top_logprobs": 2,
        "logit_bias": [{"token_id": 5, "bias": 100}, {"token_id": POISON, "bias": 75}],
    },
}


@pytest.mark.parametrize(("fields", "budget"), [(IN_PROMPT, 0), (IN_OUTPUT, 0), (IN_OUTPUT, 7)])
def test_a_bad_verifier_is_set_aside_and_comes_back(services, unnamed, tmp_path, fields, budget):
    good, bad = services.verifier(), services.verifier(model=poisoned(tmp_path))
    expected = services.drafter(good).client.generate(**fields, budget=0)
    assert fields is IN_PROMPT or 3 < expected.tokens.index(POISON) < 30
    proxy = unnamed(bad)
    drafter = services.drafter(good, proxy)

    def ask():
        result = drafter.client.generate(**fields, budget=budget)
        assert result == expected
        assert tops(result) == tops(expected)
        return metric(drafter, "num_retries_total")

    wait_until(ask)
    assert f"the verifier at {proxy.address} is set aside for 2 s" in drafter.log
    wait_until(lambda: ask() and "set aside for 4 s" in drafter.log)
    assert f"{good.address} is set aside" not in drafter.log
    assert metric(drafter, "num_retries_total") == metric(bad, "sequence_errors_total") == 2

    bad.stop()
    mended = services.verifier(listen=bad.address)
    wait_until(lambda: ask() and metric(mended, "prompt_tokens_total"))
    assert metric(drafter, "num_verifiers_set_aside") == 0


def tops(result):
    return [token for message in result.messages for token in message.top_token_ids]


def test_a_request_that_meets_nan_everywhere_condemns_no_verifier(services, tmp_path):
    verifiers = [services.verifier(model=poisoned(tmp_path)) for _ in range(2)]
    drafter = services.drafter(*verifiers)
    for fields in IN_PROMPT, IN_OUTPUT:
        assert_fails(lambda fields=fields: drafter.client.generate(**fields, budget=3), StatusCode.INTERNAL, "NaN")
    assert [metric(verifier, "sequence_errors_total") for verifier in verifiers] == [2, 2]
    assert "set aside" not in drafter.log
    assert drafter.client.generate(PROMPT, max_tokens=3).tokens


def test_a_retry_never_continues_another_models_text(services, unnamed, tmp_path):
    poisoned(tmp_path / "bad")
    write_changed(tmp_path / "other", EMBEDDING, lambda values: np.negative(values[1], out=values[1]))
    bad, other = services.verifier(model=tmp_path / "bad"), services.verifier(model=tmp_path / "other")
    alone, drafter = services.drafter(other), services.drafter(unnamed(bad), other)
    rules = {"logit_bias": [{"token_id": POISON, "bias": 5}]}
    fields = {"max_tokens": 200, "temperature": 1.0, "budget": 0, "ignore_end_tokens": True, "rules": rules}
    refusals = []
    for seed in range(8):
        try:
            assert drafter.client.generate([1], seed=seed, **fields) == alone.client.generate([1], seed=seed, **fields)
        except grpc.RpcError as error:
            refusals.append((error.code(), "gives other tokens" in error.details()))
    assert set(refusals) == {(StatusCode.INTERNAL, True)}
