"""The dashboard and the alert rules are valid PromQL, and ask only for series that the real services have."""

import json
from pathlib import Path

import promql_parser
import yaml

MONITORING = Path(__file__).resolve().parents[2] / "deploy/monitoring"


def expressions():
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [each["expr"].replace("$__rate_interval", "1m") for each in targets + group["rules"]]


def selectors(node):
    if isinstance(node, promql_parser.VectorSelector):
        yield node
    children = [getattr(node, name, None) for name in ("expr", "lhs", "rhs", "vector_selector")]
    for child in [*filter(None, children), *getattr(node, "args", [])]:
        yield from selectors(child)


def test_every_selector_finds_a_series(start, tiny_pair):
    options = {"model": tiny_pair.target, "metrics": "127.0.0.1:0"}
    verifier = start("verifier", **options)
    series = ["up", *verifier.metrics(), *start("drafter", **options, verifier=verifier.address).metrics()]
    for expression in expressions():
        found = list(selectors(promql_parser.parse(expression)))
        assert found, expression
        for selector in found:
            labels = [f'{matcher.name}="{matcher.value}"' for matcher in selector.matchers.matchers]
            named = [each for each in series if each.partition("{")[0] == selector.name]
            assert any(all(label in each for label in labels) for each in named), expression
