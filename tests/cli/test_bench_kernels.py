"""treespec bench kernels, on the CPU and its smallest cases."""

import json
import math
import os
import re
from pathlib import Path

import pytest
from command import succeed, treespec
from programs import BUILD_DIR

BENCH = ("bench", "kernels", "--device=cpu", "--threads=2")
TREES = [f"tree/{name}" for name in ("top_k", "build", "top_k_and_build", "accept", "compact")]
ATTENTION = [f"mla/heads8/prefix2048/batch1/rows{rows}" for rows in (1, 8, 16)]


def bench(*options):
    outcome = succeed(*BENCH, "--json", *options)
    return json.loads(outcome.output), "\n".join(outcome.log)


def test_json_holds_the_chosen_cases_and_nothing_else():
    names = ["dense/7168x256/rows1", "mla/heads10/prefix2048/batch1/rows1", "moe/width288or320/rows1"]
    times, table = bench("--only", "/,".join(["bandwidth", *names, "tree"]))
    assert set(times) == {*TREES, *names}
    assert all(0 < time < math.inf for time in times.values())
    assert re.search(r"^bandwidth +- +\d", table, re.MULTILINE)


def test_the_table_has_a_line_a_case_and_says_when_cublas_is_missing():
    outcome = succeed(*BENCH, "--only=384x7168/rows8,7168x256/rows8")
    lines = outcome.output.decode().splitlines()
    assert lines[0].startswith("CPU") and not outcome.log
    assert [line.split()[0] for line in lines if "/rows" in line] == ["dense/384x7168/rows8", "dense/7168x256/rows8"]
    assert sum("cublas/ cases are left out" in line for line in lines) == 1
    assert lines[-1].startswith("2 timed and 0 failed")


def test_peers_give_ratios_and_a_summary_of_the_cases_that_they_have(tmp_path):
    peers = {ATTENTION[0]: 1e6, ATTENTION[1]: 3e9, "moe/width256/rows1": 5}
    (tmp_path / "peers.json").write_text(json.dumps(peers))
    times, table = bench("--only", ",".join(ATTENTION), "--peers", tmp_path / "peers.json")
    ratios = {name: peers[name] / times[name] for name in ATTENTION[:2]}
    shown = {line.split()[0]: line.split()[-1] for line in table.splitlines() if line.startswith("mla/")}
    assert shown.pop(ATTENTION[2]) == "-"
    assert {name: float(ratio) for name, ratio in shown.items()} == pytest.approx(ratios, abs=0.011)
    ((mean, worst, name),) = re.findall(r"geometric mean (\S+) of 2 cases, worst (\S+) \((\S+)\)", table)
    assert float(mean) == pytest.approx(math.sqrt(math.prod(ratios.values())), abs=0.011)
    assert (name, worst) == (min(ratios, key=ratios.get), shown[name])
    assert table.count("geometric mean") == 1 and "attention at batch 1:" in table


def test_wrong_kernels_are_reported_and_not_timed():
    wrong = {"dense/7168x256/rows8", "moe/width256/rows1", "mla/heads8/prefix32768/batch1/rows16", "tree/compact"}
    only = "/,".join([*wrong, "mla/heads10/prefix2048/batch1/rows1", "tree/accept"])
    outcome = treespec(*BENCH, "--json", "--only", only, folder=BUILD_DIR / "tests/broken")
    assert outcome.code == 1 and "4 of the cases failed" in outcome.log[-1]
    assert {line.split()[0] for line in outcome.log if "FAILED its check: the error is" in line} == wrong
    assert set(json.loads(outcome.output)) == {"tree/accept", "mla/heads10/prefix2048/batch1/rows1"}


def test_every_case_of_the_peers_exists():
    path = Path(os.environ.get("TREESPEC_SHARED_DIR", "../shared")) / "facts/peers-h200.json"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    # The texts are checked in order before anything runs, so only the last may be refused.
    only = "/,".join([*json.loads(path.read_text()), "the end"])
    assert "'the end'" in treespec(*BENCH, "--only", only).error(code=2)


@pytest.mark.parametrize(("text", "cause"), [("[1]", "object"), ('{"a": "fast"}', "'a'"), ('{"b": 0}', "'b'")])
def test_a_bad_file_of_peers_is_refused(tmp_path, text, cause):
    path = tmp_path / "peers.json"
    path.write_text(text)
    line = treespec(*BENCH, "--only=tree/accept", "--peers", path).error()
    assert str(path) in line and cause in line.replace(str(path), "")
