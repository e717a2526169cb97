/* Grouped-query attention (GQA), as Llama, Qwen, Mistral and the DFlash drafter have it. Under tensor parallelism a
 * rank holds some of the heads, and the outputs of all ranks add up to the layer's. */
#ifndef TS_COMMON_DECODER_GQA_H
#define TS_COMMON_DECODER_GQA_H

#include "common/cache/cache.h"
#include "common/decoder/layers.h"
#include "common/decoder/residual.h"

/* Each of a share's KV heads serves equally many of its query heads, which is what the kernels take. */
typedef struct ts_head_share {
    ts_range queries, kv;
} ts_head_share;

/* Up to as many ranks as KV heads get whole groups. Beyond that a group's queries are sharded among several ranks,
 * which each keep its keys and values, and a rank may get no query. Rank 0 has the most of both. */
ts_head_share ts_gqa_share(const ts_decoder_config *config, ts_ranks ranks);

/* The elements that a token takes in a layer of a rank's cache: a key and then a value for each KV head. */
int ts_gqa_cache_width(const ts_decoder_config *config, ts_ranks ranks);

typedef struct ts_gqa_weights {
    const float *query_norm, *key_norm;              /* NULL without qk_norm */
    const float *query_bias, *key_bias, *value_bias; /* of the rank's heads; NULL without qkv_bias */
    ts_matrix *heads; /* all the keys, then all the values, then all the queries with any gates */
    ts_matrix *output;
} ts_gqa_weights;

/* Loads the rank's share of `self_attn` in the loader's scope. It is all NULL on a rank that has no query head. */
ts_gqa_weights ts_gqa_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks);

/* Finds the rank's share of k_proj and v_proj in the loader's scope. */
void ts_gqa_find_key_value(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks, ts_weight out[2]);

/* The activations, which serve every layer. */
typedef struct ts_gqa {
    ts_residual residual;
    ts_attention_shape shape;
    ts_rope rope;
    ts_gqa_config config;
    ts_view raw_heads;       /* the output of a layer's `heads` */
    ts_view query, attended; /* [rows, heads * width] */
} ts_gqa;

ts_gqa ts_gqa_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual, ts_rope rope,
                     int max_rows);

/* Queues the storing of the batch's keys and values. `raw_heads` has all the keys and then all the values. The
 * heads must turn whole, and the cache must not be FP8. */
void ts_gqa_store(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view raw_heads,
                  ts_view cache);

/* Queues the sublayer, from the part's normed rows to its update. Their keys and values go into that layer of the
 * cache. */
void ts_gqa_run(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_layer_spec *spec,
                const ts_step_part *part, const ts_cache *cache, int layer);

#endif
