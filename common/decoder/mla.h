/* Multi-head latent attention (MLA) with weight absorption, as DeepSeek-V3 and Kimi have it. The cache holds one latent
 * and one rotary key for each token, which all heads share. Under tensor parallelism a rank holds some of the heads and
 * the whole cache, and the outputs of all ranks add up to the layer's. */
#ifndef TS_COMMON_DECODER_MLA_H
#define TS_COMMON_DECODER_MLA_H

#include "common/cache/cache.h"
#include "common/decoder/layers.h"
#include "common/decoder/residual.h"

/* The elements that a token takes in a layer of the cache, which are the same on every rank. */
int ts_mla_cache_width(const ts_decoder_config *config, ts_ranks ranks);

typedef struct ts_mla_weights {
    ts_matrix *compress;     /* hidden to: the query's low rank (or its heads, without one), latent, rotary key */
    const float *query_norm; /* NULL without a query rank, as is the next */
    ts_matrix *expand_query; /* to each head's non-rotary part and then its rotary part */
    const float *latent_norm;
    ts_matrix *absorb_keys;   /* for each head: its non-rotary query to the latent space */
    ts_matrix *expand_values; /* for each head: the attended latent to its value */
    ts_matrix *output;
} ts_mla_weights;

/* Loads the rank's share of `self_attn` in the loader's scope. It is all NULL on a rank that has no head. */
ts_mla_weights ts_mla_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks);

/* The activations, which serve every layer. Each view has a row for each row of a step, and this rank's heads. */
typedef struct ts_mla {
    const ts_decoder_config *config;
    ts_residual residual;
    ts_rope rope;
    ts_attention_shape shape;
    ts_view compressed; /* the output of `compress` */
    int latent_column;  /* where the latent starts in it; the rotary key follows */
    ts_view query_low;  /* [query_rank], normed */
    ts_view query;      /* [heads, non-rotary + rotary]; part of `compressed` if there is no query rank */
    ts_view absorbed;   /* [heads, latent + rotary]: the query as it meets the cache */
    ts_view attended;   /* [heads, latent] */
    ts_view values;     /* [heads, value] */
} ts_mla;

/* The config must outlive the result. */
ts_mla ts_mla_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual, ts_rope rope,
                     int max_rows);

/* Queues the sublayer, from the part's normed rows to its update. Their latents go into that layer of the cache. */
void ts_mla_run(const ts_mla *attention, const ts_mla_weights *weights, const ts_layer_spec *spec,
                const ts_step_part *part, const ts_cache *cache, int layer);

#endif
