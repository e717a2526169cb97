"""Writes a Llama checkpoint in BF16 as a GGUF file with the same weights, for llama.cpp to load."""

import json
import sys

import gguf
import numpy as np

from refs.arrays import BF16, to_float32
from refs.checkpoint import read_safetensors


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, folder, config):
    """The benchmark sends ids, so how llama.cpp would split text does not matter."""
    saved = json.loads((folder / "tokenizer.json").read_text())
    added = {token["id"]: token["content"] for token in saved["added_tokens"]}
    spellings = {id_: token for token, id_ in saved["model"]["vocab"].items()} | added
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([spellings.get(id_, f"<unused {id_}>") for id_ in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if id_ in added else gguf.TokenType.NORMAL for id_ in ids])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in saved["model"]["merges"]])
    writer.add_eos_token_id(config["eos_token_id"])


def interleaved(weight, heads):
    """Hugging Face rotates a head's halves against each other, and llama.cpp its neighbouring pairs."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def add_weights(writer, folder, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for path in sorted(folder.glob("*.safetensors")):
        for name, weight in read_safetensors(path).items():
            if weight.dtype != BF16:
                sys.exit(f"{name} is not in BF16")
            theirs, layer = names.get_name(name, try_suffixes=[".weight"]), name.split(".")[-2]
            if weight.ndim == 1:
                writer.add_tensor(theirs, to_float32(weight))
            else:
                ordered = interleaved(weight, heads[layer]) if layer in heads else weight
                writer.add_tensor(theirs, ordered.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)


def write(folder, path):
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling") or "rope_theta" not in config:
        sys.exit("only a Llama with a plain rope_theta is converted; give --gguf for any other model")
    writer = gguf.GGUFWriter(path, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, folder, config)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
