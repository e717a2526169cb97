#include "drafter_svc/drafters/dflash/model.h"

#include "common/decoder/gqa.h"
#include "common/decoder/mlp.h"

#include <stdlib.h>

typedef struct dflash_layer {
    const float *attention_norm, *mlp_norm;
    ts_gqa_weights attention;
    ts_mlp mlp;
} dflash_layer;

struct ts_dflash_model {
    ts_device *device;
    const ts_dflash_config *config;
    ts_embedding vocabulary;
    ts_rope rope;
    ts_matrix *fc;
    ts_matrix *context_heads; /* a second copy of every layer's keys and values, so that context takes one product */
    const float *context_norm, *final_norm;
    dflash_layer layers[TS_MAX_DRAFTER_LAYERS];

    ts_residual residual;
    ts_gqa attention;
    ts_view raw_context; /* the output of `context_heads` */
    ts_view mlp_inner;
};

int ts_dflash_cache_width(const ts_dflash_config *config) {
    return ts_gqa_cache_width(config->kv_heads, config->head_width);
}

static ts_head_share all_heads(const ts_dflash_config *config) {
    return (ts_head_share){{0, config->heads}, {0, config->kv_heads}};
}

/* Also gives the weights of the layer's keys and values. */
static void load_layer(ts_loader *loader, const ts_dflash_config *config, dflash_layer *layer, ts_weight key_value[2]) {
    layer->attention_norm = ts_load_vector(loader, "input_layernorm.weight", config->hidden);
    layer->mlp_norm = ts_load_vector(loader, "post_attention_layernorm.weight", config->hidden);
    ts_gqa_heads heads = {config->heads, config->kv_heads, config->head_width, .normed = true};
    layer->attention = ts_gqa_load(loader, &heads, all_heads(config), config->hidden, key_value);
    layer->mlp = ts_mlp_load(loader, "mlp", &(ts_mlp_shape){config->hidden, config->mlp_width, .ranks = 1});
}

/* At 4 bits, `fc` costs about as much accepted length as all the other matrices together, so it keeps 8. */
static ts_matrix *load_fc(ts_loader *loader, const ts_dflash_config *config) {
    int bits = loader->weight_bits;
    loader->weight_bits = bits == 4 ? 8 : bits;
    ts_matrix *fc = ts_load_linear(loader, "fc", config->hidden, config->taps.count * config->hidden);
    loader->weight_bits = bits;
    return fc;
}

static ts_status load_weights(ts_loader *loader, ts_dflash_model *model) {
    const ts_dflash_config *config = model->config;
    model->fc = load_fc(loader, config);
    model->context_norm = ts_load_vector(loader, "hidden_norm.weight", config->hidden);
    model->final_norm = ts_load_vector(loader, "norm.weight", config->hidden);
    model->rope = ts_load_rope(loader, &config->rope);
    ts_weight keys_and_values[2 * TS_MAX_DRAFTER_LAYERS];
    for (int index = 0; index < config->layers; index++) {
        ts_loader_scope(loader, "layers.%d.", index);
        load_layer(loader, config, &model->layers[index], keys_and_values + (size_t)2 * index);
    }
    model->context_heads = ts_load_matrix(loader, keys_and_values, 2 * config->layers);
    ts_loader_scope(loader, "layers.");
    ts_require_no_layer(loader, config->layers);
    return ts_loader_finish(loader);
}

ts_status ts_dflash_model_load(ts_loader *loader, const ts_dflash_config *config, ts_embedding vocabulary,
                               ts_dflash_model **out) {
    ts_dflash_model *model = *out = calloc(1, sizeof *model);
    if (model == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    model->device = loader->device;
    model->config = config;
    model->vocabulary = vocabulary;
    return load_weights(loader, model);
}

void ts_dflash_model_allocate(ts_dflash_model *model, ts_arena *arena, ts_dtype dtype, int max_rows) {
    const ts_dflash_config *config = model->config;
    model->residual = ts_residual_create(model->device, arena, dtype, max_rows, config->hidden, config->norm_epsilon);
    model->attention =
        ts_gqa_create(arena, &model->residual, all_heads(config), config->head_width, model->rope, max_rows);
    model->raw_context = ts_arena_view(arena, dtype, max_rows, config->layers * ts_dflash_cache_width(config));
    model->mlp_inner = ts_arena_view(arena, dtype, max_rows, config->mlp_width);
}

void ts_dflash_model_destroy(ts_dflash_model *model) {
    free(model);
}

void ts_dflash_store_context(const ts_dflash_model *model, const ts_batch *batch, const ts_cache *cache,
                             ts_view features, bool projected, ts_view context) {
    const ts_dflash_config *config = model->config;
    if (!projected) {
        ts_project(model->device, model->residual.update, features, model->fc, batch->row_count);
    }
    ts_op_norm(model->device, &(ts_norm_params){.out = context,
                                                .in = projected ? features : model->residual.update,
                                                .weight = model->context_norm,
                                                .epsilon = config->norm_epsilon,
                                                .rows = batch->row_count,
                                                .width = config->hidden});
    ts_project(model->device, model->raw_context, context, model->context_heads, batch->row_count);
    for (int index = 0; index < config->layers; index++) {
        ts_view raw_heads = ts_view_from_column(model->raw_context, index * ts_dflash_cache_width(config));
        ts_gqa_store(&model->attention, &model->layers[index].attention, batch, raw_heads,
                     ts_cache_layer(cache, index));
    }
}

void ts_dflash_predict(const ts_dflash_model *model, const ts_batch_builder *stage, const ts_cache *cache,
                       ts_view logits) {
    const ts_residual *residual = &model->residual;
    const ts_batch *batch = &stage->batch;
    int layers = model->config->layers;
    ts_embedding_lookup(model->device, &model->vocabulary, batch, residual->stream);
    ts_residual_start(residual, batch->row_count, model->layers[0].attention_norm);
    for (int index = 0; index < layers; index++) {
        const dflash_layer *layer = &model->layers[index];
        const ts_dflash_layer_config *seen = &model->config->layer[index];
        ts_gqa_run(&model->attention, &layer->attention, batch, ts_cache_layer(cache, index),
                   (ts_gqa_visibility){.bidirectional = !seen->causal, .window = seen->window});
        ts_residual_advance(residual, batch->row_count, layer->mlp_norm, (ts_view){0});
        ts_mlp_run(model->device, &layer->mlp, residual->update, residual->normed, model->mlp_inner, batch->row_count);
        ts_residual_advance(residual, batch->row_count,
                            index + 1 < layers ? layer[1].attention_norm : model->final_norm, (ts_view){0});
    }
    ts_embedding_logits(model->device, &model->vocabulary, stage, residual->normed, logits);
}
