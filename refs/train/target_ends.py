"""What a drafter takes from its target's files: the config, the embedding, the head and the norm before that."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from refs.train.checkpoint import INDEX_FILE, SINGLE_FILE, Json, read_json

# Gives one of a model's files, or None if it has no such file.
Files = Callable[[str], Path | None]


@dataclass(frozen=True)
class TargetEnds:
    embedding: Tensor
    head: Tensor
    final_norm: Tensor


def files_of(model: str) -> Files:
    """`model` is a folder or a Hugging Face name, of which only the files that are asked for are downloaded."""
    if Path(model).is_dir():
        return lambda name: Path(model, name) if Path(model, name).exists() else None

    import huggingface_hub  # A folder does not need it.

    def download(name: str) -> Path | None:
        repository, _, revision = model.partition("@")
        try:
            return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision or None))
        except huggingface_hub.errors.EntryNotFoundError:
            return None

    return download


def _required(files: Files, name: str) -> Path:
    if (path := files(name)) is None:
        raise ValueError(f"the target has no {name}")
    return path


def read_text_config(files: Files) -> Json:
    """Its eos_token_id is a list of all that its configs name."""
    top = read_json(_required(files, "config.json"))
    config: Json = top.get("text_config", top)
    generation = files("generation_config.json")
    named = [part.get("eos_token_id") for part in (top, config, read_json(generation) if generation else {})]
    lists = [ids if isinstance(ids, list) else [ids] for ids in named if ids is not None]
    return config | {"eos_token_id": sorted({token for ids in lists for token in ids})}


def read_ends(files: Files, device: torch.device, dtype: torch.dtype) -> TargetEnds:
    single = files(SINGLE_FILE)
    homes = (
        dict.fromkeys(safe_open(single, framework="pt").keys(), SINGLE_FILE)
        if single
        else read_json(_required(files, INDEX_FILE))["weight_map"]
    )
    stored = {name.replace("language_model.", ""): name for name in homes}

    def read(module: str) -> Tensor:
        is_scaled = any(other.startswith(f"{module}.weight_scale") for other in stored)
        if (name := stored.get(f"{module}.weight")) is None or is_scaled:
            raise ValueError(f"the target has no {module}.weight in floating point")
        return safe_open(_required(files, homes[name]), framework="pt").get_tensor(name).to(device, dtype)

    embedding = read("model.embed_tokens")
    has_head = any(name.startswith("lm_head.") for name in stored)
    stores_less_one = read_text_config(files).get("model_type", "").startswith("qwen3_5")
    return TargetEnds(embedding, read("lm_head") if has_head else embedding, read("model.norm") + stores_less_one)
