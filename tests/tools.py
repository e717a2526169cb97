"""Runs programs that are not treespec's."""

import os
import shutil
import subprocess

import pytest
from programs import BUILD_DIR, PATIENCE


def require(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    if missing:
        pytest.skip(f"not installed: {', '.join(missing)}")


def output_of(*command, **keywords):
    """The command must succeed."""
    done = subprocess.run(
        list(map(os.fspath, command)), capture_output=True, text=True, timeout=PATIENCE, check=False, **keywords
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def require_whole_build():
    if not (BUILD_DIR / "cmake_install.cmake").exists():
        pytest.skip("a build from tests/gpu/pack cannot be installed")


def install(prefix):
    require_whole_build()
    output_of("cmake", "--install", BUILD_DIR, "--prefix", prefix)
    return prefix
