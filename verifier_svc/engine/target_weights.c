#include "verifier_svc/engine/target_weights.h"

#include "common/decoder/projection.h"

#include <stdlib.h>
#include <string.h>

ts_range ts_target_tokens(const ts_target_config *config, int rank, int ranks) {
    return ts_shard(config->vocabulary, 1, rank, ranks);
}

int ts_target_cache_width(const ts_target_config *config, const ts_target_weights *weights) {
    return config->kv_heads > 0 ? ts_gqa_cache_width(weights->kv_heads.count, config->rope.width)
                                : config->latent_rank + config->rope.width;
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
    weight.format = (ts_weight_format){.encoding = TS_PLAIN, .dtype = dtype};
    weight.rows =
        (ts_matrix_rows){.values = out, .value_stride = rows * element, .dtype = dtype, .rows = weight.columns};
    weight.columns = rows;
    return weight;
}

/* kv_b_proj holds each head's key rows and then its value rows. Absorption applies the first, transposed, to the query,
 * and the second to the attended latent, so that neither is ever applied to the cache. */
static void load_absorbed(ts_loader *loader, const ts_target_config *config, ts_range heads,
                          ts_target_attention *attention) {
    int head_rows = config->plain_width + config->value_width;
    ts_weight both = ts_find_weight(loader, "self_attn.kv_b_proj", config->heads * head_rows, config->latent_rank);
    if (loader->status != TS_OK) {
        return;
    }
    both.expands = ts_weight_is_quantised(&both); /* its groups would not survive the transposition */
    char *buffer = malloc((size_t)config->plain_width * config->latent_rank * ts_dtype_size(ts_weight_dtype(&both)));
    if (buffer == NULL) {
        loader->status = TS_FAIL(TS_EXHAUSTED, "out of host memory");
        return;
    }
    attention->absorb_keys = ts_matrix_for(
        loader, (ts_matrix_shape){.count = heads.count, .outputs = config->latent_rank, .inputs = config->plain_width},
        &both);
    attention->expand_values = ts_matrix_for(
        loader, (ts_matrix_shape){.count = heads.count, .outputs = config->value_width, .inputs = config->latent_rank},
        &both);
    for (int head = 0; head < heads.count; head++) {
        int first = (heads.first + head) * head_rows;
        ts_weight keys = transposed(loader, ts_weight_rows(both, (ts_range){first, config->plain_width}), buffer);
        ts_weight values = ts_weight_rows(both, (ts_range){first + config->plain_width, config->value_width});
        ts_load_member(loader, attention->absorb_keys, head, &keys, 1);
        ts_load_member(loader, attention->expand_values, head, &values, 1);
    }
    free(buffer);
}

static void load_latent_attention(ts_loader *loader, const ts_target_config *config, ts_range heads,
                                  ts_target_attention *attention) {
    int query_width = config->plain_width + config->rope.width;
    ts_range query_rows = ts_range_times(heads, query_width);
    ts_weight compress[2];
    if (config->query_rank > 0) {
        compress[0] = ts_find_weight(loader, "self_attn.q_a_proj", config->query_rank, config->hidden);
        attention->query_norm = ts_load_vector(loader, "self_attn.q_a_layernorm.weight", config->query_rank);
        ts_weight expand =
            ts_find_weight(loader, "self_attn.q_b_proj", config->heads * query_width, config->query_rank);
        expand = ts_weight_rows(expand, query_rows);
        attention->expand_query = ts_load_matrix(loader, &expand, 1);
    } else {
        compress[0] = ts_find_weight(loader, "self_attn.q_proj", config->heads * query_width, config->hidden);
        compress[0] = ts_weight_rows(compress[0], query_rows);
    }
    compress[1] = ts_find_weight(loader, "self_attn.kv_a_proj_with_mqa", config->latent_rank + config->rope.width,
                                 config->hidden);
    attention->compress = ts_load_matrix(loader, compress, 2);
    attention->latent_norm = ts_load_vector(loader, "self_attn.kv_a_layernorm.weight", config->latent_rank);
    load_absorbed(loader, config, heads, attention);

    ts_weight output = ts_find_weight(loader, "self_attn.o_proj", config->hidden, config->heads * config->value_width);
    output = ts_weight_columns(loader, output, ts_range_times(heads, config->value_width));
    attention->output = ts_load_matrix(loader, &output, 1);
}

static void load_mlp(ts_loader *loader, const ts_target_config *config, ts_ranks ranks, bool is_dense,
                     ts_target_layer *layer) {
    ts_mlp_shape shape = {config->hidden, is_dense ? config->dense_width : config->shared_width, ranks.rank,
                          ranks.count};
    layer->mlp = ts_mlp_load(loader, is_dense ? "mlp" : "mlp.shared_experts", &shape);
    if (!is_dense) {
        shape.width = config->expert_width;
        layer->router = ts_load_linear(loader, "mlp.gate", config->experts, config->hidden);
        if (!config->softmax_routing) {
            layer->routing_bias = ts_load_vector(loader, "mlp.gate.e_score_correction_bias", config->experts);
        }
        layer->experts = ts_mlp_load_experts(loader, "mlp.experts", config->experts, &shape);
    }
}

ts_status ts_target_weights_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks,
                                 ts_target_weights *out) {
    int most_ranks = ts_min(TS_MAX_RANKS, config->vocabulary);
    if (ranks.rank < 0 || ranks.rank >= ranks.count || ranks.count > most_ranks) {
        return TS_FAIL(TS_INVALID, "cannot be rank %d of %d: this model takes 1 to %d", ranks.rank, ranks.count,
                       most_ranks);
    }
    ts_gqa_heads grouped = {config->heads, config->kv_heads, config->rope.width, config->normed_heads};
    ts_head_share share = config->kv_heads > 0
                              ? ts_share_heads(&grouped, ranks.rank, ranks.count)
                              : (ts_head_share){.queries = ts_shard(config->heads, 1, ranks.rank, ranks.count)};
    out->heads = share.queries;
    out->kv_heads = share.kv;
    out->vocabulary = ts_embedding_load(loader, config, ts_target_tokens(config, ranks.rank, ranks.count));
    out->final_norm = ts_load_vector(loader, "model.norm.weight", config->hidden);
    out->rope = ts_load_rope(loader, &config->rope);
    for (int index = 0; index < config->layers && loader->status == TS_OK; index++) {
        ts_target_layer *layer = &out->layers[index];
        ts_loader_scope(loader, "%smodel.layers.%d.", config->tensor_prefix, index);
        layer->attention_norm = ts_load_vector(loader, "input_layernorm.weight", config->hidden);
        layer->mlp_norm = ts_load_vector(loader, "post_attention_layernorm.weight", config->hidden);
        if (out->heads.count > 0 && config->kv_heads > 0) {
            layer->grouped = ts_gqa_load(loader, &grouped, share, config->hidden, NULL);
        } else if (out->heads.count > 0) {
            load_latent_attention(loader, config, out->heads, &layer->attention);
        }
        load_mlp(loader, config, ranks, !config->has_experts[index], layer);
    }
    ts_loader_scope(loader, "%smodel.layers.", config->tensor_prefix);
    ts_require_no_layer(loader, config->layers + config->extra_layers);
    return ts_loader_finish(loader);
}

ts_status ts_target_projection_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks,
                                    ts_target_weights *out) {
    TS_TRY(ts_projection_taps(loader->checkpoint, config, &out->projected_taps));
    int width = out->projected_taps * config->hidden;
    out->projection_columns = ts_shard(width, ts_input_unit(width), ranks.rank, ranks.count);
    if (out->projection_columns.count > 0) {
        ts_weight fc =
            ts_weight_columns(loader, ts_find_weight(loader, "fc", config->hidden, width), out->projection_columns);
        out->projection = ts_load_matrix(loader, &fc, 1);
    }
    return ts_loader_finish(loader);
}
