"""The round-overhead benchmark runs, and the services' figures in it are consistent."""

import subprocess
import sys

from programs import BUILD_DIR, PATIENCE


def test_the_devices_waits_are_parts_of_a_round(pytestconfig, tiny_pair, device):
    command = [sys.executable, "tests/bench/round_overhead.py", "--treespec", BUILD_DIR / "treespec"]
    command += ["--model", tiny_pair.target, "--drafter", tiny_pair.drafter, "--device", device, "--threads=1"]
    command += ["--budgets", "0", "7", "--max-tokens=16", "--repeats=1"]
    lines = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=PATIENCE).splitlines()
    assert len(lines) == 4
    for line in lines[2:]:
        budget, accepted, _, whole, drafter, verifier, outside = map(float, line.split()[:7])
        assert accepted >= 1
        assert (drafter > 0) == (budget > 0)
        assert 0 < verifier < whole
        assert 0 < outside < whole
