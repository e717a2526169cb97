"""What the serving benchmarks share: their options, their models, and the services that they start on loopback.

Importing it makes the build's gRPC stubs importable.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("TREESPEC_BUILD_DIR") or ROOT / "build").resolve()
TREESPEC = BUILD_DIR / "treespec"
DEMO = ROOT / "refs/demo"
STOP_SECONDS = 20
TOKENIZER_FILES = "tokenizer.json", "tiktoken.model", "tokenizer_config.json"

sys.path.insert(0, str(BUILD_DIR / "python"))
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def parser(description):
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    made.add_argument("--kimi", action="store_true", help="Kimi's widths with random weights, not the demo pair")
    made.add_argument("--configs", type=Path, default=ROOT / "tests/bench/kimi", help="--kimi's target/ and drafter/")
    made.add_argument("--layers", type=int, default=9, help="the depth that --kimi's target is cut to")
    made.add_argument("--tokenizer", type=Path, help="a model's folder, whose tokenizer --kimi's target gets")
    made.add_argument("--device", default="auto", help="auto, cpu or cuda")
    made.add_argument("--threads", default="auto", help="of each service")
    made.add_argument("--cache-tokens", default="65536", help="of each service")
    made.add_argument("--verifier-option", action="append", default=[], metavar="=--NAME=VALUE", help="may repeat")
    made.add_argument("--drafter-option", action="append", default=[], metavar="=--NAME=VALUE", help="may repeat")
    made.add_argument("--json", type=Path, help="write the results there too, as they come")
    return made


def say(line=""):
    print(line, flush=True)


def write_cut_configs(configs, layers, folder):
    """Writes target/ and drafter/ for a target of that depth, with the drafter's taps spread evenly over it."""
    target, drafter = (json.loads((configs / name / "config.json").read_text()) for name in ("target", "drafter"))
    target.get("text_config", target)["num_hidden_layers"] = drafter["num_target_layers"] = layers
    taps = len(drafter["dflash_config"]["target_layer_ids"])
    if taps > layers:
        sys.exit(f"--layers is {layers}, but the drafter taps {taps} layers")
    drafter["dflash_config"]["target_layer_ids"] = [tap * layers // taps for tap in range(taps)]
    for name, config in (("target", target), ("drafter", drafter)):
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(json.dumps(config))


class Service:
    """A service that is starting or running. Its errors go to standard error."""

    def __init__(self, role, *words):
        command = [BUILD_DIR / "tests" / f"bench_{role}", "--listen=127.0.0.1:0", "--quiet", *map(str, words)]
        self._role = role
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._addresses = {}

    def announced(self, words):
        """Waits for the line that has these words before an address."""
        while words not in self._addresses:
            line = self._process.stdout.readline()
            if not line:
                sys.exit(f"the {self._role} did not start")
            said, _, address = line.strip().rpartition(" ")
            self._addresses[said] = address
        return self._addresses[words]

    @property
    def address(self):
        return self.announced("listening on")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self._process.terminate()
        try:
            self._process.communicate(timeout=STOP_SECONDS)
        finally:
            self._process.kill()
        if failure is None and self._process.returncode != 0:
            sys.exit(f"the {self._role} exited with code {self._process.returncode}")


class Stage:
    """The models that the options name, a running verifier of the target, and a folder for scratch files."""

    def __init__(self, options, folder, running):
        self.folder = folder
        self._options = options
        self._running = running
        self.models = folder if options.kimi else DEMO
        self.title = "The demo pair"
        if options.kimi:
            write_cut_configs(options.configs, options.layers, folder)
            for name in TOKENIZER_FILES if options.tokenizer else ():
                if (options.tokenizer / name).exists():
                    shutil.copyfile(options.tokenizer / name, folder / "target" / name)
            self.title = f"The widths of {os.path.relpath(options.configs)}, {options.layers} layers, random weights"
        target = json.loads((self.models / "target/config.json").read_text())
        self.vocabulary = target.get("text_config", target)["vocab_size"]
        self._verifier = self._start("verifier", *options.verifier_option)

    def _start(self, role, *words):
        options = self._options
        engine = ["--model", self.models / "target", "--drafter", self.models / "drafter", "--device", options.device]
        engine += ["--threads", options.threads, "--cache-tokens", options.cache_tokens]
        engine += ["--weights", "random" if options.kimi else "stored"]
        return self._running.enter_context(Service(role, *engine, *words))

    def drafter(self, *words):
        """Starts one more drafter on the verifier. It runs until the stage is left."""
        return self._start("drafter", "--verifier", self._verifier.address, *self._options.drafter_option, *words)

    def scripted_drafter(self, recording, right):
        """Starts one whose trees hold the recording's tokens at known ranks, or nowhere unless `right`."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for file in (self.models / "drafter").glob("*.safetensors"):
            (folder / file.name).symlink_to(file)
        config = json.loads((self.models / "drafter/config.json").read_text())
        config["scripted_acceptance"] = {"right": right, "requests": json.loads(recording.read_text())["requests"]}
        (folder / "config.json").write_text(json.dumps(config))
        return self.drafter("--drafter", folder)

    def save(self, results):
        if self._options.json:
            self._options.json.write_text(json.dumps({"models": self.title, **results}, indent=1) + "\n")


@contextlib.contextmanager
def staged(options):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as running:
        yield Stage(options, Path(folder), running)
