"""Reads and writes Hugging Face folders: JSON files, safetensors shards with their index, and packed INT4 matrices."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

Json = dict[str, Any]
Weights = dict[str, Tensor]

INDEX_FILE = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
INT4_GROUP = 32


def read_json(path: Path) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path}: not a JSON object")
    return content


def write_json(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


def _nibble_shifts(device: torch.device) -> Tensor:
    return torch.arange(0, 32, 4, dtype=torch.int32, device=device)


def pack_int4(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """[out, in] to int32 words [out, in / 8] and BF16 scales [out, in / 32]. A nibble is the signed value plus 8."""
    groups = matrix.float().unflatten(1, (-1, INT4_GROUP))
    scales = (groups.abs().amax(-1) / 7.5).clamp_min(1e-12).bfloat16()
    nibbles = (groups / scales.float()[..., None]).round().clamp(-8, 7).int() + 8
    words = (nibbles.reshape(len(matrix), -1, 8) << _nibble_shifts(matrix.device)).sum(-1)
    return words.int(), scales


def unpack_int4(words: Tensor, scales: Tensor) -> Tensor:
    """The float32 matrix, exactly."""
    values = ((words[..., None] >> _nibble_shifts(words.device)) & 15) - 8
    return (values.reshape(len(words), -1, INT4_GROUP) * scales.float()[..., None]).flatten(1)


def int4_tensors(name: str, matrix: Tensor) -> Iterator[tuple[str, Tensor]]:
    """What compressed-tensors stores in place of the matrix `name`."""
    words, scales = pack_int4(matrix)
    yield f"{name}_packed", words
    yield f"{name}_scale", scales
    yield f"{name}_shape", torch.tensor(matrix.shape, dtype=torch.int32)


def write_tensors(folder: Path, tensors: Iterable[tuple[str, Tensor]], shard_bytes: int | None = None) -> None:
    """Writes one file, or shards and an index. Only a tensor that is larger than `shard_bytes` makes a larger shard."""
    shards: list[Weights] = [{}]
    sizes = [0]
    for name, tensor in tensors:
        if shard_bytes is not None and shards[-1] and sizes[-1] + tensor.nbytes > shard_bytes:
            shards.append({})
            sizes.append(0)
        shards[-1][name] = tensor.detach().contiguous()
        sizes[-1] += tensor.nbytes

    folder.mkdir(parents=True, exist_ok=True)
    files = [f"model-{number + 1:05}-of-{len(shards):06}.safetensors" for number in range(len(shards))]
    if shard_bytes is None:
        files = [SINGLE_FILE]
    else:
        weight_map = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
        write_json(folder / INDEX_FILE, {"metadata": {"total_size": sum(sizes)}, "weight_map": weight_map})
    for file, shard in zip(files, shards, strict=True):
        on_host = {name: tensor.to("cpu", copy=True) for name, tensor in shard.items()}
        save_file(on_host, folder / file, metadata={"format": "pt"})
        (folder / file).chmod(0o644)


class Checkpoint:
    """A folder's tensors, by their names without Kimi's `language_model.` prefix."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._folder = folder
        self._device = device
        self._places: dict[str, tuple[Any, str]] = {}
        index = folder / INDEX_FILE
        for file in set(read_json(index)["weight_map"].values()) if index.exists() else {SINGLE_FILE}:
            try:
                shard = safe_open(folder / file, framework="pt")
            except SafetensorError as error:
                raise ValueError(f"{folder / file}: {error}") from error
            names = shard.keys()
            self._places |= {name.removeprefix("language_model."): (shard, name) for name in names}

    def read(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Unpacks the tensor if it is stored as INT4."""
        if f"{name}_packed" in self._places:
            tensor = unpack_int4(self._stored(f"{name}_packed"), self._stored(f"{name}_scale"))
        else:
            tensor = self._stored(name)
        if tensor.shape != shape:
            raise ValueError(f"{self._folder}: {name} is {tuple(tensor.shape)}, but config.json implies {shape}")
        return tensor.to(dtype)

    def _stored(self, name: str) -> Tensor:
        if name not in self._places:
            raise ValueError(f"{self._folder}: no tensor {name}")
        shard, stored_name = self._places[name]
        return shard.get_tensor(stored_name).to(self._device)
