/* A grouped-query attention sublayer, as Llama, Qwen3 and the DFlash drafter have it. A rank holds some of the heads,
 * and the outputs of all ranks add up to the layer's. */
#ifndef TS_COMMON_DECODER_GQA_H
#define TS_COMMON_DECODER_GQA_H

#include "common/decoder/residual.h"
#include "common/weights/loader.h"

typedef struct ts_gqa_heads {
    int queries, kv, width;
    bool normed; /* each query and key passes through an RMSNorm before RoPE */
} ts_gqa_heads;

/* Each of a share's KV heads serves equally many of its query heads, which is what the kernels take. */
typedef struct ts_head_share {
    ts_range queries, kv;
} ts_head_share;

/* Up to as many ranks as KV heads get whole groups. Beyond that a group's queries are dealt among several ranks, which
 * each keep its keys and values, and a rank may get no query. Rank 0 has the most of both. */
ts_head_share ts_share_heads(const ts_gqa_heads *heads, int rank, int ranks);

/* The elements that a token takes in a layer of the cache: a key and then a value for each KV head. */
static inline int ts_gqa_cache_width(int kv_heads, int head_width) {
    return 2 * kv_heads * head_width;
}

typedef struct ts_gqa_weights {
    const float *query_norm, *key_norm; /* NULL unless the heads are normed */
    ts_matrix *heads;                   /* all the keys, then all the values, then all the queries */
    ts_matrix *output;
} ts_gqa_weights;

/* Loads the share of `self_attn` in the loader's scope. Unless it is NULL, `key_value` gets the weights of the keys and
 * of the values. */
ts_gqa_weights ts_gqa_load(ts_loader *loader, const ts_gqa_heads *heads, ts_head_share share, int hidden,
                           ts_weight key_value[2]);

/* The activations, which serve every layer. */
typedef struct ts_gqa {
    ts_residual residual;
    ts_attention_shape shape;
    ts_rope rope;
    ts_view raw_heads;       /* the output of a layer's `heads` */
    ts_view query, attended; /* [rows, heads * width] */
    void *scratch;
    size_t scratch_bytes;
} ts_gqa;

ts_gqa ts_gqa_create(ts_arena *arena, const ts_residual *residual, ts_head_share share, int head_width, ts_rope rope,
                     int max_rows);

/* Queues the storing of the batch's keys and values, from `raw_heads`, which has all the keys and then all the values.
 */
void ts_gqa_store(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view raw_heads,
                  ts_view cache);

/* As in ts_attention_params. All zero is causal attention over the whole context. */
typedef struct ts_gqa_visibility {
    bool bidirectional;
    int window;
} ts_gqa_visibility;

/* Queues the sublayer, from the residual's normed rows to its update. The batch's keys and values go into `cache`. */
void ts_gqa_run(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view cache,
                ts_gqa_visibility visibility);

#endif
