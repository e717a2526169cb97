"""Writes a Kimi-format target with random weights, by default at Kimi K2.6's widths with few layers and experts."""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from refs.random_models import KIMI
from refs.train.checkpoint import INT4_GROUP
from refs.train.command import count, run, with_options
from refs.train.target_format import EMBEDDING, ROUTING_BIAS, KimiSizes, tensor_shapes, write_kimi

SHARD_BYTES = 2_000_000_000
_KIMI_SIZES = KimiSizes(**{field.name: getattr(KIMI, field.name) for field in dataclasses.fields(KimiSizes)})
WIDE = dataclasses.replace(_KIMI_SIZES, layers=3, experts=32)


def random_weight(name: str, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Float32, scaled so that activations and logits are near 1 and every weight affects them."""
    noise = torch.randn(shape, generator=generator, device=generator.device)
    if name.endswith(ROUTING_BIAS):
        return 0.05 * noise
    if len(shape) == 1:
        return 1 + 0.1 * noise
    return noise if name == EMBEDDING else noise.div_(math.sqrt(shape[-1]))


def write_random_target(folder: Path, sizes: KimiSizes, seed: int) -> None:
    if sizes.hidden % INT4_GROUP or sizes.expert_width % INT4_GROUP:
        raise ValueError(f"the hidden size and the expert width must be multiples of {INT4_GROUP}")
    if sizes.experts_per_token > sizes.experts:
        raise ValueError(f"a token cannot use {sizes.experts_per_token} of {sizes.experts} experts")
    generator = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(seed)
    config = sizes.config()
    weights = ((name, random_weight(name, shape, generator)) for name, shape in tensor_shapes(config).items())
    write_kimi(folder, config, weights, SHARD_BYTES)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m refs.train.random_target", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder to write; the default sizes take 8 GB")
    parser.add_argument("--seed", type=int, default=0, help="(0)")
    for name, default in dataclasses.asdict(WIDE).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=count, help=f"({default})")
    options = parser.parse_args(arguments)
    write_random_target(options.out, with_options(WIDE, options), options.seed)


if __name__ == "__main__":
    run(main)
