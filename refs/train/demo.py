"""Makes the demo pair from the Python source installed here: a tokenizer, a Kimi-format target and its drafter."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from refs.train.checkpoint import Json, write_json
from refs.train.command import amount, run
from refs.train.corpus import held_out_prompts, installed_sources
from refs.train.dflash import Drafter, DrafterSizes
from refs.train.distillation import Recipe, accepted_chain_length, distil
from refs.train.layers import training_device
from refs.train.pretraining import evaluate, new_target, pretrain
from refs.train.target import Target, continue_prompts
from refs.train.target_format import KimiSizes, write_kimi
from refs.train.tokenizer import encode_documents, load_tokenizer, random_windows, write_tokenizer

PROMPTS = 10
SHARD_BYTES = 9_000_000
TOKENIZER_ONE_IN = 8  # the share of the files that the tokenizer learns from
TARGET_SHARE = 0.48  # of the time that is left once the text is ready
DRAFTER_SHARE = 0.96  # of the time that is left after that; measuring takes the rest


@dataclass(frozen=True)
class Plan:
    target: KimiSizes
    drafter: DrafterSizes
    recipe: Recipe
    source_characters: int
    batch: int
    context: int
    sample_length: int


DEMO = Plan(
    target=KimiSizes(
        vocabulary=4096,
        hidden=192,
        layers=10,
        heads=2,
        query_rank=96,
        dense_width=384,
        experts=12,
        experts_per_token=4,
        expert_width=64,
    ),
    drafter=DrafterSizes(heads=4, mlp_width=992),
    recipe=Recipe(length=288, generation_batch=12288, batch=96, anchors=64),
    source_characters=14_000_000,
    batch=48,
    context=512,
    sample_length=192,
)


def _prepare_text(out: Path, plan: Plan) -> tuple[Tensor, Tensor, list[str]]:
    """Writes the credits, the prompts and the tokenizer. Gives the training ids, the held-out ids and the prompts."""
    sources = installed_sources(plan.source_characters)
    write_json(out / "sources.json", [source.credit() for source in sources])
    prompts = held_out_prompts(sources, PROMPTS)
    write_json(out / "prompts.json", prompts)
    training = [document for source in sources for document in source.training]
    held_out = [document for source in sources for document in source.held_out]
    print(f"text: {len(training)} files from {', '.join(source.name for source in sources)}", flush=True)
    write_tokenizer(out / "target", training[::TOKENIZER_ONE_IN], plan.target.vocabulary)
    tokenizer = load_tokenizer(out / "target")
    return encode_documents(tokenizer, training), encode_documents(tokenizer, held_out), prompts


def _target_config(folder: Path, sizes: KimiSizes) -> Json:
    tokenizer = load_tokenizer(folder)
    ids = {f"{role}_token_id": tokenizer.encode_single_token(f"[{role.upper()}]") for role in ("bos", "eos", "pad")}
    return sizes.config() | ids


def _print_samples(folder: Path, target: Target, prompts: list[str], length: int) -> None:
    tokenizer = load_tokenizer(folder)
    rows = [tokenizer.encode_ordinary(prompt)[:length] for prompt in prompts]
    text = torch.tensor([row + [0] * (length - len(row)) for row in rows], device=target.device)
    lengths = torch.tensor([len(row) for row in rows], device=target.device)
    tokens = continue_prompts(target, text, lengths, torch.zeros(len(rows), device=target.device))
    for row in tokens.tolist():
        print(f"--- greedy sample ---\n{tokenizer.decode(row).encode('ascii', 'replace').decode()}", flush=True)


def make_demo(out: Path, plan: Plan, seconds: float, device: torch.device, dtype: torch.dtype) -> None:
    started = time.monotonic()
    deadline = started + seconds
    torch.manual_seed(0)
    training, held_out, prompts = _prepare_text(out, plan)
    training, held_out = training.to(device), held_out.to(device)
    print(f"text: {len(training)} tokens, ready after {time.monotonic() - started:.1f} s", flush=True)

    folder = out / "target"
    unquantized = new_target(_target_config(folder, plan.target), device, dtype)
    pretrain(unquantized, training, plan.batch, plan.context, (deadline - time.monotonic()) * TARGET_SHARE)
    write_kimi(folder, unquantized.config, unquantized.weights.items(), SHARD_BYTES)
    target = Target.load(folder, device, dtype)
    windows = random_windows(held_out, 4 * plan.batch, plan.context + 1)
    figures: Json = {"before_int4": evaluate(unquantized, windows), "after_int4": evaluate(target, windows)}
    print(f"target saved; held out: {figures}", flush=True)
    _print_samples(folder, target, prompts[:3], plan.sample_length)

    drafter = Drafter.untrained(plan.drafter.config(target.config), target.ends)
    distil(drafter, target, training, plan.recipe, (deadline - time.monotonic()) * DRAFTER_SHARE)
    drafter.save(out / "drafter")
    figures["accepted_chain_length"] = round(accepted_chain_length(drafter, target, held_out, plan.recipe), 3)
    print(f"drafter saved; held-out accepted chain length: {figures['accepted_chain_length']}", flush=True)

    machine = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    facts = {"device": machine, "seconds": round(time.monotonic() - started), "corpus_tokens": len(training)}
    write_json(out / "training.json", facts | {"held_out": figures})
    print(f"done: {facts}, {sum(file.stat().st_size for file in out.glob('*/*'))} bytes of models", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m refs.train.demo", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--seconds", type=amount, default=240, help="wall time for everything (240)")
    options = parser.parse_args()
    device, dtype = training_device()
    if device.type != "cuda":
        raise ValueError("training the demo needs a CUDA GPU, and PyTorch finds none")
    make_demo(options.out, DEMO, options.seconds, device, dtype)


if __name__ == "__main__":
    run(main)
