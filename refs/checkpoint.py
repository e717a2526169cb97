"""A model's config and tensors, and their two forms on disk: a Hugging Face folder and a KDTR model bundle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from refs import kdtr
from refs.arrays import BF16, FP8, Array, dequantize_fp8, dequantize_int4, to_float32

Config = dict[str, Any]

_SAFETENSORS_DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": BF16,
    "F8_E4M3": FP8,
    "I32": np.dtype("<i4"),
    "I64": np.dtype("<i8"),
    "U8": np.dtype("u1"),
    "BOOL": np.dtype("?"),
}
_SAFETENSORS_NAMES = {dtype: name for name, dtype in _SAFETENSORS_DTYPES.items()}


def read_safetensors(path: Path) -> dict[str, Array]:
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        tensors[name] = (
            data[start + first : start + end].view(_SAFETENSORS_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        )
    return tensors


def write_safetensors(path: Path, tensors: Mapping[str, Array]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in tensors.items():
        extent = [offset, offset + tensor.nbytes]
        header[name] = {"dtype": _SAFETENSORS_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": extent}
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            file.write(tensor.tobytes())


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


@dataclass
class Checkpoint:
    config: Config
    tensors: dict[str, Array]  # as stored: see refs.arrays for BF16, FP8 and INT4

    @staticmethod
    def read(path: Path) -> "Checkpoint":
        """`path` is a folder or a bundle."""
        if path.is_file():
            arrays = kdtr.read(path)
            return Checkpoint(json.loads(arrays.pop("config.json").tobytes()), arrays)
        tensors = {}
        for shard in sorted(path.glob("*.safetensors")):
            tensors.update(read_safetensors(shard))
        return Checkpoint(json.loads((path / "config.json").read_text()), tensors)

    def weight(self, module: str) -> Array:
        """A module's weight in float32. The config may have only one group of INT4 modules."""
        quantization = (self.config.get("text_config", {}) | self.config).get("quantization_config", {})
        if (words := self.tensors.get(f"{module}.weight_packed")) is not None:
            columns = int(self.tensors[f"{module}.weight_shape"][1])
            (group,) = quantization["config_groups"].values()
            size = group["weights"]["group_size"] or columns
            return dequantize_int4(words, self.tensors[f"{module}.weight_scale"], size, columns)
        if (scales := self.tensors.get(f"{module}.weight_scale_inv")) is not None:
            values = self.tensors[f"{module}.weight"]
            return dequantize_fp8(values, np.atleast_2d(scales), quantization["weight_block_size"] or values.shape)
        return to_float32(self.tensors[f"{module}.weight"])

    def write_folder(self, folder: Path, shards: int = 1) -> None:
        """Several shards get an index, and take the tensors in order, about as many each."""
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / "config.json", self.config)
        if shards == 1:
            write_safetensors(folder / "model.safetensors", self.tensors)
            return
        files = [f"model-{shard + 1:05}-of-{shards:06}.safetensors" for shard in range(shards)]
        homes = {name: files[index * shards // len(self.tensors)] for index, name in enumerate(self.tensors)}
        for file in files:
            write_safetensors(folder / file, {name: self.tensors[name] for name in homes if homes[name] == file})
        total_size = sum(tensor.nbytes for tensor in self.tensors.values())
        write_json(
            folder / "model.safetensors.index.json", {"metadata": {"total_size": total_size}, "weight_map": homes}
        )

    def write_bundle(self, path: Path, extras: Mapping[str, Array]) -> None:
        """`extras` are the prompt, golden tokens and golden logits of docs/kdtr.md."""
        config = np.frombuffer(json.dumps(self.config).encode(), np.uint8)
        kdtr.write(path, {"config.json": config, **self.tensors, **extras})
