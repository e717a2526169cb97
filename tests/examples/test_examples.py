"""The examples, as a user runs them: in a copy of their folder, on stubs made by their README's command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import commands_in
from programs import PATIENCE, run

PROMPT = "def mean(values):"
TOKEN = "a-token-for-the-examples"
SAMPLED = ["--temperature", "0.7", "--seed", "5", "--max-tokens", "48"]


@pytest.fixture(scope="module")
def example(pytestconfig, tmp_path_factory):
    pytest.importorskip("grpc_tools")
    home = tmp_path_factory.mktemp("home")
    for folder in "examples", "proto":
        shutil.copytree(pytestconfig.rootpath / folder, home / folder)
    folder = home / "examples"
    path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    (protoc,) = (command for command in commands_in(folder / "README.md") if "protoc" in command)
    subprocess.run(["bash", "-c", protoc], cwd=folder, env=path, check=True, timeout=PATIENCE)

    def run_example(name, *arguments, stdin="", **env):
        command = [sys.executable, name, *arguments]
        keywords = {"capture_output": True, "text": True, "timeout": PATIENCE, "check": False}
        return subprocess.run(command, cwd=folder, env=path | env, input=stdin, **keywords)

    return run_example


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("secrets") / "token"
    path.write_text(TOKEN + "\n")
    return path


@pytest.fixture(scope="module")
def model(demo_pair, pytestconfig, tmp_path_factory):
    """The demo's target, with a chat template."""
    folder = shutil.copytree(demo_pair.target, tmp_path_factory.mktemp("model") / "target", copy_function=os.symlink)
    (folder / "chat_template.jinja").write_text("{% for message in messages %}# {{ message.content }}\n{% endfor %}")
    return folder


@pytest.fixture(scope="module")
def verifier(start_shared, model):
    return start_shared("verifier", model=model)


@pytest.fixture(scope="module")
def drafter(start_shared, model, verifier, token_file):
    return start_shared("drafter", model=model, verifier=verifier.address, http="127.0.0.1:0", token_file=token_file)


@pytest.fixture(scope="module")
def plain(drafter, token_file):
    def generate(*options):
        server = ["--server", drafter.address, "--token-file", token_file]
        done = run("treespec", "generate", *server, "--prompt", PROMPT, "--budget", 0, "--json", *options)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        assert result["text"]
        return result

    return generate


def test_the_grpc_client_prints_the_text(example, drafter, token_file, plain):
    done = example("grpc_client.py", PROMPT, "--server", drafter.address, "--token-file", token_file, *SAMPLED)
    assert (done.returncode, done.stdout) == (0, plain(*SAMPLED)["text"]), done.stderr


def test_the_grpc_client_names_a_refusal(example, drafter):
    done = example("grpc_client.py", PROMPT, "--server", drafter.address)
    assert done.returncode == 1
    assert done.stderr.startswith("UNAUTHENTICATED: ")


@pytest.mark.parametrize("form", [[], ["--chat"]], ids=["completion", "chat"])
def test_the_openai_client_prints_the_text(example, drafter, plain, form):
    url = f"http://{drafter.http_address}/v1"
    done = example("openai_client.py", PROMPT, "--url", url, *form, *SAMPLED, API_TOKEN=TOKEN)
    assert (done.returncode, done.stdout, done.stderr) == (0, plain(*form, *SAMPLED)["text"], "\n")


@pytest.mark.parametrize("temperature", ["0", "0.5"])
def test_the_drafter_gets_the_tokens_of_plain_decoding_in_fewer_rounds(example, verifier, model, plain, temperature):
    options = ["--temperature", temperature, "--seed", "5", "--max-tokens", "96"]
    ids = run("treespec", "tokenize", "--model", model, input=PROMPT).stdout
    done = example("ngram_drafter.py", "--verifier", verifier.address, *options, stdin=ids)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["token_ids"] == plain("--ignore-end-tokens", *options)["token_ids"]
    assert result["accepted_drafts"] == 95 - result["rounds"] > 0


@pytest.mark.parametrize(("ids", "cause"), [("import os", "JSON list of token ids"), ("[1, 999999]", "999999")])
def test_the_drafter_names_what_is_wrong_with_a_prompt(example, verifier, ids, cause):
    done = example("ngram_drafter.py", "--verifier", verifier.address, stdin=ids)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
