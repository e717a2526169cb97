"""Trains a drafter for any target that treespec serves. A verifier writes the text and gives the features."""

import argparse
import contextlib
import dataclasses
import random
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from refs.train.checkpoint import Json
from refs.train.command import add_size_options, amount, count, run
from refs.train.conversations import Conversation, Writer, find_openings, read_prompts
from refs.train.layers import free_bytes, training_device
from refs.train.optimizer import Optimizer
from refs.train.pool import Pool
from refs.train.services import own_verifier
from refs.train.students import KINDS
from refs.train.target_ends import TargetEnds, files_of, read_ends, read_text_config
from refs.train.verifier_client import PAGE_TOKENS, Access, Verifier, verifier_pb2

STATE_FILE = "training.pt"
HELD_OUT = 64  # conversations, at most
LOGITS_A_STEP = 2**30  # which sets the default batch
REPORT_SECONDS, SAVE_SECONDS = 30, 300


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m refs.train.served", description=__doc__)
    add = parser.add_argument
    add("target", help="the target's folder or Hugging Face name")
    add("out", type=Path, help="the folder to write; a run that was stopped goes on from it")
    add("--kind", choices=list(KINDS), default="eagle3", help="(eagle3)")
    add("--seconds", type=amount, default=280, help="for writing and training (280)")
    add("--prompts", type=Path, help="your own, for half of the conversations: a JSON list, or JSON Lines")
    add("--verifier", metavar="HOST:PORT", help="one that is running; otherwise one is started")
    add("--verifier-token-file", type=Path)
    add("--verifier-tls-ca", type=Path, help="use TLS, and trust this certificate")
    add("--writing-share", type=amount, default=0.35, help="of the time (0.35)")
    add("--pool-gib", type=amount, help="for features (half of the free memory)")
    add("--length", type=count, default=384, help="tokens in a conversation, and the drafter's window (384)")
    add("--generation-batch", type=count, help="conversations written at once (2048 on a GPU, or 16)")
    add("--batch", type=count, help="conversations in a training step (up to 96, by the vocabulary)")
    add("--anchors", type=count, default=96, help="drafts in each of them (96)")
    add("--rate", type=amount, default=3e-3, help="the peak learning rate (0.003)")
    add("--seed", type=int, default=0, help="(0)")
    add("--draft-vocabulary", type=count, help="EAGLE-3's outputs (half of the target's, up to 32,000)")
    add_size_options(parser)
    return parser


@dataclasses.dataclass
class Progress:
    seconds: float = 0
    writing_seconds: float = 0
    conversations: int = 0


class Run:
    """Takes turns at having conversations written and learning from them, until the time is up."""

    def __init__(self, options: argparse.Namespace, config: Json, ends: TargetEnds, writer: Writer) -> None:
        self._started = time.monotonic()
        self._options, self._config, self._writer = options, config, writer
        self._state_file = options.out / STATE_FILE
        self._pool, self._held_out = self._new_pools(ends)
        saved = self._read_state()
        self._progress = Progress(**saved["progress"]) if saved else Progress()
        writer.draws.seed(f"{options.seed} {self._progress.conversations}")
        if saved:
            print(f"going on from {self._progress.seconds:.0f} s", flush=True)
            self._read(self._held_out, [Conversation(*fields) for fields in saved["held_out"]])
            self._read(self._pool, [Conversation(*fields) for fields in saved["pool"]])
            self._started = time.monotonic() - self._progress.seconds
        while self._pool.token_count == 0:
            self._write()
        self._token_mass = (
            saved["token_mass"].to(ends.head.device) if saved else self._pool.token_mass(config["vocab_size"])
        )
        self._student = KINDS[options.kind].untrained(config, ends, self._token_mass)
        self._optimizer = Optimizer(self._student.weights, options.rate)
        if saved:
            self._optimizer.restore(saved["optimizer"])
        logits = options.anchors * self._student.depths * len(self._student.tokens)
        self._batch = options.batch or min(max(LOGITS_A_STEP // logits, 1), 96 if ends.head.is_cuda else 4)

    def _new_pools(self, ends: TargetEnds) -> tuple[Pool, Pool]:
        width, length = self._writer.verifier.welcome.feature_width, self._options.length
        default = free_bytes(ends.head.device) / 2
        tokens = (self._options.pool_gib * 2**30 if self._options.pool_gib else default) / (
            width * ends.head.itemsize + 64
        )
        place = width, length, ends.head.device, ends.head.dtype
        return Pool(max(int(tokens), 4 * length), *place), Pool(HELD_OUT * length, *place)

    def _read_state(self) -> dict[str, Any]:
        if not self._state_file.exists():
            return {}
        saved: dict[str, Any] = torch.load(self._state_file, map_location="cpu")
        if saved["config"] != self._config:
            raise ValueError(f"{self._state_file} is of a run with other sizes; give those, or remove it")
        return saved

    def _wave(self, pool: Pool) -> int:
        room = self._writer.verifier.room_for(self._options.length)
        if room < 1:
            raise ValueError(f"the verifier has no room for a conversation of {self._options.length} tokens")
        return int(min(room, self._options.generation_batch, pool.capacity // self._options.length))

    def _read(self, pool: Pool, conversations: list[Conversation]) -> None:
        wave = self._wave(pool)
        for first in range(0, len(conversations), wave):
            some = conversations[first : first + wave]
            pool.add(some, self._writer.verifier.read([conversation.tokens for conversation in some]))

    def _write(self) -> None:
        started = time.monotonic()
        written = self._writer.write(self._wave(self._pool))
        if self._held_out.token_count == 0:
            held_out = [one for one in written[: min(HELD_OUT, len(written) // 4 + 1)] if one.is_greedy]
            self._read(self._held_out, held_out)
            written = written[len(held_out) :]
        self._read(self._pool, written)
        self._progress.conversations += len(written)
        self._progress.writing_seconds += time.monotonic() - started
        if self._pool.token_count == 0 and self._elapsed() > self._options.seconds:
            raise ValueError("the target wrote nothing to train on in that time")

    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _should_write(self) -> bool:
        """All the writing comes first, so far as the pool holds it. The rest keeps pace with the training."""
        horizon = self._elapsed() if self._pool.is_full else self._options.seconds
        return bool(self._progress.writing_seconds < self._options.writing_share * horizon)

    def _accepted(self) -> float:
        return float(self._student.accepted_chain_length(self._held_out.in_batches(self._batch), self._options.anchors))

    def _report(self, loss: torch.Tensor | None) -> None:
        line = f"{self._elapsed():.0f} of {self._options.seconds:.0f} s: {self._progress.conversations} conversations"
        if loss is not None:
            line += (
                f", step {self._optimizer.steps}, loss {loss.item():.3f}, accepted chain length {self._accepted():.2f}"
            )
        print(line, flush=True)

    def _save(self) -> None:
        self._progress.seconds = self._elapsed()
        state = {
            "config": self._config,
            "progress": dataclasses.asdict(self._progress),
            "optimizer": self._optimizer.state(),
            "token_mass": self._token_mass,
            "pool": [dataclasses.astuple(one) for one in self._pool.conversations],
            "held_out": [dataclasses.astuple(one) for one in self._held_out.conversations],
        }
        self._student.save(self._options.out)
        partial = self._state_file.with_suffix(".partial")
        torch.save(state, partial)
        partial.replace(self._state_file)

    def train(self, signals: list[int]) -> None:
        """A signal, or a failure of the verifier, stops it with its state saved."""
        seconds, share = self._options.seconds, self._options.writing_share
        reported = saved = self._elapsed()
        loss = None
        with contextlib.ExitStack() as unfinished:
            unfinished.callback(self._save)
            while not signals and (self._elapsed() < seconds or self._optimizer.steps == 0):
                if self._should_write() and self._elapsed() < seconds:
                    self._write()
                else:
                    loss = self._student.loss(self._pool.sample(self._batch), self._options.anchors)
                    trained = self._elapsed() - self._progress.writing_seconds
                    self._optimizer.step(
                        loss, trained / (seconds - max(share * seconds, self._progress.writing_seconds) + 1e-9)
                    )
                if self._elapsed() - reported > min(REPORT_SECONDS, seconds / 10):
                    self._report(loss)
                    reported = self._elapsed()
                if self._elapsed() - saved > SAVE_SECONDS:
                    self._save()
                    saved = self._elapsed()
            if signals:
                raise ValueError("stopped; the same command goes on from here")
            unfinished.pop_all()
        self._student.save(self._options.out)
        self._state_file.unlink(missing_ok=True)
        print(f"held-out accepted chain length: {self._accepted():.2f}", flush=True)


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[int]]:
    noted: list[int] = []
    before = {
        number: signal.signal(number, lambda got, _: noted.append(got)) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    if options.out.resolve() == Path(options.target).resolve():
        raise ValueError(f"{options.out}: the drafter would overwrite the target")
    if options.writing_share >= 1:
        raise ValueError("--writing-share must be under 1")
    device, dtype = training_device()
    options.generation_batch = options.generation_batch or (2048 if device.type == "cuda" else 16)
    # It has never seen a longer text, and would draft badly in one if it looked further back.
    options.window = options.length
    prompts = read_prompts(options.prompts) if options.prompts else []
    files = files_of(options.target)
    target = read_text_config(files)
    config = KINDS[options.kind].config(options, target)
    options.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)

    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(_noting_signals())
        wave_tokens = options.generation_batch * (options.length + PAGE_TOKENS)
        address = options.verifier or stack.enter_context(
            own_verifier(options.target, device, options.generation_batch, wave_tokens)
        )
        access = Access(options.verifier_token_file, options.verifier_tls_ca)
        expected = verifier_pb2.ModelIdentity(
            vocab_size=target["vocab_size"], hidden_size=target["hidden_size"], num_layers=target["num_hidden_layers"]
        )
        verifier = Verifier(address, access, expected, KINDS[options.kind].taps(config))
        stack.callback(verifier.close)
        openings = find_openings(options.target, target, address, access, prompts)
        writer = Writer(verifier, openings, target["eos_token_id"], options.length, random.Random())
        Run(options, config, read_ends(files, device, dtype), writer).train(signals)


if __name__ == "__main__":
    run(main)
