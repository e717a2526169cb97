"""The projection's arithmetic, and that the manual quotes what it prints."""

import json
import shutil
import subprocess
import sys

import projection
import pytest


def run(*arguments):
    return subprocess.run(
        [sys.executable, projection.__file__, *arguments], capture_output=True, text=True, check=False
    )


def test_a_round_is_its_bytes_at_the_assumed_rate_its_other_time_and_what_real_sums_add():
    case = {"context": 100, "seconds": 5e-3, "floor_seconds": 2e-3, "bytes": 8e9}
    report = {
        "conditions": "sums to host memory and back",
        "routing": "uniform",
        "target": {"layers": 50},
        "steps": [{**case, "rows": 1}, {**case, "rows": 8, "bytes": 20e9}, {**case, "rows": 16, "context": 200}],
        "drafter_rounds": [{**case, "seconds": 2.5e-3, "bytes": 2e9}],
    }
    rounds = projection.project(report, 10e-6, projection.Assumptions("uniform", 2e12, 30e-6, 0.1))
    assert list(rounds) == [1, 8]
    assert (rounds[1].step, rounds[1].draft) == (pytest.approx(0.9 * (3e-3 + 4e-3 + 2e-3)), 0)
    assert rounds[8].total == pytest.approx(0.9 * (3e-3 + 10e-3 + 2e-3) + 1.5e-3 + projection.GRPC_SECONDS)


def test_the_manual_has_the_table_of_the_recorded_runs(pytestconfig):
    table = [line for line in run().stdout.splitlines() if line.startswith("|")]
    assert len(table) > 3
    assert "\n".join(table) in (pytestconfig.rootpath / "docs/performance.md").read_text()


def test_a_run_without_sums_is_refused(tmp_path):
    folder = shutil.copytree(projection.RECORDED, tmp_path / "runs")
    report = json.loads((folder / "uniform.json").read_text())
    (folder / "uniform.json").write_text(json.dumps({**report, "conditions": "random weights, collectives left out"}))
    outcome = run(folder)
    assert (outcome.returncode, outcome.stdout) == (2, "")
    assert "uniform.json is not from --sums link" in outcome.stderr
