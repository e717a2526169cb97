"""The tree is as docs/architecture.md says: includes point one way, and what the manual names is there."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = "kernels", "proto", "common", "verifier_svc", "drafter_svc", "cli"

# The parts of the services that run a model, and know no stream or request.
ENGINE = "verifier_svc/engine", "verifier_svc/output.", "verifier_svc/ranks.", "verifier_svc/target"
DRAFTERS = "drafter_svc/dflash", "drafter_svc/draft_", "drafter_svc/lookup."

# Lowest first. A file may include its own layer and those before it. A layer is a folder without its subfolders, or the
# files whose paths start in one of some ways.
LAYERS = [
    "kernels",
    "kernels/cpu",
    "kernels/cuda",
    "proto",
    "common/base",
    "common/metrics",
    "common/formats",
    "common/text",
    "common/jinja",
    "common/chat",
    "common/model",
    "common/hub",
    "common/rpc/net",
    "common/rpc",
    ENGINE,
    "verifier_svc/team",
    "verifier_svc",
    DRAFTERS,
    "drafter_svc/budget",
    "drafter_svc",
    "drafter_svc/http",
    ("drafter_svc/main.c",),
    "cli",
    "cli/bench",
]

KERNEL_INTERNALS = "kernels/runtime/backend.h", "kernels/cpu/", "kernels/cuda/"
THREAD_POOL = "kernels/cpu/threads.h"  # knows no device, and the loader quantises with it
WIRE_HEADER = re.compile(r"\.pb-c\.h$|^protobuf-c/|^grpc/")

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FOLDERS = *PRODUCT, "refs", "tests", "docs", "deploy", "examples", ".ci"
PATH = re.compile(rf"(?<![\w/.<>$-])(?:\./)?((?:{'|'.join(map(re.escape, FOLDERS))})/[\w./*-]*)")


def files_in(folders, *suffixes):
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*")) if path.suffix in suffixes)
    return {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}


SOURCES = files_in(PRODUCT, ".c", ".h", ".cu", ".cuh")
INCLUDES = {path: re.findall(r'^\s*#\s*include ["<](.+?)[">]', text, re.MULTILINE) for path, text in SOURCES.items()}
EDGES = [(path, header) for path, headers in INCLUDES.items() for header in headers if header in SOURCES]


def layer_of(path):
    by_name = [index for index, layer in enumerate(LAYERS) if isinstance(layer, tuple) and path.startswith(layer)]
    folder = path.rpartition("/")[0]
    assert by_name or folder in LAYERS, f"{folder} has no place in LAYERS"
    return by_name[0] if by_name else LAYERS.index(folder)


def top_folder(path):
    return path.partition("/")[0]


def reached_from(path):
    """All that the file includes, directly or not."""
    reached, waiting = set(), [path]
    while waiting:
        new = set(INCLUDES.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new
    return reached


def test_includes_start_at_the_root():
    """Any other spelling would escape the checks below."""
    quoted = [(path, name) for path, text in SOURCES.items() for name in re.findall(r'#\s*include "(.+?)"', text)]
    assert quoted
    assert [(path, name) for path, name in quoted if name not in SOURCES and not WIRE_HEADER.search(name)] == []


def test_includes_point_down():
    assert [(path, header) for path, header in EDGES if layer_of(header) > layer_of(path)] == []


def test_no_header_includes_itself():
    order = graphlib.TopologicalSorter(INCLUDES).static_order()  # which raises at a cycle, and names it
    assert set(order) >= set(SOURCES)


def test_others_take_only_the_models_from_a_service():
    crossing = [edge for edge in EDGES if top_folder(edge[1]).endswith("_svc") and len(set(map(top_folder, edge))) > 1]
    assert [
        edge for edge in crossing if top_folder(edge[0]) != "cli" or not edge[1].startswith(ENGINE + DRAFTERS)
    ] == []


def test_the_kernels_backends_are_private():
    outside = [(path, header) for path, header in EDGES if top_folder(path) != "kernels" and header != THREAD_POOL]
    assert [(path, header) for path, header in outside if header.startswith(KERNEL_INTERNALS)] == []


def test_grpc_and_protobuf_stay_in_the_rpc_layer():
    users = [path for path in SOURCES if any(map(WIRE_HEADER.search, reached_from(path)))]
    assert {path.rpartition("/")[0] for path in users} == {"common/rpc"}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors_of(target))


@pytest.mark.parametrize("name", PAGES)
def test_a_page_links_to_what_exists(name):
    page = ROOT / name
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("name", PAGES)
def test_a_page_names_paths_that_exist(name):
    text = re.sub(r"\]\([^)]*\)", "]", (ROOT / name).read_text())
    paths = {path.rstrip("./") for path in PATH.findall(text)}
    assert sorted(path for path in paths if not any(ROOT.glob(path))) == []


def test_the_pages_name_sources_and_symbols_that_exist():
    code = SOURCES | files_in(["tests"], ".c", ".h")
    text = "\n".join((ROOT / name).read_text() for name in PAGES)
    files = set(re.findall(r"`([\w/]+\.(?:c|cu|cuh))`", text))
    assert sorted(name for name in files if not any(f"/{path}".endswith(f"/{name}") for path in code)) == []
    symbol = re.compile(r"\b(?:ts|TS)_\w+")
    assert sorted(set(symbol.findall(text)) - set(symbol.findall("\n".join(code.values())))) == []
