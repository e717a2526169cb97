#include "drafter_svc/dflash_config.h"

#include "common/model/projection.h"
#include "common/model/require.h"
#include "kernels/arithmetic.h"
#include "kernels/ops.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_VOCABULARY_PADDING = 512
};

/* A DFlash key may stand inside "dflash_config" or at the top. Inside wins. */
typedef struct sections {
    ts_json_fields top, inner;
} sections;

static ts_json_fields holder(sections config, const char *key) {
    return ts_json_get(config.inner, key) != NULL ? config.inner : config.top;
}

/* Every key of "dflash_config" that is read. A wrong drafter raises no error and only lowers acceptance, so any
 * other is refused. */
static const char *const KNOWN_KEYS[] = {
    "attention_bias",    "attention_mode",  "attention_sink_bias",     "attention_value_scale",
    "block_size",        "causal",          "final_logit_softcapping", "input_embedding_scale",
    "is_causal",         "is_neox_style",   "mask_token_id",           "num_target_layers",
    "output_multiplier", "swa_window_size", "target_hidden_size",      "target_layer_ids",
    "use_swa",
};

static void refuse_unknown_keys(ts_json_fields inner) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)inner.object, key, value) {
        bool is_known = json_is_null(value);
        for (size_t i = 0; i < sizeof KNOWN_KEYS / sizeof *KNOWN_KEYS; i++) {
            is_known = is_known || strcmp(key, KNOWN_KEYS[i]) == 0;
        }
        if (!is_known) {
            ts_json_refuse(inner, TS_UNSUPPORTED, "dflash_config.%s is not supported", key);
        }
    }
}

static void refuse_variants(sections config) {
    ts_require_absent(config.top, "speculators_model_type");
    const char *architecture = ts_config_architecture(config.top, "(none named)");
    if (strcmp(architecture, "DFlashDraftModel") != 0) {
        ts_json_refuse(config.top, TS_UNSUPPORTED, "drafter architecture %s is not supported, only DFlashDraftModel",
                       architecture);
    }
    refuse_unknown_keys(config.inner);
    ts_require_string(config.top, "hidden_act", "silu");
    ts_require_string(holder(config, "attention_mode"), "attention_mode", "gqa");

    static const char *const absent[] = {"quantization_config", "projector_type", "conv_kernel_size", "selector_rank",
                                         "markov_rank"};
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++) {
        ts_require_absent(config.top, absent[i]);
    }
    static const char *const off[] = {"attention_bias", "attention_sink_bias", "mlp_bias", "sample_from_anchor"};
    for (size_t i = 0; i < sizeof off / sizeof *off; i++) {
        ts_require_bool(holder(config, off[i]), off[i], false);
    }
    static const char *const unit[] = {"attention_value_scale", "input_embedding_scale", "output_multiplier"};
    for (size_t i = 0; i < sizeof unit / sizeof *unit; i++) {
        ts_require_number(holder(config, unit[i]), unit[i], 1.0);
    }
    ts_require_number(holder(config, "final_logit_softcapping"), "final_logit_softcapping", 0.0);
}

static void require_match(ts_json_fields fields, const char *key, int target_value) {
    int value = ts_json_int_or(fields, key, 1, INT32_MAX, target_value);
    if (value != target_value) {
        ts_json_refuse(fields, TS_MISMATCH, "the drafter is for a target with %s %d, but this target has %d", key,
                       value, target_value);
    }
}

/* The drafter uses the target's embedding and head, so its own vocab_size only says which target it was made for. */
static void match_target(sections config, const ts_target_config *target, int named_tokens) {
    int vocabulary = ts_json_int_or(config.top, "vocab_size", 1, INT32_MAX, target->vocabulary);
    if (abs(vocabulary - target->vocabulary) >= MAX_VOCABULARY_PADDING || vocabulary < named_tokens) {
        require_match(config.top, "vocab_size", target->vocabulary);
    }
    ts_require_absent(config.top, "draft_vocab_size");
    require_match(config.top, "hidden_size", target->hidden);
    require_match(holder(config, "target_hidden_size"), "target_hidden_size", target->hidden);
    require_match(holder(config, "num_target_layers"), "num_target_layers", target->layers);
}

static bool slides_by_type(ts_json_fields top, int layer, int layers) {
    const json_t *types = ts_json_get(top, "layer_types");
    if (types == NULL) {
        /* What Qwen3's config class derives in that case. */
        return ts_json_bool_or(top, "use_sliding_window", false) &&
               layer >= ts_json_int_or(top, "max_window_layers", 0, INT32_MAX, 28);
    }
    const char *type = json_string_value(json_array_get(types, layer));
    if (type == NULL || json_array_size(types) != (size_t)layers) {
        ts_json_refuse(top, TS_INVALID, "layer_types must name the types of %d layers", layers);
        return false;
    }
    if (strcmp(type, "sliding_attention") != 0 && strcmp(type, "full_attention") != 0) {
        ts_json_refuse(top, TS_UNSUPPORTED, "layer_types \"%s\" is not supported", type);
    }
    return strcmp(type, "sliding_attention") == 0;
}

/* A layer that slides by its type is causal; one that slides only by use_swa is not, and neither is a full one. A
 * `causal` or `is_causal` key overrides that for all layers. */
static void read_visibility(sections config, ts_dflash_config *out) {
    int window = ts_json_int_or(config.top, "sliding_window", 0, TS_MAX_CONTEXT, 0);
    window = ts_json_int_or(holder(config, "swa_window_size"), "swa_window_size", 0, TS_MAX_CONTEXT, window);
    bool all_slide = ts_json_bool_or(holder(config, "use_swa"), "use_swa", false);
    for (int layer = 0; layer < out->layers; layer++) {
        all_slide = all_slide && !slides_by_type(config.top, layer, out->layers);
    }
    for (int layer = 0; layer < out->layers; layer++) {
        bool slides = slides_by_type(config.top, layer, out->layers);
        if ((slides || all_slide) && window == 0) {
            ts_json_refuse(config.top, TS_INVALID, "layer %d slides, but no sliding_window is given", layer);
        }
        bool causal = ts_json_bool_or(holder(config, "causal"), "causal", slides);
        out->layer[layer].causal = ts_json_bool_or(holder(config, "is_causal"), "is_causal", causal);
        out->layer[layer].window = slides || all_slide ? window : 0;
    }
}

ts_status ts_dflash_config_read(const ts_checkpoint *checkpoint, const ts_target_config *target, int named_tokens,
                                ts_dflash_config *out) {
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(checkpoint, &status);
    sections config = {top, ts_json_child(top, "dflash_config")};
    refuse_variants(config);
    match_target(config, target, named_tokens);

    *out = (ts_dflash_config){.hidden = target->hidden};
    out->mlp_width = ts_json_int(top, "intermediate_size", 1, TS_MAX_WIDTH);
    out->layers = ts_json_int(top, "num_hidden_layers", 1, TS_MAX_DRAFTER_LAYERS);
    out->heads = ts_json_int(top, "num_attention_heads", 1, TS_MAX_HEADS);
    out->kv_heads = ts_config_kv_heads(top, out->heads);
    out->head_width = ts_json_int_or(top, "head_dim", 2, TS_MAX_HEAD_WIDTH, 128); /* Qwen3's default */
    out->block = ts_json_int(holder(config, "block_size"), "block_size", 2, TS_MAX_BLOCK);
    out->mask_token = ts_json_int(holder(config, "mask_token_id"), "mask_token_id", 0, target->vocabulary - 1);
    out->max_context = ts_min(ts_json_int_or(top, "max_position_embeddings", 1, INT32_MAX, 32768), TS_MAX_CONTEXT);
    out->norm_epsilon = (float)ts_json_number_or(top, "rms_norm_eps", 0.0, 1.0, 1e-6);
    bool is_neox = ts_json_bool_or(holder(config, "is_neox_style"), "is_neox_style", true);
    out->rope = ts_rope_config_read(top, out->head_width, !is_neox);
    out->taps = ts_projection_read_taps(top, target->layers);
    read_visibility(config, out);
    return status;
}
