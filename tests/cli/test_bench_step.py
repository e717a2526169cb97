"""treespec bench step: what it counts and reports. Its times are only checked against one another."""

import json
import math
from dataclasses import replace

import pytest
from command import succeed, treespec

from refs.arrays import INT4_GROUP
from refs.checkpoint import write_json
from refs.random_models import (
    KIMI,
    KIMI_DRAFTER,
    LLAMA,
    REAL_HEADS,
    REAL_HEADS_DRAFTER,
    TINY,
    drafter_config,
    target_config,
)

TARGET = replace(REAL_HEADS, heads=8, experts=16, expert_width=256)
DRAFTER = replace(REAL_HEADS_DRAFTER, window=32)
ELEMENT = 2  # bytes of a weight, a scale and a cached value
CONTEXT = 100


def write_configs(folder, target=TARGET, drafter=DRAFTER):
    write_json(folder / "target.json", target_config(target))
    write_json(folder / "drafter.json", drafter_config(target, drafter))
    return ["--model", folder / "target.json", "--drafter", folder / "drafter.json"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_configs(tmp_path_factory.mktemp("configs"))


def arguments(*options, device="cpu"):
    small = ["--threads=1", "--dtype=bf16", "--repeats=3", "--prefill=0", f"--context={CONTEXT}"]
    return ["bench", "step", "--device", device, *small, *options]


def bench(*options, device="cpu"):
    return json.loads(succeed(*arguments("--json", *options, device=device)).output)


@pytest.fixture(scope="module")
def report(models, device):
    options = ["--rows=1,5,40", "--prefill=70", "--prefill-chunk=32", "--drafter-bits=16,8,4", "--budget=9"]
    return bench(*models, *options, device=device)


def operations(case):
    return {operation["name"]: operation for operation in case["operations"]}


def expert_bytes(width):
    weights = 3 * TARGET.hidden * width
    return weights // 2 + weights // INT4_GROUP * ELEMENT


def bytes_besides_experts(rows, ranks=1, layers=TARGET.layers):
    """For rank 0, where every width but the vocabulary's divides among the ranks."""
    spec, heads = TARGET, TARGET.heads // ranks
    cached = spec.latent_rank + spec.rope_width
    attention = (spec.query_rank + cached) * spec.hidden + (CONTEXT + rows) * cached
    attention += heads * (spec.plain_width + spec.rope_width) * spec.query_rank
    attention += heads * ((spec.plain_width + spec.value_width) * spec.latent_rank + spec.value_width * spec.hidden)
    mlps = 3 * (spec.dense_width + (layers - 1) * spec.expert_width) // ranks + (layers - 1) * spec.experts
    ends = math.ceil(spec.vocabulary / ranks) + 2 * spec.hidden // ranks  # the head, and `fc` over two taps
    return (layers * attention + (mlps + ends) * spec.hidden) * ELEMENT


def test_a_steps_bytes_are_its_matrices_touched_experts_and_cache(report):
    assert [(step["rows"], step["context"]) for step in report["steps"]] == [(1, 100), (5, 100), (40, 100)]
    assert report["steps"][0]["experts"]["touched"] == TARGET.experts_per_token
    for step in report["steps"]:
        experts = (TARGET.layers - 1) * step["experts"]["touched"] * expert_bytes(TARGET.expert_width)
        assert step["bytes"] == pytest.approx(bytes_besides_experts(step["rows"]) + experts, abs=2)
        assert sum(operation["bytes"] for operation in step["operations"]) == pytest.approx(step["bytes"], abs=20)
        assert step["experts"]["expected"] == pytest.approx(16 * (1 - (14 / 16) ** step["rows"]))


def test_every_case_has_a_floor_and_its_operations(report):
    assert report["conditions"] == "random weights, collectives left out"
    for case in [*report["steps"], report["prefill"], *report["drafter_rounds"]]:
        assert case["floor_seconds"] == pytest.approx(case["bytes"] / report["bytes_per_second"], rel=1e-4)
        assert case["ratio_to_floor"] == pytest.approx(case["seconds"] / case["floor_seconds"])
        assert all(operation["calls"] > 0 and 0 <= operation["seconds"] < 1e3 for operation in case["operations"])
        assert sum(operation["seconds"] for operation in case["operations"]) > 0
    for step in report["steps"]:
        named = operations(step)
        assert next(iter(named)) == "layout"
        assert named["attention"]["calls"] == named["matmul 8x512x128 bf16"]["calls"] == TARGET.layers
        assert named["experts 512x128 int4"]["calls"] == TARGET.layers - 1


def test_prefill_goes_in_chunks(report):
    prefill = report["prefill"]
    assert prefill["tokens_per_second"] == pytest.approx(70 / prefill["seconds"])
    attention = operations(prefill)["attention"]
    assert attention["calls"] == 3 * TARGET.layers
    assert attention["bytes"] == (32 + 64 + 70) * TARGET.layers * 576 * ELEMENT


def test_the_drafter_builds_a_whole_tree_at_each_size_of_weight(report):
    rounds = report["drafter_rounds"]
    assert [(case["bits"], case["nodes"]) for case in rounds] == [(16, 10), (8, 10), (4, 10)]
    head = TARGET.vocabulary * TARGET.hidden
    scales = head // INT4_GROUP * ELEMENT
    heads = {"bf16": 2 * head, "int8": head + scales, "int4": head // 2 + scales}
    for case, (name, size) in zip(rounds, heads.items(), strict=True):
        named = operations(case)
        product = named[f"matmul 1024x128 {name}"]
        assert product["bytes"] == product["calls"] * size
        keys = (DRAFTER.window - 1) + (CONTEXT + case["accepted_rows"]) + 2 * DRAFTER.block
        assert named["attention"]["bytes"] == keys * DRAFTER.kv_heads * 2 * DRAFTER.head_width * ELEMENT
        assert named["top_k"]["calls"] == named["build_tree"]["calls"] == 1


def test_a_rank_of_a_shallower_target_reads_only_its_share(models, device):
    report = bench(*models, "--ranks=4", "--layers=2", "--rows=1", "--only=target", device=device)
    assert (report["target"]["layers"], report["target"]["model_layers"], report["drafter_rounds"]) == (2, 3, [])
    experts = TARGET.experts_per_token * expert_bytes(TARGET.expert_width // 4)
    assert report["steps"][0]["bytes"] == bytes_besides_experts(1, ranks=4, layers=2) + experts


@pytest.mark.parametrize(("ranks", "heads", "kv_heads"), [(2, 6, 2), (8, 2, 1)])
def test_a_grouped_query_rank_reads_its_own_heads_and_their_cache(tmp_path, device, ranks, heads, kv_heads):
    report = bench(*write_configs(tmp_path, LLAMA), f"--ranks={ranks}", "--rows=5", "--only=target", device=device)
    named = operations(report["steps"][0])
    cached = 2 * kv_heads * LLAMA.head_width
    assert named["attention"]["bytes"] == LLAMA.layers * (CONTEXT + 5) * cached * ELEMENT
    assert named[f"matmul {cached + heads * LLAMA.head_width}x{LLAMA.hidden} bf16"]["calls"] >= LLAMA.layers


@pytest.mark.parametrize("rank", [0, 6])
def test_one_of_seven_ranks_counts_its_own_slice_of_each_expert(tmp_path, device, rank):
    models = write_configs(tmp_path, replace(TARGET, experts=14))
    (step,) = bench(*models, "--ranks=7", f"--rank={rank}", "--rows=128", "--only=target", device=device)["steps"]
    assert step["experts"]["touched"] == 14
    read = sum(operation["bytes"] for name, operation in operations(step).items() if name.startswith("experts"))
    assert read == (TARGET.layers - 1) * 14 // 7 * expert_bytes(TARGET.expert_width)


def test_routing_spreads_through_kimis_depth(tmp_path, device):
    narrow = replace(TINY, hidden=256, layers=KIMI.layers, experts=KIMI.experts, experts_per_token=8)
    models = write_configs(tmp_path, narrow)
    steps = bench(*models[:2], "--rows=8,32", "--repeats=1", device=device)["steps"]
    for step, expected in zip(steps, (59.5, 188.2), strict=True):
        experts = step["experts"]
        assert experts["expected"] == pytest.approx(expected, abs=0.1)
        assert experts["touched"] == pytest.approx(expected, rel=0.05)
        assert experts["spreads"] and experts["worst_layer_ratio"] > 0.8


def test_correlated_rows_share_experts_as_published_models_do(tmp_path, device):
    narrow = replace(TINY, hidden=256, layers=16, experts=KIMI.experts, experts_per_token=8)
    report = bench(*write_configs(tmp_path, narrow)[:2], "--rows=1,8", "--routing=correlated", device=device)
    one, eight = (step["experts"]["touched"] for step in report["steps"])
    assert (report["routing"], one) == ("correlated", 8)
    assert 35 <= eight <= 45


def test_all_ranks_run_and_one_reports_the_whole_round(models, device):
    report = bench(
        *models, "--ranks=2", "--sums=real", "--all-reduce=ring", "--rows=1,5", "--prefill=40", device=device
    )
    assert report["conditions"] == "random weights, all ranks running"
    sums = 2 * TARGET.layers
    assert all(operations(step)["add_rows"]["calls"] >= 2 * sums for step in report["steps"])  # around each exchange
    (whole,) = report["rounds"]
    assert whole["seconds"] == pytest.approx(report["steps"][1]["seconds"] + report["drafter_rounds"][0]["seconds"])


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_lone_ranks_sums_cross_the_link(models, device):
    report = bench(*models, "--ranks=4", "--sums=link", "--rows=5", "--only=target", device=device)
    assert "host memory" in report["conditions"]
    assert operations(report["steps"][0])["sum and norm"]["calls"] >= 2 * TARGET.layers - 1


def test_the_lines_state_their_conditions_and_warn_of_narrow_routing(tmp_path):
    models = write_configs(tmp_path, replace(TARGET, vocabulary=2, tokenizer=False))
    text = succeed(*arguments(*models[:2], "--rows=16", "--layers=2", "--operations")).output.decode()
    for part in "random weights, collectives left out", "cut to 2 of 3 layers", "Warning: routing", "us a call":
        assert part in text


@pytest.mark.parametrize(
    ("option", "code", "cause"),
    [
        ("--rows=8,,16", 2, "--rows takes"),
        ("--rows=0", 2, "from 1 to 1024"),
        ("--context=2k", 2, "--context takes"),
        ("--drafter-bits=6", 2, "16, 8 and 4"),
        ("--rank=1", 2, "less than --ranks"),
        ("--sums=real", 2, "--ranks of 2 or more"),
        ("--sums=link --ranks=2", 1, "GPU"),
        ("--drafter=none --only=drafter", 2, "needs --drafter"),
        ("--layers=4", 1, "the model has 3"),
        ("--layers=1", 1, "taps 2 layers"),
        ("--memory=1MB", 1, "does not fit"),
        ("--memory=1MB --only=drafter", 1, "for the drafter"),
    ],
)
def test_refusals_name_their_cause(models, option, code, cause):
    outcome = treespec(*arguments(*models, *option.split()))
    assert (outcome.code, len(outcome.log)) == (code, 1)
    assert cause in outcome.log[0]


def test_the_benchmarks_configs_have_kimis_size(tmp_path, pytestconfig):
    kept = pytestconfig.rootpath / "tests/bench/kimi"
    pairs = ["--model", kept / "target", "--drafter", kept / "drafter"], write_configs(tmp_path, KIMI, KIMI_DRAFTER)
    plans = [json.loads(succeed("plan", *pair, "--ranks=8", "--gpu-memory=141GB", "--json").output) for pair in pairs]
    assert plans[0] == plans[1]
