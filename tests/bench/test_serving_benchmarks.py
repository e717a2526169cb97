"""The serving benchmarks run, and scripted acceptance is what it claims. Nothing here depends on speed."""

import json
import subprocess
import sys

import pytest
import stage
from programs import PATIENCE, run

from refs import random_models


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    """Takes the place of Kimi's."""
    folder = tmp_path_factory.mktemp("configs")
    target = random_models.TargetSpec(layers=6, tokenizer=False)
    drafter = random_models.drafter_config(target, random_models.TINY_DRAFTER)
    for name, config in (("target", random_models.target_config(target)), ("drafter", drafter)):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def small(configs, device):
    return ["--kimi", f"--configs={configs}", "--layers=2", f"--device={device}", "--threads=1", "--cache-tokens=8192"]


def benchmark(script, tmp_path, *options):
    command = [sys.executable, stage.ROOT / "tests/bench" / script, "--json", tmp_path / "results.json", *options]
    subprocess.run(command, check=True, timeout=PATIENCE)
    return json.loads((tmp_path / "results.json").read_text())


def test_scripted_trees_are_accepted_as_their_scores_say(small):
    def bench(drafter, *options):
        load = ["--concurrency=8", "--requests=8", "--max-tokens=200", "--warm-up=0", "--temperature=1", "--json"]
        done = run("treespec", "bench", "serve", "--server", drafter.address, *load, *options)
        assert done.returncode == 0, done.stderr
        return [result["accepted_length"] for result in json.loads(done.stdout)["results"]]

    with stage.staged(stage.parser("").parse_args(small)) as staged:
        tokens = staged.folder / "tokens.json"
        bench(staged.drafter("--drafter=none"), "--budgets=0", "--save-tokens", tokens)
        good, useless = (staged.scripted_drafter(tokens, right) for right in (True, False))
        # The sums of the trees' probabilities. The ranks are a fixed sample of 1,600 draws.
        assert bench(good, "--budgets=0,1,7,15") == pytest.approx([1, 1.74, 3.50, 3.99], rel=0.08)
        assert bench(useless, "--budgets=0,7") == [1, 1]


def test_auto_is_compared_under_both_drafters(small, tmp_path):
    options = ["--concurrency", "1", "3", "--budgets", "3", "--max-tokens=16", "--scale=0.05"]
    rows = benchmark("auto_budget.py", tmp_path, *small, *options)["comparisons"]
    assert [(row["concurrency"], row["drafter"]) for row in rows] == [
        (concurrency, drafter) for concurrency in (1, 3) for drafter in ("useless", "good")
    ]
    for row in rows:
        speeds = {result["budget"]: result["tokens_per_second"] for result in row["results"]}
        auto = speeds.pop("auto")
        assert list(speeds) == ([0, 3] if row["drafter"] == "good" else [0])
        assert row["ratio"] == pytest.approx(auto / max(speeds.values()))


def test_a_second_turn_is_cached_and_the_same(small, tmp_path):
    options = ["--prompt-tokens=256", "--max-tokens=8", "--budget=3", "--repeats=2"]
    rows = benchmark("second_turn.py", tmp_path, *small, *options)["conversations"]
    assert [(row["prompt_tokens"], row["cached_tokens"]) for row in rows] == [(296, 256)] * 2


def test_the_benchmark_beside_vllm_times_steps_and_whole_requests(configs, tmp_path):
    cases = ["--steps=1x100,3x70", "--requests=1x200,2x200", "--max-tokens=40", "--repeats=1", "--cache-tokens=4096"]
    [engines] = benchmark("beside_vllm.py", tmp_path, "treespec", configs / "target", *cases).values()
    steps, requests = engines["treespec"]["steps"], engines["treespec"]["requests"]
    assert [(row["users"], row["context"]) for row in steps + requests] == [(1, 100), (3, 70), (1, 200), (2, 200)]
    assert steps[0]["prefill_tokens_per_second"] > 0
    assert all(row["step_ms"] > 0 for row in steps)
    assert all(row["seconds"] >= row["median_first_token_seconds"] and row["worst_gap_ms"] > 0 for row in requests)


def test_the_cut_kimi_and_two_drafters_fit_one_h200(tmp_path):
    defaults = stage.parser("").parse_args([])
    stage.write_cut_configs(defaults.configs, defaults.layers, tmp_path)
    models = ["--model", tmp_path / "target", "--drafter", tmp_path / "drafter"]
    done = run("treespec", "plan", *models, "--cache-tokens", defaults.cache_tokens, "--gpu-memory=139GiB", "--json")
    plan = json.loads(done.stdout)
    assert plan["fits"]
    assert plan["ranks"][0]["total_bytes"] + 2 * plan["drafter"]["total_bytes"] < plan["device_bytes"]
