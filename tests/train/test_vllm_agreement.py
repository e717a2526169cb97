"""The reference for EAGLE-3 with MLA, which test_beams.c holds the engine to, against vLLM on a GPU."""

import importlib.util
import sys
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("torch")

import numpy as np
import torch

from refs import beam
from refs.random_drafters import Eagle3Spec, random_eagle3
from refs.random_models import REAL_HEADS, write_target
from refs.target import Target

sys.path.append(str(Path(__file__).parent.parent / "bench"))
from engines import Vllm

TARGET = replace(REAL_HEADS, hidden=256, heads=16, layers=4, dense_layers=4, int4=False, nested=False, tokenizer=False)
SPEC = Eagle3Spec("mla", taps=(0, 1, 2), switches=("fc_norm", "norm_output"), own_table=True)
PROMPT = list(range(100, 400))
DEPTHS = 3


@pytest.mark.skipif(
    not importlib.util.find_spec("vllm") or not torch.cuda.is_available(), reason="needs vLLM and a GPU"
)
def test_the_logits_at_each_depth(tmp_path, monkeypatch):
    target = Target(write_target(tmp_path / "target", TARGET))
    eagle = random_eagle3(TARGET, SPEC)
    eagle.config["eagle_aux_hidden_state_layer_ids"] = [tap + 1 for tap in SPEC.taps]
    eagle.write_folder(tmp_path / "eagle3")
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    vllm = Vllm.library()
    from vllm.model_executor.models.deepseek_eagle3 import Eagle3DeepseekV2ForCausalLM as Theirs

    seen, compute_logits = [], Theirs.compute_logits
    monkeypatch.setattr(
        Theirs, "compute_logits", lambda *given: seen.append(compute_logits(*given)) or seen[-1].clone()
    )
    engine = vllm.LLM(
        str(tmp_path / "target"),
        speculative_config={"method": "eagle3", "model": str(tmp_path / "eagle3"), "num_speculative_tokens": DEPTHS},
        skip_tokenizer_init=True,
        max_model_len=512,
        max_num_seqs=2,
        gpu_memory_utilization=0.01,
        kv_cache_memory_bytes=64 << 20,
        enforce_eager=True,
    )
    seen.clear()
    sampling = vllm.SamplingParams(temperature=0, max_tokens=2, detokenize=False)
    (answer,) = engine.generate([{"prompt_token_ids": PROMPT}], sampling, use_tqdm=False)

    text = [*PROMPT, answer.outputs[0].token_ids[0]]
    logits_after = beam.Eagle3(eagle, target).after(target.forward(PROMPT).features(SPEC.taps), text)
    path = ()
    for theirs in (logits[0].float().cpu().numpy() for logits in seen[:DEPTHS]):
        ours = logits_after(path)
        error = np.linalg.norm(theirs - ours) / np.linalg.norm(ours)
        print(f"relative error at depth {len(path) + 1}: {error:.4f}")
        assert error < 0.08  # vLLM computes in BF16; a wrong switch gives an error near 1
        path = (*path, int(theirs.argmax()))
    assert len(path) == DEPTHS
