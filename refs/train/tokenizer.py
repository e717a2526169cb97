"""Kimi's tokenizer layout: learns a small byte-level BPE in it, loads any, and turns documents into training text."""

import base64
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tiktoken
import tokenizers
import torch
from torch import Tensor

from refs.train.checkpoint import write_json

RANKS_FILE = "tiktoken.model"
RESERVED_IDS = 256

_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
SPLIT_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}",
        f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    ]
)

# Kimi's named tokens, by their offset after the ordinary ranks. The visible ones stay in decoded text.
_CONTROL_TOKENS = {
    0: "[BOS]",
    1: "[EOS]",
    2: "<|im_end|>",
    3: "<|im_user|>",
    4: "<|im_assistant|>",
    6: "<|start_header_id|>",
    7: "<|end_header_id|>",
    9: "[EOT]",
    10: "<|im_system|>",
    17: "<|im_middle|>",
    18: "<|media_begin|>",
    19: "<|media_content|>",
    20: "<|media_end|>",
    21: "<|media_pad|>",
    254: "[UNK]",
    255: "[PAD]",
}
_VISIBLE_TOKENS = {
    11: "<|tool_calls_section_begin|>",
    12: "<|tool_calls_section_end|>",
    13: "<|tool_call_begin|>",
    14: "<|tool_call_argument_begin|>",
    15: "<|tool_call_end|>",
    22: "<think>",
    23: "</think>",
}
_NAMED_TOKENS = dict(sorted((_CONTROL_TOKENS | _VISIBLE_TOKENS).items()))


def _learn_pieces(documents: Sequence[str], count: int) -> list[bytes]:
    """The single bytes, then the merged pieces in the order learnt."""
    splitters = tokenizers.pre_tokenizers
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = splitters.Sequence(
        [
            splitters.Split(tokenizers.Regex(SPLIT_PATTERN), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    alphabet = sorted(splitters.ByteLevel.alphabet())
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=count, initial_alphabet=alphabet, show_progress=False)
    learner.train_from_iterator(documents, trainer)

    # The library spells a printable byte as itself, and the others, in order, from U+0100 on.
    printable = [ord(letter) for letter in alphabet if ord(letter) < 256]
    byte_of = dict(zip(alphabet, printable + sorted(set(range(256)) - set(printable)), strict=True))
    ranks = learner.get_vocab()
    return [bytes(byte_of[letter] for letter in piece) for piece in sorted(ranks, key=ranks.__getitem__)]


def write_tokenizer(folder: Path, documents: Sequence[str], vocabulary: int) -> None:
    """Learns a tokenizer of `vocabulary` ids, the reserved ones included."""
    pieces = _learn_pieces(documents, vocabulary - RESERVED_IDS)
    if len(pieces) + RESERVED_IDS != vocabulary:
        raise ValueError(f"the text yields {len(pieces) + RESERVED_IDS} token ids, not {vocabulary}")
    added = {
        str(len(pieces) + offset): {"content": name, "special": offset in _CONTROL_TOKENS}
        for offset, name in _NAMED_TOKENS.items()
    }
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("bos", "eos", "pad", "unk")}
    config = {"tokenizer_class": "TikTokenTokenizer", **roles, "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", config)
    lines = (f"{base64.b64encode(piece).decode()} {rank}\n" for rank, piece in enumerate(pieces))
    (folder / RANKS_FILE).write_text("".join(lines))


def load_tokenizer(folder: Path) -> tiktoken.Encoding:
    lines = (line.split() for line in (folder / RANKS_FILE).read_bytes().splitlines() if line)
    ranks = {base64.b64decode(piece): int(rank) for piece, rank in lines}
    reserved = {
        _NAMED_TOKENS.get(offset, f"<|reserved_token_{len(ranks) + offset}|>"): len(ranks) + offset
        for offset in range(RESERVED_IDS)
    }
    return tiktoken.Encoding(folder.name, pat_str=SPLIT_PATTERN, mergeable_ranks=ranks, special_tokens=reserved)


def encode_documents(tokenizer: tiktoken.Encoding, documents: Sequence[str]) -> Tensor:
    """One run of int64 ids, with [EOS] after each document."""
    end = tokenizer.encode_single_token("[EOS]")

    def encode(document: str) -> Tensor:
        return torch.from_numpy(np.array([*tokenizer.encode_ordinary(document), end], dtype=np.int64))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, torch.get_num_threads())) as pool:
        return torch.cat(list(pool.map(encode, documents)))


def random_windows(text: Tensor, count: int, length: int) -> Tensor:
    """[count, length] runs of `text`, which wraps around at its end."""
    starts = torch.randint(len(text), (count, 1), device=text.device)
    return text[(starts + torch.arange(length, device=text.device)) % len(text)]
