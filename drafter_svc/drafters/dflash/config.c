#include "drafter_svc/drafters/dflash/config.h"

#include "common/decoder/projection.h"
#include "common/formats/require.h"
#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_VOCABULARY_PADDING = 512,
    DEFAULT_DRAFT_VOCABULARY = 32000,
};

/* `backbone` holds the settings of the Qwen3 layers, and `own` those of DFlash, which may also stand with the others.
 * In z-lab's form they are the top and "dflash_config"; in the speculators form, "transformer_layer_config" and the
 * top. */
typedef struct sections {
    ts_json_fields backbone, own;
    bool is_speculators;
} sections;

static ts_json_fields holder(sections config, const char *key) {
    return ts_json_get(config.own, key) != NULL ? config.own : config.backbone;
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

static sections find_sections(ts_json_fields top) {
    bool is_speculators = ts_is_speculators_form(top);
    ts_require_string(top, "speculators_model_type", "dflash");
    const char *architecture = ts_config_architecture(top, is_speculators ? "DFlashSpeculator" : "(none named)");
    if (strcmp(architecture, "DFlashDraftModel") != 0 &&
        (!is_speculators || strcmp(architecture, "DFlashSpeculator") != 0)) {
        ts_json_refuse(top, TS_UNSUPPORTED, "drafter architecture %s is not supported, only DFlashDraftModel",
                       architecture);
    }
    if (!is_speculators) {
        ts_json_fields own = ts_json_child(top, "dflash_config");
        refuse_unknown_keys(own);
        ts_require_absent(top, "draft_vocab_size");
        return (sections){top, own, false};
    }
    ts_json_fields backbone = ts_json_child(top, "transformer_layer_config");
    if (backbone.object == NULL) {
        ts_json_refuse(top, TS_INVALID, "speculators_model_type is given, but transformer_layer_config is missing");
    }
    return (sections){backbone, top, true};
}

static void refuse_variants(sections config) {
    if (ts_json_get(ts_json_child(config.backbone, "rope_parameters"), "sliding_attention") != NULL) {
        ts_json_refuse(config.backbone, TS_UNSUPPORTED, "rope_parameters for each type of layer are not supported");
    }
    ts_require_string(config.backbone, "hidden_act", "silu");
    ts_require_string(holder(config, "attention_mode"), "attention_mode", "gqa");

    static const char *const absent[] = {"quantization_config", "projector_type", "conv_kernel_size", "selector_rank",
                                         "markov_rank"};
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++) {
        ts_require_absent(holder(config, absent[i]), absent[i]);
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

/* The drafter uses the target's embedding, so its own vocab_size only says which target it was made for. */
static void match_target(sections config, const ts_target_config *target, int named_tokens) {
    int vocabulary = ts_json_int_or(config.backbone, "vocab_size", 1, INT32_MAX, target->vocabulary);
    if (abs(vocabulary - target->vocabulary) >= MAX_VOCABULARY_PADDING || vocabulary < named_tokens) {
        require_match(config.backbone, "vocab_size", target->vocabulary);
    }
    require_match(config.backbone, "hidden_size", target->decoder.hidden);
    require_match(holder(config, "target_hidden_size"), "target_hidden_size", target->decoder.hidden);
    require_match(holder(config, "num_target_layers"), "num_target_layers", target->decoder.layers);
}

/* A full-sized head in the checkpoint is a frozen copy of the target's, as any embedding there is. */
static int read_draft_vocabulary(sections config, const ts_checkpoint *checkpoint, int target_vocabulary) {
    int whole = ts_json_int_or(config.backbone, "vocab_size", 1, INT32_MAX, target_vocabulary);
    int unnamed = ts_checkpoint_has(checkpoint, "d2t") ? DEFAULT_DRAFT_VOCABULARY : whole;
    int size = ts_json_int_or(config.own, "draft_vocab_size", 1, whole, unnamed);
    return config.is_speculators && size != whole ? size : 0;
}

static bool slides_by_type(sections config, int layer, int layers) {
    ts_json_fields top = holder(config, "layer_types");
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

/* A layer that slides by its type is causal, unless sliding_window_non_causal; one that slides only by use_swa is not,
 * and neither is a full one. A `causal` or `is_causal` key overrides that for all layers. */
static void read_visibility(sections config, ts_dflash_config *out) {
    int window = ts_json_int_or(holder(config, "sliding_window"), "sliding_window", 0, TS_MAX_CONTEXT, 0);
    window = ts_json_int_or(holder(config, "swa_window_size"), "swa_window_size", 0, TS_MAX_CONTEXT, window);
    bool all_slide = ts_json_bool_or(holder(config, "use_swa"), "use_swa", false);
    bool slides_both_ways = ts_json_bool_or(config.own, "sliding_window_non_causal", false);
    for (int layer = 0; layer < out->decoder.layers; layer++) {
        all_slide = all_slide && !slides_by_type(config, layer, out->decoder.layers);
    }
    for (int layer = 0; layer < out->decoder.layers; layer++) {
        bool slides = slides_by_type(config, layer, out->decoder.layers);
        if ((slides || all_slide) && window == 0) {
            ts_json_refuse(config.backbone, TS_INVALID, "layer %d slides, but no sliding_window is given", layer);
        }
        bool causal = ts_json_bool_or(holder(config, "causal"), "causal", slides && !slides_both_ways);
        out->decoder.layer[layer].bidirectional = !ts_json_bool_or(holder(config, "is_causal"), "is_causal", causal);
        out->decoder.layer[layer].window = slides || all_slide ? window : 0;
    }
}

ts_status ts_dflash_config_read(const ts_checkpoint *checkpoint, const ts_target_config *target, int named_tokens,
                                ts_dflash_config *out) {
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(checkpoint, &status);
    sections config = find_sections(top);
    ts_json_fields backbone = config.backbone;
    refuse_variants(config);
    match_target(config, target, named_tokens);

    *out = (ts_dflash_config){.decoder = {.hidden = target->decoder.hidden, .gqa.qk_norm = true}};
    out->decoder.dense_width = ts_json_int(backbone, "intermediate_size", 1, TS_MAX_WIDTH);
    out->decoder.layers = ts_json_int(backbone, "num_hidden_layers", 1, TS_MAX_DRAFTER_LAYERS);
    out->decoder.heads = ts_json_int(backbone, "num_attention_heads", 1, TS_MAX_HEADS);
    out->decoder.gqa.kv_heads = ts_config_kv_heads(backbone, out->decoder.heads);
    int head_width = ts_json_int_or(backbone, "head_dim", 2, TS_MAX_HEAD_WIDTH, 128); /* Qwen3's default */
    out->block = ts_json_int(holder(config, "block_size"), "block_size", 2, TS_MAX_BLOCK);
    out->mask_token = ts_json_int(holder(config, "mask_token_id"), "mask_token_id", 0, target->vocabulary - 1);
    out->max_context = ts_min(ts_json_int_or(backbone, "max_position_embeddings", 1, INT32_MAX, 32768), TS_MAX_CONTEXT);
    out->decoder.norm_epsilon = (float)ts_json_number_or(backbone, "rms_norm_eps", 0.0, 1.0, 1e-6);
    bool is_neox = ts_json_bool_or(holder(config, "is_neox_style"), "is_neox_style", true);
    out->decoder.rope = ts_rope_config_read(backbone, head_width, !is_neox);
    out->draft_vocabulary = read_draft_vocabulary(config, checkpoint, target->vocabulary);
    out->taps = ts_projection_read_taps(top, target->decoder.layers);
    read_visibility(config, out);
    return status;
}
