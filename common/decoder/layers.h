/* The description of a pre-norm transformer decoder: its sizes, and the kind of each layer. Targets and drafters
 * both have one. */
#ifndef TS_COMMON_DECODER_LAYERS_H
#define TS_COMMON_DECODER_LAYERS_H

#include "common/decoder/rope.h"
#include "kernels/delta.h"

enum {
    TS_MAX_LAYERS = 1024,
    TS_MAX_HEADS = 1024,
};

/* The sublayer that mixes tokens. */
typedef enum ts_mixer {
    TS_MIXER_GQA,
    TS_MIXER_MLA,
    TS_MIXER_DELTA,
    TS_MIXER_KINDS,
} ts_mixer;

/* The feed-forward sublayer. */
typedef enum ts_ffn {
    TS_FFN_DENSE,
    TS_FFN_MOE,
    TS_FFN_KINDS,
} ts_ffn;

typedef struct ts_layer_spec {
    ts_mixer mixer;
    ts_ffn ffn;
    /* These are as in ts_attention_params. Zeros mean causal attention over the whole context. */
    int window;
    bool bidirectional;
} ts_layer_spec;

/* Grouped-query attention. A head has rope.width rotary elements, and then any others. */
typedef struct ts_gqa_config {
    int kv_heads;
    bool qk_norm;  /* Each query and key passes through an RMSNorm before RoPE. */
    bool qkv_bias; /* Or else queries, keys and values may have biases. */
    ts_position_gain query_gain;
    int unrotated_width; /* It needs qk_norm. */
    bool gates_output;   /* In q_proj, each query is followed by the gates of its head's output. */
} ts_gqa_config;

/* Multi-head latent attention. A head's query and key have a non-rotary part and then rope.width rotary elements. */
typedef struct ts_mla_config {
    int query_rank; /* 0 if queries are projected in one step */
    int latent_rank;
    int nope_width, value_width; /* of a head */
    float norm_epsilon;          /* of the two low-rank norms */
    float softmax_scale;
} ts_mla_config;

/* A mixture of experts. */
typedef struct ts_moe_config {
    int experts, experts_per_token;
    int expert_width, shared_width; /* of one routed expert, and of all the shared ones together */
    int expert_groups, kept_groups;
    bool softmax_routing; /* Otherwise the scores are sigmoids, with a bias. */
    bool normalize_routing;
    bool gates_shared; /* There is one shared expert, and each token has a gate for it. */
    float routing_scale;
} ts_moe_config;

/* DFlash2's convolutions, before and after each sublayer. */
typedef struct ts_conv_config {
    int taps;  /* 0 if there are none */
    int group; /* columns that share a row's offsets to the kernel */
} ts_conv_config;

/* The settings of a kind of sublayer that no layer has are all zeros. */
typedef struct ts_decoder_config {
    int hidden, layers, heads;
    float norm_epsilon;
    ts_rope_config rope;
    ts_gqa_config gqa;
    ts_mla_config mla;
    ts_delta_shape delta;
    int dense_width;
    ts_moe_config moe;
    bool norms_less_one; /* Its norms multiply by 1 + their weights, but for the one inside Gated DeltaNet. */
    ts_layer_spec layer[TS_MAX_LAYERS];
    /* The rest is for drafters, and the last two for one of one layer. */
    ts_conv_config conv;
    bool joins_inputs;      /* Its mixer reads two rows side by side, which the caller norms. */
    const char *layer_name; /* or NULL: how the names of the layer's tensors start, up to their dot */
} ts_decoder_config;

static inline int ts_mixer_inputs(const ts_decoder_config *config) {
    return config->joins_inputs ? 2 * config->hidden : config->hidden;
}

static inline int ts_recurrent_layers(const ts_decoder_config *config) {
    int count = 0;
    for (int index = 0; index < config->layers; index++) {
        count += config->layer[index].mixer == TS_MIXER_DELTA;
    }
    return count;
}

static inline int ts_dense_layers(const ts_decoder_config *config) {
    int count = 0;
    for (int index = 0; index < config->layers; index++) {
        count += config->layer[index].ffn == TS_FFN_DENSE;
    }
    return count;
}

#endif
