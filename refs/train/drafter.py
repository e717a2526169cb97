"""Trains a DFlash drafter for a target folder, on the target's continuations of prompts cut from your text."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from refs.train.command import add_size_options, amount, count, run, with_options
from refs.train.dflash import Drafter, DrafterSizes
from refs.train.distillation import Recipe, accepted_chain_length, distil
from refs.train.layers import training_device
from refs.train.target import Target
from refs.train.target_format import read_config
from refs.train.tokenizer import encode_documents, load_tokenizer

HELD_OUT_ONE_IN = 20


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m refs.train.drafter", description=__doc__)
    parser.add_argument("target", type=Path, help="the target's folder")
    parser.add_argument("out", type=Path, help="the folder to write")
    text = parser.add_mutually_exclusive_group(required=True)
    text.add_argument("--text", type=Path, nargs="+", help="UTF-8 files, or folders of them")
    text.add_argument("--ids", type=Path, help="a .npy array of token ids, for a target without a tokenizer")
    add = parser.add_argument
    add("--seconds", type=amount, default=120, help="for generating and training (120)")
    add("--seed", type=int, default=0, help="(0)")
    add_size_options(parser)
    add("--window", type=count, help="make the layers slide over this many positions (none)")
    add("--full-layers", type=int, help="with --window, how many of the last layers do not slide (0)")
    add("--length", type=count, help=f"tokens in a prompt and its continuation ({Recipe.length})")
    add("--generation-batch", type=count, help=f"sequences generated at once ({Recipe.generation_batch})")
    add("--batch", type=count, help=f"sequences in a training step ({Recipe.batch})")
    add("--anchors", type=count, help=f"blocks drafted in each of them ({Recipe.anchors})")
    add("--rate", type=amount, help=f"the peak learning rate ({Recipe.rate})")
    return parser


def _read_documents(paths: Sequence[Path]) -> list[str]:
    documents = []
    for path in paths:
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            try:
                documents.append(file.read_text(encoding="utf-8"))
            except UnicodeDecodeError as error:
                raise ValueError(f"{file}: not UTF-8 text") from error
    if not any(documents):
        raise ValueError(f"{paths[0]}: no text")
    return documents


def _read_ids(options: argparse.Namespace, vocabulary: int) -> Tensor:
    if options.text:
        ids = encode_documents(load_tokenizer(options.target), _read_documents(options.text))
    else:
        ids = torch.from_numpy(np.load(options.ids).astype(np.int64).ravel())
    name = options.ids or options.text[0]
    if len(ids) < HELD_OUT_ONE_IN:
        raise ValueError(f"{name}: {len(ids)} tokens are too few to train on")
    if ids.min() < 0 or ids.max() >= vocabulary:
        raise ValueError(f"{name}: holds token ids outside the target's {vocabulary}")
    return ids


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    if options.out.resolve() == options.target.resolve():
        raise ValueError(f"{options.out}: the drafter would overwrite the target")
    config = with_options(DrafterSizes(), options).config(read_config(options.target))
    recipe = with_options(Recipe(), options)
    recipe.check(config["block_size"])
    ids = _read_ids(options, config["vocab_size"])
    options.out.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(options.seed)
    device, dtype = training_device()
    training, held_out = ids.to(device).tensor_split([len(ids) - len(ids) // HELD_OUT_ONE_IN])
    target = Target.load(options.target, device, dtype)
    drafter = Drafter.untrained(config, target.ends)
    distil(drafter, target, training, recipe, options.seconds)
    drafter.save(options.out)
    print(f"held-out accepted chain length: {accepted_chain_length(drafter, target, held_out, recipe):.2f}", flush=True)


if __name__ == "__main__":
    run(main)
