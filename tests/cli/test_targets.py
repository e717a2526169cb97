"""A grouped-query target with a tied head, through both services."""

from command import engine, generate
from programs import Pair

from refs.random_models import QWEN3, REAL_HEADS_DRAFTER, write_drafter, write_target
from refs.target import Target

PROMPT = [5, 6, 7, 300]
NEW_TOKENS = 24


def test_a_drafter_with_a_tied_head_and_any_ranks_give_the_references_tokens(tmp_path, device):
    pair = Pair(tmp_path / "target", tmp_path / "drafter")
    checkpoint = write_target(pair.target, QWEN3, shards=3)
    write_drafter(pair.drafter, QWEN3, REAL_HEADS_DRAFTER)
    assert "lm_head.weight" not in checkpoint.tensors
    expected = Target(checkpoint).generate(PROMPT, NEW_TOKENS)
    request = ["--prompt-ids", ",".join(map(str, PROMPT)), "--max-tokens", NEW_TOKENS, "--budget=100", "--dtype=f32"]
    for ranks in [1, 3] if device == "cpu" else [1]:
        result = generate(*engine(pair, device), *request, "--ranks", ranks)
        assert result["token_ids"] == expected
        assert result["draft_nodes"] > 0
