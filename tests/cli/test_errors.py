"""Bad command lines and broken checkpoints: each gives one line that names the cause."""

import json
import re
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from command import engine, small_device, succeed, treespec
from programs import Pair, run

from refs import random_models
from refs.checkpoint import read_safetensors, write_safetensors

SHARD = "target/model-00002-of-000002.safetensors"
INDEX = "target/model.safetensors.index.json"


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "command"),
        ("frobnicate", "frobnicate"),
        ("bench", "kernels, step or serve"),
        ("bench frobnicate", "frobnicate"),
        ("bench kernels --only tree/,nothing", "--only: 'nothing'"),
        ("bench kernels --only tree/,", "--only: ''"),
        ("bench kernels --peers nowhere", "nowhere"),
        ("bench kernels --device tpu", "--device: 'tpu'"),
        ("tokenize", "--model"),
        ("tokenize --model nobody/no-model", "nobody/no-model"),
        ("serve", "--model"),
        ("serve --model . --listen 50051", "--listen"),
        ("serve --model . --ranks 17", "--ranks"),
        ("serve --model . --memory 80G", "--memory: '80G'"),
        ("plan --gpu-memory 96GB", "--model"),
        ("plan --model . --gpu-memory lots", "--gpu-memory: 'lots'"),
        ("plan --model . --device cpu", "--gpu-memory"),
        ("generate --prompt x", "--model or --server"),
        ("generate --model .", "--prompt"),
        ("generate --model . --prompt x --prompt-ids 1", "--prompt-ids"),
        ("generate --model . --prompt x --colour", "--colour"),
        ("generate --model . --prompt x --budget 1024", "--budget: '1024'"),
        ("generate --model . --prompt x --max-tokens 0", "--max-tokens: '0'"),
        ("generate --model . --prompt x --temperature -1", "--temperature: '-1'"),
        ("generate --model . --prompt x --device tpu", "--device: 'tpu'"),
        ("generate --model . --prompt x --drafter nowhere", "nowhere"),
        ("generate --model nobody/no-model --prompt x", "nobody/no-model"),
        ("generate --model . --prompt-file nowhere", "nowhere"),
        ("generate --model . --prompt-file .", "directory"),
        ("generate --model . --prompt-ids=", "--prompt-ids"),
        ("generate --model . --prompt-ids 1,,2", "entry 2"),
        ("generate --model . --prompt-ids 1,-2", "'-2'"),
        ("generate --model . --prompt-ids 4294967297", "'4294967297'"),
        ("generate --model . --prompt-ids [1,2", "--prompt-ids"),
        ("generate --server 127.0.0.1 --prompt x", "--server"),
        ("generate --server 127.0.0.1:70000 --prompt x", "--server"),
        ("generate --server no-port --prompt x --dtype f32", "--dtype"),
    ],
)
def test_a_bad_command_line_is_refused_by_name(line, named):
    assert named in treespec(*line.split()).error(code=2)


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("srve", "did you mean serve?"),
        ("gen", "did you mean generate?"),
        ("hlep", "did you mean help?"),
        ("help tokenise", "did you mean tokenize?"),
        ("bench kernel", "did you mean kernels?"),
        ("frobnicate", "see --help"),
        ("--verison", "did you mean --version?"),
        ("generate --temprature=1", "did you mean --temperature?"),
        ("generate --temp 1", "did you mean --temperature?"),
        ("generate --MAX_TOKENS 1", "did you mean --max-tokens?"),
        ("generate -prompt x", "did you mean --prompt?"),
        ("serve --model-path .", "did you mean --model?"),
        ("serve . --device cdua", "did you mean cuda?"),
        ("serve . --dtype BF16", "did you mean bf16?"),
        ("serve . --drafter lokup", "did you mean lookup?"),
        ("serve . --dtype int8", "auto|f32|bf16"),
        ("serve . --" + "x" * 99, "see --help"),
        ("serve . other", "unexpected argument 'other'; see --help"),
        ("generate --prompt two words --model .", "unexpected argument 'words'; see --help"),
        ("generate --prompt two words --server 127.0.0.1:1", "unexpected argument 'words'; see --help"),
        ("serve . --port 80 --http 127.0.0.1:80", "--port cannot be used with --http"),
        ("serve . --host 127.0.0.1:80", "give the port with --port"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion_if_one_is_near(line, ending):
    assert treespec(*line.split()).error(code=2).endswith(ending)


@pytest.mark.parametrize("words", [[], ["serve"], ["bench"], ["bench", "step"]])
def test_help_is_a_command_too(words):
    assert succeed("help", *words).output == succeed(*words, "--help").output != b""


def test_help_and_version():
    overview = succeed("--help").output.decode()
    assert all(f"\n  {command} " in overview for command in ("generate", "serve", "plan", "tokenize", "bench"))
    assert re.fullmatch(rb"treespec \d+\.\d+\.\d+\n", succeed("--version").output)


@pytest.mark.parametrize(
    "program",
    [
        "treespec generate",
        "treespec serve",
        "treespec plan",
        "treespec tokenize",
        "treespec bench kernels",
        "treespec bench step",
        "treespec bench serve",
        "treespec-verifier",
        "treespec-drafter",
    ],
)
def test_the_manual_has_every_option(program):
    options = re.findall(r"^  (--[a-z-]+)", run(*program.split(), "--help").stdout, re.MULTILINE)
    assert {"--model", "--device"} & set(options)
    manual = "".join(Path(f"docs/{page}.md").read_text() for page in ("cli", "bench", "operations", "http"))
    assert set(options) <= set(re.findall(r"`(--[a-z-]+)", manual))


def test_a_server_that_does_not_answer_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert address in treespec("generate", "--server", address, "--prompt=x").error()


def test_a_port_in_use_is_named(tiny_pair):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert address in treespec("serve", *engine(tiny_pair), "--quiet", "--listen", address).error()


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def write_lfs_pointer(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")


def keep_first_lines(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:300]))


def shrink_last_matrix(path):
    tensors = {name: tensor.copy() for name, tensor in read_safetensors(path).items()}
    name = [name for name in tensors if name.endswith("o_proj.weight")][-1]
    write_safetensors(path, tensors | {name: tensors[name][:-1]})


def swap_with_other_shard(path):
    shutil.copy(path.with_name(path.name.replace("00002-", "00001-")), path)


def make_for_a_wider_target(path):
    random_models.write_drafter(path.parent, replace(random_models.TINY, hidden=96))


def ask_for_another_activation(path):
    config = json.loads(path.read_text())
    config["text_config"]["hidden_act"] = "gelu"
    path.write_text(json.dumps(config))


@pytest.fixture
def pair(tiny_pair, tmp_path):
    return Pair(*(shutil.copytree(folder, tmp_path / folder.name) for folder in (tiny_pair.target, tiny_pair.drafter)))


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("target/config.json", Path.unlink, "No such file"),
        ("target/config.json", cut_in_half, "truncated"),
        ("target/config.json", ask_for_another_activation, "hidden_act"),
        (INDEX, Path.unlink, "missing"),
        (INDEX, cut_in_half, "truncated"),
        (SHARD, Path.unlink, "No such file"),
        (SHARD, cut_in_half, "truncated"),
        (SHARD, write_lfs_pointer, "Git LFS"),
        (SHARD, shrink_last_matrix, "o_proj"),
        (SHARD, swap_with_other_shard, "has no tensor"),
        ("target/tiktoken.model", keep_first_lines, "truncated"),
        ("target/tokenizer_config.json", Path.unlink, "No such file"),
        ("drafter/config.json", Path.unlink, "No such file"),
        ("drafter/config.json", make_for_a_wider_target, r"96.*64|64.*96"),
        ("drafter/model.safetensors", Path.unlink, "missing"),
        ("drafter/model.safetensors", cut_in_half, "truncated"),
    ],
)
def test_a_broken_checkpoint_gives_one_line(pair, tmp_path, file, damage, cause):
    damage(tmp_path / file)
    line = treespec("generate", *engine(pair), "--prompt=x").error()
    assert str((tmp_path / file).parent) in line and Path(file).name in line
    assert re.search(cause, line.replace(str(tmp_path), ""))


@pytest.mark.parametrize("command", [["generate", "--prompt=x"], ["serve", "--listen=127.0.0.1:0"]])
def test_a_bad_tensor_of_the_drafter_is_found_before_the_target_loads(pair, command):
    shrink_last_matrix(pair.drafter / "model.safetensors")
    line = treespec(*command, *engine(pair)).error()
    assert str(pair.drafter / "model.safetensors") in line and "o_proj" in line


@pytest.mark.parametrize(
    ("has_config", "file", "hint"),
    [
        (True, "pytorch_model.bin", "pytorch_model.bin is there, which must be converted"),
        (True, "pytorch_model-00001-of-00002.bin", "must be converted"),
        (True, "model-00001-of-00002.safetensors", "fetch the index"),
        (True, "model (1).safetensors", "only under the name"),
        (True, "model.safetensors.part", "unfinished"),
        (False, "adapter_model.safetensors", "merge it"),
        (False, "small-Q4_K_M.gguf", "llama.cpp"),
        (False, "consolidated.00.pth", "Meta"),
        (False, "checkpoint-500/config.json", "checkpoint-500 inside"),
        (False, "../config.json", "folder above"),
    ],
)
def test_a_wrong_folder_gets_a_hint(tiny_pair, tmp_path, has_config, file, hint):
    folder = tmp_path / "model"
    (folder / file).parent.resolve().mkdir(parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    (folder / file).write_text("x")
    if has_config:
        shutil.copy(tiny_pair.target / "config.json", folder)
    assert hint in treespec("generate", folder, *small_device(), "--prompt=x").error()


@pytest.mark.parametrize(("file", "hint"), [("a.gguf", "llama.cpp"), ("model.safetensors", "folder that holds")])
def test_a_file_in_place_of_its_folder_gets_a_hint(tmp_path, file, hint):
    (tmp_path / file).write_text("x" * 64)
    assert hint in treespec("generate", tmp_path / file, *small_device(), "--prompt=x").error()


def test_swapped_models_and_stray_files_are_refused(tiny_pair):
    swapped = Pair(tiny_pair.drafter, tiny_pair.target)
    assert str(tiny_pair.drafter / "config.json") in treespec("generate", *engine(swapped), "--prompt=x").error()
    stray = tiny_pair.drafter / "model.safetensors"
    assert f"{stray}: is not a KDTR" in treespec("generate", "--model", stray, *small_device(), "--prompt=x").error()
