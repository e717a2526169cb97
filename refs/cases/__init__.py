"""The cases that the C tests read, with the references' answers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt

from refs import kdtr
from refs.arrays import Array

Case = dict[str, Array]


def int32(values: npt.ArrayLike) -> Array:
    return np.asarray(values, np.int32)


def write_cases(path: Path, cases: Mapping[str, Case]) -> None:
    """An empty array "NAME/" announces each case, and its fields are "NAME/FIELD"."""
    arrays = {}
    for name, case in cases.items():
        arrays[f"{name}/"] = int32([])
        arrays.update({f"{name}/{field}": array for field, array in case.items()})
    kdtr.write(path, arrays)
