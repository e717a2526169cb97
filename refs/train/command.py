"""What the training scripts share: options that fill a dataclass, and one-line errors."""

import argparse
import dataclasses
import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Settings = TypeVar("Settings")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def amount(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _layer_list(text: str) -> list[int]:
    return [int(layer) for layer in text.split(",")]


def add_size_options(parser: argparse.ArgumentParser) -> None:
    """Those that both trainers have. docs/training.md gives each one's defaults."""
    add = parser.add_argument_group("the drafter's sizes").add_argument
    add("--layers", type=count, help="DFlash's")
    add("--heads", type=count, help="query heads")
    add("--kv-heads", type=count)
    add("--head-width", type=count)
    add("--mlp-width", type=count)
    add("--block", type=count, help="DFlash's anchor and the tokens drafted after it")
    add("--taps", type=_layer_list, help="target layers to read, such as 0,5,10")
    add("--mask-token", type=int, help="for DFlash, an id that text never holds")


def with_options(defaults: Settings, options: argparse.Namespace) -> Settings:
    """A copy of a dataclass, in which each option that was given replaces the field of its name."""
    original: Any = defaults
    given = {field.name: getattr(options, field.name, None) for field in dataclasses.fields(original)}
    changed: Settings = dataclasses.replace(original, **{name: v for name, v in given.items() if v is not None})
    return changed


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
