#include "drafter_svc/drafters/dflash/model.h"

#include "common/decoder/gqa.h"
#include "drafter_svc/drafters/loading.h"

ts_status ts_dflash_model_load(ts_loader *loader, const ts_dflash_config *config, ts_embedding vocabulary,
                               ts_dflash_model *out) {
    const ts_decoder_config *decoder = &config->decoder;
    *out = (ts_dflash_model){.config = config, .vocabulary = vocabulary};
    ts_weight fc = ts_find_weight(loader, "fc", decoder->hidden, config->taps.count * decoder->hidden);
    out->fc = ts_load_sensitive_matrix(loader, &fc);
    out->context_norm = ts_load_vector(loader, "hidden_norm.weight", decoder->hidden);
    out->decoder = ts_decoder_load(loader, "", decoder, TS_SINGLE_RANK);
    ts_weight keys_and_values[2 * TS_MAX_DRAFTER_LAYERS];
    for (int index = 0; index < decoder->layers; index++) {
        ts_loader_scope(loader, "layers.%d.", index);
        ts_gqa_find_key_value(loader, decoder, TS_SINGLE_RANK, keys_and_values + (size_t)2 * index);
    }
    out->context_heads = ts_load_matrix(loader, keys_and_values, 2 * decoder->layers);
    ts_loader_scope(loader, "layers.");
    ts_require_no_layer(loader, decoder->layers);
    return ts_loader_finish(loader);
}

void ts_dflash_model_allocate(ts_dflash_model *model, ts_arena *arena, ts_dtype dtype, int max_rows) {
    const ts_decoder_config *decoder = &model->config->decoder;
    ts_decoder_allocate(model->decoder, arena, &(ts_model_limits){.dtype = dtype, .max_rows = max_rows});
    model->raw_context =
        ts_arena_view(arena, dtype, max_rows, decoder->layers * ts_gqa_cache_width(decoder, TS_SINGLE_RANK));
}

void ts_dflash_store_context(const ts_dflash_model *model, const ts_batch *batch, const ts_cache *cache,
                             ts_view features, bool projected, ts_view context) {
    const ts_decoder_config *decoder = &model->config->decoder;
    const ts_residual *residual = ts_decoder_residual(model->decoder);
    if (!projected) {
        ts_project(residual->device, residual->update, features, model->fc, batch->row_count);
    }
    ts_op_norm(residual->device, &(ts_norm_params){.out = context,
                                                   .in = projected ? features : residual->update,
                                                   .weight = model->context_norm,
                                                   .epsilon = decoder->norm_epsilon,
                                                   .rows = batch->row_count,
                                                   .width = decoder->hidden});
    ts_project(residual->device, model->raw_context, context, model->context_heads, batch->row_count);
    int width = ts_gqa_cache_width(decoder, TS_SINGLE_RANK);
    for (int index = 0; index < decoder->layers; index++) {
        ts_decoder_store(model->decoder, index, batch, ts_view_from_column(model->raw_context, index * width), cache);
    }
}

void ts_dflash_predict(const ts_dflash_model *model, const ts_batch_builder *stage, const ts_cache *cache,
                       ts_view logits) {
    const ts_residual *residual = ts_decoder_residual(model->decoder);
    ts_embedding_lookup(residual->device, &model->vocabulary, &stage->batch, residual->stream);
    ts_decoder_run(model->decoder, &stage->batch, cache, (ts_decoder_pass){0});
    ts_embedding_logits(residual->device, &model->vocabulary, stage, residual->normed, logits);
}
