"""The drafter against a scripted verifier, which can put any token at any offset of an accepted run."""

import contextlib
from pathlib import Path

import pytest
from clients import SMALL_WINDOW, DrafterClient, Result, assert_fails, connect, pack, unpack
from fake_verifiers import Gate, Script, ScriptedVerifier
from grpc import RpcError, StatusCode
from waiting import wait_until

from refs.random_models import SPECIAL_TOKENS, TINY, TINY_DRAFTER

PROMPT = [1, 2, 3]
LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWX"  # a byte's token id is its value
TOKENIZER_END = TINY.vocabulary - SPECIAL_TOKENS + 1
CONFIG_END = TOKENIZER_END + 1
RUNS = range(1, TINY_DRAFTER.block + 1)
DRAFT_CACHE_TOKENS = 2048
MAX_QUEUE = 10


class Stage:
    """A real drafter in front of a scripted verifier."""

    def __init__(self, verifier, service):
        self.verifier, self.service = verifier, service
        self.client = DrafterClient(service.address)

    def begin(self, script, prompt=PROMPT, **fields):
        return self.client.begin(prompt, seed=self.verifier.add(script), **{"budget": 7, **fields})

    def play(self, script, **fields):
        return Result.join(self.begin(script, **fields))

    def play_all_ways(self, tokens, **fields):
        """Gives plain decoding's result, having checked that every length of run gives the same."""
        calls = [self.begin(Script(list(tokens), run), **fields) for run in RUNS]
        plain = self.play(Script(list(tokens), 1), budget=0, **fields)
        for run, call in zip(RUNS, calls, strict=True):
            result = Result.join(call)
            assert result == plain
            assert set(result.accept_lengths[:-1]) <= {run}
        assert plain.tokens == list(tokens[: len(plain.tokens)])
        assert plain.logprobs == [-at / 8 for at in range(len(plain.tokens))]
        return plain

    def wait_for_arrivals(self):
        """Calls on one connection arrive in order, so once a later one has been refused, the drafter has them all."""
        with pytest.raises(RpcError):
            self.client.generate([])

    def assert_all_draft_cache_is_free(self):
        """A request that needs all of it is admitted, and drafted for."""
        script = Script(list(LETTERS), 1)
        assert self.play(script, prompt=[3] * (DRAFT_CACHE_TOKENS - 40), stop=["C"]).text == "AB"
        assert script.tree_sizes == [8, 8]


@contextlib.contextmanager
def staged(start, pair, verifier_limits=(), **options):
    with ScriptedVerifier(**dict(verifier_limits)) as verifier:
        service = start("drafter", model=pair.target, drafter=pair.drafter, verifier=verifier.address, **options)
        try:
            yield Stage(verifier, service)
        finally:
            service.stop()


@pytest.fixture(scope="module")
def stage(start_shared, tiny_pair, device):
    with staged(start_shared, tiny_pair, device=device, cache_tokens=DRAFT_CACHE_TOKENS, max_queue=MAX_QUEUE) as shared:
        yield shared


def outcome(result):
    return result.text, len(result.tokens), result.stopped


def with_token(token, offset):
    return [*LETTERS[:offset], token, *LETTERS[offset:]]


@pytest.mark.parametrize("offset", range(11))
def test_every_ending_at_every_offset_of_a_run_equals_plain_decoding(stage, offset):
    before = LETTERS[:offset].decode()
    stop = LETTERS[offset : offset + 3].decode()  # three tokens, so it also falls across two runs

    def ending(tokens, **fields):
        return outcome(stage.play_all_ways(tokens, **fields))

    assert ending(LETTERS, max_tokens=offset + 1) == (before + stop[0], offset + 1, False)
    assert ending(with_token(CONFIG_END, offset)) == (before, offset + 1, True)
    assert ending(LETTERS, stop_token_ids=[LETTERS[offset]]) == (before, offset + 1, True)
    assert ending(LETTERS, stop=[stop]) == (before, offset + 3, True)

    # Together: a stop wins over a limit on the same token, and a stop string that was only begun stays in the text.
    assert ending(with_token(TOKENIZER_END, offset), max_tokens=offset + 1) == (before, offset + 1, True)
    assert ending(LETTERS, stop=[stop], max_tokens=offset + 3) == (before, offset + 3, True)
    assert ending(LETTERS, stop=[stop], max_tokens=offset + 2) == (before + stop[:2], offset + 2, False)
    all_three = {"stop": ["never", stop], "max_tokens": offset + 3}
    assert ending(with_token(CONFIG_END, offset + 2), **all_three) == (before + stop[:2], offset + 3, True)


def test_end_tokens_can_be_ignored(stage):
    tokens = [65, CONFIG_END, 66, TOKENIZER_END, 67]
    assert outcome(stage.play_all_ways(tokens, ignore_end_tokens=True, max_tokens=5)) == ("ABC", 5, False)


def test_characters_cut_by_runs_and_by_the_limit_arrive_whole(stage):
    # Protobuf refuses to parse a message whose text is not valid UTF-8, so each chunk is checked as it arrives.
    data = "中文a한국🙂é👩‍🔬".encode()
    for limit in range(1, len(data) + 1):
        assert stage.play_all_ways(data, max_tokens=limit).text == data[:limit].decode(errors="replace")
    assert stage.play_all_ways(data, stop=["국🙂"]).text == "中文a한"


def test_nul_survives_in_prompts_stops_and_text(stage):
    result = stage.play_all_ways(b"A\0B\0CD", prompt="\0X\0", stop=["\0C"])
    assert (result.prompt_ids, result.text) == ([0, ord("X"), 0], "A\0B")


def test_a_special_tokens_spelling_stays_text_unless_asked(stage):
    def prompt_ids(**fields):
        return stage.play(Script([65], 1), prompt="<|im_end|>", max_tokens=1, **fields).prompt_ids

    assert prompt_ids(parse_special=True) == [CONFIG_END]
    assert CONFIG_END not in prompt_ids()


def test_a_budget_is_kept_to_the_last_round_and_reserved_for(stage):
    for budget, nodes in (0, 1), (1, 2), (100, 101):
        script = Script(list(LETTERS), 1)
        stage.play(script, max_tokens=4, budget=budget)
        assert script.tree_sizes == [nodes] * 3
        assert script.prefill.skip_features == (budget == 0)
        assert script.prefill.reserve_tokens == len(PROMPT) + nodes
        wait_until(lambda script=script: script.released)


def test_a_rule_that_the_verifier_does_not_know_is_refused_by_name(stage):
    assert_fails(lambda: stage.play(Script([1], 1), rules={"top_k": 5}), StatusCode.UNIMPLEMENTED, "top_k")


def test_without_max_tokens_a_request_gets_128(stage):
    assert len(stage.play(Script(list(LETTERS), 8)).tokens) == 128


def test_a_request_that_outgrows_the_draft_cache_goes_on_plainly(stage):
    script = Script(list(LETTERS), 1)
    prompt = [1] * (DRAFT_CACHE_TOKENS - TINY_DRAFTER.block - 2)
    assert stage.play(script, prompt=prompt, max_tokens=7).text == "ABCDEFG"
    assert script.tree_sizes == [8, 8, 8, 1, 1, 1]


def test_generation_ends_with_the_context(stage):
    script = Script(list(LETTERS), 1)
    result = stage.play(script, prompt=[1] * (TINY.max_context - 3), max_tokens=2**32 - 1)
    assert outcome(result) == ("ABC", 3, False)
    assert script.prefill.skip_features  # the prompt alone is beyond the draft cache
    assert script.prefill.reserve_tokens <= TINY.max_context


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": ""}, ["empty"]),
        ({"prompt": []}, ["empty"]),
        ({"prompt": [1, TINY.vocabulary]}, [TINY.vocabulary, "index 1"]),
        ({"prompt": [-1]}, ["-1", "vocabulary"]),
        ({"prompt": [1] * TINY.max_context}, [TINY.max_context, "context"]),
        ({"temperature": -1.0}, ["temperature"]),
        ({"temperature": float("inf")}, ["temperature"]),
        ({"temperature": float("nan")}, ["temperature"]),
        ({"budget": 1024}, ["budget", 1023]),
        ({"budget": 512}, ["budget", "verifier", 512]),
        ({"stop": [""]}, ["stop string"]),
        ({"stop": ["x" * 1025]}, ["stop string", 1024]),
        ({"stop": ["x"] * 65}, ["stop", 64]),
        ({"stop_token_ids": [TINY.vocabulary]}, ["stop_token_ids", TINY.vocabulary]),
        ({"stop_token_ids": [1] * 1025}, ["stop_token_ids", 1024]),
    ],
)
def test_a_bad_request_is_refused_by_name(stage, fields, words):
    script = Script(list(LETTERS), 1)
    assert_fails(lambda: stage.play(script, **fields), StatusCode.INVALID_ARGUMENT, *words)
    assert script.prefill is None


@pytest.mark.parametrize(
    ("messages", "word"),
    [
        ([b"\x0a\x02\xc3\x28"], "UTF-8"),
        ([b"\x0a\x01a\x32\x01\xff"], "UTF-8"),
        ([b"\x0a\x7f"], "parsed"),
        ([], "no request"),
    ],
)
def test_what_is_no_request_is_refused(stage, messages, word):
    with connect(stage.service.address) as channel:
        call = channel.stream_stream("/treespec.v1.Drafter/Generate")(iter(messages))
        assert_fails(lambda: next(call), StatusCode.INVALID_ARGUMENT, word)


def test_running_requests_share_one_batch(start, tiny_pair, device):
    crowd, length = 66, 80  # more than one call to the draft model takes; one is admitted each round
    gate = Gate("prefill")
    scripts = [Script(list(LETTERS[i % 8 :]), 1, tamper=None if i else gate) for i in range(crowd)]
    with staged(start, tiny_pair, device=device, overlap="off") as stage:
        calls = [stage.begin(script, max_tokens=length, budget=2) for script in scripts]
        stage.wait_for_arrivals()
        gate.open()
        for script, call in zip(scripts, calls, strict=True):
            assert Result.join(call).tokens == (script.tokens * 5)[:length]
            assert set(script.tree_sizes) == {3}
        assert max(stage.verifier.batch_sizes) == crowd


def test_a_batch_stays_within_the_verifiers_messages(start, tiny_pair):
    longest_path_bytes = TINY_DRAFTER.block * 2 * TINY.hidden * 4
    gate = Gate("prefill")
    with staged(start, tiny_pair, {"max_message_bytes": 3 * longest_path_bytes}) as stage:
        calls = [stage.begin(Script(list(LETTERS), 2, tamper=gate), max_tokens=24) for _ in range(5)]
        stage.wait_for_arrivals()
        gate.open()
        assert [Result.join(call).text for call in calls] == [LETTERS.decode()] * 5
        assert max(stage.verifier.batch_sizes) == 2


def test_a_drafter_that_polls_for_a_gpus_answers_goes_to_sleep_when_idle(start, tiny_pair):
    with staged(start, tiny_pair, {"on_gpu": True}) as stage:
        assert stage.play_all_ways(LETTERS, max_tokens=24).text == LETTERS.decode()
        status = Path(f"/proc/{stage.service.process.pid}/status")
        wait_until(lambda: "S (sleeping)" in status.read_text())
        assert stage.play(Script(list(LETTERS), 3), max_tokens=4).text == "ABCD"


def test_a_client_that_does_not_read_pauses_only_itself(stage):
    length = 2000
    slow_script = Script(list(LETTERS), 1)
    slow_client = DrafterClient(stage.service.address, SMALL_WINDOW)
    slow = slow_client.begin(PROMPT, seed=stage.verifier.add(slow_script), max_tokens=length, budget=0)
    wait_until(lambda: slow_script.said > 0)

    # The two share rounds, so had the slow one not been paused, it would have ended first.
    assert len(stage.play(Script(list(LETTERS), 1), max_tokens=length, budget=0).tokens) == length
    assert slow_script.said < length
    assert Result.join(slow).tokens == (list(LETTERS) * length)[:length]


def test_a_paused_request_can_be_cancelled(stage):
    script = Script(list(LETTERS), 1)
    slow_client = DrafterClient(stage.service.address, SMALL_WINDOW)
    slow = slow_client.begin(PROMPT, seed=stage.verifier.add(script), max_tokens=4000, budget=1)
    wait_until(lambda: script.said > 0)
    said = None
    while said != script.said:
        said = script.said
        stage.play(Script(list(LETTERS), 1), max_tokens=50, budget=0)
    assert not script.released
    slow.cancel()
    wait_until(lambda: script.released)
    stage.assert_all_draft_cache_is_free()


@pytest.mark.parametrize("held_answer", ["prefill", "acceptance"])
def test_cancelling_frees_both_sides_while_the_verifier_works(stage, held_answer):
    gate = Gate(held_answer)
    running, queued = Script(list(LETTERS), 1, tamper=gate), Script(list(LETTERS), 1)
    calls = [stage.begin(running, prompt=[1] * (DRAFT_CACHE_TOKENS - 40))]  # it leaves the next no draft cache
    gate.wait_until_reached()
    calls.append(stage.begin(queued))
    stage.wait_for_arrivals()
    for call in reversed(calls):
        call.cancel()
    stage.wait_for_arrivals()
    gate.open()
    stage.assert_all_draft_cache_is_free()
    assert running.released
    assert queued.prefill is None


def test_the_queue_is_bounded(stage):
    gate = Gate("prefill")
    calls = [stage.begin(Script(list(LETTERS), 1, tamper=gate), prompt=[2] * (DRAFT_CACHE_TOKENS - 40), max_tokens=2)]
    gate.wait_until_reached()
    calls += [stage.begin(Script(list(LETTERS), 1), max_tokens=2) for _ in range(MAX_QUEUE + 1)]
    wait_until(lambda: any(call.done() for call in calls))
    (refused,) = [call for call in calls if call.done()]
    gate.open()
    assert_fails(lambda: next(refused), StatusCode.RESOURCE_EXHAUSTED, "queue", MAX_QUEUE)
    assert [Result.join(call).text for call in calls if call is not refused] == ["AB"] * (MAX_QUEUE + 1)


def test_a_sequence_error_fails_its_request_with_the_verifiers_words(stage):
    def fail_round(response):
        if response.HasField("acceptance"):
            (sequence_id,) = unpack(response.acceptance.sequence_ids, "<u8")
            response.acceptance.errors.add(sequence_id=sequence_id, code=13, message="the logits hold NaN")
            response.acceptance.offsets = pack([0, 0])
            for tensor in "nodes", "tokens", "logprobs", "features":
                response.acceptance.ClearField(tensor)

    call = stage.begin(Script(list(LETTERS), 1, tamper=fail_round))
    assert next(call).text == "A"
    assert_fails(lambda: next(call), StatusCode.INTERNAL, "the logits hold NaN")
    stage.assert_all_draft_cache_is_free()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("prefill", "sequence_id", 0),
        ("prefill", "positions", 4),
        ("prefill", "features", b"x"),
        ("prefill", "token", TINY.vocabulary),
        ("acceptance", "sequence_ids", bytes(8)),
        ("acceptance", "offsets", pack([0, 9])),
        ("acceptance", "tokens", pack([1, -1])),
        ("acceptance", "logprobs", b""),
        ("acceptance", "features", b"x"),
    ],
)
def test_an_unsound_answer_drops_the_stream_and_the_request_goes_on_with_the_next(stage, kind, name, value):
    def spoil_once(response):
        if response.HasField(kind):
            setattr(getattr(response, kind), name, value)
            script.tamper = None

    script = Script(list(LETTERS), 2, tamper=spoil_once)
    result = stage.play(script, max_tokens=6)
    assert (result.text, result.messages[-1].finish.failovers) == ("ABCDEF", 1)
    stage.assert_all_draft_cache_is_free()


def test_a_request_that_breaks_every_stream_is_given_up(stage):
    def spoil(response):
        if response.HasField("prefill"):
            response.prefill.positions = 0

    script = Script(list(LETTERS), 2, tamper=spoil)
    assert_fails(lambda: stage.play(script), StatusCode.UNAVAILABLE, stage.verifier.address, "16 verifiers")
    stage.assert_all_draft_cache_is_free()


def test_a_verifier_that_does_not_reproduce_the_output_fails_the_request(stage):
    def change_after_a_break(response):
        if response.HasField("acceptance"):
            response.acceptance.logprobs = b""
            script.tokens = list(reversed(LETTERS))

    script = Script(list(LETTERS), 2, tamper=change_after_a_break)
    assert_fails(lambda: stage.play(script), StatusCode.INTERNAL, "does not reproduce")


def test_features_of_nan_cost_only_the_drafts(stage):
    def poison(response):
        if response.HasField("prefill"):
            response.prefill.features = b"\xff" * len(response.prefill.features)

    script = Script(list(LETTERS), 8, tamper=poison)
    assert stage.play(script, max_tokens=4).text == "ABCD"
    assert script.tree_sizes == [1, 1, 1]
    stage.assert_all_draft_cache_is_free()
