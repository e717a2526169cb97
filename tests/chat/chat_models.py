"""Small model folders for chat, and the pieces of conversations."""

import json
import re

from refs import random_models

ORDINARY_TOKENS = 1000
TOKENS = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}


def write_model(folder, source):
    """A tokenizer with an added token for each marker in the template, and the template. Gives the markers' ids."""
    folder.mkdir(exist_ok=True)
    random_models.write_tokenizer(folder, ORDINARY_TOKENS + random_models.SPECIAL_TOKENS)
    found = re.findall(r"<[|｜][\w▁]+[|｜]>|</?(?:think|tool_call|tool_response)>", source)
    markers = dict.fromkeys([*TOKENS.values(), "<|user|>", "<think>", "</think>", *found])
    ids = {marker: ORDINARY_TOKENS + i for i, marker in enumerate(markers)}
    added = {str(number): {"content": marker, "special": "|" in marker} for marker, number in ids.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added, **TOKENS}))
    (folder / "chat_template.jinja").write_text(source)
    return ids


def user(content):
    return {"role": "user", "content": content}


def call(name, arguments, number=0):
    return {"id": f"functions.{name}:{number}", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, **more, "parameters": parameters or {}}}
