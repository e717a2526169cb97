"""Grammars, min_tokens, the prompt's log-probabilities and predictions, through both real services."""

import json
import re
import shutil

import grpc
import numpy as np
import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, Tree, VerifierClient, assert_fails, assert_sequence_error, pack
from constraint_cases import (
    PROMPT,
    SCHEMA,
    assert_obeyed,
    assert_scores_are_generations,
    generate_together,
    require_llguidance,
)
from deployment import Deployment, demo_prompts, wait_until_idle
from fake_verifiers import ScriptedVerifier
from programs import BUILD_DIR, Pair

INVALID, UNIMPLEMENTED = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNIMPLEMENTED
END, THINK, END_THINK = 3841, 3862, 3863  # the demo model's


def favouring(*tokens, bias=100):
    return {"logit_bias": [{"token_id": token, "bias": bias} for token in tokens]}


def accepted_length(result):
    return sum(result.accept_lengths) / len(result.accept_lengths)


@pytest.fixture(scope="module")
def services(start_shared, demo_pair, device):
    return Deployment(start_shared, demo_pair, device)


@pytest.fixture(scope="module")
def verifier(services):
    return services.verifier(prefill_chunk=48)


@pytest.fixture(scope="module")
def dflash(services, verifier):
    return services.drafter(verifier).client


@pytest.fixture(scope="module")
def lookup(services, verifier):
    return services.drafter(verifier, drafter="lookup").client


@pytest.fixture(scope="module")
def plain(dflash):
    """Each case decoded plainly."""
    require_llguidance(dflash)
    return generate_together(dflash, 0)


def test_each_kind_of_grammar_is_obeyed(plain):
    assert_obeyed(plain)


@pytest.mark.parametrize("budget", [1, 7, None])
def test_every_budget_gives_plain_decodings_tokens(dflash, lookup, plain, budget):
    beside = dflash.begin(PROMPT, max_tokens=12, budget=budget)
    assert generate_together(dflash, budget) == generate_together(lookup, budget) == plain
    assert Result.join(beside) == dflash.generate(PROMPT, max_tokens=12, budget=0)


def test_forced_tokens_are_drafted_and_forbidden_ones_are_not(dflash, lookup, plain):
    text = "Nothing here repeats, so a lookup would find little."
    for client in dflash, lookup:
        result = client.generate([1], budget=40, grammar={"choices": {"texts": [text]}})
        assert result.text == text
        assert len(result.accept_lengths) <= 2 < len(result.tokens) / 4
        assert result.messages[-1].finish.draft_nodes <= len(result.tokens) + 1


def test_a_mask_comes_before_the_cutoffs_and_leaves_log_probabilities_alone(dflash, verifier, plain):
    with VerifierClient(verifier.address) as client:
        prompt = plain["regex"].prompt_ids
        logits = client.hello().prefill(prompt, want_logits=True).logits[-1].astype(np.float64)
    letters = [dflash.generate(letter, max_tokens=1).prompt_ids[-1] for letter in "QXZ"]
    best, second, _ = sorted(letters, key=lambda token: -logits[token])
    assert (logits > logits[best]).sum() > 2
    fields = {"grammar": {"regex": "[QXZ]"}, "temperature": 50.0, "rules": {"top_k": 2}, "max_tokens": 1}
    results = [Result.join(call) for call in [dflash.begin(prompt, seed=seed, **fields) for seed in range(16)]]
    assert {result.tokens[0] for result in results} == {best, second}
    expected = logits[results[0].tokens[0]] - np.log(np.exp(logits).sum())
    assert results[0].logprobs[0] == pytest.approx(expected, abs=1e-4)


def test_reasoning_is_free_until_it_closes(dflash, plain):
    gate = {"starts_open": True, "close_token_id": END_THINK}
    free = dflash.generate(PROMPT, max_tokens=12)
    assert dflash.generate(PROMPT, max_tokens=12, grammar={"regex": "[0-9]{3}", "reasoning": gate}) == free

    # Any token can close it, here in the middle of a round's path.
    close = next(token for index, token in enumerate(free.tokens) if index > 3 and token not in free.tokens[:index])
    grammar = {"regex": "[0-9]{3}", "reasoning": gate | {"close_token_id": close}}
    result = dflash.generate(PROMPT, grammar=grammar, budget=15)
    assert result == dflash.generate(PROMPT, grammar=grammar, budget=0)
    reasoning = dflash.generate(PROMPT, max_tokens=free.tokens.index(close) + 1).text
    assert re.fullmatch(re.escape(reasoning) + r"\n{0,2}[0-9]{3}", result.text)

    grammar["reasoning"] = {"open_token_id": THINK, "close_token_id": END_THINK}
    rules = favouring(THINK, END_THINK) | {"repetition_penalty": 100}
    assert re.fullmatch(r"<think></think>\n*\d{3}", dflash.generate(PROMPT, grammar=grammar, rules=rules).text)


def test_a_bad_grammar_is_refused_and_others_go_on(dflash, plain):
    slow = {"type": "string", "allOf": [{"pattern": f"a.{{{count}}}b"} for count in range(10, 40)]}
    hostile = dflash.begin(PROMPT, grammar={"json_schema": json.dumps(slow)})
    for grammar, word in [
        ({"json_schema": '{"not": {}}'}, '"not"'),
        ({"regex": "("}, "regular expression"),
        ({"choices": {}}, "at least one"),
        ({"choices": {"texts": ["\x01" * 200_000]}}, "limit is 1048576"),
        ({}, "no known kind"),
        ({"json_object": True, "reasoning": {"close_token_id": 4096}}, "vocabulary"),
    ]:
        assert_fails(lambda grammar=grammar: dflash.generate(PROMPT, grammar=grammar), INVALID, word)
    assert dflash.generate(PROMPT, max_tokens=80, grammar=SCHEMA) == plain["schema"]
    assert_fails(lambda: Result.join(hostile), INVALID, "limit of 1 s")


def test_the_verifier_masks_any_drafters_tree(verifier, plain):
    expected = plain["schema"]
    with VerifierClient(verifier.address) as client:
        assert client.hello().welcome.obeys_grammars
        sequence = client.prefill(expected.prompt_ids, grammar=SCHEMA)
        tree = Tree.chain(sequence)
        tree.add(tree.add(0, END), expected.tokens[1])
        tree.add(tree.add(0, expected.tokens[1]), expected.tokens[2])
        (path,) = client.verify([tree])
        assert (path.nodes, path.tokens) == ([0, 3, 4], expected.tokens[1:4])

        sequence.root = THINK
        assert_sequence_error(client.verify([Tree.chain(sequence)])[0].error, INVALID, "cannot follow")
        assert_sequence_error(client.verify([Tree.chain(sequence)])[0].error, grpc.StatusCode.NOT_FOUND)
        for fields, word in [
            ({"grammar": {"json_schema": '{"not": {}}'}}, '"not"'),
            ({"grammar": SCHEMA, "generated_tokens": 1}, "cannot follow"),
            ({"min_tokens": 1, "stop_tokens": pack([4096])}, "vocabulary"),
            ({"min_tokens": 1, "stop_tokens": b"abc"}, "stop_tokens"),
        ]:
            assert_sequence_error(client.try_prefill([5, THINK], **fields).error, INVALID, word)

        # A stream may end while its grammar is being compiled.
        client.send_prefill([5], grammar={"regex": "never compiled before"})
    wait_until_idle(verifier)


def test_constraints_survive_preemption_and_failover(start, tiny_pair):
    services = Deployment(start, Pair(tiny_pair.target, None))
    verifier = services.verifier(cache_tokens=768)
    drafter = services.drafter(verifier)
    require_llguidance(drafter.client)
    pattern = r"([Q-Z]{5}=[0-9]{2};;){66}"
    fields = {"grammar": {"regex": pattern}, "max_tokens": 700, "min_tokens": 600}
    fields |= {"temperature": 1.0, "seed": 3, "rules": {"top_logprobs": 20}}
    expected = drafter.client.generate([1], budget=0, **fields)
    assert re.fullmatch(pattern, expected.text)

    def fill_the_cache():
        drafter.client.generate([2] * 750, max_tokens=1)

    def replace_the_verifier():
        verifier.kill()
        assert services.verifier(listen=verifier.address).address

    for upset, counter in (fill_the_cache, "preemptions"), (replace_the_verifier, "failovers"):
        # It cannot end before its client reads.
        held = DrafterClient(drafter.address, SMALL_WINDOW).begin([1], budget=6, **fields)
        first = next(held)
        upset()
        result = Result.join([first, *held])
        assert result == expected
        assert getattr(result.messages[-1].finish, counter) >= 1
        assert max(result.accept_lengths[-20:]) > 1


def test_min_tokens_holds_off_every_kind_of_stop(dflash):
    for fields in {"rules": favouring(END)}, {"rules": favouring(7), "stop_token_ids": [7]}:
        assert len(dflash.generate(PROMPT, **fields).tokens) == 1
        result = dflash.generate(PROMPT, min_tokens=9, budget=15, **fields)
        assert (len(result.tokens), result.stopped) == (10, True)
        assert result == dflash.generate(PROMPT, min_tokens=9, budget=0, **fields)
    letter = dflash.generate("x", max_tokens=1).prompt_ids[-1]
    result = dflash.generate(PROMPT, min_tokens=5, stop=["xx"], rules=favouring(letter))
    assert (result.text, len(result.tokens), result.stopped) == ("xxxx", 6, True)
    assert_fails(lambda: dflash.generate(PROMPT, min_tokens=5, max_tokens=4), INVALID, "min_tokens")


def test_a_prompts_log_probabilities_are_generations(dflash, demo_pair):
    """The text spans several chunks, and its start is in both prefix caches by the time that it is scored."""
    scored = assert_scores_are_generations(dflash, demo_prompts(demo_pair)[0])
    finish = scored.finish
    assert (finish.prompt_tokens, finish.completion_tokens) == (len(scored.prompt_logprobs) + 1, 0)
    assert (list(scored.token_ids), scored.text, finish.cached_tokens) == ([], "", 0)

    fields = {"max_tokens": 6, "temperature": 0.8, "rules": {"top_k": 3, "presence_penalty": 1}, "min_tokens": 6}
    result = dflash.generate(scored.prompt_ids, prompt_logprobs=True, **fields)
    unscored = dflash.generate(scored.prompt_ids, budget=0, **fields)
    assert result == unscored
    assert unscored.messages[-1].finish.cached_tokens > 0
    assert [list(message.prompt_logprobs) for message in result.messages if message.prompt_logprobs] == [
        scored.prompt_logprobs
    ]


def test_a_prompt_alone_needs_no_score(dflash):
    for fields in {}, {"prompt_logprobs": True}:
        (message,) = dflash.begin([5], prompt_only=True, max_tokens=9, **fields)
        assert (message.prompt_ids, message.token_ids, message.prompt_logprobs) == ([5], [], [])
        assert message.HasField("finish")


def test_a_prediction_changes_only_speed(dflash, lookup):
    fields = {"max_tokens": 40, "ignore_end_tokens": True, "temperature": 1.5, "seed": 4, "budget": 16}
    expected = lookup.generate(PROMPT, **fields)
    edited = [*expected.tokens[:20], 9, *expected.tokens[22:]]
    assert accepted_length(expected) < 2
    cases = (lookup, expected.tokens, 13), (dflash, expected.tokens, 9), (lookup, edited, 4), (lookup, [9] * 500, 1)
    for client, prediction, least in cases:
        result = client.generate(PROMPT, prediction_ids={"ids": prediction}, **fields)
        assert result == expected
        assert accepted_length(result) >= least
    greedy = lookup.generate(PROMPT, max_tokens=16, budget=16)
    result = lookup.generate(PROMPT, max_tokens=16, budget=16, prediction_text=greedy.text)
    assert result == greedy
    assert accepted_length(result) > 2 * accepted_length(greedy)
    assert_fails(lambda: lookup.generate(PROMPT, prediction_ids={"ids": [4096]}), INVALID, "prediction")


def test_an_older_verifier_gets_none_of_this(start, tiny_pair):
    with ScriptedVerifier() as old:
        client = Deployment(start, Pair(tiny_pair.target, None)).drafter(old.address).client
        for name, value in ("min_tokens", 1), ("prompt_logprobs", True), ("grammar", {"regex": "a"}):
            assert_fails(lambda fields={name: value}: client.generate([1], **fields), UNIMPLEMENTED, name)


def test_without_llguidance_all_else_works(start, tiny_pair, tmp_path):
    moved = {role: shutil.copy(BUILD_DIR / f"treespec-{role}", tmp_path) for role in ("verifier", "drafter")}
    services = Deployment(start, Pair(tiny_pair.target, None))
    client = services.drafter(services.verifier(program=moved["verifier"]), program=moved["drafter"]).client
    assert len(client.generate([1], min_tokens=3, max_tokens=3).tokens) == 3
    assert_fails(lambda: client.generate([1], grammar={"json_object": True}), UNIMPLEMENTED, "lacks", "install")
