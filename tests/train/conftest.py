"""Makes the training tests repeatable. Each test file skips itself where PyTorch is absent."""

import pytest


@pytest.fixture(autouse=True)
def one_seeded_thread():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)
