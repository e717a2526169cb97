#include "common/decoder/gqa.h"

#include <math.h>

ts_head_share ts_share_heads(const ts_gqa_heads *heads, int rank, int ranks) {
    int group = heads->queries / heads->kv;
    if (ranks <= heads->kv) {
        ts_range kv = ts_shard(heads->kv, 1, rank, ranks);
        return (ts_head_share){ts_range_times(kv, group), kv};
    }
    /* KV head k is held by the ranks from k * ranks / kv on. */
    int kv = ((rank + 1) * heads->kv - 1) / ranks;
    int first_rank = kv * ranks / heads->kv;
    ts_range queries = ts_shard(group, 1, rank - first_rank, (kv + 1) * ranks / heads->kv - first_rank);
    queries.first += kv * group;
    return (ts_head_share){queries, {kv, 1}};
}

static ts_weight find_heads(ts_loader *loader, const char *module, int count, ts_range own, int width, int hidden) {
    return ts_weight_rows(ts_find_weight(loader, module, count * width, hidden), ts_range_times(own, width));
}

ts_gqa_weights ts_gqa_load(ts_loader *loader, const ts_gqa_heads *heads, ts_head_share share, int hidden,
                           ts_weight key_value[2]) {
    ts_gqa_weights weights = {0};
    int width = heads->width;
    if (heads->normed) {
        weights.query_norm = ts_load_vector(loader, "self_attn.q_norm.weight", width);
        weights.key_norm = ts_load_vector(loader, "self_attn.k_norm.weight", width);
    }
    ts_weight parts[3];
    parts[0] = find_heads(loader, "self_attn.k_proj", heads->kv, share.kv, width, hidden);
    parts[1] = find_heads(loader, "self_attn.v_proj", heads->kv, share.kv, width, hidden);
    parts[2] = find_heads(loader, "self_attn.q_proj", heads->queries, share.queries, width, hidden);
    weights.heads = ts_load_matrix(loader, parts, 3);
    if (key_value != NULL) {
        key_value[0] = parts[0];
        key_value[1] = parts[1];
    }
    ts_weight output = ts_find_weight(loader, "self_attn.o_proj", hidden, heads->queries * width);
    output = ts_weight_columns(loader, output, ts_range_times(share.queries, width));
    weights.output = ts_load_matrix(loader, &output, 1);
    return weights;
}

ts_gqa ts_gqa_create(ts_arena *arena, const ts_residual *residual, ts_head_share share, int head_width, ts_rope rope,
                     int max_rows) {
    ts_gqa attention = {.residual = *residual,
                        .shape = {.heads = share.queries.count,
                                  .kv_heads = share.kv.count,
                                  .key_width = head_width,
                                  .value_width = head_width,
                                  .value_offset = head_width},
                        .rope = rope};
    ts_dtype dtype = residual->normed.dtype;
    int query_width = share.queries.count * head_width;
    attention.raw_heads =
        ts_arena_view(arena, dtype, max_rows, ts_gqa_cache_width(share.kv.count, head_width) + query_width);
    attention.query = ts_arena_view(arena, dtype, max_rows, query_width);
    attention.attended = ts_arena_view(arena, dtype, max_rows, query_width);
    attention.scratch_bytes = ts_attention_scratch_bytes(residual->device, &attention.shape, max_rows);
    attention.scratch = ts_arena_alloc(arena, attention.scratch_bytes);
    return attention;
}

static void rope_store(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view raw_heads,
                       ts_view cache, bool with_queries) {
    const ts_attention_shape *shape = &attention->shape;
    int width = shape->key_width;
    ts_head_group values = {.out = ts_view_from_column(cache, width),
                            .in = ts_view_from_column(raw_heads, shape->kv_heads * width),
                            .heads = shape->kv_heads,
                            .width = width,
                            .in_step = width,
                            .out_step = 2 * width,
                            .to_cache = true};
    ts_head_group keys = values;
    keys.out = cache;
    keys.in = raw_heads;
    keys.norm = weights->key_norm;
    keys.rotate = true;
    ts_head_group queries = {.out = attention->query,
                             .in = ts_view_from_column(raw_heads, ts_gqa_cache_width(shape->kv_heads, width)),
                             .heads = shape->heads,
                             .width = width,
                             .in_step = width,
                             .out_step = width,
                             .norm = weights->query_norm,
                             .rotate = true};
    ts_op_rope_store(attention->residual.device, &(ts_rope_store_params){.groups = {keys, values, queries},
                                                                         .group_count = with_queries ? 3 : 2,
                                                                         .rope = attention->rope,
                                                                         .epsilon = attention->residual.epsilon,
                                                                         .row_info = batch->rows,
                                                                         .rows = batch->row_count});
}

void ts_gqa_store(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view raw_heads,
                  ts_view cache) {
    rope_store(attention, weights, batch, raw_heads, cache, false);
}

void ts_gqa_run(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view cache,
                ts_gqa_visibility visibility) {
    const ts_residual *residual = &attention->residual;
    ts_project(residual->device, attention->raw_heads, residual->normed, weights->heads, batch->row_count);
    rope_store(attention, weights, batch, attention->raw_heads, cache, true);
    ts_op_attention(residual->device, &(ts_attention_params){.out = attention->attended,
                                                             .query = attention->query,
                                                             .cache = cache,
                                                             .shape = attention->shape,
                                                             .batch = *batch,
                                                             .scale = 1.0F / sqrtf((float)attention->shape.key_width),
                                                             .bidirectional = visibility.bidirectional,
                                                             .window = visibility.window,
                                                             .scratch = attention->scratch,
                                                             .scratch_bytes = attention->scratch_bytes});
    ts_project(residual->device, residual->update, attention->attended, weights->output, batch->row_count);
}
