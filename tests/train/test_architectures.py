"""The verifier's logits against transformers', for a small random checkpoint of each architecture that it saved."""

import copy

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import transformers
from service.clients import VerifierClient
from test_transformers_agreement import SLACK, errors

from refs import quantise
from refs.checkpoint import Checkpoint

TOKENS = 96
FLOAT32_ERROR = 1e-4

# Head sizes are those of the published models, so that BF16 on a GPU takes the tuned kernels.
SIZES = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3}
SIZES |= {"max_position_embeddings": 512, "bos_token_id": None, "eos_token_id": None}
QWEN3 = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
EXPERTS = {"moe_intermediate_size": 64, "num_experts_per_tok": 2}
QWEN3_MOE = QWEN3 | EXPERTS | {"num_experts": 8}
MLA = EXPERTS | {"num_attention_heads": 4, "num_key_value_heads": 4, "n_routed_experts": 8, "first_k_dense_replace": 1}
SCALING = {"factor": 8.0, "original_max_position_embeddings": 64}
LLAMA3 = SCALING | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = SCALING | {"rope_type": "yarn"}
MINISTRAL3 = YARN | {"rope_theta": 1e4, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5}
ALTERNATING = ["sliding_attention", "full_attention", "sliding_attention"]
PIXTRAL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
QWEN3_5 = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 256, "num_hidden_layers": 5}
QWEN3_5 |= {"linear_num_key_heads": 3, "linear_num_value_heads": 6, "linear_key_head_dim": 128}
QWEN3_5_MOE = QWEN3_5 | EXPERTS | {"num_experts": 8, "shared_expert_intermediate_size": 96}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1, "out_hidden_size": 128}
MODELS = {
    "llama3": ("llama", {"num_attention_heads": 2, "num_key_value_heads": 1, "rope_scaling": LLAMA3}),
    "smollm2": ("llama", {"hidden_size": 192, "num_attention_heads": 3, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", QWEN3 | {"tie_word_embeddings": True, "rope_scaling": YARN}),
    "qwen2": ("qwen2", {"hidden_size": 448, "num_attention_heads": 7, "num_key_value_heads": 1}),
    "qwen2_sliding": ("qwen2", QWEN3 | {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}),
    "mistral": ("mistral", QWEN3 | {"sliding_window": 40}),
    "ministral": ("ministral", QWEN3 | {"sliding_window": 7, "layer_types": ALTERNATING}),
    "mistral_small_nested": ("mistral", QWEN3 | {"sliding_window": None}),
    "ministral3_nested": ("ministral3", QWEN3 | {"rope_parameters": MINISTRAL3}),
    "qwen3_moe": ("qwen3_moe", QWEN3_MOE | {"norm_topk_prob": True, "mlp_only_layers": [1]}),
    "qwen3_moe_stacked": ("qwen3_moe", QWEN3_MOE | {"decoder_sparse_step": 2}),
    "qwen3_5": ("qwen3_5_text", QWEN3_5 | {"tie_word_embeddings": True}),
    "qwen3_5_nested": (
        "qwen3_5_text",
        QWEN3_5 | {"rope_parameters": YARN | {"partial_rotary_factor": 0.25, "rope_theta": 1e4}},
    ),
    "qwen3_5_moe_nested": ("qwen3_5_moe_text", QWEN3_5_MOE),
    "qwen3_5_moe_stacked": ("qwen3_5_moe_text", QWEN3_5_MOE),
    "moonlight": ("deepseek_v3", MLA | {"q_lora_rank": None, "n_shared_experts": 2, "n_group": 1, "topk_group": 1}),
    "deepseek_v3": (
        "deepseek_v3",
        MLA
        | {"q_lora_rank": 64, "n_group": 4, "topk_group": 2}
        | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    ),
}


def class_for(config):
    is_nested = config.model_type in ("mistral3", "qwen3_5", "qwen3_5_moe")
    return transformers.AutoModelForImageTextToText if is_nested else transformers.AutoModelForCausalLM


def random_model(name):
    """transformers' own initial weights make attention and routing almost uniform, which would hide mistakes."""
    model_type, keys = MODELS[name]
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(SIZES | keys))
    if name.endswith("nested") and name.startswith("qwen"):
        sections = {"text_config": config.to_dict(), "vision_config": dict(QWEN_VISION)}
        config = transformers.AutoConfig.for_model(model_type.removesuffix("_text"), **sections)
    elif name.endswith("nested"):
        config = transformers.Mistral3Config(text_config=config, vision_config=dict(PIXTRAL), tie_word_embeddings=False)
    model = class_for(config).from_config(config)
    for key, tensor in model.state_dict().items():
        if key.endswith("bias"):
            tensor.normal_(0, 0.1)
        elif key.endswith("A_log"):
            tensor.uniform_(-6, 0)
        elif tensor.dim() == 1:  # Qwen3.5's norms add 1 themselves, but for the one in its recurrent layers
            tensor.normal_(0 if "qwen3_5" in name and "linear_attn" not in key else 1, 0.2)
        else:  # routed experts add little, so that a token which BF16 reroutes does not spoil all that follow it
            tensor.normal_(0, tensor.shape[-1] ** -0.5 * (0.1 if ".experts." in key and "down_proj" in key else 1))
    return model.bfloat16()


@torch.no_grad()
def transformers_logits(folder, tokens, dtype):
    kind = class_for(transformers.AutoConfig.from_pretrained(folder))
    model = kind.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
    return model.eval()(tokens[None], use_cache=False).logits[0].float()


def our_logits(verifier, tokens):
    with VerifierClient(verifier.address) as client:
        return torch.tensor(client.hello().prefill(tokens.tolist(), want_logits=True).logits), client.welcome.kernels


@pytest.mark.parametrize("name", MODELS)
def test_logits_match(device, name, start, tmp_path):
    # transformers 5 can save a layer's experts as the two tensors that it holds; earlier versions ignore the request.
    random_model(name).save_pretrained(tmp_path, save_original_format=not name.endswith("stacked"))
    in_f32, in_bf16 = (
        start("verifier", model=tmp_path, device=device, dtype=dtype, cache_tokens=256) for dtype in ("f32", "bf16")
    )
    tokens = torch.randint(SIZES["vocab_size"], (TOKENS,))
    exact = transformers_logits(tmp_path, tokens, torch.float32)
    theirs = errors(transformers_logits(tmp_path, tokens, torch.bfloat16), exact)["median"]
    float32 = errors(our_logits(in_f32, tokens)[0], exact)["overall"]
    rounded, kernels = our_logits(in_bf16, tokens)
    ours = errors(rounded, exact)["median"]
    print(
        f"\n{name} on {device}: f32 error {float32:.2g}; median bf16 error {ours:.2g}, and transformers' {theirs:.2g}"
    )
    assert float32 < FLOAT32_ERROR
    assert rounded.isfinite().all() and ours <= SLACK * theirs
    assert kernels == "tuned" or device == "cpu"


@torch.no_grad()
@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith(("qwen3_5", "qwen2", "mistral"))])
def test_three_ranks_give_its_greedy_tokens(device, name, start, tmp_path):
    model = random_model(name)
    model.save_pretrained(tmp_path)
    prompt = torch.randint(SIZES["vocab_size"], (1, 20))
    theirs = (
        class_for(model.config)
        .from_pretrained(tmp_path, dtype=torch.float32)
        .generate(prompt, do_sample=False, max_new_tokens=40)
    )
    verifier = start(
        "verifier", model=tmp_path, device=device, dtype="f32", ranks=3, cache_tokens=256, rank_timeout=100
    )
    with VerifierClient(verifier.address) as client:
        assert client.hello().continuation(prompt[0].tolist(), 40) == theirs[0, 20:].tolist()


def assert_quantised_copy_matches(start, folder, name, convert):
    random_model(name).save_pretrained(folder / "plain")
    convert(Checkpoint.read(folder / "plain")).write_folder(folder / "quantised")
    tokens = torch.randint(SIZES["vocab_size"], (TOKENS,))
    ours, _ = our_logits(start("verifier", model=folder / "quantised", cache_tokens=256), tokens)
    assert errors(ours, transformers_logits(folder / "quantised", tokens, torch.float32))["overall"] < FLOAT32_ERROR


@pytest.mark.parametrize("group", [32, 128, None])
def test_int4_means_what_it_does_to_compressed_tensors(start, tmp_path, group):
    pytest.importorskip("compressed_tensors")
    assert_quantised_copy_matches(start, tmp_path, "llama3", lambda plain: quantise.as_int4(plain, group))


@pytest.mark.parametrize("block", [(128, 128), None])
def test_fp8_means_what_it_does_to_transformers(start, tmp_path, block):
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers", minversion="5")
    if torch.cuda.is_available():
        pytest.skip("with a GPU, transformers quantises the activations too")
    assert_quantised_copy_matches(start, tmp_path, "qwen3", lambda plain: quantise.as_fp8(plain, block))
