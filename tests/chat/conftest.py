"""One renderer.c for all the tests here, and model folders with the published templates."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from chat_models import write_model
from programs import BUILD_DIR, PATIENCE


@pytest.fixture(scope="session")
def ask():
    """ask(template=..., data=...) or ask(model=..., messages=...) gives the renderer's reply."""
    pipe = subprocess.PIPE
    with subprocess.Popen([BUILD_DIR / "tests/chat_renderer"], stdin=pipe, stdout=pipe, text=True) as process:

        def ask(**request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@pytest.fixture(scope="session")
def templates():
    folder = Path(os.environ.get("TREESPEC_SHARED_DIR") or "absent", "facts/templates")
    if not folder.is_dir():
        pytest.skip("TREESPEC_SHARED_DIR does not hold facts/templates/")
    return folder


@dataclass
class Model:
    folder: Path
    source: str
    marker_ids: dict


@pytest.fixture(scope="session")
def model_with(tmp_path_factory):
    def make(source):
        folder = tmp_path_factory.mktemp("model")
        return Model(folder, source, write_model(folder, source))

    return make


@pytest.fixture(scope="session")
def published(templates, model_with):
    return {path.stem: model_with(path.read_text()) for path in templates.glob("*.jinja")}
