"""Constrained requests that several tests make, and what their results must be."""

import json
import re

import grpc
import jsonschema
import pytest
from clients import Result

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "kind_of_value": {"enum": ["function", "class", None]},
        "lines": {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 999}, "maxItems": 2},
    },
    "required": ["name", "kind_of_value", "lines"],
    "additionalProperties": False,
}
SCHEMA = {"json_schema": json.dumps(PERSON)}
CODE = r"(    (return|self\.[a-z]{1,6} =) [a-z]{1,8}\n){3}"
CHOICES = ["import os", "import sys", 'a "quoted"\\\n\x00é']
PROMPT = "def mean(values, axis=None):\n"
CUTOFFS = {"top_k": 4, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.2, "top_logprobs": 2}

# By name: the fields of a request, and a check of its text that raises or is true.
CASES = {
    "schema": ({"grammar": SCHEMA}, lambda text: jsonschema.validate(json.loads(text), PERSON) is None),
    "seeded schema": (
        {"grammar": SCHEMA, "temperature": 1.0, "seed": 7, "rules": CUTOFFS},
        lambda text: jsonschema.validate(json.loads(text), PERSON) is None,
    ),
    "regex": ({"grammar": {"regex": CODE}, "temperature": 0.7, "seed": 1}, lambda text: re.fullmatch(CODE, text)),
    "choices": ({"grammar": {"choices": {"texts": CHOICES}}}, lambda text: text in CHOICES),
    "one choice": ({"grammar": {"choices": {"texts": CHOICES[-1:]}}}, lambda text: text == CHOICES[-1]),
    "lark": (
        {"grammar": {"lark": 'start: "(" start ")" | /[0-9]/'}, "temperature": 2.0, "seed": 5},
        lambda text: re.fullmatch(r"\(*[0-9]\)*", text) and text.count("(") == text.count(")"),
    ),
}


def require_llguidance(client):
    try:
        client.generate([1], max_tokens=1, grammar={"regex": "a"})
    except grpc.RpcError as error:
        if "which this server lacks" in error.details():
            pytest.skip(error.details())
        raise


def generate_together(client, budget):
    """Each case's result, by name."""
    calls = {name: client.begin(PROMPT, max_tokens=80, budget=budget, **case[0]) for name, case in CASES.items()}
    return {name: Result.join(call) for name, call in calls.items()}


def assert_obeyed(results):
    for name, result in results.items():
        assert result.stopped and CASES[name][1](result.text), (name, result.text)


def assert_scores_are_generations(client, prompt, **fields):
    """A text's generated tokens, sent back as a prompt, get the same log-probabilities and alternatives."""
    rules = {"top_logprobs": 3}
    made = client.generate(prompt, temperature=1.5, seed=2, rules=rules, max_tokens=70, ignore_end_tokens=True)
    (scored,) = client.begin(
        made.prompt_ids + made.tokens, rules=rules, prompt_logprobs=True, prompt_only=True, **fields
    )
    start = len(made.prompt_ids) - 1
    assert scored.prompt_logprobs[start:] == made.logprobs
    assert scored.prompt_top_token_ids[3 * start :] == [top for part in made.messages for top in part.top_token_ids]
    assert scored.prompt_top_logprobs[3 * start :] == [top for part in made.messages for top in part.top_logprobs]
    assert all(logprob < 0 for logprob in scored.prompt_logprobs)
    return scored
