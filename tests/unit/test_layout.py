"""The tree is as docs/architecture.md says: includes point one way, and what the manual names is there."""

import graphlib
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from programs import BUILD_DIR

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = "kernels", "proto", "common", "verifier_svc", "drafter_svc", "both", "cli"

# The parts of the services that run a model, and know no stream or request.
MODELS = "verifier_svc/engine/", "verifier_svc/ranks/", "drafter_svc/drafters/"

# Lowest first. A file may include its own layer and those before it. A folder that is not listed belongs to the layer
# of the folder around it. A main.c or program.c stands above all of its top-level folder.
LAYERS = [
    "kernels/base",
    "kernels",
    "kernels/math",
    ("kernels/runtime", "kernels/profile"),
    "kernels/cpu",
    "kernels/cuda/core",
    "kernels/cuda",
    "proto",
    "common/base",
    "common/metrics",
    "common/formats",
    "common/text",
    "common/cache",
    "common/batch",
    "common/grammar",
    "common/jinja",
    "common/chat",
    "common/weights",
    "common/decoder",
    "common/hub",
    "common/net",
    "common/rpc",
    "common/rpc/messages",
    "verifier_svc",
    "verifier_svc/engine",
    "verifier_svc/ranks",
    "verifier_svc/server",
    "drafter_svc",
    "drafter_svc/drafters",
    "drafter_svc/budget",
    "drafter_svc/request",
    "drafter_svc/verifiers",
    "drafter_svc/scheduler",
    "drafter_svc/api",
    "both",
    "cli",
    "cli/bench",
]
LAYER_OF_FOLDER = {
    folder: index for index, layer in enumerate(LAYERS) for folder in (layer if isinstance(layer, tuple) else [layer])
}

# Expressions call macros, whose statements hold expressions.
TEMPLATE_EVALUATOR = {"common/jinja/evaluate.c", "common/jinja/execute.c"}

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


def top_folder(path):
    return path.partition("/")[0]


def layer_of(path):
    if re.fullmatch(r"\w+/(main|program)\.c", path):
        return max(index for folder, index in LAYER_OF_FOLDER.items() if top_folder(folder) == top_folder(path))
    folders = [folder.as_posix() for folder in Path(path).parents][:-1]
    listed = [folder for folder in folders[:-1] or folders if folder in LAYER_OF_FOLDER]
    assert listed, f"{folders[0]} has no place in LAYERS"
    return LAYER_OF_FOLDER[listed[0]]


def reached_from(start, graph):
    """All that one or more of the graph's edges lead to."""
    reached, waiting = set(), [start]
    while waiting:
        new = set(graph.get(waiting.pop(), ())) - reached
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
    allowed = {"cli": MODELS, "both": ("drafter_svc/program.h", "verifier_svc/program.h")}
    assert [edge for edge in crossing if not edge[1].startswith(allowed.get(top_folder(edge[0]), ()))] == []


def test_the_kernels_backends_are_private():
    outside = [(path, header) for path, header in EDGES if top_folder(path) != "kernels" and header != THREAD_POOL]
    assert [(path, header) for path, header in outside if header.startswith(KERNEL_INTERNALS)] == []


def test_grpc_and_protobuf_stay_in_the_rpc_layer():
    users = [path for path in SOURCES if any(map(WIRE_HEADER.search, reached_from(path, INCLUDES)))]
    assert {path.rpartition("/")[0] for path in users} == {"common/rpc", "common/rpc/messages"}


def built_objects():
    """The object file of each C file of the services and of common/."""
    database = BUILD_DIR / "compile_commands.json"
    if not database.exists():
        pytest.skip("a packed build has no object files")
    objects = {}
    for entry in json.loads(database.read_text()):
        words = shlex.split(entry["command"])
        output = Path(entry["directory"], words[words.index("-o") + 1]).resolve()
        if output.relative_to(BUILD_DIR).parts[0] in ("common", "drafter_svc", "verifier_svc"):
            objects[Path(entry["file"]).resolve().relative_to(ROOT).as_posix()] = output
    return objects


def calls_between(objects):
    """For each file, the files whose functions or variables it uses, and which ones."""
    files = {str(output): path for path, output in objects.items()}
    command = ["nm", "--extern-only", "--portability", "--print-file-name", *files]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    symbols = re.findall(r"^(.+): (\S+) (\w)\b", listing, re.MULTILINE)
    homes = {name: files[output] for output, name, kind in symbols if kind != "U"}
    calls = {path: {} for path in objects}
    for output, name, kind in symbols:
        if kind == "U" and name in homes:
            calls[files[output]].setdefault(homes[name], []).append(name)
    return calls


def test_no_files_call_each_other_in_a_circle():
    calls = calls_between(built_objects())
    assert reached_from("common/jinja/evaluate.c", calls) >= TEMPLATE_EVALUATOR, "the one known circle was not seen"
    reached = {path: reached_from(path, calls) for path in calls}
    circular = [
        f"{caller} -> {callee}: {' '.join(names)}"
        for caller, callees in sorted(calls.items())
        for callee, names in callees.items()
        if caller in reached[callee] and not {caller, callee} <= TEMPLATE_EVALUATOR
    ]
    assert not circular, "\n".join(circular)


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
