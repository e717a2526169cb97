"""Runs treespec's tokenizer on many texts, and compares it with the tokenizers library."""

import json
import struct
import subprocess
from collections import namedtuple

import awkward
from programs import BUILD_DIR, PATIENCE
from tokenizers import Tokenizer

Encoded = namedtuple("Encoded", "plain decoded prompt")


def run(folder, texts):
    packed = b"".join(struct.pack("=I", len(data)) + data for data in map(str.encode, texts))
    command = [BUILD_DIR / "tests/encode_texts", folder]
    return subprocess.run(command, input=packed, capture_output=True, timeout=PATIENCE, check=False)


def encode(folder, texts):
    outcome = run(folder, texts)
    assert outcome.returncode == 0, outcome.stderr
    output, at = memoryview(outcome.stdout), 0

    def take(item_bytes):
        nonlocal at
        start = at + 4
        at = start + struct.unpack_from("=I", output, at)[0] * item_bytes
        return output[start:at]

    return [Encoded(take(4).cast("i").tolist(), bytes(take(1)), take(4).cast("i").tolist()) for _ in texts]


def check_against_library(folder, count, seed=1):
    saved = json.loads((folder / "tokenizer.json").read_text())
    spellings = [token["content"] for token in saved["added_tokens"]]
    texts = awkward.strings(count, [*spellings, "<e\u0301>"], seed)
    library = Tokenizer.from_str(json.dumps(saved))
    leading = library.encode("").ids
    parsed = library.encode_batch_fast(texts, add_special_tokens=False)
    # Without its added tokens, the library too reads their spellings as text.
    unaware = Tokenizer.from_str(json.dumps(saved | {"added_tokens": []}))
    plain = [encoding.ids for encoding in unaware.encode_batch_fast(texts, add_special_tokens=False)]
    decoded = unaware.decode_batch(plain)
    for i, ours in enumerate(encode(folder, texts)):
        ids = parsed[i].ids
        prompt = ids if ids[:1] == leading else leading + ids
        assert (ours.plain, ours.decoded.decode(errors="replace"), ours.prompt) == (plain[i], decoded[i], prompt), (
            ascii(texts[i])
        )
