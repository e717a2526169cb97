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

typedef enum variant {
    DFLASH,
    DFLASH2,
    DSPARK,
    VARIANTS
} variant;

static const char *const DFLASH2_KEYS[] = {"conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"};

/* `backbone` holds the settings of the Qwen3 layers, and `own` those of DFlash, which may also stand with the others.
 * In z-lab's form they are the top and "dflash_config"; in the speculators form, "transformer_layer_config" and the
 * top. */
typedef struct sections {
    ts_json_fields backbone, own;
    bool is_speculators;
    variant variant;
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
    "conv_kernel_size",
    "conv_group_size",
    "selector_rank",
    "selector_top_k",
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

/* The speculators form may name DFlash's class and another type. */
static variant read_variant(ts_json_fields top) {
    static const struct {
        const char *type, *classes[3];
    } NAMES[VARIANTS] = {[DFLASH] = {"dflash", {"DFlashDraftModel", "DFlashSpeculator"}},
                         [DFLASH2] = {"dflash2", {"DFlash2DraftModel"}},
                         [DSPARK] = {"dspark", {"DSparkDraftModel", "DSparkSpeculator", "Qwen3DSparkModel"}}};
    const char *type = ts_json_string_or(top, "speculators_model_type", NAMES[DFLASH].type);
    const char *architecture =
        ts_config_architecture(top, ts_is_speculators_form(top) ? NAMES[DFLASH].classes[0] : "(none named)");
    variant by_type = VARIANTS;
    variant by_class = VARIANTS;
    for (variant each = DFLASH; each < VARIANTS; each++) {
        by_type = strcmp(type, NAMES[each].type) == 0 ? each : by_type;
        for (int i = 0; i < 3 && NAMES[each].classes[i] != NULL; i++) {
            by_class = strcmp(architecture, NAMES[each].classes[i]) == 0 ? each : by_class;
        }
    }
    if (by_type == VARIANTS) {
        ts_require_string(top, "speculators_model_type", NAMES[DFLASH].type);
    }
    if (by_class == VARIANTS) {
        ts_json_refuse(top, TS_UNSUPPORTED,
                       "drafter architecture %s is not supported, only DFlash, DFlash2, DSpark, EAGLE-3 and whole "
                       "language models",
                       architecture);
    }
    return by_type != DFLASH ? by_type : by_class;
}

static sections find_sections(ts_json_fields top) {
    variant found = read_variant(top);
    if (ts_is_speculators_form(top)) {
        return (sections){ts_drafter_layer_settings(top), top, true, found};
    }
    ts_json_fields own = ts_json_child(top, "dflash_config");
    refuse_unknown_keys(own);
    ts_require_absent(top, "draft_vocab_size");
    return (sections){top, own, false, found};
}

static void read_markov_head(sections config, ts_dflash_config *out) {
    if (config.variant != DSPARK) {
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

static int own_size(sections config, const char *key, int most, int usual) {
    return ts_json_int_or(holder(config, key), key, 1, most, usual);
}

static void read_dflash2(sections config, ts_dflash_config *out) {
    if (config.variant != DFLASH2) {
        for (size_t i = 0; i < sizeof DFLASH2_KEYS / sizeof *DFLASH2_KEYS; i++) {
            ts_require_absent(holder(config, DFLASH2_KEYS[i]), DFLASH2_KEYS[i]);
        }
        return;
    }
    ts_conv_config *conv = &out->decoder.conv;
    conv->taps = own_size(config, "conv_kernel_size", out->block, 2);
    conv->group = own_size(config, "conv_group_size", TS_MAX_WIDTH, 16);
    out->selector_rank = own_size(config, "selector_rank", TS_MAX_WIDTH, 256);
    out->selector_k = own_size(config, "selector_top_k", TS_MAX_SELECTOR_K, 16);
    if (out->decoder.hidden % conv->group != 0) {
        ts_json_refuse(config.backbone, TS_INVALID, "conv_group_size %d does not divide hidden_size %d", conv->group,
                       out->decoder.hidden);
    }
    if (out->draft_vocabulary > 0) {
        ts_json_refuse(config.backbone, TS_UNSUPPORTED, "draft_vocab_size %d is not supported in DFlash2, only %d",
                       out->draft_vocabulary, out->vocabulary);
    }
}

static void refuse_variants(sections config) {
    if (ts_json_get(ts_json_child(config.backbone, "rope_parameters"), "sliding_attention") != NULL) {
        ts_json_refuse(config.backbone, TS_UNSUPPORTED, "rope_parameters for each type of layer are not supported");
    }
    ts_require_string(config.backbone, "hidden_act", "silu");
    ts_require_string(holder(config, "attention_mode"), "attention_mode", "gqa");

    ts_require_absent(holder(config, "quantization_config"), "quantization_config");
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
    bool slides_both_ways =
        ts_json_bool_or(config.own, "sliding_window_non_causal", config.variant == DFLASH2 && config.is_speculators);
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
    static const char ANCHOR[] = "sample_from_anchor";
    out->depths = out->block - !ts_json_bool_or(holder(config, ANCHOR), ANCHOR, config.variant == DSPARK);
    read_markov_head(config, out);
    read_dflash2(config, out);
    out->taps = ts_taps_read(top, target->decoder.layers);
    read_visibility(config, out);
    return status;
}
