/* The target's sizes and settings. Both services read them: one to run the model, the other to match it. */
#ifndef TS_COMMON_DECODER_CONFIG_H
#define TS_COMMON_DECODER_CONFIG_H

#include "common/decoder/layers.h"
#include "common/formats/checkpoint.h"
#include "common/weights/weight.h"

enum {
    TS_MAX_VOCABULARY = 1 << 22,
    TS_MAX_CONTEXT = 1 << 24,
    TS_MAX_END_TOKENS = 16,
    TS_MAX_TAPS = 16,
};

/* The target layers whose outputs a drafter reads, in the order that it concatenates them. Layer j means the residual
 * stream as it leaves layer j, counted from 0. No layer appears twice. */
typedef struct ts_taps {
    int count;
    int layers[TS_MAX_TAPS];
    bool projected; /* the features are the taps after the drafter's `fc` (projection.h), not the taps themselves */
} ts_taps;

/* The elements in one token's features. */
static inline int ts_feature_width(const ts_taps *taps, int hidden) {
    return taps->projected ? hidden : taps->count * hidden;
}

/* Fails with TS_INVALID, naming the layer, if one repeats or lies outside a target of `layers` layers. */
ts_status ts_taps_check(const ts_taps *taps, int layers);

/* The tensors of a target's own multi-token prediction (MTP) head. The names follow ts_mtp_scope. */
typedef struct ts_mtp_names {
    const char *count_key; /* in the config */
    const char *scope;     /* or NULL for that of the layer after the last */
    const char *embedding_norm, *state_norm, *projection;
    const char *layer, *before_norm;
} ts_mtp_names;

typedef struct ts_target_config {
    ts_decoder_config decoder;
    int vocabulary, max_context;
    int extra_layers;        /* multi-token prediction modules that are stored after the layers */
    const ts_mtp_names *mtp; /* or NULL if it has no such module */
    bool tied_head;
    const char *body_prefix; /* before "layers.", such as "model." */
    const char *head_prefix; /* before "lm_head." */
    int end_token_count;
    int end_tokens[TS_MAX_END_TOKENS]; /* from config.json and generation_config.json */
} ts_target_config;

/* Refuses, by name, any architecture, quantisation or key that would change the mathematics. */
ts_status ts_target_config_read(const ts_checkpoint *checkpoint, ts_target_config *out);

/* How the names of the MTP head's tensors start, without the dot. The config must have one. */
void ts_mtp_scope(const ts_target_config *config, char out[TS_MAX_TENSOR_NAME]);

/* Parts of that, for drafters' configs. The first reads MLA's sizes and its rotary settings. */
void ts_mla_config_read(ts_json_fields text, ts_decoder_config *config);
int ts_config_head_width(ts_json_fields text, int implied);
/* Whether the layer has a sliding window: by layer_types, or else as Qwen's config classes derive those. */
bool ts_config_slides(ts_json_fields text, int layer, int layers);

/* Tells models apart, as 16 hexadecimal digits: a hash of the sizes and of a sample of the embedding, which both
 * services load. */
enum {
    TS_FINGERPRINT_BYTES = 17
};
ts_status ts_target_fingerprint(ts_checkpoint *checkpoint, const ts_target_config *config,
                                char out[TS_FINGERPRINT_BYTES]);

#endif
