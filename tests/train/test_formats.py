"""Checkpoints that other libraries packed, against transformers' logits for the weights that they dequantise to."""

import importlib.util
import sys
import types

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from safetensors.torch import save_file
from test_architectures import FLOAT32_ERROR, SIZES, TOKENS, our_logits, random_model, transformers_logits
from test_transformers_agreement import SLACK, errors

from refs.checkpoint import write_json

GROUP = 64


def linears(model):
    return {name: one for name, one in model.named_modules() if isinstance(one, torch.nn.Linear) and name != "lm_head"}


def packed_by_module(pack, quantization, file="config.json"):
    """`pack` gives a module's tensors, and what they mean."""

    def write(model, folder):
        tensors = model.state_dict()
        for name, linear in linears(model).items():
            own, meant = pack(linear)
            del tensors[f"{name}.weight"]
            tensors |= {f"{name}.{suffix}": tensor.contiguous() for suffix, tensor in own.items()}
            linear.weight.data = meant.float()
        save_file(tensors, folder / "model.safetensors")
        write_json(folder / "config.json", model.config.to_dict())
        write_json(folder / file, model.config.to_dict() | quantization if file == "config.json" else quantization)

    return write


def on_a_grid(linear):
    """Moves the weights to what four bits hold. Gives the scales and zero points, [outputs, groups]."""
    groups = linear.weight.data.reshape(linear.out_features, -1, GROUP)
    scales = (groups.abs().amax(-1, keepdim=True) / 6).half().float()
    zeros = torch.randint_like(scales, 5, 11)
    linear.weight.data = ((((groups / scales).round() + zeros).clamp(0, 15) - zeros) * scales).flatten(1)
    return scales[..., 0], zeros[..., 0]


def by_autoawq(linear):
    found = importlib.util.find_spec("awq") if "awq" not in sys.modules else sys.modules["awq"].__spec__
    if found is None:
        pytest.skip("needs autoawq")
    # The package's own __init__ imports models that need an older transformers.
    sys.modules["awq"] = types.ModuleType("awq")
    sys.modules["awq"].__path__, sys.modules["awq"].__spec__ = found.submodule_search_locations, found
    from awq.modules.linear.gemm import WQLinear_GEMM

    scales, zeros = on_a_grid(linear)
    packed = WQLinear_GEMM.from_linear(linear, 4, GROUP, scales=scales.T, zeros=zeros.T)
    return {name: getattr(packed, name).cpu() for name in ("qweight", "qzeros", "scales")}, linear.weight.data


def gptq_by_autoround(linear):
    theirs = pytest.importorskip("auto_round_extension.torch.qlinear_torch_zp")
    scales, zeros = on_a_grid(linear)
    packed = theirs.QuantLinear(4, GROUP, linear.in_features, linear.out_features, bias=False)
    packed.pack(linear, scales, zeros, device="cpu")
    return {name: getattr(packed, name) for name in ("qweight", "qzeros", "scales")}, linear.weight.data


def nvfp4_by_modelopt(linear):
    theirs = pytest.importorskip("modelopt.torch.quantization.qtensor")
    packed, scales, whole = theirs.NVFP4QTensor.quantize(linear.weight.data, 16)
    meant = packed.dequantize(torch.float32, scale=scales, double_scale=whole, block_sizes={-1: 16})
    return {"weight": packed._quantized_data, "weight_scale": scales, "weight_scale_2": whole}, meant


def fp8_by_modelopt(linear):
    theirs = pytest.importorskip("modelopt.torch.quantization.qtensor")
    packed, scale = theirs.FP8QTensor.quantize(linear.weight.data)
    return {"weight": packed._quantized_data, "weight_scale": scale}, packed.dequantize(torch.float32, scale=scale)


def by_modelopt(pack, algorithm):
    settings = {"quantization": {"quant_algo": algorithm, "exclude_modules": ["lm_head"]}}
    return packed_by_module(pack, settings, "hf_quant_config.json")


def mixed_by_modelopt(model, folder):
    algorithms = {name: "FP8" if "attn" in name else "W4A16_NVFP4" for name in linears(model)}
    packers = {"FP8": fp8_by_modelopt, "W4A16_NVFP4": nvfp4_by_modelopt}
    by_module = {linear: packers[algorithms[name]] for name, linear in linears(model).items()}
    layers = {name: {"quant_algo": algorithm} for name, algorithm in algorithms.items()}
    settings = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    packed_by_module(lambda linear: by_module[linear](linear), settings, "hf_quant_config.json")(model, folder)


def by_compressed_tensors(preset):
    def write(model, folder):
        library = pytest.importorskip("compressed_tensors")
        from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, fake_quantize
        from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

        theirs = type(model)(model.config)
        theirs.load_state_dict(model.state_dict())
        apply_quantization_config(theirs, QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
        for name, linear in linears(theirs).items():
            settings, weight = linear.quantization_scheme.weights, linear.weight.data
            rows, columns = torch.atleast_2d(linear.weight_scale).shape
            blocks = weight.reshape(rows, len(weight) // rows, columns, -1)
            whole = generate_gparam(weight.min(), weight.max()) if hasattr(linear, "weight_global_scale") else None
            scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), settings, whole)
            for suffix, values in {"scale": scales, "zero_point": zeros, "global_scale": whole}.items():
                if (held := getattr(linear, f"weight_{suffix}", None)) is not None:
                    held.copy_(values.reshape(held.shape))
            zeros = getattr(linear, "weight_zero_point", None)
            meant = fake_quantize(weight, linear.weight_scale, zeros, settings, global_scale=whole)
            model.get_submodule(name).weight.data = meant
        compressor = library.ModelCompressor.from_pretrained_model(theirs)
        compressor.compress_model(theirs)
        save_file({name: one.contiguous() for name, one in theirs.state_dict().items()}, folder / "model.safetensors")
        write_json(folder / "config.json", model.config.to_dict())
        compressor.update_config(str(folder))

    return write


def integers(method):
    return {"quantization_config": {"quant_method": method, "bits": 4, "group_size": GROUP}}


WRITERS = {
    "awq": packed_by_module(by_autoawq, integers("awq")),
    "gptq": packed_by_module(gptq_by_autoround, integers("gptq")),
    "modelopt_nvfp4": by_modelopt(nvfp4_by_modelopt, "NVFP4"),
    "modelopt_fp8": by_modelopt(fp8_by_modelopt, "FP8"),
    "modelopt_mixed": mixed_by_modelopt,
}
WRITERS |= {
    preset: by_compressed_tensors(preset)
    for preset in ("W4A16_ASYM", "W8A16", "FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4A16")
}


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", WRITERS)
def test_logits_are_those_of_the_dequantised_model(device, name, ranks, start, tmp_path):
    model, packed, plain = random_model("mistral").float(), tmp_path / "packed", tmp_path / "plain"
    packed.mkdir()
    with torch.no_grad():
        WRITERS[name](model, packed)
    model.save_pretrained(plain)
    tokens = torch.randint(SIZES["vocab_size"], (TOKENS,))
    exact = transformers_logits(plain, tokens, torch.float32)

    def served(dtype):
        options = {"device": device, "dtype": dtype, "ranks": ranks, "cache_tokens": 256, "rank_timeout": 100}
        return our_logits(start("verifier", model=packed, **options), tokens)

    theirs = errors(transformers_logits(plain, tokens, torch.bfloat16), exact)["median"]
    assert errors(served("f32")[0], exact)["overall"] < FLOAT32_ERROR
    rounded, kernels = served("bf16")
    assert rounded.isfinite().all() and errors(rounded, exact)["median"] <= SLACK * theirs
    assert kernels == "tuned" or device == "cpu"
