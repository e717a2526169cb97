"""Runs the README's own commands for the demo model, in order."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections import defaultdict

import pytest
from manual import commands_in
from programs import BUILD_DIR, PATIENCE
from tools import output_of

SERVER = re.compile(r"build/treespec( +serve|-verifier|-drafter)\b")


def demo_commands(readme):
    for line in commands_in(readme):
        command = re.sub(r"\s+#[^'\"]*$", "", line).removesuffix("&")
        own_model = re.search(r"--(model|server)\b", command) and "refs/demo" not in command
        if (re.match(r"\./run\b", command) and not own_model) or re.search(r"build/treespec.*refs/demo", command):
            yield command


@pytest.fixture
def checkout(isolated, pytestconfig, tmp_path, monkeypatch):
    """./run configures build/ anew, so a copy is mounted over it. The path is the same, so nothing compiles again."""
    root = pytestconfig.rootpath
    if (root / "build").resolve() != BUILD_DIR:
        pytest.skip("./run builds in build/, and another build is under test")
    unneeded = shutil.ignore_patterns("tests", "Testing", "bundles", "cubins")
    copy = shutil.copytree(BUILD_DIR, tmp_path / "build", symlinks=True, ignore=unneeded)

    # ./run builds for CUDA only if nvidia-smi answers, and must choose as this build did.
    has_cuda = (BUILD_DIR / "kernels/cubins").is_dir()
    (tmp_path / "nvidia-smi").symlink_to(shutil.which("true" if has_cuda else "false"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    output_of("mount", "--bind", copy, BUILD_DIR)
    yield root
    output_of("umount", "--lazy", BUILD_DIR)


@contextlib.contextmanager
def serving(command, root):
    with subprocess.Popen(["bash", "-c", f"exec {command}"], cwd=root, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().startswith("listening on "), command
            yield
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE) == 0, command


def test_the_commands_work_and_the_budget_changes_no_text(checkout):
    commands = list(demo_commands(checkout / "README.md"))
    assert "./run" in commands
    texts = defaultdict(set)
    with contextlib.ExitStack() as servers:
        for command in commands:
            if SERVER.match(command):
                servers.enter_context(serving(command, checkout))
                continue
            text = output_of("bash", "-o", "pipefail", "-c", command, cwd=checkout, stdin=subprocess.DEVNULL)
            assert text.strip(), command
            if "--json" not in command:
                texts[re.sub(r"\s+--budget[ =]\S+", "", command)].add(text)
    assert all(len(variants) == 1 for variants in texts.values()), texts
