"""Sampling rules on a verifier of several ranks."""

from sampling_cases import RULES, Sampler


def test_rules_give_the_same_tokens_plainly_and_speculating(team, start, demo_pair, device):
    def sampler_on(ranks):
        verifier = team(ranks, model=demo_pair.target, device=device, cache_tokens=2048)
        models = {"model": demo_pair.target, "drafter": demo_pair.drafter}
        return Sampler(start("drafter", **models, verifier=verifier.address, device=device, dtype="f32").address)

    one, three = sampler_on(1), sampler_on(3)
    expected = one.sample_together(0, RULES.values(), max_tokens=10)
    plain = three.sample_together(0, RULES.values(), max_tokens=10)
    drafted = three.sample_together(7, RULES.values(), max_tokens=10)
    assert drafted == plain
    assert any(max(sample.result.accept_lengths) > 1 for sample in drafted)
    assert three.sample(0, max_tokens=10, **RULES["all"]) == plain[-1]
    for sample, alone in zip(plain, expected, strict=True):
        assert (sample.result.tokens, sample.top_tokens) == (alone.result.tokens, alone.top_tokens)
