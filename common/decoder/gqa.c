#include "common/decoder/gqa.h"

#include <math.h>
#include <string.h>

ts_head_share ts_gqa_share(const ts_decoder_config *config, ts_ranks ranks) {
    int kv_heads = config->gqa.kv_heads;
    int group = config->heads / kv_heads;
    if (ranks.count <= kv_heads) {
        ts_range kv = ts_shard(kv_heads, 1, ranks.rank, ranks.count);
        return (ts_head_share){ts_range_times(kv, group), kv};
    }
    /* KV head k is held by the ranks from k * ranks / kv_heads on. */
    int kv = ((ranks.rank + 1) * kv_heads - 1) / ranks.count;
    int first_rank = kv * ranks.count / kv_heads;
    ts_range queries = ts_shard(group, 1, ranks.rank - first_rank, (kv + 1) * ranks.count / kv_heads - first_rank);
    queries.first += kv * group;
    return (ts_head_share){queries, {kv, 1}};
}

static int head_width_of(const ts_decoder_config *config) {
    return config->rope.width + config->gqa.unrotated_width;
}

/* A query's rows in q_proj. */
static int query_step(const ts_gqa_config *config, int head_width) {
    return config->gates_output ? 2 * head_width : head_width;
}

int ts_gqa_cache_width(const ts_decoder_config *config, ts_ranks ranks) {
    return 2 * ts_gqa_share(config, ranks).kv.count * head_width_of(config);
}

static ts_weight find_heads(ts_loader *loader, const ts_decoder_config *config, const char *module, int count,
                            ts_range own, int width) {
    ts_weight whole = (config->gqa.qkv_bias ? ts_find_biased_weight : ts_find_weight)(loader, module, count * width,
                                                                                      ts_mixer_inputs(config));
    return ts_weight_rows(whole, ts_range_times(own, width));
}

static const float *load_bias(ts_loader *loader, const char *name, int count, ts_range own, int width) {
    const float *whole = ts_load_vector(loader, name, count * width);
    return whole != NULL ? whole + (size_t)own.first * width : NULL;
}

void ts_gqa_find_key_value(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks, ts_weight out[2]) {
    ts_range own = ts_gqa_share(config, ranks).kv;
    out[0] = find_heads(loader, config, "self_attn.k_proj", config->gqa.kv_heads, own, head_width_of(config));
    out[1] = find_heads(loader, config, "self_attn.v_proj", config->gqa.kv_heads, own, head_width_of(config));
}

ts_gqa_weights ts_gqa_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks) {
    ts_gqa_weights weights = {0};
    ts_range queries = ts_gqa_share(config, ranks).queries;
    int width = head_width_of(config);
    if (queries.count == 0) {
        return weights;
    }
    if (config->gqa.qk_norm) {
        weights.query_norm = ts_load_norm(loader, "self_attn.q_norm.weight", width, config->norms_less_one);
        weights.key_norm = ts_load_norm(loader, "self_attn.k_norm.weight", width, config->norms_less_one);
    }
    if (config->gqa.qkv_bias) {
        ts_range kv = ts_gqa_share(config, ranks).kv;
        weights.query_bias = load_bias(loader, "self_attn.q_proj.bias", config->heads, queries, width);
        weights.key_bias = load_bias(loader, "self_attn.k_proj.bias", config->gqa.kv_heads, kv, width);
        weights.value_bias = load_bias(loader, "self_attn.v_proj.bias", config->gqa.kv_heads, kv, width);
    }
    ts_weight parts[3];
    ts_gqa_find_key_value(loader, config, ranks, parts);
    parts[2] = find_heads(loader, config, "self_attn.q_proj", config->heads, queries, query_step(&config->gqa, width));
    weights.heads = ts_load_matrix(loader, parts, 3);
    ts_weight output = ts_find_weight(loader, "self_attn.o_proj", config->hidden, config->heads * width);
    output = ts_weight_columns(loader, output, ts_range_times(queries, width));
    weights.output = ts_load_matrix(loader, &output, 1);
    return weights;
}

ts_gqa ts_gqa_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual, ts_rope rope,
                     int max_rows) {
    ts_head_share share = ts_gqa_share(config, residual->ranks);
    int head_width = head_width_of(config);
    ts_gqa attention = {.residual = *residual,
                        .shape = {.heads = share.queries.count,
                                  .kv_heads = share.kv.count,
                                  .key_width = head_width,
                                  .value_width = head_width,
                                  .value_offset = head_width},
                        .rope = rope,
                        .config = config->gqa};
    ts_dtype dtype = residual->normed.dtype;
    int query_width = share.queries.count * head_width;
    attention.raw_heads = ts_arena_view(
        arena, dtype, max_rows, ts_gqa_cache_width(config, residual->ranks) + query_step(&config->gqa, query_width));
    attention.query = ts_arena_view(arena, dtype, max_rows, query_width);
    attention.attended = ts_arena_view(arena, dtype, max_rows, query_width);
    ts_scratch_require(residual->scratch, ts_attention_scratch_bytes(residual->device, &attention.shape, max_rows));
    return attention;
}

static void place_heads(const ts_gqa *attention, const ts_row *row_info, int rows, const ts_head_group *groups,
                        int count) {
    ts_rope_store_params params = {.group_count = count,
                                   .rope = attention->rope,
                                   .epsilon = attention->residual.epsilon,
                                   .row_info = row_info,
                                   .rows = rows};
    memcpy(params.groups, groups, count * sizeof *groups);
    ts_op_rope_store(attention->residual.device, &params);
}

/* A norm covers a whole head and a rotation a whole group, so heads that turn in part take two passes. The first norms
 * them, the keys in place, and the second takes each key's two parts to the cache. */
static void rotate_in_part(const ts_gqa *attention, const ts_row *row_info, int rows, ts_head_group keys,
                           ts_head_group values, ts_head_group queries) {
    int rotary = keys.width - attention->config.unrotated_width;
    ts_head_group normed_keys = keys;
    normed_keys.out = keys.in;
    normed_keys.out_step = keys.in_step;
    normed_keys.to_cache = normed_keys.rotate = queries.rotate = false;
    place_heads(attention, row_info, rows, (ts_head_group[]){normed_keys, values, queries}, 3);

    ts_head_group rest = values;
    rest.out = ts_view_from_column(keys.out, rotary);
    rest.in = ts_view_from_column(keys.in, rotary);
    rest.width -= rotary;
    keys.norm = queries.norm = NULL;
    keys.width = queries.width = rotary;
    queries.in = queries.out;
    queries.in_step = queries.out_step;
    queries.rotate = true;
    place_heads(attention, row_info, rows, (ts_head_group[]){keys, rest, queries}, 3);
}

static ts_view raw_queries(const ts_gqa *attention, ts_view raw_heads) {
    return ts_view_from_column(raw_heads, 2 * attention->shape.kv_heads * attention->shape.key_width);
}

static void rope_store(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_row *row_info, int rows,
                       ts_view raw_heads, ts_view cache, bool with_queries) {
    const ts_attention_shape *shape = &attention->shape;
    int width = shape->key_width;
    ts_head_group values = {.out = ts_view_from_column(cache, width),
                            .in = ts_view_from_column(raw_heads, shape->kv_heads * width),
                            .heads = shape->kv_heads,
                            .width = width,
                            .in_step = width,
                            .out_step = 2 * width,
                            .to_cache = true,
                            .bias = weights->value_bias};
    ts_head_group keys = values;
    keys.out = cache;
    keys.in = raw_heads;
    keys.norm = weights->key_norm;
    keys.bias = weights->key_bias;
    keys.rotate = true;
    ts_head_group queries = {.out = attention->query,
                             .in = raw_queries(attention, raw_heads),
                             .heads = shape->heads,
                             .width = width,
                             .in_step = query_step(&attention->config, width),
                             .out_step = width,
                             .norm = weights->query_norm,
                             .rotate = true,
                             .bias = weights->query_bias,
                             .gain = attention->config.query_gain};
    if (attention->config.unrotated_width > 0) {
        rotate_in_part(attention, row_info, rows, keys, values, queries);
    } else {
        place_heads(attention, row_info, rows, (ts_head_group[]){keys, values, queries}, with_queries ? 3 : 2);
    }
}

void ts_gqa_store(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_batch *batch, ts_view raw_heads,
                  ts_view cache) {
    rope_store(attention, weights, batch->rows, batch->row_count, raw_heads, cache, false);
}

void ts_gqa_run(const ts_gqa *attention, const ts_gqa_weights *weights, const ts_layer_spec *spec,
                const ts_step_part *part, const ts_cache *cache, int layer) {
    ts_device *device = attention->residual.device;
    ts_view keys = ts_cache_layer(cache, layer);
    if (weights->heads == NULL) {
        ts_clear_update(device, part->update, part->rows);
        return;
    }
    ts_project(device, attention->raw_heads, part->normed, weights->heads, part->rows);
    rope_store(attention, weights, part->row_info, part->rows, attention->raw_heads, keys, true);
    if (part->only_stores) {
        ts_cache_settle(device, cache, layer, &part->batch, part->first_row);
        return;
    }
    ts_op_attention(device, &(ts_attention_params){.out = attention->attended,
                                                   .query = attention->query,
                                                   .cache = keys,
                                                   .fp8 = ts_cache_fp8_layer(cache, layer),
                                                   .shape = attention->shape,
                                                   .batch = part->batch,
                                                   .scale = 1.0F / sqrtf((float)attention->shape.key_width),
                                                   .bidirectional = spec->bidirectional,
                                                   .window = spec->window,
                                                   .scratch = attention->residual.scratch->data,
                                                   .scratch_bytes = attention->residual.scratch->bytes,
                                                   .first_row = part->first_row});
    if (attention->config.gates_output) {
        int width = attention->shape.value_width;
        ts_op_gate(device,
                   &(ts_gate_params){.values = attention->attended,
                                     .gates = ts_view_from_column(raw_queries(attention, attention->raw_heads), width),
                                     .rows = part->rows,
                                     .heads = attention->shape.heads,
                                     .width = width,
                                     .gate_step = 2 * width});
    }
    ts_project(device, part->update, attention->attended, weights->output, part->rows);
}
