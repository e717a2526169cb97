#include "drafter_svc/drafters/eagle3/config.h"

#include "common/decoder/taps.h"
#include "common/formats/require.h"
#include "drafter_svc/drafters/loading.h"

#include <stdio.h>
#include <string.h>

static void refuse_variants(const ts_checkpoint *checkpoint, ts_json_fields top, ts_json_fields layer) {
    ts_json_fields eagle = ts_json_child(top, "eagle_config");
    ts_require_bool(eagle, "use_aux_hidden_state", true);
    ts_require_bool(eagle, "use_input_layernorm_in_first_layer", true);
    ts_require_bool(eagle, "use_last_layernorm", true);
    ts_require_bool(eagle, "use_mtp_layernorm", false);
    ts_require_bool(eagle, "parallel_drafting", false);
    ts_require_number(top, "logit_scale", 1);
    ts_require_number(layer, "num_hidden_layers", 1);
    ts_require_string(layer, "hidden_act", "silu");
    ts_require_bool(layer, "attention_bias", false);
    ts_require_bool(layer, "mlp_bias", false);
    if (ts_checkpoint_has(checkpoint, "mask_hidden")) {
        ts_json_refuse(top, TS_UNSUPPORTED, "the tensor mask_hidden marks a P-EAGLE drafter, which is not supported");
    }
}

/* Configs do not say reliably whether the heads have norms, so the tensors do if there are any. */
static bool has_head_norms(const ts_checkpoint *checkpoint, ts_json_fields layer, const ts_decoder_config *decoder) {
    char name[TS_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, "%s.self_attn.q_norm.weight",
             decoder->layer_name != NULL ? decoder->layer_name : "layers.0");
    return ts_checkpoint_is_config_only(checkpoint) ? strcmp(ts_json_string_or(layer, "model_type", ""), "qwen3") == 0
                                                    : ts_checkpoint_has(checkpoint, name);
}

static void read_attention(const ts_checkpoint *checkpoint, ts_json_fields layer, ts_decoder_config *out) {
    out->heads = ts_json_int(layer, "num_attention_heads", 1, TS_MAX_HEADS);
    if (ts_json_get(layer, "kv_lora_rank") != NULL) {
        out->layer[0].mixer = TS_MIXER_MLA;
        ts_mla_config_read(layer, out);
        out->mla.norm_epsilon = out->norm_epsilon; /* as it was trained, and unlike its target's */
        return;
    }
    out->gqa =
        (ts_gqa_config){ts_config_kv_heads(layer, out->heads), .qk_norm = has_head_norms(checkpoint, layer, out)};
    out->rope = ts_rope_config_read(layer, ts_config_head_width(layer, out->hidden / out->heads), false);
    const char *type = json_string_value(json_array_get(ts_json_get(layer, "layer_types"), 0));
    if (type != NULL && strcmp(type, "sliding_attention") == 0) {
        out->layer[0].window = ts_json_int(layer, "sliding_window", 1, TS_MAX_CONTEXT);
    }
}

static ts_status read_taps(const ts_drafter_setup *setup, ts_json_fields top, ts_taps *out) {
    int layers = setup->target_config->decoder.layers;
    if (setup->shape.taps == NULL) {
        *out = ts_taps_read(top, layers);
        return *top.status;
    }
    return ts_taps_parse(setup->shape.taps, layers, out) == TS_OK
               ? TS_OK
               : TS_FAIL(TS_INVALID, "--draft-taps: %s", ts_error_message());
}

ts_status ts_eagle3_config_read(const ts_drafter_setup *setup, ts_eagle3_config *out, ts_decoder_config *decoder) {
    const ts_checkpoint *checkpoint = setup->drafter;
    const ts_target_config *target = setup->target_config;
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(checkpoint, &status);
    ts_json_fields layer = ts_drafter_layer_settings(top);
    refuse_variants(checkpoint, top, layer);
    ts_require_targets(layer, "hidden_size", target->decoder.hidden);
    ts_require_targets(top, "target_hidden_size", target->decoder.hidden);

    /* Where that form leaves the first switch out, vLLM takes it to be on. */
    *out =
        (ts_eagle3_config){.vocabulary = ts_require_targets_vocabulary(layer, target, setup->named_tokens),
                           .norms_residual = ts_json_bool_or(top, "norm_before_residual", ts_is_speculators_form(top)),
                           .norms_carry = ts_json_bool_or(top, "norm_output", false)};
    out->draft_vocabulary = ts_json_int_or(top, "draft_vocab_size", 1, out->vocabulary, out->vocabulary);

    *decoder = (ts_decoder_config){.hidden = target->decoder.hidden, .layers = 1, .joins_inputs = true};
    decoder->layer_name = ts_checkpoint_has(checkpoint, "midlayer.input_layernorm.weight") ? "midlayer" : NULL;
    decoder->norm_epsilon = (float)ts_json_number_or(layer, "rms_norm_eps", 0.0, 1.0, 1e-6);
    decoder->dense_width = ts_json_int(layer, "intermediate_size", 1, TS_MAX_WIDTH);
    read_attention(checkpoint, layer, decoder);
    TS_TRY(status);
    return read_taps(setup, top, &out->taps);
}
