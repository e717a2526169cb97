"""Fixtures for the training tests. Each test file skips itself where PyTorch is absent."""

import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def one_seeded_thread():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def conformance():
    shared = os.environ.get("TREESPEC_SHARED_DIR")
    if not shared or not Path(shared, "conformance").is_dir():
        pytest.skip("TREESPEC_SHARED_DIR holds no conformance pair")
    return Path(shared, "conformance")
