"""Each kind of drafter and of cache through the services: plain decoding's answers, whatever befalls a request."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, VerifierClient
from deployment import Deployment, metric, wait_until_idle
from programs import Pair, run

from refs import beam
from refs.checkpoint import Checkpoint
from refs.random_drafters import Eagle3Spec, random_dflash2, random_dspark, random_eagle3
from refs.random_models import TINY, TINY_QWEN3_5, DrafterSpec, random_target, write_target
from refs.target import Target

DRAFTERS = {
    "eagle3": lambda: random_eagle3(TINY, Eagle3Spec(reduced=True)),
    "eagle3_1_mla": lambda: random_eagle3(TINY, Eagle3Spec("mla", switches=("fc_norm", "norm_output"))),
    "dspark": lambda: random_dspark(TINY, DrafterSpec(layers=1, block=4), 32, from_anchor=True, reduced=False),
    "dflash2": lambda: random_dflash2(TINY, DrafterSpec(layers=1, block=4)),
    "sibling": lambda: random_target(replace(TINY, family="llama", layers=1, int4=False, nested=False, seed=7)),
}
# Targets that draft with their own heads, and their verifiers' options.
WITH_MTP = {
    "qwen3_5": (TINY_QWEN3_5, {}),
    "deepseek_fp8_cache": (replace(TINY, nested=False, mtp=True), {"cache_dtype": "fp8"}),
}

# Any drafter is often right about a model that may choose only two tokens.
TWO_TOKENS = {"logit_bias": [{"token_id": token, "bias": 100} for token in (7, 10)], "top_logprobs": 20}
SAMPLED = {"ignore_end_tokens": True, "temperature": 1.0, "seed": 3}
PROMPT = list(range(20, 220))


def finish(result):
    return result.messages[-1].finish


@pytest.fixture(scope="module", params=[*DRAFTERS, *WITH_MTP])
def deploy(request, tiny_pair, tmp_path_factory):
    """Makes a Deployment, given `start` and the device."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param in WITH_MTP:
        spec, options = WITH_MTP[request.param]
        write_target(folder, spec)
        return lambda start, device: Deployment(start, Pair(folder, "mtp"), device, **options)
    DRAFTERS[request.param]().write_folder(folder)
    return lambda start, device: Deployment(start, Pair(tiny_pair.target, folder), device)


@pytest.fixture(scope="module")
def drafter(start_shared, deploy, device):
    services = deploy(start_shared, device)
    return services.drafter(services.verifier())


def assert_no_fault(drafter):
    assert metric(drafter, 'spec_decode_fallbacks_total{reason="error"}') == 0, drafter.log


@pytest.mark.parametrize(
    "fields", [{"ignore_end_tokens": True}, SAMPLED | {"rules": TWO_TOKENS}], ids=["greedy", "two"]
)
def test_every_budget_gives_plain_decodings_answer(drafter, fields):
    expected = drafter.client.generate(PROMPT[:50], budget=0, max_tokens=24, **fields)
    calls = [drafter.client.begin(PROMPT[:50], budget=budget, max_tokens=24, **fields) for budget in (None, 1, 6, 70)]
    results = [Result.join(call) for call in calls]
    assert results == [expected] * len(results)
    assert all(finish(result).draft_nodes > 0 for result in results[1:])
    assert "rules" not in fields or max(results[2].accept_lengths) > 2
    assert_no_fault(drafter)


def test_a_cached_prompt_gives_the_same_trees(drafter):
    fields = SAMPLED | {"rules": TWO_TOKENS, "budget": 6, "max_tokens": 24, "cache_salt": "own"}
    first = drafter.client.generate(PROMPT, **fields)
    hits = metric(drafter, "draft_cache_hits_total")
    second = drafter.client.generate(PROMPT, **fields)
    assert metric(drafter, "draft_cache_hits_total") - hits == finish(second).cached_tokens == 192
    assert (second, second.accept_lengths) == (first, first.accept_lengths)
    assert_no_fault(drafter)


def test_drafting_survives_preemption_and_failover(start, deploy, device):
    services = deploy(start, device)
    verifier = services.verifier(cache_tokens=576)
    drafter = services.drafter(verifier, draft_depth=3)
    fields = SAMPLED | {"rules": TWO_TOKENS, "max_tokens": 500}
    expected = drafter.client.generate([1], budget=0, **fields)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(Result.join, [drafter.client.begin([1], budget=4, **fields) for _ in range(2)]))
    assert metric(drafter, "num_preemptions_total") > 0
    wait_until_idle(verifier)

    # It cannot end before its client reads. The next verifier holds no drafter, and so sends raw taps.
    held = DrafterClient(drafter.address, SMALL_WINDOW).begin([1], budget=4, **fields)
    first = next(held)
    verifier.kill()
    assert services.verifier(listen=verifier.address, drafter="none").address
    results.append(Result.join([first, *held]))
    assert finish(results[-1]).failovers == 1
    for result in results:
        assert result == expected
        assert max(result.accept_lengths[-20:]) > 1
    assert_no_fault(drafter)


@pytest.mark.parametrize("sampling", [{"ignore_end_tokens": True}, SAMPLED], ids=["greedy", "sampled"])
def test_the_target_as_its_own_drafter_is_always_right(start, real_heads_pair, device, sampling):
    """It has the target's noise and, in chains deeper than attention's near keys too, its bits."""
    services = Deployment(start, Pair(real_heads_pair.target, real_heads_pair.target), device)
    drafter = services.drafter(services.verifier(), draft_depth=20, draft_width=1, drafter_bits=16)
    assert drafter.client.generate(PROMPT[:60], budget=20, max_tokens=43, **sampling).accept_lengths == [21, 21]


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_verifier_norms_the_taps_before_it_projects_them(start, tiny_pair, tmp_path, ranks):
    spec = Eagle3Spec("speculators", switches=("fc_norm", "norm_before_fc"))
    eagle = random_eagle3(TINY, spec)
    eagle.write_folder(tmp_path)
    verifier = start("verifier", model=tiny_pair.target, drafter=tmp_path, ranks=ranks)
    with VerifierClient(verifier.address) as raw, VerifierClient(verifier.address) as projected:
        held = raw.hello(spec.taps).welcome.projection_fingerprint
        assert projected.hello(spec.taps, projection_fingerprint=held).welcome.projected
        taps, actual = raw.prefill(PROMPT[:9]).features, projected.prefill(PROMPT[:9]).features
    expected = beam.Eagle3(eagle, Target(Checkpoint.read(tiny_pair.target))).project(taps)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, equal_nan=False)


def test_lookup_lengthens_a_models_paths_where_it_is_merged(start, tiny_pair):
    services = Deployment(start, tiny_pair)
    verifier = services.verifier()
    fields = {"max_tokens": 83, "budget": 40, "rules": {"logit_bias": [{"token_id": 7, "bias": 100}]}}
    merged = services.drafter(verifier, merge_lookup="on").client.generate([7] * 100, **fields)
    default = services.drafter(verifier)
    first_automatic = default.client.generate([7] * 100, **fields | {"budget": None}).accept_lengths
    alone = default.client.generate([7] * 100, **fields)
    assert merged == alone
    assert (merged.accept_lengths, max(alone.accept_lengths)) == ([41, 41], 8)
    assert max(first_automatic) > 8


def test_a_model_with_another_tokenizer_is_refused(tiny_pair, tmp_path):
    shutil.copytree(tiny_pair.target, tmp_path / "other")
    vocabulary = tmp_path / "other/tiktoken.model"
    spellings = [line.split()[0] for line in vocabulary.read_text().splitlines()]
    spellings[:256] = reversed(spellings[:256])
    vocabulary.write_text("".join(f"{spelling} {rank}\n" for rank, spelling in enumerate(spellings)))
    write_target(tmp_path / "larger", replace(TINY, vocabulary=2048))
    for name, cause in ("other", "its tokenizer is not the target's: 256 of 768"), ("larger", "vocab_size 2048"):
        models = ["--model", tiny_pair.target, "--drafter", tmp_path / name, "--device=cpu", "--dry-run"]
        ended = run("treespec-drafter", *models, "--verifier=127.0.0.1:1", "--listen=127.0.0.1:0")
        assert ended.returncode == 1 and cause in ended.stderr
