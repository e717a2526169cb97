"""Starting, stopping and losing the services, and the models that they accept."""

import json
import shutil
import signal
import socket
from dataclasses import replace

import pytest
from clients import DrafterClient, Result, VerifierClient, assert_fails
from grpc import StatusCode
from programs import run
from waiting import wait_until

from refs.random_models import TINY, DrafterSpec, write_drafter, write_target

PROMPT = [1, 2, 3]
ENDLESS = {"max_tokens": 8000, "ignore_end_tokens": True}


def assert_refuses_to_start(role, *words, **options):
    options = {"listen": "127.0.0.1:0", "device": "cpu", "cache_tokens": 64, **options}
    ended = run(f"treespec-{role}", "--quiet", *(f"--{k.replace('_', '-')}={v}" for k, v in options.items()))
    assert (ended.returncode, ended.stdout) == (1, "")
    (line,) = ended.stderr.splitlines()
    assert line.startswith(f"treespec-{role}: error: ")
    for word in words:
        assert str(word) in line


@pytest.fixture(scope="module")
def verifier(start_shared, tiny_pair):
    return start_shared("verifier", model=tiny_pair.target)


@pytest.fixture
def closed_port():
    """An address that is this test's own, and where nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_bad_options_give_one_line(tiny_pair, verifier):
    model = {"model": tiny_pair.target}
    assert_refuses_to_start("verifier", "no-such-model", model="no-such-model")
    assert_refuses_to_start("verifier", verifier.address, "in use", **model, listen=verifier.address)
    for address in "127.0.0.1", "127.0.0.1:65536", ":0":
        assert_refuses_to_start("verifier", address, "HOST:PORT", **model, listen=address)
    assert_refuses_to_start("drafter", '"nowhere"', "HOST:PORT", **model, verifier=f"{verifier.address},nowhere")


def test_a_truncated_checkpoint_is_named(tiny_pair, verifier, tmp_path):
    shutil.copytree(tiny_pair.target, tmp_path, dirs_exist_ok=True)
    shard = min(tmp_path.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:20000])
    assert_refuses_to_start("verifier", shard.name, model=tmp_path)
    assert_refuses_to_start("drafter", shard.name, model=tmp_path, verifier=verifier.address)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"vocabulary": 512}, ["vocab_size", 512, TINY.vocabulary]),
        ({"hidden": 96}, ["hidden_size", 96, TINY.hidden]),
        ({"layers": 5}, ["layers", 5, f"has {TINY.layers}"]),
    ],
)
def test_a_drafter_for_another_target_is_refused_with_both_values(tiny_pair, verifier, tmp_path, other, words):
    write_drafter(tmp_path, replace(TINY, **other))
    assert_refuses_to_start("drafter", *words, model=tiny_pair.target, drafter=tmp_path, verifier=verifier.address)


def test_padding_in_the_drafters_vocabulary_is_fine(start, tiny_pair, verifier, tmp_path):
    shutil.copytree(tiny_pair.drafter, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": TINY.vocabulary + 64}))
    drafter = DrafterClient(
        start("drafter", model=tiny_pair.target, drafter=tmp_path, verifier=verifier.address).address
    )
    assert drafter.generate(PROMPT, max_tokens=8) == drafter.generate(PROMPT, max_tokens=8, budget=0)


@pytest.mark.parametrize(
    ("other", "words"), [({"hidden": 96}, ["hidden_size 96", TINY.hidden]), ({"seed": 1}, ["fingerprint"])]
)
def test_a_verifier_of_another_model_is_refused(verifier, tmp_path, other, words):
    write_target(tmp_path, replace(TINY, **other))
    assert_refuses_to_start("drafter", verifier.address, *words, model=tmp_path, verifier=verifier.address)


def test_the_wait_for_a_verifier_is_bounded(tiny_pair, closed_port):
    assert_refuses_to_start(
        "drafter", closed_port, "1 s", model=tiny_pair.target, verifier=closed_port, verifier_wait=1
    )


def test_a_drafter_that_is_still_waiting_stops_cleanly(start, tiny_pair, closed_port):
    drafter = start("drafter", model=tiny_pair.target, verifier=closed_port)
    wait_until(lambda: "waiting" in drafter.log)
    drafter.stop()


def test_without_a_drafter_no_device_is_needed_and_decoding_is_plain(start, tiny_pair, verifier):
    service = start(
        "drafter", model=tiny_pair.target, drafter="none", verifier=verifier.address, device="cuda", gpu=999
    )
    assert DrafterClient(service.address).generate(PROMPT, max_tokens=5, budget=31).accept_lengths == [1] * 4


def test_a_model_with_no_tokenizer_works_with_ids(start, tmp_path):
    write_target(tmp_path, replace(TINY, tokenizer=False))
    verifier = start("verifier", model=tmp_path)
    drafter = DrafterClient(start("drafter", model=tmp_path, verifier=verifier.address).address)
    result = drafter.generate(PROMPT, max_tokens=5)
    assert (len(result.tokens), result.text) == (5, "")
    assert_fails(lambda: drafter.generate("text"), StatusCode.INVALID_ARGUMENT, "tokenizer")
    assert_fails(lambda: drafter.generate(PROMPT, stop=["x"]), StatusCode.INVALID_ARGUMENT, "tokenizer")


def test_requests_wait_for_room_and_one_that_can_never_fit_is_refused(start, tiny_pair, tmp_path, device):
    """Two drafters share a cache for two and a half requests. One of them has a context that the requests outgrow."""
    write_drafter(tmp_path, TINY, DrafterSpec(max_context=40))
    verifier = start("verifier", model=tiny_pair.target, cache_tokens=320, device=device)
    services = [
        start("drafter", model=tiny_pair.target, drafter=folder, verifier=verifier.address, device=device)
        for folder in (tiny_pair.drafter, tmp_path)
    ]
    drafters = [DrafterClient(service.address) for service in services]
    assert_fails(lambda: drafters[0].generate(PROMPT, max_tokens=318), StatusCode.RESOURCE_EXHAUSTED, 321, 320)

    # This one fills the cache to its last token, where there is no room for a whole tree.
    longest = drafters[0].generate([1] * 300, max_tokens=20)
    assert longest == drafters[0].generate([1] * 300, max_tokens=20, budget=0)

    prompts = [[first] * 30 for first in range(10)]
    alone = [drafters[0].generate(prompt, max_tokens=40, budget=0) for prompt in prompts]
    calls = [drafters[i % 2].begin(prompt, max_tokens=40, budget=3) for i, prompt in enumerate(prompts)]
    assert [Result.join(call) for call in calls] == alone
    assert not any("error" in service.log for service in services)


def test_a_killed_drafter_leaves_nothing_on_the_verifier(start, tiny_pair, verifier):
    service = start("drafter", model=tiny_pair.target, verifier=verifier.address)
    call = DrafterClient(service.address).begin(PROMPT, **ENDLESS)
    next(call)
    with VerifierClient(verifier.address) as observer:
        assert not observer.hello().is_idle()
        service.kill()
        wait_until(observer.is_idle)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_each_service_cleanly_in_mid_request(start, tiny_pair, signal_number):
    verifier = start("verifier", model=tiny_pair.target)
    service = start("drafter", model=tiny_pair.target, drafter=tiny_pair.drafter, verifier=verifier.address)
    drafter = DrafterClient(service.address)
    calls = [drafter.begin(PROMPT, **ENDLESS) for _ in range(2)]
    for call in calls:
        next(call)
    service.stop(signal_number)
    for call in calls:
        assert_fails(lambda call=call: list(call), StatusCode.UNAVAILABLE)

    with VerifierClient(verifier.address) as client:
        client.hello([0]).send_prefill([1] * 8000)
        client.receive("prefill")
        verifier.stop(signal_number)
        assert_fails(lambda: list(client.call), StatusCode.UNAVAILABLE)
