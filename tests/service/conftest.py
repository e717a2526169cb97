"""Fixtures that the service tests share."""

from dataclasses import dataclass

import pytest
from programs import Pair

pytest.register_assert_rewrite("clients")


@dataclass(frozen=True)
class Model:
    pair: Pair
    options: dict  # the device and the type, for both services


@pytest.fixture(scope="module", params=["f32", "bf16"])
def model(request, device):
    """For claims of plain equality. On a GPU, float32 runs the general kernels and bf16 the tuned ones."""
    pair = request.getfixturevalue("tiny_pair" if request.param == "f32" else "real_heads_pair")
    return Model(pair, {"device": device, "dtype": request.param})
