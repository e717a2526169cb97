"""Prompts whose features are several times gRPC's default limit on a message."""

from dataclasses import replace

import numpy as np
import pytest
from clients import SMALL_WINDOW, DrafterClient, VerifierClient, assert_same_bits
from waiting import wait_until

from refs.random_models import TINY, DrafterSpec, write_drafter, write_target

# Wide, so that features are large, and otherwise as cheap as can be.
WIDE = replace(TINY, hidden=2048, layers=2, heads=1, query_rank=16, latent_rank=16, dense_layers=2, dense_width=16)
TAPS = (0, 1)
FEATURE_BYTES = len(TAPS) * WIDE.hidden * 4
DEFAULT_MESSAGE_LIMIT = 4 << 20


def prompt_with_features_of(mebibytes):
    return np.random.default_rng(0).integers(0, 512, (mebibytes << 20) // FEATURE_BYTES).tolist()


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    write_target(folder, WIDE)
    return folder


@pytest.fixture(scope="module")
def verifier(start_shared, target, device):
    return start_shared("verifier", model=target, device=device, dtype="f32")


def test_features_come_in_chunks_that_a_default_client_takes(verifier):
    prompt = prompt_with_features_of(10)
    with VerifierClient(verifier.address) as client:
        sequence = client.hello(TAPS).prefill(prompt, want_logits=True)
        assert len(sequence.features) == len(sequence.logits) == len(prompt)
        assert max(chunk.ByteSize() for chunk in sequence.chunks) < DEFAULT_MESSAGE_LIMIT
        ends = np.cumsum([chunk.positions for chunk in sequence.chunks]).tolist()
        assert [chunk.first_position for chunk in sequence.chunks] == [0, *ends[:-1]]

        # A shorter prompt that ends in the second chunk of a step has that row in its first.
        tail = client.prefill(prompt[:300], features_from=290)
        assert_same_bits(tail.features, sequence.features[290:300])
        assert tail.root == sequence.logits[299].argmax()


def test_a_client_that_does_not_read_holds_up_only_itself(verifier):
    prompt = prompt_with_features_of(24)
    with VerifierClient(verifier.address, SMALL_WINDOW) as slow, VerifierClient(verifier.address) as other:
        wait_until(other.hello(TAPS).is_idle)
        slow.hello(TAPS).send_prefill(prompt)
        slow.send_prefill([1])
        wait_until(lambda: not other.is_idle())

        # Streams take turns, so had the slow one not been stopped, it would have reached its second prompt by now.
        expected = other.prefill(prompt)
        assert other.release(expected).open_sequences == 1

        assert_same_bits(slow.receive_prefill().features, expected.features)
        assert slow.receive_prefill().error is None


def test_the_drafter_takes_them_too(verifier, start, target, tmp_path, device):
    write_drafter(tmp_path, WIDE, DrafterSpec(layers=1, taps=TAPS, mlp_width=16))
    service = start("drafter", model=target, drafter=tmp_path, verifier=verifier.address, device=device)
    drafter = DrafterClient(service.address)
    prompt = prompt_with_features_of(5)
    assert drafter.generate(prompt, max_tokens=4, budget=7) == drafter.generate(prompt, max_tokens=4, budget=0)
    assert "error" not in service.log
