"""Hugging Face names, against a mock hub. No test here can reach another host."""

import json
import os
import re
import resource
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import huggingface_hub
import pytest
from mock_hub import MockHub, altered, cut_after, etag_of

from refs import random_models
from refs.checkpoint import write_safetensors

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from command import Command, generate, small_device, succeed, treespec, wait_until

TARGET, DRAFTER = "someone/target", "someone/drafter"
INDEX = "model.safetensors.index.json"
TOKENIZER = ["tiktoken.model", "tokenizer_config.json"]
TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
SMALL = ["chat_template.jinja", TOOL_TEMPLATE, "config.json", "generation_config.json", INDEX, *TOKENIZER]
EMBEDDING, HEAD, LAYERS = "embedding.safetensors", "head.safetensors", "deep/all layers.safetensors"
UNUSED = {"pytorch_model.bin": b"x", "modeling.py": b"x", "README.md": b"x", "onnx/model.onnx": b"x"}
PLAN = ["plan", "--json", "--gpu-memory=96GB"]
SERVE = ["serve", TARGET, "--drafter", DRAFTER, *small_device(), "--listen=127.0.0.1:0"]
PROMPT = [*small_device(), "--prompt=hello", "--max-tokens=8"]


def read_folder(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def target_files(tmp_path_factory):
    """The tiny target in shards by subject. The index also names tensors that no service reads."""
    folder = tmp_path_factory.mktemp("published")
    tensors = random_models.write_target(folder).tensors
    (folder / "model.safetensors").unlink()
    (folder / "deep").mkdir()
    homes = {name: EMBEDDING if "embed_tokens" in name else HEAD if "lm_head" in name else LAYERS for name in tensors}
    for shard in EMBEDDING, HEAD, LAYERS:
        write_safetensors(folder / shard, {name: tensors[name] for name in tensors if homes[name] == shard})
    homes["vision_tower.weight"] = "vision.safetensors"
    homes["language_model.model.layers.90.enorm.weight"] = "extra.safetensors"
    small = {INDEX: json.dumps({"weight_map": homes}), "generation_config.json": "{}", "chat_template.jinja": "{{ 1 }}"}
    small[TOOL_TEMPLATE] = "{{ 3 }}"
    unread = {"vision.safetensors": b"v", "extra.safetensors": b"e", **UNUSED}
    return read_folder(folder) | {name: text.encode() for name, text in small.items()} | unread


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/.cache/huggingface/hub"


@pytest.fixture
def hub(target_files, tiny_pair, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with MockHub() as mock:
        mock.publish(TARGET, target_files)
        mock.publish(DRAFTER, read_folder(tiny_pair.drafter) | UNUSED)
        monkeypatch.setenv("HF_ENDPOINT", mock.endpoint)
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        yield mock


@pytest.fixture
def dead_endpoint():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(scope="module")
def expected(tiny_pair):
    return generate("--model", tiny_pair.target, *PROMPT)["token_ids"]


def cached(cache, file, **keywords):
    """As huggingface_hub finds it, without the network."""
    return Path(huggingface_hub.hf_hub_download(TARGET, file, cache_dir=cache, local_files_only=True, **keywords))


def blob(cache, files, file, suffix=""):
    return cache / "models--someone--target/blobs" / (etag_of(file, files[file]) + suffix)


def tokenize(model=TARGET, **keywords):
    return treespec("tokenize", "--model", model, text=b"hi", **keywords)


def failure(outcome, code):
    """The last line, after any about progress."""
    assert (outcome.code, outcome.output) == (code, b"") and ": error: " in outcome.log[-1], outcome
    return outcome.log[-1]


def starts(hub, file):
    return [each.start for each in hub.requests if (each.method, each.route, each.file) == ("GET", "resolve", file)]


def test_a_pair_generates_by_name_and_huggingface_hub_reads_its_cache(hub, cache, target_files, expected, monkeypatch):
    outcome = succeed("generate", "--json", "--model", TARGET, "--drafter", DRAFTER, *PROMPT)
    assert json.loads(outcome.output)["token_ids"] == expected
    assert any(f"{TARGET}: downloading 3 files" in line for line in outcome.log)
    assert hub.downloads(TARGET) == sorted([*SMALL, EMBEDDING, HEAD, LAYERS])
    assert hub.downloads(DRAFTER) == ["config.json", "model.safetensors"]

    for file in hub.downloads(TARGET):
        assert cached(cache, file).read_bytes() == target_files[file]
    assert os.readlink(cached(cache, LAYERS)) == f"../../../blobs/{blob(cache, target_files, LAYERS).name}"
    absent = huggingface_hub.try_to_load_from_cache(TARGET, "tokenizer.json", cache_dir=cache)
    assert absent is huggingface_hub._CACHED_NO_EXIST
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings and {repo.repo_id: list(repo.refs) for repo in scan.repos} == {
        TARGET: ["main"],
        DRAFTER: ["main"],
    }

    hub.requests.clear()
    assert generate("--model", TARGET, "--drafter", DRAFTER, *PROMPT)["token_ids"] == expected
    assert {(each.method, each.file) for each in hub.requests} == {("HEAD", "config.json")}
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert generate("--model", TARGET, "--drafter", DRAFTER, *PROMPT)["token_ids"] == expected
    assert not hub.requests


def test_what_huggingface_hub_fetched_is_used(hub, cache, expected, monkeypatch):
    for file in [*SMALL, EMBEDDING, HEAD, LAYERS]:
        huggingface_hub.hf_hub_download(TARGET, file, cache_dir=cache, endpoint=hub.endpoint, token=False)
    hub.requests.clear()
    assert tokenize().code == 0 and not hub.downloads(TARGET)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert generate("--model", TARGET, *PROMPT)["token_ids"] == expected


def test_commands_that_need_no_weights_fetch_none(hub, tiny_pair):
    by_path = succeed(*PLAN, "--model", tiny_pair.target, "--drafter", tiny_pair.drafter).output
    assert succeed(*PLAN, "--model", TARGET, "--drafter", DRAFTER).output == by_path
    step = treespec("bench", "step", "--model", TARGET, "--device=cpu", "--layers=99")
    assert f"the model has {random_models.TINY.layers}" in step.error()
    assert hub.downloads(TARGET) == hub.downloads(DRAFTER) == ["config.json"]
    hub.requests.clear()
    assert tokenize().output == tokenize(tiny_pair.target).output != b""
    assert hub.downloads(TARGET) == TOKENIZER


def test_each_service_fetches_only_what_it_reads(hub, start, tmp_path):
    def fetched_by(role, **options):
        hub.requests.clear()
        service = start(role, model=TARGET, env={"HF_HOME": str(tmp_path / f"{role}{len(options)}")}, **options)
        return service.address, set(hub.downloads(TARGET))

    verifier, files = fetched_by("verifier", drafter=DRAFTER, ranks=2)
    assert files == {"config.json", "generation_config.json", *TOKENIZER, INDEX, EMBEDDING, HEAD, LAYERS}
    assert fetched_by("drafter", verifier=verifier, drafter=DRAFTER)[1] == {*SMALL, EMBEDDING, HEAD}
    assert fetched_by("drafter", verifier=verifier)[1] == {*SMALL, EMBEDDING}


def test_only_a_drafter_that_uses_the_mtp_head_fetches_it(hub, start, tmp_path):
    folder = tmp_path / "published"
    tensors = random_models.write_target(folder, random_models.TINY_QWEN3_5).tensors
    (folder / "model.safetensors").unlink()
    parts = "mtp", "embed_tokens", "lm_head", "layers", "norm"
    homes = {name: next(f"{part}.safetensors" for part in parts if part in name) for name in tensors}
    for shard in set(homes.values()):
        write_safetensors(folder / shard, {name: tensors[name] for name in tensors if homes[name] == shard})
    index = json.dumps({"weight_map": homes | {"model.visual.merger.weight": "vision.safetensors"}})
    hub.publish("someone/hybrid", read_folder(folder) | {INDEX: index.encode(), "vision.safetensors": b"v"})

    def fetched_by(role, **options):
        hub.requests.clear()
        service = start(role, model="someone/hybrid", drafter="mtp", env={"HF_HOME": str(tmp_path / role)}, **options)
        return service.address, {
            Path(name).stem for name in hub.downloads("someone/hybrid") if name.endswith("tensors")
        }

    verifier, shards = fetched_by("verifier")
    assert shards == set(parts) - {"mtp"}
    assert fetched_by("drafter", verifier=verifier)[1] == set(parts) - {"layers"}


def test_serve_takes_a_name_from_a_plain_mirror(hub, cache, expected):
    hub.is_mirror = True
    hub.faults[LAYERS] = [cut_after(1000)]
    with Command("serve", "--listen=127.0.0.1:0", "--model", TARGET, *small_device()) as server:
        assert generate("--server", server.address(), *PROMPT[-2:])["token_ids"] == expected
        server.process.terminate()
        assert server.finish().code == 0
    assert starts(hub, LAYERS) == [0, 1000] and not list(cache.glob("*/.no_exist"))


def test_revisions_share_blobs_and_a_renamed_model_is_followed(hub, cache, target_files):
    commit = hub.publish(TARGET, target_files | {"tokenizer_config.json": b"{"}, "refs/pr/1")
    assert tokenize().code == 0
    for revision in "refs/pr/1", commit:
        assert f"{commit}/tokenizer_config.json" in failure(tokenize(f"{TARGET}@{revision}"), 1)
    assert hub.downloads(TARGET) == [*TOKENIZER, "tokenizer_config.json"]
    assert cached(cache, "tokenizer_config.json", revision="refs/pr/1").read_bytes() == b"{"
    hub.renamed["former/name"] = TARGET
    assert tokenize("former/name").output == tokenize().output


def test_an_update_displaces_the_cached_model_only_once_it_is_whole(hub, cache, target_files):
    succeed(*PLAN, "--model", TARGET)
    older = cached(cache, "config.json")
    commit = hub.publish(TARGET, dict(target_files))
    succeed(*PLAN, "--model", TARGET)
    del hub.commits[commit][HEAD]
    assert f"has no {HEAD}" in failure(treespec("generate", "--model", TARGET, *PROMPT), 2)
    assert cached(cache, "config.json") == older
    commit = hub.publish(TARGET, target_files)
    generate("--model", TARGET, *PROMPT)
    assert cached(cache, "config.json").parent.name == commit


def test_a_download_goes_on_after_outages_cuts_and_stalls(hub, cache, target_files, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    hub.outages = [429]
    never = threading.Event()
    hub.faults["tiktoken.model"] = [cut_after(100), cut_after(0, never)]
    assert tokenize().code == 0
    never.set()
    assert starts(hub, "tiktoken.model") == [0, 100, 100]
    assert cached(cache, "tiktoken.model").read_bytes() == target_files["tiktoken.model"]


def test_an_interrupted_download_is_resumed(hub, cache, target_files, expected):
    partial = blob(cache, target_files, LAYERS, ".incomplete")
    go_on = threading.Event()
    hub.faults[LAYERS] = [cut_after(5000, go_on)]
    with Command("generate", "--model", TARGET, *PROMPT) as command:
        wait_until(lambda: partial.exists() and partial.stat().st_size == 5000)
        command.signal_group(signal.SIGINT)
        assert command.finish().code == -signal.SIGINT
    go_on.set()
    assert generate("--model", TARGET, *PROMPT)["token_ids"] == expected
    assert starts(hub, LAYERS) == [0, 5000] and not partial.exists()


def test_shards_come_over_several_connections_at_once(hub, expected):
    go_on = threading.Event()
    hub.faults = {shard: [cut_after(100, go_on)] for shard in (EMBEDDING, HEAD, LAYERS)}
    with Command("generate", "--json", "--model", TARGET, *PROMPT) as command:
        wait_until(lambda: not any(hub.faults.values()))
        go_on.set()
        assert json.loads(command.finish().output)["token_ids"] == expected
    assert starts(hub, LAYERS) == starts(hub, HEAD) == starts(hub, EMBEDDING) == [0]


def test_two_processes_download_a_file_once(hub):
    go_on = threading.Event()
    hub.faults["tiktoken.model"] = [cut_after(100, go_on)]
    with Command("tokenize", "--model", TARGET) as first:
        wait_until(lambda: not hub.faults["tiktoken.model"])
        with Command("tokenize", "--model", TARGET) as second:
            assert any(b"waiting for another process" in line for line in second.process.stderr)
            go_on.set()
            assert first.finish(b"hi").output == second.finish(b"hi").output != b""
    assert hub.downloads(TARGET) == TOKENIZER


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", bytes.upper, "damaged"),
        (EMBEDDING, lambda body: body[::-1], "damaged"),
        (EMBEDDING, lambda body: body + b"x", "more than"),
    ],
)
def test_wrong_bytes_never_enter_the_cache(hub, cache, target_files, file, change, cause):
    hub.faults[file] = [altered(change)] * 2
    line = failure(treespec("generate", "--model", TARGET, *PROMPT), 1)
    assert file in line and cause in line
    assert not blob(cache, target_files, file).exists() and not blob(cache, target_files, file, ".incomplete").exists()


def test_a_spoilt_partial_file_and_a_deleted_blob_are_fetched_again(hub, cache, target_files):
    assert tokenize().code == 0
    blob(cache, target_files, "tiktoken.model").unlink()
    blob(cache, target_files, "tiktoken.model", ".incomplete").write_bytes(b"wrong")
    assert tokenize().code == 0
    assert starts(hub, "tiktoken.model") == [0, 5, 0]


DAMAGES = {
    "truncated": lambda link: os.truncate(link, link.stat().st_size // 2),
    "empty": lambda link: os.truncate(link, 0),
    "zeroed": lambda link: link.write_bytes(bytes(link.stat().st_size)),
    "dangling": lambda link: link.resolve().unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_every_damaged_file_is_fetched_again(hub, cache, target_files, expected, damage):
    generate("--model", TARGET, *PROMPT)
    files = hub.downloads(TARGET)
    for link in [cached(cache, file) for file in files]:
        DAMAGES[damage](link)
    hub.requests.clear()
    outcome = succeed("generate", "--json", "--model", TARGET, *PROMPT)
    assert json.loads(outcome.output)["token_ids"] == expected
    for file in files:
        assert cached(cache, file).read_bytes() == target_files[file]
        assert any(f"/{file}: " in line and line.endswith("fetching it again") for line in outcome.log)
    assert starts(hub, LAYERS) == [len(target_files[LAYERS]) // 2 if damage == "truncated" else 0]
    assert not huggingface_hub.scan_cache_dir(cache).warnings and not list(cache.rglob("*.incomplete"))


def test_without_the_hub_damage_is_named_with_its_remedy_and_left_alone(hub, cache, target_files, dead_endpoint):
    generate("--model", TARGET, *PROMPT)
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    for file in "config.json", "tiktoken.model", INDEX, HEAD:
        link = cached(cache, file)
        for damage in DAMAGES.values():
            damage(link)
            line = treespec("generate", "--model", TARGET, *PROMPT, env=offline).error()
            assert f"{link}: " in line and "HF_HUB_OFFLINE" in line and "run once without" in line
            blob(cache, target_files, file).write_bytes(target_files[file])
    link = cached(cache, "tiktoken.model")
    os.truncate(link, 100)
    line = failure(tokenize(env=os.environ | {"HF_ENDPOINT": dead_endpoint}), 1)
    assert f"{link}: is truncated" in line and "once the hub answers" in line and link.stat().st_size == 100
    ref = cache / "models--someone--target/refs/main"
    ref.write_text("")
    assert f"{ref} names no snapshot" in tokenize(env=offline).error(2)
    assert tokenize().code == 0 and tokenize(env=offline).code == 0


def test_a_damaged_copy_in_a_cache_without_links_is_replaced(hub, cache, target_files, expected):
    generate("--model", TARGET, *PROMPT)
    for link in [cached(cache, file) for file in hub.downloads(TARGET)]:
        link.resolve().replace(link)
    for file in "config.json", HEAD:
        DAMAGES["truncated"](cached(cache, file))
    hub.requests.clear()
    assert generate("--model", TARGET, *PROMPT)["token_ids"] == expected
    assert hub.downloads(TARGET) == ["config.json", HEAD]


def test_an_edit_in_the_cache_is_kept(hub, cache, target_files):
    generate("--model", TARGET, *PROMPT)
    edits = {"generation_config.json": b'{"note": "\\"}"}', "chat_template.jinja": b"{{2}}"}
    for file, text in edits.items():
        cached(cache, file).write_bytes(text)
    log = succeed("generate", "--model", TARGET, *PROMPT).log
    for file, text in edits.items():
        assert cached(cache, file).read_bytes() == text
        assert any(f"{file} is not the published file" in line for line in log)


@pytest.mark.parametrize(
    ("code", "headers", "seconds"),
    [
        (429, {"RateLimit": '"api";r=0;t=55', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'}, 56),
        (429, {"ratelimit": '"a,t=9"; r = 0; t = 40, "pages";r=7;t=200, "api";t=20;r=0'}, 41),
        (429, {"RateLimit": ['"pages";r=7;t=200', '"api";r=0;t=30']}, 31),
        (429, {"RateLimit": "limit=100, remaining=0, reset=50"}, 51),
        (429, {"RateLimit-Reset": "70"}, 71),
        (429, {"RateLimit": '"api";r=0;t=55', "Retry-After": "120"}, 120),
        (503, {"RateLimit": '"api";r=0;t=55', "Retry-After": "30"}, 30),
        (503, {"Date": "Sun, 06 Nov 1994 08:49:37 GMT", "Retry-After": "Sun, 06 Nov 1994 08:51:07 GMT"}, 90),
    ],
)
def test_the_wait_is_what_the_hub_asks_and_a_signal_ends_it(hub, code, headers, seconds):
    hub.outages = [(code, headers)]
    with Command("tokenize", "--model", TARGET) as command:
        assert command.process.stderr.readline().endswith(b"trying again in %d s\n" % seconds)
        command.signal_group(signal.SIGINT)
        assert command.finish().code == -signal.SIGINT and len(hub.requests) == 1


def test_serve_stops_cleanly_while_it_waits(hub):
    hub.outages = [(429, {"Retry-After": "500"})]
    with Command("serve", "--model", TARGET) as command:
        assert b"trying again in 500 s" in command.process.stderr.readline()
        command.process.terminate()
        assert command.finish().code == 0


def test_a_rate_limit_is_waited_out(hub):
    senseless = {"RateLimit": '"api";r=0;t=-9', "Retry-After": "soon"}
    hub.outages = [(429, senseless), (429, {"RateLimit": '"api";r=3;t=99'}), (429, {"RateLimit": '"api";r=0;t=1'})]
    began = time.monotonic()
    outcome = tokenize()
    assert outcome.code == 0 and time.monotonic() - began >= 2.75
    assert [line.split("again in ")[1] for line in outcome.log if "HF_TOKEN" in line] == ["0.25 s", "0.5 s", "2 s"]


def test_a_wait_past_the_bound_is_refused_at_once(hub):
    hub.outages = [(429, {"RateLimit": '"api";r=0;t=3599'})]
    line = tokenize().error()
    assert "limits the rate" in line and "try again in 3600 s" in line and "at most 600 s" in line


def test_a_busy_hub_is_waited_for_only_if_the_cache_is_not_enough(hub, cache, target_files):
    tokens = tokenize().output
    hub.outages = [(429, {"Retry-After": "500"})]
    assert tokenize().output == tokens
    DAMAGES["truncated"](cached(cache, "tiktoken.model"))
    hub.outages = [429, 429]
    assert tokenize().output == tokens
    hub.outages = [429, 429]
    succeed(*PLAN, "--model", TARGET)


def test_a_models_folder_in_the_cache_stands_for_its_snapshot(hub, cache, target_files, expected, start):
    generate("--model", TARGET, *PROMPT)
    tokens = tokenize().output
    hub.requests.clear()
    folder = cache / "models--someone--target"
    assert "is a Hugging Face cache" in treespec(*PLAN, "--model", cache).error()
    other = folder / "snapshots" / ("0" * 40)
    other.mkdir()
    assert generate("--model", folder, *PROMPT)["token_ids"] == expected
    assert start("verifier", model=folder).address
    assert tokenize(f"{folder}/snapshots/").output == tokens
    (folder / "refs/main").unlink()
    assert "with 2 snapshots" in tokenize(folder).error(2)
    other.rmdir()
    assert tokenize(folder).output == tokens and not hub.requests


def test_a_full_disk_is_named(hub, cache):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    line = failure(tokenize(preexec_fn=limit_files), 1)
    assert f"cannot write {cache}" in line and "HF_HUB_CACHE" in line
    hub.headers[LAYERS] = {"X-Linked-Size": 10**15}
    line = failure(treespec("generate", "--model", TARGET, *PROMPT), 1)
    assert "needs 1000000000 MB" in line and "free" in line
    assert starts(hub, "tiktoken.model") == [0, 1000] and EMBEDDING not in hub.downloads(TARGET)


def test_a_gated_model_needs_the_token_and_the_store_never_sees_it(hub, cache, monkeypatch):
    hub.gate = "hf_secret"
    line = tokenize().error()
    assert "gated" in line and f"{hub.endpoint}/{TARGET}" in line and "HF_TOKEN" in line
    cache.parent.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfhf_secret\r\n")
    for token, cause in ("hf_other", "gated"), ("hf_other\r\nHost: x", "one word"):
        monkeypatch.setenv("HF_TOKEN", token)
        outcome = tokenize()
        assert outcome.code != 0 and cause in outcome.log[-1] and "hf_other" not in outcome.log[-1]
    monkeypatch.delenv("HF_TOKEN")
    hub.requests.clear()
    generate("--model", TARGET, *PROMPT)
    sent = {(each.route, each.authorization) for each in hub.requests}
    assert sent == {("resolve", "Bearer hf_secret"), ("small", "Bearer hf_secret"), ("store", None)}


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h/"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
        ({"HF_HOME": "", "HF_HUB_OFFLINE": "0"}, ".cache/huggingface/hub"),
    ],
)
def test_the_environment_places_the_cache(hub, tmp_path, variables, folder):
    assert tokenize(env=os.environ | variables).code == 0
    assert cached(tmp_path / "home" / folder, "tiktoken.model").exists()


def test_without_the_hub_the_cache_serves_or_says_what_it_lacks(hub, cache, dead_endpoint):
    unreachable = os.environ | {"HF_ENDPOINT": dead_endpoint}
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    line = failure(tokenize(env=unreachable), 1)
    assert dead_endpoint in line and "path on disk" in line
    line = tokenize(env=offline).error(2)
    assert "HF_HUB_OFFLINE" in line and str(cache) in line and not hub.requests

    tokens = tokenize().output
    outcome = tokenize(env=unreachable)
    assert outcome.output == tokens and "using the cache" in outcome.log[0]
    hub.outages = [503]
    assert tokenize().output == tokens and not hub.outages
    assert "lacks its config.json" in treespec(*PLAN, "--model", TARGET, env=offline).error(2)
    succeed(*PLAN, "--model", TARGET)
    assert "lacks its weights" in treespec("generate", "--model", TARGET, *PROMPT, env=offline).error(2)


def test_a_proxy_is_used(hub, dead_endpoint):
    assert tokenize(env=os.environ | {"HF_ENDPOINT": dead_endpoint + "/", "http_proxy": hub.endpoint}).code == 0
    assert hub.downloads(TARGET) == TOKENIZER


def test_a_certificate_must_be_trusted(hub, target_files, tmp_path):
    pem = tmp_path / "hub.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    pem.write_bytes(subprocess.run([*make.split(), "-keyout", "-"], capture_output=True, check=True).stdout)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with MockHub(tls) as secure:
        secure.publish(TARGET, target_files)
        plain = {name: value for name, value in os.environ.items() if "_CA_" not in name and "SSL_" not in name}
        plain["HF_ENDPOINT"] = secure.endpoint
        assert "not trusted" in tokenize(env=plain).error()
        for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE":
            assert tokenize(env=plain | {name: str(pem), "HF_HOME": str(tmp_path / name)}).code == 0
        secure.store = hub.store
        line = failure(treespec("generate", "--model", TARGET, *PROMPT, env=plain | {"SSL_CERT_FILE": str(pem)}), 1)
        assert '"http"' in line and not hub.requests


def test_wrong_names_and_models_are_refused_before_any_weights(hub, target_files, cache):
    line = tokenize("models/mistyped").error(2)
    assert "models/mistyped: is not a path on disk" in line and "no such model" in line and not cache.exists()
    assert "no revision v9" in tokenize(f"{TARGET}@v9").error(2)
    assert "has no tokenizer.json" in tokenize(DRAFTER).error(2)
    assert "nowhere: No such" in failure(treespec("generate", "--model", TARGET, "--drafter=nowhere", *PROMPT), 2)
    hub.publish(TARGET, target_files | {"config.json": b'{"architectures": ["T5Model"]}'})
    assert "T5Model" in failure(treespec("generate", "--model", TARGET, *PROMPT), 1)
    hub.publish(TARGET, {"config.json": target_files["config.json"], **UNUSED})
    assert "neither model.safetensors" in failure(treespec("generate", "--model", TARGET, *PROMPT), 1)
    assert set(hub.downloads(TARGET)) == {"config.json"}


def weights_fetched(hub):
    return [file for model in (TARGET, DRAFTER) for file in hub.downloads(model) if file.endswith(".safetensors")]


def test_a_dry_run_checks_both_services_and_fetches_no_weights(hub, expected):
    outcome = succeed(*SERVE, "--ranks=3", "--port=0", "--dry-run")
    log = "\n".join(outcome.log)
    for news in "still to download", "the drafter fits", "a sum over 3 ranks", "the target fits on 3 x":
        assert news in log
    assert outcome.output == b"" and not weights_fetched(hub)
    assert generate("--model", TARGET, "--drafter", DRAFTER, *PROMPT)["token_ids"] == expected


def test_what_would_stop_a_service_is_found_before_any_weights(hub, tiny_pair):
    def refusal(*options):
        outcome = treespec(*SERVE, *options)
        assert not weights_fetched(hub)
        return failure(outcome, 1)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for port in "listen", "http", "metrics", "verifier-metrics":
            assert address in refusal(f"--{port}={address}")
    assert "does not fit" in refusal("--memory=1000")
    assert re.search("CUDA|GPU", refusal("--device=cuda", "--gpu=99"))
    files = read_folder(tiny_pair.drafter)
    config = json.loads(files["config.json"])
    hub.publish(DRAFTER, files | {"config.json": json.dumps(config | {"num_target_layers": 77}).encode()})
    assert "77" in refusal()


def test_the_disk_must_hold_both_models_together(hub, tmp_path):
    most = shutil.disk_usage(tmp_path).free * 2 // 3
    hub.headers = {file: {"X-Linked-Size": most} for file in (LAYERS, "model.safetensors")}
    assert "free" in failure(treespec(*SERVE), 1) and not weights_fetched(hub)


def test_a_gated_drafter_is_refused_with_the_other_ways(hub, tiny_pair):
    hub.gate = "hf_secret"
    line = treespec("generate", "--model", tiny_pair.target, "--drafter", DRAFTER, *PROMPT).error()
    assert "gated" in line and "--drafter lookup" in line


def test_a_path_never_reaches_the_hub(hub, tiny_pair, tmp_path):
    for path in (
        "gpt2",
        "./a/b",
        "../a",
        "/a/b",
        "a/b/c",
        "a/b/",
        "a/config.json",
        "a/b.kdtr",
        "a/b@../c",
        "a/b@",
        "~/a",
    ):
        assert f"{path}: No such file" in tokenize(path, cwd=tmp_path).error(2)
    (tmp_path / "someone").mkdir()
    (tmp_path / TARGET).symlink_to(tiny_pair.target)
    assert tokenize(cwd=tmp_path).code == 0
    assert not hub.requests


@pytest.mark.parametrize("shard", ["../../out.safetensors", "a/./b.safetensors", "modeling.py"])
def test_an_index_cannot_name_a_file_elsewhere_or_code(hub, target_files, shard):
    index = target_files[INDEX].replace(HEAD.encode(), shard.encode())
    hub.publish(TARGET, target_files | {INDEX: index, shard: b"x"})
    outcome = treespec("generate", "--model", TARGET, *PROMPT)
    assert outcome.code == 2 and ("inside" in outcome.log[-1] or "not a safetensors" in outcome.log[-1])
    assert shard not in {each.file for each in hub.requests}


@pytest.mark.parametrize("header", ["X-Linked-Etag", "X-Repo-Commit"])
def test_a_header_cannot_name_a_path(hub, tmp_path, header):
    hub.headers["config.json"] = {header: "../../escaped"}
    assert "does not answer as a Hugging Face hub" in tokenize().error()
    assert not list(tmp_path.iterdir())
