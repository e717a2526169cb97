"""Token masks and the prompt's log-probabilities on a verifier of three ranks."""

from clients import DrafterClient
from constraint_cases import assert_obeyed, assert_scores_are_generations, generate_together, require_llguidance


def test_three_ranks_score_and_mask_as_one_does(team, start, demo_pair, device):
    def client_on(ranks):
        verifier = team(ranks, model=demo_pair.target, device=device, cache_tokens=2048, prefill_chunk=32)
        models = {"model": demo_pair.target, "drafter": demo_pair.drafter}
        return DrafterClient(start("drafter", **models, verifier=verifier.address, device=device, dtype="f32").address)

    one, three = client_on(1), client_on(3)
    assert_scores_are_generations(three, "import os\n")
    require_llguidance(three)
    plain = generate_together(three, 0)
    assert_obeyed(plain)
    drafted = generate_together(three, 7)
    assert drafted == plain
    assert max(drafted["schema"].accept_lengths) > 1
    for name, alone in generate_together(one, 0).items():
        assert plain[name].tokens == alone.tokens
