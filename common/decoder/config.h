/* The target's sizes and settings. Both services read them: one to run the model, the other to match it. */
#ifndef TS_COMMON_DECODER_CONFIG_H
#define TS_COMMON_DECODER_CONFIG_H

#include "common/decoder/rope.h"
#include "common/formats/checkpoint.h"
#include "common/weights/weight.h"

enum {
    TS_MAX_LAYERS = 1024,
    TS_MAX_HEADS = 1024,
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

typedef struct ts_target_config {
    int vocabulary, hidden, layers, max_context;
    int extra_layers; /* multi-token prediction modules, stored after the layers and not used */
    float norm_epsilon;
    bool tied_head;
    const char *tensor_prefix; /* "language_model." or "" */

    int heads;
    /* Grouped-query attention, if kv_heads is not 0. Its heads are rope.width wide. */
    int kv_heads;
    bool normed_heads;
    /* Otherwise MLA. */
    int query_rank; /* 0 if queries are projected in one step */
    int latent_rank;
    int plain_width, value_width; /* of a head; its rotary part is rope.width */
    float latent_norm_epsilon;
    float attention_scale;
    ts_rope_config rope;

    bool has_experts[TS_MAX_LAYERS];
    int dense_layers; /* how many have none */
    int dense_width;
    int experts, experts_per_token, expert_width, shared_width;
    int expert_groups, kept_groups;
    bool softmax_routing; /* otherwise sigmoid, with a bias */
    bool normalize_routing;
    float routing_scale;

    int end_token_count;
    int end_tokens[TS_MAX_END_TOKENS]; /* from config.json and generation_config.json */
} ts_target_config;

/* Refuses, by name, any architecture, quantisation or key that would change the mathematics. */
ts_status ts_target_config_read(const ts_checkpoint *checkpoint, ts_target_config *out);

/* Tells models apart, as 16 hexadecimal digits: a hash of the sizes and of a sample of the embedding, which both
 * services load. */
enum {
    TS_FINGERPRINT_BYTES = 17
};
ts_status ts_target_fingerprint(ts_checkpoint *checkpoint, const ts_target_config *config,
                                char out[TS_FINGERPRINT_BYTES]);

#endif
