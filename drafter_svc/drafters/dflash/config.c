#include "drafter_svc/drafters/dflash/config.h"

#include "common/decoder/taps.h"
#include "common/formats/require.h"
#include "drafter_svc/drafters/loading.h"
#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

#include <string.h>

enum {
    DEFAULT_MARKOV_RANK = 256,
    DEFAULT_DRAFT_VOCABULARY = 32000,
};

/* `backbone` holds the settings of the Qwen3 layers, and `own` those of DFlash, which may also stand with the others.
 * In z-lab's form they are the top and "dflash_config"; in the speculators form, "transformer_layer_config" and the
 * top. */
typedef struct sections {
    ts_json_fields backbone, own;
    bool is_speculators, is_dspark;
} sections;

static ts_json_fields holder(sections config, const char *key) {
    return ts_json_get(config.own, key) != NULL ? config.own : config.backbone;
}

/* Every key of "dflash_config" that is read. A wrong drafter raises no error and only lowers acceptance, so any
 * other is refused. */
static const char *const KNOWN_KEYS[] = {
    "attention_bias",
    "attention_mode",
    "attention_sink_bias",
    "attention_value_scale",
    "block_size",
    "causal",
    "final_logit_softcapping",
    "input_embedding_scale",
    "is_causal",
    "is_neox_style",
    "mask_token_id",
    "num_target_layers",
    "output_multiplier",
    "swa_window_size",
    "target_hidden_size",
    "target_layer_ids",
    "use_swa",
    "sample_from_anchor",
    "projector_type",
    "markov_rank",
    "markov_head_type",
    /* The confidence head says where to end a chain, which a tree has no need of. */
    "enable_confidence_head",
    "confidence_head_alpha",
    "confidence_head_with_markov",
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

static bool is_dspark(ts_json_fields top) {
    static const struct {
        const char *name;
        bool is_dspark;
    } NAMES[] = {{"DFlashDraftModel", false},
                 {"DFlashSpeculator", false},
                 {"DSparkDraftModel", true},
                 {"DSparkSpeculator", true},
                 {"Qwen3DSparkModel", true}};
    const char *type = ts_json_string_or(top, "speculators_model_type", "dflash");
    bool has_dspark_type = strcmp(type, "dspark") == 0;
    if (!has_dspark_type) {
        ts_require_string(top, "speculators_model_type", "dflash");
    }
    const char *architecture =
        ts_config_architecture(top, ts_is_speculators_form(top) ? NAMES[0].name : "(none named)");
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
        if (strcmp(architecture, NAMES[i].name) == 0) {
            return has_dspark_type || NAMES[i].is_dspark;
        }
    }
    ts_json_refuse(top, TS_UNSUPPORTED,
                   "drafter architecture %s is not supported, only DFlash, DSpark, EAGLE-3 and whole language models",
                   architecture);
    return false;
}

static sections find_sections(ts_json_fields top) {
    bool dspark = is_dspark(top);
    if (ts_is_speculators_form(top)) {
        return (sections){ts_drafter_layer_settings(top), top, true, dspark};
    }
    ts_json_fields own = ts_json_child(top, "dflash_config");
    refuse_unknown_keys(own);
    ts_require_absent(top, "draft_vocab_size");
    return (sections){top, own, false, dspark};
}

static void read_head(sections config, ts_dflash_config *out) {
    static const char ANCHOR[] = "sample_from_anchor";
    out->depths = out->block - !ts_json_bool_or(holder(config, ANCHOR), ANCHOR, config.is_dspark);
    if (!config.is_dspark) {
        ts_require_absent(holder(config, "projector_type"), "projector_type");
        ts_require_absent(holder(config, "markov_rank"), "markov_rank");
        return;
    }
    ts_require_string(holder(config, "projector_type"), "projector_type", "dspark");
    out->markov_rank =
        ts_json_int_or(holder(config, "markov_rank"), "markov_rank", 0, TS_MAX_WIDTH, DEFAULT_MARKOV_RANK);
    if (out->markov_rank > 0) {
        ts_require_string(holder(config, "markov_head_type"), "markov_head_type", "vanilla");
    }
}

static void refuse_variants(sections config) {
    if (ts_json_get(ts_json_child(config.backbone, "rope_parameters"), "sliding_attention") != NULL) {
        ts_json_refuse(config.backbone, TS_UNSUPPORTED, "rope_parameters for each type of layer are not supported");
    }
    ts_require_string(config.backbone, "hidden_act", "silu");
    ts_require_string(holder(config, "attention_mode"), "attention_mode", "gqa");

    static const char *const absent[] = {"quantization_config", "conv_kernel_size", "selector_rank"};
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++) {
        ts_require_absent(holder(config, absent[i]), absent[i]);
    }
    static const char *const off[] = {"attention_bias", "attention_sink_bias", "mlp_bias"};
    for (size_t i = 0; i < sizeof off / sizeof *off; i++) {
        ts_require_bool(holder(config, off[i]), off[i], false);
    }
    static const char *const unit[] = {"attention_value_scale", "input_embedding_scale", "output_multiplier"};
    for (size_t i = 0; i < sizeof unit / sizeof *unit; i++) {
        ts_require_number(holder(config, unit[i]), unit[i], 1.0);
    }
    ts_require_number(holder(config, "final_logit_softcapping"), "final_logit_softcapping", 0.0);
}

static void match_target(sections config, const ts_target_config *target) {
    ts_require_targets(config.backbone, "hidden_size", target->decoder.hidden);
    ts_require_targets(holder(config, "target_hidden_size"), "target_hidden_size", target->decoder.hidden);
    ts_require_targets(holder(config, "num_target_layers"), "num_target_layers", target->decoder.layers);
}

/* A full-sized head in the checkpoint is a frozen copy of the target's, as any embedding there is. */
static int read_draft_vocabulary(sections config, const ts_checkpoint *checkpoint, int whole) {
    int unnamed = ts_checkpoint_has(checkpoint, "d2t") ? DEFAULT_DRAFT_VOCABULARY : whole;
    int size = ts_json_int_or(config.own, "draft_vocab_size", 1, whole, unnamed);
    return config.is_speculators && size != whole ? size : 0;
}

static bool slides_by_type(sections config, int layer, int layers) {
    return ts_config_slides(holder(config, "layer_types"), layer, layers);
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
    int vocabulary = ts_require_targets_vocabulary(backbone, target, named_tokens);
    match_target(config, target);

    *out = (ts_dflash_config){.decoder = {.hidden = target->decoder.hidden, .gqa.qk_norm = true},
                              .vocabulary = vocabulary};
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
    out->draft_vocabulary = read_draft_vocabulary(config, checkpoint, vocabulary);
    read_head(config, out);
    out->taps = ts_taps_read(top, target->decoder.layers);
    read_visibility(config, out);
    return status;
}
