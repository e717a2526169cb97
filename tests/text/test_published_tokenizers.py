"""Published tokenizer.json files against the tokenizers library. Each skips if it does not download."""

from pathlib import Path

import pytest
from comparison import check_against_library
from huggingface_hub import hf_hub_download


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-0.6B"])
def test_ids_equal_the_librarys(name):
    try:
        path = hf_hub_download(name, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"{name} does not download: {error}")
    check_against_library(Path(path).parent, 10_000)
