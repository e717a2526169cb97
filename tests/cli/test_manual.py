"""The manual's reference of the command line names exactly the options that the programs have."""

import re
import subprocess
from pathlib import Path

import pytest
from programs import BUILD_DIR

DOCS = Path(__file__).resolve().parents[2] / "docs"
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
EVERYWHERE = {"--help", "--version"}

# The sections of the manual that describe each command.
SERVICES = ["Engine options", "The services", "Ports"]
SECTIONS = {
    "treespec generate": ["Engine options", "treespec generate"],
    "treespec chat": ["Engine options", "treespec generate", "treespec chat"],
    "treespec serve": ["Engine options", "treespec serve", "Ports"],
    "treespec health": ["treespec health"],
    "treespec plan": ["treespec plan"],
    "treespec tokenize": ["treespec tokenize"],
    "treespec bench kernels": ["treespec bench kernels"],
    "treespec bench step": ["treespec bench step"],
    "treespec bench serve": ["Engine options", "treespec bench serve"],
    "treespec-verifier": SERVICES,
    "treespec-drafter": SERVICES,
}


def options_of(command):
    program, *words = command.split()
    text = subprocess.run([BUILD_DIR / program, *words, "--help"], capture_output=True, text=True, check=True).stdout
    return set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)) - EVERYWHERE


def section(title):
    text = (DOCS / "cli.md").read_text() + (DOCS / "bench.md").read_text()
    return re.search(rf"^## {title}\n(.*?)^#", text, re.MULTILINE | re.DOTALL)[1]


@pytest.mark.parametrize("command", SECTIONS)
def test_every_option_is_described(command):
    options = options_of(command)
    assert options
    assert sorted(options - set(OPTION.findall("".join(map(section, SECTIONS[command]))))) == []


@pytest.mark.parametrize("title", sorted({title for titles in SECTIONS.values() for title in titles}))
def test_every_option_in_a_table_exists(title):
    first_cells = re.findall(r"^\| (.*?) \|", section(title), re.MULTILINE)
    real = set().union(*(options_of(command) for command, titles in SECTIONS.items() if title in titles))
    assert sorted(set(OPTION.findall(" ".join(first_cells))) - real) == []
