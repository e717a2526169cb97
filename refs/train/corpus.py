"""The demo's text: openly licensed Python source that is installed on this machine, and prompts held out from it."""

import hashlib
import importlib.metadata
import importlib.util
import itertools
import os
import platform
import re
import sysconfig
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Distribution: (import name, licence). One that is not installed is left out.
PACKAGES = {
    "numpy": ("numpy", "BSD-3-Clause"),
    "scipy": ("scipy", "BSD-3-Clause"),
    "scikit-learn": ("sklearn", "BSD-3-Clause"),
    "sympy": ("sympy", "BSD-3-Clause"),
    "networkx": ("networkx", "BSD-3-Clause"),
    "pandas": ("pandas", "BSD-3-Clause"),
    "torch": ("torch", "BSD-3-Clause"),
    "rich": ("rich", "MIT"),
    "werkzeug": ("werkzeug", "BSD-3-Clause"),
    "statsmodels": ("statsmodels", "BSD-3-Clause"),
    "xarray": ("xarray", "Apache-2.0"),
    "jax": ("jax", "Apache-2.0"),
    "click": ("click", "BSD-3-Clause"),
    "jinja2": ("jinja2", "BSD-3-Clause"),
}
HELD_OUT_ONE_IN = 40
PROMPT_LINES = 4

# Tests, other projects' code, and tables.
_SKIPPED_FOLDER = re.compile(
    r"_*(tests?|testing|idle_test|benchmarks|.*-packages|vendor(ed)?|externals?|third_party|lib|packaging|pycache"
    r"|encodings|pydoc_data|datasets|antlr|config-.*)_*"
)
_SKIPPED_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py|sitecustomize\.py|_sysconfigdata.*|.*_pb2.*")
_GENERATED = re.compile(r"@generated|auto-?generated|automatically generated|generated (by|from)|do not edit", re.I)
_LEADING_COMMENTS = re.compile(r"(?:#.*\n|\n)*")
_DEFINITION = re.compile(r" *(def|class) \w")


@dataclass(frozen=True)
class Source:
    name: str
    version: str
    licence: str
    training: list[str]
    held_out: list[str]

    def credit(self) -> dict[str, object]:
        sizes = {"files": len(self.training), "characters": sum(map(len, self.training))}
        return {"name": self.name, "version": self.version, "licence": self.licence, **sizes}


def _python_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if not _SKIPPED_FOLDER.fullmatch(name)]
        yield from (Path(folder, name) for name in files if name.endswith(".py") and not _SKIPPED_FILE.fullmatch(name))


def _document(path: Path) -> str | None:
    """A file without its opening comments, unless it is generated, tiny, or so repetitive that it teaches loops."""
    try:
        whole = path.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError):
        return None
    text = _LEADING_COMMENTS.sub("", whole, count=1)
    if len(text) < 500 or _GENERATED.search(whole[:500]) or len(zlib.compress(text.encode(), 1)) < 0.17 * len(text):
        return None
    return text


def read_source(name: str, version: str, licence: str, root: Path, max_characters: int) -> Source:
    """A hash of each file's path decides whether it is held out, and which files come first under the limit."""
    source = Source(name, version, licence, [], [])
    hashes = {
        path: int.from_bytes(hashlib.sha256(f"{name}/{path.relative_to(root).as_posix()}".encode()).digest())
        for path in _python_files(root)
    }
    characters = 0
    for path in sorted(hashes, key=hashes.__getitem__):
        held_out = hashes[path] % HELD_OUT_ONE_IN == 0
        if (held_out or characters < max_characters) and (text := _document(path)):
            (source.held_out if held_out else source.training).append(text)
            characters += 0 if held_out else len(text)
    return source


def installed_sources(max_characters: int) -> list[Source]:
    """The standard library and the installed PACKAGES, with about `max_characters` of each at most."""
    found = [("CPython", platform.python_version(), "PSF-2.0", Path(sysconfig.get_path("stdlib")))]
    for name, (module, licence) in PACKAGES.items():
        if (spec := importlib.util.find_spec(module)) and spec.origin:
            found.append((name, importlib.metadata.version(name), licence, Path(spec.origin).parent))
    with ThreadPoolExecutor(len(found)) as pool:
        reads = [pool.submit(read_source, *place, max_characters) for place in found]
    return [read.result() for read in reads]


def _openings(document: str) -> Iterator[str]:
    """The first lines of each function or class, from the middle of the document on."""
    lines = document.splitlines(keepends=True)
    for first in range(len(lines) // 2, len(lines) - PROMPT_LINES):
        opening = "".join(lines[first : first + PROMPT_LINES])
        # The tokenizer joins a blank line to the line before it, so a prompt must not end next to one.
        ends_cleanly = all(line.strip() for line in lines[first + PROMPT_LINES - 1 : first + PROMPT_LINES + 1])
        if _DEFINITION.match(opening) and ends_cleanly and opening.isascii() and 80 <= len(opening) <= 300:
            yield opening


def held_out_prompts(sources: list[Source], count: int) -> list[str]:
    """From a held-out file of each source in turn, the first opening that occurs nowhere in the training text."""
    training = [document for source in sources for document in source.training]
    prompts: list[str] = []
    for document in itertools.chain.from_iterable(itertools.zip_longest(*(source.held_out for source in sources))):
        unseen = (text for text in _openings(document or "") if not any(text in seen for seen in training + prompts))
        prompts += itertools.islice(unseen, 1)
        if len(prompts) == count:
            return prompts
    raise ValueError(f"the held-out files yield {len(prompts)} prompts, not {count}")
