"""Options that come from TREESPEC_ variables."""

import json
import os
import re
import socket

import pytest
from command import Command, engine, generate, serving, succeed, treespec
from programs import Service, run


def variables(**options):
    return os.environ | {f"TREESPEC_{name.upper()}": str(value) for name, value in options.items()}


def small(pair, **options):
    return variables(model=pair.target, drafter=pair.drafter, device="cpu", threads=1, cache_tokens=4096, **options)


def result(*arguments, env):
    outcome = treespec("generate", *arguments, env=env)
    assert outcome.code == 0, outcome
    return json.loads(outcome.output)


def test_variables_do_what_options_do(tiny_pair):
    options = ["--prompt=x", "--max-tokens=9", "--temperature=1", "--seed=5", "--logit-bias=7=8", "--logit-bias=9=8"]
    expected = generate(*engine(tiny_pair), *options)["token_ids"]
    assert {7, 9} <= set(expected)
    settings = {"prompt": "x", "max_tokens": 9, "temperature": 1, "seed": 5, "logit_bias": "7=8", "logit_bias_2": "9=8"}
    assert result(env=small(tiny_pair, json="True", chat="off", system="", **settings))["token_ids"] == expected


def test_the_command_line_wins_and_hides_rivals(tiny_pair):
    env = small(tiny_pair, json=1, max_tokens="many", prompt_file="absent", logit_bias="7=100")
    options = ["--prompt=x", "--max-tokens=3", "--logit-bias=9=50"]
    assert result(*options, env=env)["token_ids"] == [9, 9, 9]
    with serving(*engine(tiny_pair)) as server:
        assert result(*server, *options, env=env | {"TREESPEC_MODEL": "absent"})["token_ids"] == [9, 9, 9]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ranks": 99}, "TREESPEC_RANKS, for --ranks: '99' is not a whole number from 1 to 16"),
        ({"quiet": "maybe"}, "TREESPEC_QUIET, for --quiet: 'maybe' is not one of"),
        ({"model": "m", "server": "127.0.0.1:1"}, "--model cannot be used with --server; both come from the env"),
    ],
)
def test_a_bad_variable_is_named(settings, cause):
    assert cause in treespec("generate", "--prompt=x", env=variables(**settings)).error(2)


def test_serve_does_not_hand_its_variables_to_both_services(tiny_pair):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        metrics = f"127.0.0.1:{probe.getsockname()[1]}"
    with Command("serve", env=small(tiny_pair, listen="127.0.0.1:0", metrics=metrics)) as server:
        address = server.address()
        assert server.process.stdout.readline().decode() == f"metrics on {metrics}\n"
        assert generate("--server", address, "--prompt=x", "--max-tokens=2")["token_ids"]


def test_the_services_read_variables_even_for_a_required_option(tiny_pair):
    verifier = Service("verifier", env=small(tiny_pair))
    try:
        drafter = Service("drafter", env=small(tiny_pair, verifier=verifier.address, budget=3))
        try:
            answer = generate("--server", drafter.address, "--prompt=x", "--max-tokens=20", "--ignore-end-tokens")
            assert 0 < answer["draft_nodes"] <= 3 * len(answer["accept_lengths"])
        finally:
            drafter.stop()
    finally:
        verifier.stop()


@pytest.mark.parametrize("command", ["generate", "serve", "health", "plan", "tokenize", "bench step", "bench serve"])
def test_every_option_in_help_has_its_variable(command):
    """An option that takes any text cannot be told wrong, so the others stand for the table."""
    text = succeed(*command.split(), "--help").output.decode()
    assert "TREESPEC_" in text
    checked = re.findall(r"^  --([a-z0-9-]+) (?: |N |N\|auto|SECONDS|SIZE|auto\|)", text, re.MULTILINE)
    assert len(checked) > 2
    for name in set(checked) - {"help", "version"}:
        variable = "TREESPEC_" + name.upper().replace("-", "_")
        ended = run("treespec", *command.split(), env=os.environ | {"TREESPEC_MODEL": "m", variable: "?"})
        assert (ended.returncode, f"{variable}, for --{name}: '?'" in ended.stderr) == (2, True), ended
