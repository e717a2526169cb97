"""Every way to sum gives the same bits, between real processes."""

import json

import numpy as np
import pytest
from clients import DrafterClient, VerifierClient, assert_same_bits

LINKS = ["push", "pull", "host"]
EXCHANGES = ["all-to-all", "ring"]


@pytest.mark.parametrize("ranks", [2, 3, 7])
@pytest.mark.parametrize(
    ("device", "way"), [("cpu", "ring"), *(("cuda", way) for way in LINKS + EXCHANGES)], indirect=["device"]
)
def test_conformance_tokens(team, start, conformance, conformance_pair, device, way, ranks):
    cases = json.loads((conformance / "expected.json").read_text())
    # The longest prompt's sums take two exchanges. Ranks that share a GPU would be slow to get it over a link.
    case = cases[0] if way in LINKS else max(cases, key=lambda case: len(case["prompt"]))
    verifier = team(ranks, model=conformance_pair.target, device=device, all_reduce=way)
    models = {"model": conformance_pair.target, "drafter": conformance_pair.drafter}
    drafter = start("drafter", **models, verifier=verifier.address, dtype="f32", cache_tokens=1024)
    count = 6 if ranks == 7 else 16
    result = DrafterClient(drafter.address).generate(case["prompt"], max_tokens=count, budget=7)
    assert result.tokens == case["token_ids"][:count]
    assert f"rows by {way}\n" in verifier.log


def test_a_long_prompt_has_the_same_bits_by_every_way(team, real_heads_pair, device):
    """Over a link, a step of 2,048 rows or more goes in halves, whose sums overlap each other's products."""
    prompt = [7 * position % 300 for position in range(2200 if device == "cuda" else 300)]
    options = {"dtype": "bf16", "cache_tokens": 4096, "prefill_chunk": 4096}
    results = []
    for way in (LINKS if device == "cuda" else []) + EXCHANGES:
        verifier = team(2, model=real_heads_pair.target, device=device, all_reduce=way, **options)
        with VerifierClient(verifier.address, [("grpc.max_receive_message_length", -1)]) as client:
            sequence = client.hello((0, 2)).prefill(prompt, want_logits=True)
        results.append(np.concatenate([sequence.logits.ravel(), sequence.features.ravel()]))
        verifier.stop()
    for result in results[1:]:
        assert_same_bits(result, results[0])


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_path_that_is_turned_off_for_nccl_is_passed_over(team, device, monkeypatch):
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    verifier = team(2, device=device)
    assert verifier.address
    assert "sums cannot go by pull: on rank 0, NCCL_P2P_DISABLE is set" in verifier.log
    (timed,) = [line for line in verifier.log.splitlines() if "for 8 rows by" in line]
    assert [way for way in LINKS + EXCHANGES if way in timed] == ["host", *EXCHANGES]
