"""Small tokenizers, trained on the spot, with the steps and added tokens of each family's tokenizer.json."""

import functools
import json

import awkward
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n]*"
DEEPSEEK_WORDS = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""


def splitting(*patterns):
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre_tokenizers.Sequence([*splits, byte_level(use_regex=False)])


def byte_level(use_regex=True):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def train(pre_tokenizer, normalizer=None, first=(), size=1500, every_byte=True, **model):
    """The tokens of `first` get the lowest ids, and are listed in the model's vocabulary too."""
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.pre_tokenizer, tokenizer.normalizer, tokenizer.decoder = pre_tokenizer, normalizer, decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet() if every_byte else []
    texts = [text if every_byte else text.replace("\x04", "") for text in training_texts()]
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(first), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


@functools.cache
def training_texts():
    return awkward.strings(1000, ["<think>", "<|endoftext|>"], seed=0)


def qwen3():
    tokenizer = train(splitting("|".join([WORDS, r"\p{N}", SIGNS, SPACES])), normalizers.NFC())
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "</think>", "<tool_call>")])
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def llama3(size=1500):
    trained = train(splitting("|".join([WORDS, r"\p{N}{1,3}", SIGNS, SPACES])), size=size, ignore_merges=True)
    # As in the real one, the merges do not lead to every token.
    saved = json.loads(trained.to_str())
    del saved["model"]["merges"][100::3]
    tokenizer = Tokenizer.from_str(json.dumps(saved))
    first = "<|begin_of_text|>"
    tokenizer.add_special_tokens([first, "<|end_of_text|>", "<|eot_id|>"])
    template = processors.TemplateProcessing(f"{first} $A", special_tokens=[(first, tokenizer.token_to_id(first))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def smollm2():
    steps = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level()])
    return train(steps, first=["<|endoftext|>", "<|im_start|>", "<|im_end|>"], every_byte=False)


def deepseek_v3():
    words = "|".join([DEEPSEEK_WORDS, r" ?[\p{P}\p{S}]+[\r\n]*", SPACES])
    steps = splitting(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", words)
    tokenizer = train(steps, normalizers.Sequence([]), first=["<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"])
    tokenizer.add_tokens([AddedToken(text, normalized=True) for text in ("<｜User｜>", "<｜Assistant｜>")])
    return tokenizer


def gpt2():
    tokenizer = train(byte_level())
    tokenizer.add_special_tokens([AddedToken("<|endoftext|>", normalized=True)])
    return tokenizer


def oddities():
    """No family's: every flag of an added token, and the steps that the others leave out."""
    steps = [pre_tokenizers.Digits(), pre_tokenizers.Split("...", "isolated", invert=True)]
    tokenizer = train(pre_tokenizers.Sequence([*steps, splitting(r"\p{Han}+|e*")]), normalizers.NFC())
    tokenizer.add_special_tokens([AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True)])
    flags = {"[word]": {"single_word": True}, "<both>": {"lstrip": True, "rstrip": True}, "\t\t": {"normalized": False}}
    flags |= {"<é>": {"normalized": True}, "<l>>": {"normalized": True}, "<r>>": {"normalized": False}, "th": {}}
    tokenizer.add_tokens([AddedToken(text, **chosen) for text, chosen in flags.items()])
    return tokenizer


ALL = [qwen3, llama3, smollm2, deepseek_v3, gpt2, oddities]
