"""The benchmarks of schemas run, on the demo pair, and varied schemas give valid answers."""

import json
import re
import sys

import pytest
from programs import BUILD_DIR
from tools import output_of

pytestmark = pytest.mark.skipif(
    not (BUILD_DIR / "libexec/treespec/libllguidance.so").exists(), reason="this build has no llguidance"
)


def test_varied_schemas_give_valid_answers(demo_pair, device):
    options = ["--model", demo_pair.target, "--drafter", demo_pair.drafter, "--no-chat", f"--device={device}"]
    options += ["--threads=1", "--schemas=24", "--compared=2", "--max-tokens=80"]
    report = output_of(sys.executable, "tests/bench/schema_outputs.py", *options)
    assert int(re.match(r"24 schemas: (\d+) valid, 0 invalid", report)[1]) >= 8
    assert "changed 0 of 2" in report


def test_the_cost_of_a_schema_is_measured(device, tmp_path):
    options = [f"--device={device}", "--threads=1", "--users", "1", "2", "--nodes=8", "--context=16", "--max-tokens=8"]
    output_of(sys.executable, "tests/bench/schema_cost.py", *options, "--repeats=1", "--json", tmp_path / "cost.json")
    cases = json.loads((tmp_path / "cost.json").read_text())["cases"]
    assert [case["users"] for case in cases] == [1, 1, 1, 2, 2, 2]
    for case in cases:
        assert case["seconds"] > 0 and 1 < case["nodes"] <= 8
        assert case["schema"] != "none" or (case["nodes"], case["added"]) == (8, 0)
