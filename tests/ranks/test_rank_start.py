"""What a verifier of several ranks says as it starts, and what it refuses before any weights load."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from programs import BUILD_DIR, PATIENCE
from teams import assert_never_loads, assert_one_error, followers, state_of
from waiting import wait_until


def shared_files():
    return set(Path("/dev/shm").glob("treespec-*"))


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_log_gives_the_load_and_the_memory_once_and_nothing_is_left(team, ranks):
    before = shared_files()
    verifier = team(ranks, cache_tokens=2**16)
    assert verifier.address
    children = followers(verifier)
    assert len(children) == ranks - 1
    assert len(re.findall(r"a sum over 3 ranks takes \d+ us for 8 rows by [a-z-]+; [a-z-]+ \d+\n", verifier.log)) == (
        ranks > 1
    )
    assert len(re.findall(r"loaded \d+\.\d\d GB in \d+\.\d\d s \(\d+\.\d\d GB/s\)\n", verifier.log)) == 1
    ((used, planned),) = re.findall(r"rank 0 uses (\d+\.\d{3}) GB; (\d+\.\d{3}) GB were planned\n", verifier.log)
    assert float(used) == pytest.approx(float(planned), rel=0.02)
    assert float(used) > 0
    verifier.stop()
    assert [state_of(pid) for pid in children] == [None] * len(children)
    wait_until(lambda: shared_files() <= before)  # another test's may be there for a moment


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"first_rank": 3}, ["--first-rank is 3", "last rank is 2"]),
        ({"first_rank": 1, "local_ranks": 3}, ["--local-ranks is 3", "leaves 2"]),
        ({"local_ranks": 2}, ["2 of 3 ranks", "--leader"]),
        ({"local_ranks": 2, "leader": "127.0.0.1"}, ["HOST:PORT"]),
        ({"local_ranks": 2, "leader": "127.0.0.1:0"}, ["cannot be 0"]),
    ],
)
def test_options_that_do_not_add_up_are_refused(team, options, words):
    assert_never_loads(team(3, **options), *words)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_too_few_gpus_are_counted(team, device):
    assert_never_loads(team(2, device=device, gpu=1000), "2 ranks on this host need GPUs 1000 to 1001")


def test_a_port_in_use_is_named(team):
    taken = team(1).address
    assert_never_loads(team(3, listen=taken), taken, "in use")
    assert_never_loads(team(3, local_ranks=2, leader=taken), taken, "in use")


def test_a_fault_that_every_rank_finds_is_one_line(team, tiny_pair, tmp_path):
    shutil.copytree(tiny_pair.target, tmp_path, dirs_exist_ok=True)
    shard = max(tmp_path.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-100])
    verifier = team(7, model=tmp_path)
    assert_never_loads(verifier, shard.name)
    assert len(verifier.log.splitlines()) == 1


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "1MB"}, ["weights", "--memory"]),
        ({"memory": "200MB", "cache_tokens": 2**20}, [2**20, "--memory"]),
        ({"keep_free": "100000GB"}, ["100000.00 GB are kept"]),
    ],
    ids=["model", "cache", "kept"],
)
def test_what_cannot_fit_is_refused_with_the_figures(team, ranks, options, words):
    verifier = team(ranks, **options)
    assert_never_loads(verifier, *words)
    assert re.search(r"\d [MG]B", verifier.log)
    assert "a sum over" not in verifier.log


def with_shared_memory(size):
    """The start of a command line that runs the rest with a /dev/shm of its own, and then lists what is left there."""
    script = f'mount -t tmpfs -o size={size} tmpfs /dev/shm || exit 99; "$@"; code=$?; ls /dev/shm; exit $code'
    for flags in ("-m", "-Urm") if shutil.which("unshare") else ():
        command = ["unshare", flags, "sh", "-c", script, "sh"]
        if subprocess.run([*command, "true"], capture_output=True, check=False).returncode == 0:
            return command
    return pytest.skip("a private mount namespace is not allowed here")


def test_too_little_shared_memory_is_found_before_the_weights_load(tiny_pair, device):
    command = with_shared_memory("64m" if device == "cuda" else "64k")
    # Should it start after all, it is stopped, and the exit code shows that.
    command += ["timeout", str(PATIENCE // 4), BUILD_DIR / "treespec-verifier", f"--model={tiny_pair.target}"]
    command += ["--listen=127.0.0.1:0", "--ranks=3", f"--device={device}", "--cache-tokens=64", "--rank-timeout=20"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert ended.returncode == 1, ended.stderr
    assert_one_error(ended.stderr, "/dev/shm", "--shm-size")
    assert "verifier: load" not in ended.stderr
    # What NCCL leaves when it fails is its own affair.
    assert [name for name in ended.stdout.splitlines() if not name.startswith("nccl-")] == []
