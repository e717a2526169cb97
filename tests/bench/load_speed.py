"""Times the indexing of a checkpoint of Kimi's size and, given --model, the loading of that model.

Run it from the repository's root. Memory is sampled from /proc, so a short peak can be missed.
"""

import argparse
import contextlib
import json
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS.parent)]

from kimi_size import SHARDS, TENSORS, write_hollow_kimi  # noqa: E402
from programs import BUILD_DIR  # noqa: E402

SAMPLE_SECONDS = 0.02
START_SECONDS = 1800
MIB = 1 << 20


@dataclass
class Start:
    """A verifier's life until it listened or ended."""

    seconds: float = 0.0
    listening: bool = False
    log: str = ""
    peaks: dict = field(default_factory=dict)  # by process id, bytes by their name in /proc

    def sample(self, leader):
        for pid in family(leader):
            with contextlib.suppress(OSError):
                peak = self.peaks.setdefault(pid, {})
                for name, kib in re.findall(
                    r"^(RssAnon|VmRSS):\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M
                ):
                    peak[name] = max(peak.get(name, 0), 1024 * int(kib))

    def describe_memory(self):
        def largest(name):
            values = [peak[name] for peak in self.peaks.values() if name in peak]
            return f"{max(values) / 1e9:.2f} GB" if values else "not reported"

        return (
            f"peak of the largest of {len(self.peaks)} processes: anonymous {largest('RssAnon')}, "
            f"resident {largest('VmRSS')}, which counts mapped files"
        )


def family(leader):
    """The process and its children."""
    found = [leader]
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(path.read_text().rsplit(")", 1)[1].split()[1]) == leader:
                found.append(int(path.parent.name))
    return found


@contextlib.contextmanager
def verifier(build, *options):
    command = [build / "treespec-verifier", "--listen=127.0.0.1:0", *map(str, options)]
    with tempfile.NamedTemporaryFile("a") as log:
        start, began = Start(), time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, bufsize=0) as process:
            try:
                while not start.listening and time.monotonic() < began + START_SECONDS:
                    start.sample(process.pid)
                    if select.select([process.stdout], [], [], SAMPLE_SECONDS)[0]:
                        line = process.stdout.readline()
                        if not line:
                            break
                        start.listening = line.startswith(b"listening on ")
                start.seconds = time.monotonic() - began
                start.log = Path(log.name).read_text(errors="replace")
                yield start
            finally:
                process.terminate()


def time_indexing(build):
    """A verifier plans, which looks up every tensor that it would load, and then refuses for lack of memory."""
    with tempfile.TemporaryDirectory() as folder:
        write_hollow_kimi(Path(folder))
        with verifier(build, "--model", folder, "--device=cpu", "--memory=1GB") as start:
            if not re.search(r"error: .*weights", start.log):
                sys.exit(f"the verifier did not refuse for lack of memory:\n{start.log}")
    print(f"{TENSORS:,} tensors in {SHARDS} shards: started, indexed, planned and ended in {start.seconds:.2f} s")
    print(f"  {start.describe_memory()}", flush=True)


def gpu_bytes(column):
    """By GPU."""
    query = ["nvidia-smi", f"--query-gpu=memory.{column}", "--format=csv,noheader,nounits"]
    return [int(mib) * MIB for mib in subprocess.check_output(query, text=True).split()]


def compare_with_plan(build, model_options, log, used_before):
    used = sum(gpu_bytes("used")) - used_before
    tokens = re.search(r"cache of (\d+) tokens", log)[1]
    command = [build / "treespec", "plan", *model_options, f"--cache-tokens={tokens}", "--json"]
    ranks = json.loads(subprocess.check_output([*command, f"--gpu-memory={min(gpu_bytes('total'))}"]))["ranks"]
    planned, runtime = (sum(rank[key] for rank in ranks) for key in ("total_bytes", "runtime_bytes"))
    print(
        f"  over all ranks, nvidia-smi shows {used / 1e9:.3f} GB taken; treespec plan gives {planned / 1e9:.3f} GB "
        f"({planned / max(used, 1) - 1:+.2%}), of which {runtime / 1e9:.3f} GB is runtime"
    )


def time_loading(options):
    model_options = [f"--model={options.model}", f"--ranks={options.ranks}"]
    all_options = [*model_options, f"--device={options.device}", f"--cache-tokens={options.cache_tokens}"]
    on_gpu = options.device == "cuda"
    used_before = sum(gpu_bytes("used")) if on_gpu else 0
    for name in "first start, which fills the page cache", "second start":
        with verifier(options.build, *all_options) as start:
            if not start.listening:
                sys.exit(f"the verifier did not start:\n{start.log}")
            print(f"{name}: listening after {start.seconds:.2f} s")
            for line in start.log.splitlines():
                if re.search("loaded |planned|free memory|cache of", line):
                    print(f"  {line}")
            print(f"  {start.describe_memory()}", flush=True)
            if on_gpu:
                compare_with_plan(options.build, model_options, start.log, used_before)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--build", type=Path, default=BUILD_DIR, help="the folder of the programs")
    parser.add_argument("--model", help="a target to load twice")
    parser.add_argument("--ranks", type=int, default=1, help="of the verifier")
    parser.add_argument("--device", default="cuda" if shutil.which("nvidia-smi") else "cpu", choices=["cpu", "cuda"])
    parser.add_argument("--cache-tokens", default="auto", help="of the verifier")
    options = parser.parse_args()
    if options.model:
        time_loading(options)
    time_indexing(options.build)


if __name__ == "__main__":
    main()
