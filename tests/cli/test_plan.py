"""treespec plan, and the services keeping to it."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from command import succeed, treespec
from kimi_size import write_hollow_kimi
from programs import run

from refs import random_models
from refs.checkpoint import write_json
from refs.random_models import KIMI, KIMI_DRAFTER

CARD = "97250MiB"
CARD_BYTES = 97250 << 20
PARTS = "weight_bytes", "scratch_bytes", "runtime_bytes", "cache_bytes"


def plan(model, *options, memory=CARD):
    outcome = succeed("plan", "--model", model, "--gpu-memory", memory, "--json", *options)
    assert outcome.log == []
    return json.loads(outcome.output)


def table(model, *options):
    return succeed("plan", "--model", model, "--gpu-memory", CARD, *options).output.decode()


@pytest.fixture(scope="module")
def published_configs():
    shared = os.environ.get("TREESPEC_SHARED_DIR")
    if not shared or not Path(shared, "facts/configs").is_dir():
        pytest.skip("TREESPEC_SHARED_DIR does not hold facts/configs/")
    return Path(shared, "facts/configs")


@pytest.fixture
def kimi_config(tmp_path):
    write_json(tmp_path / "config.json", random_models.target_config(KIMI))
    return tmp_path


@pytest.fixture(params=["written", "published folder", "published file"])
def kimi(request, tmp_path):
    if request.param == "written":
        return request.getfixturevalue("kimi_config")
    file = request.getfixturevalue("published_configs") / "moonshotai--Kimi-K2.5_config.json"
    shutil.copyfile(file, tmp_path / "config.json")
    return file if request.param == "published file" else tmp_path


def test_kimi_fits_seven_cards_and_not_five(kimi):
    seven = plan(kimi, "--ranks=7")
    assert (seven["fits"], seven["missing_bytes"], seven["drafter"], len(seven["ranks"])) == (True, 0, None, 7)
    assert seven["kv_tokens"] >= seven["cache_tokens"] >= 150_000
    assert seven["token_bytes"] == 61 * 576 * 2 + 4
    assert sum(rank["weight_bytes"] for rank in seven["ranks"]) > 594e9
    for rank in seven["ranks"]:
        assert rank["weight_bytes"] <= 88e9
        assert sum(rank[part] for part in PARTS) == rank["total_bytes"] <= CARD_BYTES

    five = plan(kimi, "--ranks=5")
    assert (five["fits"], five["kv_tokens"], five["cache_tokens"], len(five["ranks"])) == (False, 0, 0, 5)
    assert five["missing_bytes"] == max(rank["total_bytes"] for rank in five["ranks"]) - CARD_BYTES > 0
    assert five["fewest_ranks"] == 7


def test_prefill_steps_shrink_to_leave_room_for_the_cache(kimi_config):
    def scratch(tokens):
        result = plan(kimi_config, "--ranks=7", "--cache-tokens", tokens)
        assert result["fits"]
        return result["ranks"][0]["scratch_bytes"]

    assert scratch(100_000) > scratch(150_000) > scratch(160_000)
    assert plan(kimi_config, "--ranks=7")["ranks"][0]["scratch_bytes"] == scratch(150_000)


def test_the_table_gives_the_same_figures(kimi_config):
    seven, text = plan(kimi_config, "--ranks=7"), table(kimi_config, "--ranks=7")
    for index, rank in enumerate(seven["ranks"]):
        figures = [f"{rank[part] / 1e9:.3f}" for part in (*PARTS, "total_bytes")]
        assert ["rank", str(index), *figures] in [line.split() for line in text.splitlines()]
    assert f"room for {seven['kv_tokens']} tokens" in text and "70276 bytes a token" in text
    short = re.search(r"does not fit: .* ([\d.]+) GB short.*with 7 ranks", table(kimi_config, "--ranks=5"), re.S)
    assert float(short[1]) * 1e9 == pytest.approx(plan(kimi_config, "--ranks=5")["missing_bytes"], rel=0.005)


def test_a_drafter_gets_a_device_and_its_fc_goes_to_the_ranks(kimi_config):
    drafter = kimi_config / "drafter.json"
    write_json(drafter, random_models.drafter_config(KIMI, KIMI_DRAFTER))
    alone, paired = plan(kimi_config, "--ranks=7"), plan(kimi_config, "--ranks=7", "--drafter", drafter)
    assert paired["fits"] and paired["drafter"]["fits"]
    assert paired["drafter"]["token_bytes"] == 6 * 2 * 8 * 128 * 2
    assert paired["drafter"]["total_bytes"] == sum(paired["drafter"][part] for part in PARTS)
    added = sum(b["weight_bytes"] - a["weight_bytes"] for a, b in zip(alone["ranks"], paired["ranks"], strict=True))
    assert added == pytest.approx(6 * 7168 * 7168 * 2, rel=0.02)
    assert "\ndrafter " in table(kimi_config, "--ranks=7", "--drafter", drafter)


def test_the_drafters_bits_set_its_bytes(kimi_config):
    drafter = kimi_config / "drafter.json"
    write_json(drafter, random_models.drafter_config(KIMI, KIMI_DRAFTER))

    def weight_bytes(*options):
        return plan(kimi_config, "--drafter", drafter, "--ranks=8", *options)["drafter"]["weight_bytes"]

    embedding = KIMI.vocabulary * KIMI.hidden * 2
    weights = (weight_bytes("--drafter-bits=16") - embedding) / 2
    sizes = {bits: weight_bytes("--drafter-bits", bits) for bits in (8, 4)}
    fc = 6 * KIMI.hidden**2  # which keeps 8 bits
    for bits, size in sizes.items():
        assert size - embedding == pytest.approx((weights * (bits + 16 / 32) + fc * (8 - bits)) / 8, rel=0.001)
    assert weight_bytes() == sizes[4]
    assert weight_bytes("--dtype=f32") == weight_bytes("--dtype=f32", "--drafter-bits=16")


def test_each_published_config_gives_a_plan(published_configs):
    parameters = {"Qwen3-0.6B": 0.752e9, "Qwen3-8B": 8.19e9, "3.1-8B": 8.03e9}  # a tied head is held too
    for name, count in parameters.items():
        (config,) = published_configs.glob(f"*{name}_config.json")
        assert plan(config)["ranks"][0]["weight_bytes"] == pytest.approx(2 * count, rel=0.002)
    for config in published_configs.glob("*.json"):
        assert len(plan(config, "--ranks=7")["ranks"]) == 7
    assert plan(published_configs / "deepseek-ai--DeepSeek-V3_config.json", "--ranks=7", memory="139GiB")["fits"]
    assert plan(published_configs / "nvidia--Kimi-K2.6-NVFP4_config.json", "--ranks=7")["fits"]


def test_more_published_configs_give_a_plan_or_name_the_cause(published_configs):
    # The two of NVIDIA say that they are quantised only in hf_quant_config.json.
    gigabytes = {"Qwen2.5-7B-Instruct": 15.2, "Instruct-2506": 47.1, "Instruct-2512": 9.8, "Qwen3-32B-FP8": 35.3}
    gigabytes |= {"Qwen3-30B-A3B-FP8": 32.2, "Llama-3.1-70B-Instruct-FP8": 74.8, "Qwen3-235B-A22B-NVFP4": 134.3}
    gigabytes |= {"3.5-27B": 53.8, "3.5-35B-A3B": 69.3, "397B-A17B": 792.7, "27B-NVFP4": 20.4, "35B-A3B-NVFP4": 21.0}
    for config in published_configs.parent.glob("more-configs/*_config.json"):
        sizes = [size for name, size in gigabytes.items() if config.name.endswith(f"{name}_config.json")]
        if sizes:
            assert plan(config)["ranks"][0]["weight_bytes"] == pytest.approx(sizes[0] * 1e9, rel=0.01)
        elif "Kimi" not in config.name and "hf_quant" not in config.name:
            assert "is not supported" in treespec("plan", "--model", config, "--gpu-memory", CARD).error()


def test_an_fp8_cache_holds_kimis_whole_context_on_seven_cards(kimi_config):
    drafter = kimi_config / "drafter.json"
    write_json(drafter, random_models.drafter_config(KIMI, KIMI_DRAFTER))
    whole = plan(kimi_config, "--ranks=7", "--drafter", drafter, "--cache-dtype=fp8")
    assert (whole["cache_tokens"], whole["token_bytes"]) == (262144, 61 * 656 + 576 * 2 + 4)


def test_qwen3_5s_states_and_drafters_are_planned(published_configs):
    more = published_configs.parent / "more-configs"
    model, state_bytes = more / "Qwen--Qwen3.5-27B_config.json", 48 * (48 * 128 * 128 + 3 * 10240) * 4
    few, many = (plan(model, "--cache-tokens=4096", f"--cache-states={count}")["ranks"][0] for count in (2, 12))
    assert many["cache_bytes"] - few["cache_bytes"] == 10 * state_bytes
    assert few["cache_bytes"] == 2 * state_bytes + 4096 * (16 * 2048 * 2 + 4)
    ends = 2 * 248320 * 5120 * 2
    for drafter, size in ("mtp", 0.85e9), (more / "z-lab--Qwen3.8-27B-DFlash2_config.json", 3.85e9):
        planned = plan(model, "--drafter", drafter, "--drafter-bits=16")["drafter"]["weight_bytes"]
        assert size < planned - ends < 1.03 * size  # A few buffers are allocated beside the weights.


def test_a_config_as_people_save_it_gives_the_same_plan(tmp_path):
    config = random_models.target_config(random_models.QWEN3_MOE)
    write_json(tmp_path / "clean.json", config)
    untidy = {key: float(value) if type(value) is int else value for key, value in config.items()}
    untidy |= dict.fromkeys(["quantization_config", "sliding_window", "layer_types", "text_config", "mlp_bias"])
    (tmp_path / "untidy.json").write_text(json.dumps(untidy, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert plan(tmp_path / "untidy.json", "--ranks=3") == plan(tmp_path / "clean.json", "--ranks=3")


@pytest.mark.parametrize("role", ["verifier", "drafter"])
def test_a_service_starts_in_just_the_planned_memory(start, tiny_pair, role):
    def planned(memory):
        whole = plan(
            tiny_pair.target, "--drafter", tiny_pair.drafter, "--device=cpu", "--cache-tokens=640", memory=memory
        )
        return whole["drafter"] if role == "drafter" else whole | whole["ranks"][0]

    needed = planned("1GB")["total_bytes"]
    assert (planned(needed)["cache_tokens"], planned(needed - 1)["missing_bytes"]) == (640, 1)

    options = {"model": tiny_pair.target, "drafter": tiny_pair.drafter}
    if role == "drafter":
        options["verifier"] = start("verifier", model=tiny_pair.target).address
    service = start(role, **options, cache_tokens="auto", memory=needed)
    assert service.address and "a cache of 640 tokens" in service.log
    words = [f"--{name}={value}" for name, value in options.items()]
    refused = run(
        f"treespec-{role}",
        *words,
        "--listen=127.0.0.1:0",
        "--device=cpu",
        "--cache-tokens=640",
        f"--memory={needed - 1}",
    )
    assert refused.returncode == 1 and re.search("error: .*weights.*", refused.stderr) and "640" in refused.stderr


@pytest.fixture
def hollow_kimi(tmp_path):
    """Removed at once, since a tool that copies sparse files in full would choke on it."""
    write_hollow_kimi(tmp_path)
    yield tmp_path
    shutil.rmtree(tmp_path)


def test_a_checkpoint_of_kimis_size_is_refused_with_the_plans_figures(hollow_kimi):
    (rank,) = plan(hollow_kimi, "--device=cpu", memory="1GB")["ranks"]
    line = treespec("generate", "--model", hollow_kimi, "--device=cpu", "--memory=1GB", "--prompt-ids=1").error()
    assert f"needs {rank['total_bytes'] / 1e9:.2f} GB (weights {rank['weight_bytes'] / 1e9:.2f}" in line


def assert_uses_what_was_planned(start, model, device, ranks, cache_tokens):
    verifier = start("verifier", model=model, device=device, ranks=ranks, cache_tokens=cache_tokens)
    assert verifier.address
    used = float(re.search(r"rank 0 uses ([\d.]+) GB", verifier.log)[1]) * 1e9
    assert used > 1e8  # so that the log's three decimals resolve a half percent
    first = plan(model, "--device", device, "--ranks", ranks, "--cache-tokens", cache_tokens)["ranks"][0]
    assert first["total_bytes"] - first["runtime_bytes"] == pytest.approx(used, rel=0.02)
    if device == "cuda":
        # The driver's figures, which mean something only while nothing else uses the GPU.
        before, after = map(float, re.search(r"went from ([\d.]+) GB to ([\d.]+) GB", verifier.log).groups())
        assert first["total_bytes"] - first["runtime_bytes"] == pytest.approx((before - after) * 1e9, rel=0.02)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_loaded_model_uses_what_was_planned(start, tmp_path, ranks):
    """Weights, scratch and cache are each far more than the tolerance."""
    spec = replace(random_models.REAL_HEADS, vocabulary=16384, hidden=512, expert_width=384, tokenizer=False)
    random_models.write_target(tmp_path, spec)
    assert_uses_what_was_planned(start, tmp_path, "cpu", ranks, 16384)


def test_a_model_of_real_widths_uses_what_was_planned_on_cuda(start, why_no_cuda):
    model = os.environ.get("TREESPEC_WIDE_MODEL")
    if why_no_cuda or not model:
        pytest.skip(why_no_cuda or "TREESPEC_WIDE_MODEL names no model")
    assert_uses_what_was_planned(start, model, "cuda", 1, 65536)


def test_the_memory_may_be_left_out_only_where_a_gpu_answers(tiny_pair, why_no_cuda):
    outcome = treespec("plan", "--model", tiny_pair.target, "--json")
    if why_no_cuda:
        assert "--gpu-memory" in outcome.error(code=2)
    else:
        assert json.loads(outcome.output)["fits"]
