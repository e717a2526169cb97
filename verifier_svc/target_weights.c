#include "verifier_svc/target_weights.h"

#include "kernels/arithmetic.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Deals out `total` in whole units; the first ranks take one more where they do not divide. */
static ts_range deal(int total, int unit, ts_ranks ranks) {
    int each = total / unit / ranks.count;
    int extra = total / unit % ranks.count;
    return (ts_range){(ranks.rank * each + ts_min(ranks.rank, extra)) * unit, (each + (ranks.rank < extra)) * unit};
}

static int width_unit(int width) {
    return width % TS_INT4_GROUP == 0 ? TS_INT4_GROUP : 1;
}

static ts_status share_out(const ts_target_config *config, ts_ranks ranks, ts_target_share *share) {
    if (ranks.rank < 0 || ranks.rank >= ranks.count) {
        return TS_FAIL(TS_INVALID, "there is no rank %d among %d", ranks.rank, ranks.count);
    }
    int most = config->heads;
    const int widths[] = {config->dense_width, config->expert_width};
    for (size_t i = 0; i < sizeof widths / sizeof *widths; i++) {
        most = widths[i] > 0 ? ts_min(most, widths[i] / width_unit(widths[i])) : most;
    }
    if (ranks.count > most) {
        return TS_FAIL(TS_UNSUPPORTED, "this model divides among at most %d ranks, not %d", most, ranks.count);
    }
    share->heads = deal(config->heads, 1, ranks);
    share->dense = deal(config->dense_width, width_unit(config->dense_width), ranks);
    share->expert = deal(config->expert_width, width_unit(config->expert_width), ranks);
    share->shared = deal(config->shared_width, width_unit(config->expert_width), ranks);
    return TS_OK;
}

static ts_range head_columns(ts_range heads, int width) {
    return (ts_range){heads.first * width, heads.count * width};
}

/* `out` has room for the weight's values. */
static ts_weight transposed(ts_weight weight, char *out) {
    size_t element = ts_dtype_size(weight.rows.dtype);
    int rows = weight.rows.rows;
    for (size_t row = 0; row < (size_t)rows; row++) {
        const char *in = (const char *)weight.rows.values + row * weight.rows.value_stride;
        for (size_t column = 0; column < (size_t)weight.columns; column++) {
            memcpy(out + (column * rows + row) * element, in + column * element, element);
        }
    }
    weight.rows.values = out;
    weight.rows.value_stride = rows * element;
    weight.rows.rows = weight.columns;
    weight.columns = rows;
    return weight;
}

/* kv_b_proj holds each head's key rows and then its value rows. Absorption applies the first, transposed, to the query,
 * and the second to the attended latent, so that neither is ever applied to the cache. */
static void load_absorbed(ts_loader *loader, const ts_target_config *config, ts_range heads,
                          ts_target_attention *attention) {
    int head_rows = config->plain_width + config->value_width;
    ts_weight both = ts_find_weight(loader, "self_attn.kv_b_proj", config->heads * head_rows, config->latent_rank);
    if (!ts_require_unpacked(loader, &both)) {
        return;
    }
    char *buffer = malloc(config->plain_width * both.rows.value_stride);
    if (buffer == NULL) {
        loader->status = TS_FAIL(TS_EXHAUSTED, "out of host memory");
        return;
    }
    for (int head = 0; head < heads.count; head++) {
        int first = (heads.first + head) * head_rows;
        ts_weight keys = transposed(ts_weight_rows(both, (ts_range){first, config->plain_width}), buffer);
        ts_weight values = ts_weight_rows(both, (ts_range){first + config->plain_width, config->value_width});
        ts_load_member(loader, &attention->absorb_keys, head, heads.count, &keys, 1, false);
        ts_load_member(loader, &attention->expand_values, head, heads.count, &values, 1, false);
    }
    free(buffer);
}

static void load_attention(ts_loader *loader, const ts_target_config *config, ts_range heads,
                           ts_target_attention *attention) {
    int query_width = config->plain_width + config->rope.width;
    ts_range query_rows = head_columns(heads, query_width);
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
    output = ts_weight_columns(loader, output, head_columns(heads, config->value_width));
    attention->output = ts_load_matrix(loader, &output, 1);
}

static void load_experts(ts_loader *loader, const ts_target_config *config, const ts_target_share *share,
                         ts_target_layer *layer) {
    layer->router = ts_load_linear(loader, "mlp.gate", config->experts, config->hidden);
    layer->routing_bias = ts_load_vector(loader, "mlp.gate.e_score_correction_bias", config->experts);
    if (config->shared_width > 0) {
        ts_mlp_load(loader, &layer->mlp, "mlp.shared_experts", 0,
                    &(ts_mlp_shape){config->hidden, config->shared_width, share->shared, 1});
    }
    for (int expert = 0; expert < config->experts; expert++) {
        char module[32];
        snprintf(module, sizeof module, "mlp.experts.%d", expert);
        ts_mlp_load(loader, &layer->experts, module, expert,
                    &(ts_mlp_shape){config->hidden, config->expert_width, share->expert, config->experts});
    }
}

ts_status ts_target_weights_load(ts_loader *loader, const ts_target_config *config, ts_ranks ranks,
                                 ts_target_weights *out) {
    TS_TRY(share_out(config, ranks, &out->share));
    out->vocabulary = ts_vocabulary_load(loader, config);
    out->final_norm = ts_load_vector(loader, "model.norm.weight", config->hidden);
    out->rope = ts_load_rope(loader, &config->rope);
    for (int index = 0; index < config->layers && loader->status == TS_OK; index++) {
        ts_target_layer *layer = &out->layers[index];
        ts_loader_scope(loader, "%smodel.layers.%d.", config->tensor_prefix, index);
        layer->attention_norm = ts_load_vector(loader, "input_layernorm.weight", config->hidden);
        layer->mlp_norm = ts_load_vector(loader, "post_attention_layernorm.weight", config->hidden);
        load_attention(loader, config, out->share.heads, &layer->attention);
        if (index < config->dense_layers) {
            ts_mlp_load(loader, &layer->mlp, "mlp", 0,
                        &(ts_mlp_shape){config->hidden, config->dense_width, out->share.dense, 1});
        } else {
            load_experts(loader, config, &out->share, layer);
        }
    }
    ts_loader_scope(loader, "%smodel.layers.", config->tensor_prefix);
    ts_require_no_layer(loader, config->layers + config->extra_layers);
    return ts_loader_finish(loader);
}
