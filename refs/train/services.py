"""Starts the built programs that the trainer uses, as its children."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from refs.train.layers import free_bytes

BUILD_DIR = Path(os.environ.get("TREESPEC_BUILD_DIR") or Path(__file__).parents[2] / "build")
ANY_PORT = "127.0.0.1:0"


def _program(name: str) -> str:
    if not (BUILD_DIR / name).exists():
        raise ValueError(f"{BUILD_DIR / name} is missing; run ./check, or set TREESPEC_BUILD_DIR")
    return str(BUILD_DIR / name)


@contextlib.contextmanager
def running(name: str, words: Sequence[str], announced: str) -> Iterator[str]:
    """Gives the address that follows `announced` in the service's output. Ctrl-C is left to this process."""
    command = [_program(name), *words, "--listen", ANY_PORT, "--drain-seconds=0", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as service:
        try:
            line = next((line for line in service.stdout or () if line.startswith(announced)), None)
            if line is None:
                raise ValueError(f"{name} did not start")
            yield line.removeprefix(announced).strip()
        finally:
            service.terminate()


def own_verifier(
    model: str, device: torch.device, sequences: int, tokens: int
) -> contextlib.AbstractContextManager[str]:
    """Its cache holds those tokens, or a third of what could fit, which leaves the rest of the device for training."""
    words = ["--model", model, f"--device={device.type}", f"--max-sequences={sequences}"]
    command = [_program("treespec"), "plan", *words, f"--gpu-memory={free_bytes(device)}", "--json"]
    plan = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    if not plan:
        raise ValueError(f"{model} cannot be served")
    cache = max(min(tokens, json.loads(plan)["kv_tokens"] // 3), 1)
    return running("treespec-verifier", [*words, f"--cache-tokens={cache}"], "listening on ")
