#include "common/decoder/mla.h"

#include <stdlib.h>
#include <string.h>

static ts_range heads_of(const ts_decoder_config *config, ts_ranks ranks) {
    return ts_shard(config->heads, 1, ranks.rank, ranks.count);
}

int ts_mla_cache_width(const ts_decoder_config *config, ts_ranks ranks) {
    (void)ranks;
    return config->mla.latent_rank + config->rope.width;
}

/* `out` has room for the weight's values, which a plan does not read. The weight does not stay packed. */
static ts_weight transposed(ts_loader *loader, ts_weight weight, char *out) {
    ts_dtype dtype = ts_weight_dtype(&weight);
    size_t element = ts_dtype_size(dtype);
    int rows = weight.rows.rows;
    ts_matrix_rows plain = {0};
    void *buffer = NULL;
    if (!loader->planning && loader->status == TS_OK) {
        loader->status = ts_weight_decode(&weight, &plain, &buffer);
    }
    for (size_t row = 0; row < (size_t)plain.rows && loader->status == TS_OK; row++) {
        const char *in = (const char *)plain.values + row * plain.value_stride;
        for (size_t column = 0; column < (size_t)weight.columns; column++) {
            memcpy(out + (column * rows + row) * element, in + column * element, element);
        }
    }
    free(buffer);
    weight.copied = true;
    weight.expands = false;
    weight.order = TS_ROW_ORDER;
    weight.format = (ts_weight_format){.encoding = TS_PLAIN, .dtype = dtype};
    weight.rows =
        (ts_matrix_rows){.values = out, .value_stride = rows * element, .dtype = dtype, .rows = weight.columns};
    weight.columns = rows;
    return weight;
}

/* kv_b_proj holds each head's key rows and then its value rows. Absorption applies the first, transposed, to the query,
 * and the second to the attended latent, so that neither is ever applied to the cache. */
static void load_absorbed(ts_loader *loader, const ts_decoder_config *config, ts_range heads, ts_mla_weights *weights) {
    int head_rows = config->mla.nope_width + config->mla.value_width;
    ts_weight both = ts_find_weight(loader, "self_attn.kv_b_proj", config->heads * head_rows, config->mla.latent_rank);
    if (loader->status != TS_OK) {
        return;
    }
    both.expands = ts_weight_is_quantised(&both); /* its groups would not survive the transposition */
    char *buffer =
        malloc((size_t)config->mla.nope_width * config->mla.latent_rank * ts_dtype_size(ts_weight_dtype(&both)));
    if (buffer == NULL) {
        loader->status = TS_FAIL(TS_EXHAUSTED, "out of host memory");
        return;
    }
    weights->absorb_keys = ts_matrix_for(
        loader,
        (ts_matrix_shape){.count = heads.count, .outputs = config->mla.latent_rank, .inputs = config->mla.nope_width},
        &both);
    weights->expand_values = ts_matrix_for(
        loader,
        (ts_matrix_shape){.count = heads.count, .outputs = config->mla.value_width, .inputs = config->mla.latent_rank},
        &both);
    for (int head = 0; head < heads.count; head++) {
        int first = (heads.first + head) * head_rows;
        ts_weight keys = transposed(loader, ts_weight_rows(both, (ts_range){first, config->mla.nope_width}), buffer);
        ts_weight values = ts_weight_rows(both, (ts_range){first + config->mla.nope_width, config->mla.value_width});
        ts_load_member(loader, weights->absorb_keys, head, &keys, 1);
        ts_load_member(loader, weights->expand_values, head, &values, 1);
    }
    free(buffer);
}

static void load_heads(ts_loader *loader, const ts_decoder_config *config, ts_range heads, ts_mla_weights *weights) {
    int query_width = config->mla.nope_width + config->rope.width;
    ts_range query_rows = ts_range_times(heads, query_width);
    int inputs = ts_mixer_inputs(config);
    ts_weight compress[2];
    if (config->mla.query_rank > 0) {
        compress[0] = ts_find_weight(loader, "self_attn.q_a_proj", config->mla.query_rank, inputs);
        weights->query_norm = ts_load_vector(loader, "self_attn.q_a_layernorm.weight", config->mla.query_rank);
        ts_weight expand =
            ts_find_weight(loader, "self_attn.q_b_proj", config->heads * query_width, config->mla.query_rank);
        expand = ts_weight_rows(expand, query_rows);
        weights->expand_query = ts_load_matrix(loader, &expand, 1);
    } else {
        compress[0] = ts_find_weight(loader, "self_attn.q_proj", config->heads * query_width, inputs);
        compress[0] = ts_weight_rows(compress[0], query_rows);
    }
    compress[1] =
        ts_find_weight(loader, "self_attn.kv_a_proj_with_mqa", config->mla.latent_rank + config->rope.width, inputs);
    weights->compress = ts_load_matrix(loader, compress, 2);
    weights->latent_norm = ts_load_vector(loader, "self_attn.kv_a_layernorm.weight", config->mla.latent_rank);
    load_absorbed(loader, config, heads, weights);

    ts_weight output =
        ts_find_weight(loader, "self_attn.o_proj", config->hidden, config->heads * config->mla.value_width);
    output = ts_weight_columns(loader, output, ts_range_times(heads, config->mla.value_width));
    weights->output = ts_load_matrix(loader, &output, 1);
}

ts_mla_weights ts_mla_load(ts_loader *loader, const ts_decoder_config *config, ts_ranks ranks) {
    ts_mla_weights weights = {0};
    ts_range heads = heads_of(config, ranks);
    if (heads.count > 0) {
        load_heads(loader, config, heads, &weights);
    }
    return weights;
}

ts_mla ts_mla_create(ts_arena *arena, const ts_decoder_config *config, const ts_residual *residual, ts_rope rope,
                     int max_rows) {
    int heads = heads_of(config, residual->ranks).count;
    int key_width = ts_mla_cache_width(config, residual->ranks);
    int query_width = heads * (config->mla.nope_width + config->rope.width);
    ts_dtype dtype = residual->normed.dtype;
    ts_mla attention = {
        .config = config,
        .residual = *residual,
        .rope = rope,
        .shape = {.heads = heads, .kv_heads = 1, .key_width = key_width, .value_width = config->mla.latent_rank},
        .latent_column = config->mla.query_rank > 0 ? config->mla.query_rank : query_width};
    attention.compressed = ts_arena_view(arena, dtype, max_rows, attention.latent_column + key_width);
    attention.query_low = ts_arena_view(arena, dtype, max_rows, config->mla.query_rank);
    attention.query =
        config->mla.query_rank > 0 ? ts_arena_view(arena, dtype, max_rows, query_width) : attention.compressed;
    attention.absorbed = ts_arena_view(arena, dtype, max_rows, heads * key_width);
    attention.attended = ts_arena_view(arena, dtype, max_rows, heads * config->mla.latent_rank);
    attention.values = ts_arena_view(arena, dtype, max_rows, heads * config->mla.value_width);
    ts_scratch_require(residual->scratch, ts_attention_scratch_bytes(residual->device, &attention.shape, max_rows));
    return attention;
}

static void project_queries(const ts_mla *attention, const ts_mla_weights *weights, const ts_step_part *part) {
    const ts_decoder_config *config = attention->config;
    ts_device *device = attention->residual.device;
    ts_project(device, attention->compressed, part->normed, weights->compress, part->rows);
    if (config->mla.query_rank > 0) {
        ts_op_norm(device, &(ts_norm_params){.out = attention->query_low,
                                             .in = attention->compressed,
                                             .weight = weights->query_norm,
                                             .epsilon = config->mla.norm_epsilon,
                                             .rows = part->rows,
                                             .width = config->mla.query_rank});
        ts_project(device, attention->query, attention->query_low, weights->expand_query, part->rows);
    }
    ts_op_matmul(device, &(ts_matmul_params){.out = attention->absorbed,
                                             .in = attention->query,
                                             .matrix = weights->absorb_keys,
                                             .rows = part->rows,
                                             .in_step = config->mla.nope_width + config->rope.width,
                                             .out_step = attention->shape.key_width});
}

/* Stores each row's latent and rotary key in the cache, and completes its absorbed query with the rotary part. */
static void rope_store(const ts_mla *attention, const ts_mla_weights *weights, const ts_step_part *part,
                       ts_view cache) {
    const ts_decoder_config *config = attention->config;
    ts_head_group latent = {.out = cache,
                            .in = ts_view_from_column(attention->compressed, attention->latent_column),
                            .heads = 1,
                            .width = config->mla.latent_rank,
                            .norm = weights->latent_norm,
                            .to_cache = true};
    ts_head_group rotary_key = {.out = ts_view_from_column(cache, config->mla.latent_rank),
                                .in = ts_view_from_column(latent.in, config->mla.latent_rank),
                                .heads = 1,
                                .width = config->rope.width,
                                .rotate = true,
                                .to_cache = true};
    ts_head_group rotary_queries = {.out = ts_view_from_column(attention->absorbed, config->mla.latent_rank),
                                    .in = ts_view_from_column(attention->query, config->mla.nope_width),
                                    .heads = attention->shape.heads,
                                    .width = config->rope.width,
                                    .in_step = config->mla.nope_width + config->rope.width,
                                    .out_step = attention->shape.key_width,
                                    .rotate = true};
    ts_op_rope_store(attention->residual.device, &(ts_rope_store_params){.groups = {latent, rotary_key, rotary_queries},
                                                                         .group_count = 3,
                                                                         .rope = attention->rope,
                                                                         .epsilon = config->mla.norm_epsilon,
                                                                         .row_info = part->row_info,
                                                                         .rows = part->rows});
}

void ts_mla_run(const ts_mla *attention, const ts_mla_weights *weights, const ts_layer_spec *spec,
                const ts_step_part *part, const ts_cache *cache, int layer) {
    ts_device *device = attention->residual.device;
    ts_view keys = ts_cache_layer(cache, layer);
    if (weights->compress == NULL) {
        ts_clear_update(device, part->update, part->rows);
        return;
    }
    project_queries(attention, weights, part);
    rope_store(attention, weights, part, keys);
    if (part->only_stores) {
        ts_cache_settle(device, cache, layer, &part->batch, part->first_row);
        return;
    }
    ts_op_attention(device, &(ts_attention_params){.out = attention->attended,
                                                   .query = attention->absorbed,
                                                   .cache = keys,
                                                   .fp8 = ts_cache_fp8_layer(cache, layer),
                                                   .shape = attention->shape,
                                                   .batch = part->batch,
                                                   .scale = attention->config->mla.softmax_scale,
                                                   .bidirectional = spec->bidirectional,
                                                   .window = spec->window,
                                                   .scratch = attention->residual.scratch->data,
                                                   .scratch_bytes = attention->residual.scratch->bytes,
                                                   .first_row = part->first_row,
                                                   .upcoming = {{weights->expand_values, weights->output}}});
    ts_op_matmul(device, &(ts_matmul_params){.out = attention->values,
                                             .in = attention->attended,
                                             .matrix = weights->expand_values,
                                             .rows = part->rows,
                                             .in_step = attention->config->mla.latent_rank,
                                             .out_step = attention->config->mla.value_width});
    ts_project(device, part->update, attention->values, weights->output, part->rows);
}
