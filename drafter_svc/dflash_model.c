#include "drafter_svc/dflash_model.h"

#include "common/model/mlp.h"
#include "common/model/residual.h"

#include <math.h>
#include <stdlib.h>

typedef struct dflash_layer {
    const float *attention_norm, *mlp_norm, *query_norm, *key_norm;
    ts_matrix *heads; /* all the keys, then all the values, then all the queries */
    ts_matrix *output;
    ts_mlp mlp;
} dflash_layer;

struct ts_dflash_model {
    ts_device *device;
    const ts_dflash_config *config;
    ts_vocabulary vocabulary;
    ts_rope rope;
    ts_matrix *fc;
    ts_matrix *context_heads; /* a second copy of every layer's keys and values, so that context takes one product */
    const float *context_norm, *final_norm;
    dflash_layer layers[TS_MAX_DRAFTER_LAYERS];

    ts_residual residual;
    ts_attention_shape shape;
    ts_view raw_heads;       /* the outputs of `context_heads`, or of a layer's `heads` */
    ts_view query, attended; /* [rows, heads * head_width] */
    ts_view mlp_inner;
    void *scratch;
    size_t scratch_bytes;
};

int ts_dflash_cache_width(const ts_dflash_config *config) {
    return 2 * config->kv_heads * config->head_width;
}

/* Also gives the weights of the layer's keys and values. */
static void load_layer(ts_loader *loader, const ts_dflash_config *config, dflash_layer *layer, ts_weight key_value[2]) {
    int query_width = config->heads * config->head_width;
    int key_width = config->kv_heads * config->head_width;
    layer->attention_norm = ts_load_vector(loader, "input_layernorm.weight", config->hidden);
    layer->mlp_norm = ts_load_vector(loader, "post_attention_layernorm.weight", config->hidden);
    layer->query_norm = ts_load_vector(loader, "self_attn.q_norm.weight", config->head_width);
    layer->key_norm = ts_load_vector(loader, "self_attn.k_norm.weight", config->head_width);
    ts_weight heads[3];
    heads[0] = key_value[0] = ts_find_weight(loader, "self_attn.k_proj", key_width, config->hidden);
    heads[1] = key_value[1] = ts_find_weight(loader, "self_attn.v_proj", key_width, config->hidden);
    heads[2] = ts_find_weight(loader, "self_attn.q_proj", query_width, config->hidden);
    layer->heads = ts_load_matrix(loader, heads, 3);
    layer->output = ts_load_linear(loader, "self_attn.o_proj", config->hidden, query_width);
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

ts_status ts_dflash_model_load(ts_loader *loader, const ts_dflash_config *config, ts_vocabulary vocabulary,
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
    int width = config->head_width;
    model->residual = ts_residual_create(model->device, arena, dtype, max_rows, config->hidden, config->norm_epsilon);
    model->shape = (ts_attention_shape){.heads = config->heads,
                                        .kv_heads = config->kv_heads,
                                        .key_width = width,
                                        .value_width = width,
                                        .value_offset = width};
    int cached = ts_dflash_cache_width(config);
    model->raw_heads =
        ts_arena_view(arena, dtype, max_rows, ts_max(config->layers * cached, cached + config->heads * width));
    model->query = ts_arena_view(arena, dtype, max_rows, config->heads * width);
    model->attended = ts_arena_view(arena, dtype, max_rows, config->heads * width);
    model->mlp_inner = ts_arena_view(arena, dtype, max_rows, config->mlp_width);
    model->scratch_bytes = ts_attention_scratch_bytes(model->device, &model->shape, max_rows);
    model->scratch = ts_arena_alloc(arena, model->scratch_bytes);
}

void ts_dflash_model_destroy(ts_dflash_model *model) {
    free(model);
}

/* Stores one layer's keys and values in the cache. `raw_heads` has all the keys, then all the values, and for a block's
 * rows the queries after them. */
static void place_heads(const ts_dflash_model *model, const dflash_layer *layer, const ts_batch *batch,
                        ts_view raw_heads, ts_view cache, bool with_queries) {
    const ts_dflash_config *config = model->config;
    int width = config->head_width;
    ts_head_group values = {.out = ts_view_from_column(cache, width),
                            .in = ts_view_from_column(raw_heads, config->kv_heads * width),
                            .heads = config->kv_heads,
                            .width = width,
                            .in_step = width,
                            .out_step = 2 * width,
                            .to_cache = true};
    ts_head_group keys = values;
    keys.out = cache;
    keys.in = raw_heads;
    keys.norm = layer->key_norm;
    keys.rotate = true;
    ts_head_group queries = {.out = model->query,
                             .in = ts_view_from_column(raw_heads, ts_dflash_cache_width(config)),
                             .heads = config->heads,
                             .width = width,
                             .in_step = width,
                             .out_step = width,
                             .norm = layer->query_norm,
                             .rotate = true};
    ts_op_place_heads(model->device, &(ts_place_heads_params){.groups = {keys, values, queries},
                                                              .group_count = with_queries ? 3 : 2,
                                                              .rope = model->rope,
                                                              .epsilon = config->norm_epsilon,
                                                              .row_info = batch->rows,
                                                              .rows = batch->row_count});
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
    ts_project(model->device, model->raw_heads, context, model->context_heads, batch->row_count);
    for (int index = 0; index < config->layers; index++) {
        ts_view raw_heads = ts_view_from_column(model->raw_heads, index * ts_dflash_cache_width(config));
        place_heads(model, &model->layers[index], batch, raw_heads, ts_cache_layer(cache, index), false);
    }
}

static void run_attention(const ts_dflash_model *model, int index, const ts_batch *batch, ts_view cache) {
    const dflash_layer *layer = &model->layers[index];
    const ts_dflash_layer_config *visibility = &model->config->layer[index];
    ts_project(model->device, model->raw_heads, model->residual.normed, layer->heads, batch->row_count);
    place_heads(model, layer, batch, model->raw_heads, cache, true);
    ts_op_attention(model->device, &(ts_attention_params){.out = model->attended,
                                                          .query = model->query,
                                                          .cache = cache,
                                                          .shape = model->shape,
                                                          .batch = *batch,
                                                          .scale = 1.0F / sqrtf((float)model->config->head_width),
                                                          .bidirectional = !visibility->causal,
                                                          .window = visibility->window,
                                                          .scratch = model->scratch,
                                                          .scratch_bytes = model->scratch_bytes});
    ts_project(model->device, model->residual.update, model->attended, layer->output, batch->row_count);
}

void ts_dflash_predict(const ts_dflash_model *model, const ts_stage *stage, const ts_cache *cache, ts_view logits) {
    const ts_residual *residual = &model->residual;
    const ts_batch *batch = &stage->batch;
    int layers = model->config->layers;
    ts_vocabulary_embed(model->device, &model->vocabulary, batch, residual->stream);
    ts_residual_start(residual, batch->row_count, model->layers[0].attention_norm);
    for (int index = 0; index < layers; index++) {
        const dflash_layer *layer = &model->layers[index];
        run_attention(model, index, batch, ts_cache_layer(cache, index));
        ts_residual_advance(residual, batch->row_count, layer->mlp_norm, (ts_view){0});
        ts_mlp_run(model->device, &layer->mlp, residual->update, residual->normed, model->mlp_inner, batch->row_count);
        ts_residual_advance(residual, batch->row_count,
                            index + 1 < layers ? layer[1].attention_norm : model->final_norm, (ts_view){0});
    }
    ts_vocabulary_logits(model->device, &model->vocabulary, stage, residual->normed, logits);
}
