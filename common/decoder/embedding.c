/* Also holds ts_target_fingerprint, which reads the embedding. */
#include "common/decoder/embedding.h"

#include "common/base/log.h"
#include "kernels/base/arithmetic.h"
#include "kernels/math/noise.h"

#include <inttypes.h>
#include <stdio.h>

static ts_weight find_embedding(ts_loader *loader, const ts_target_config *config) {
    ts_loader_scope(loader, "%s", config->body_prefix);
    ts_weight embedding = ts_find_weight(loader, "embed_tokens", config->vocabulary, config->decoder.hidden);
    ts_require_unpacked(loader, &embedding);
    return embedding;
}

static bool stores_head(const ts_loader *loader) {
    char name[2 * TS_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, "%slm_head.weight", loader->scope);
    return ts_checkpoint_stores(loader->checkpoint, name) || ts_loader_has(loader, "lm_head.weight_packed") ||
           ts_loader_has(loader, "lm_head.qweight");
}

/* A stored head wins over tie_word_embeddings: fine-tuning may part the two and leave the config as it was. */
static ts_weight find_head(ts_loader *loader, const ts_target_config *config, const ts_weight *embedding) {
    ts_loader_scope(loader, "%s", config->head_prefix);
    bool is_stored = loader->status == TS_OK && stores_head(loader);
    if (loader->status != TS_OK || (config->tied_head && !is_stored)) {
        return *embedding;
    }
    ts_weight head = ts_find_weight(loader, "lm_head", config->vocabulary, config->decoder.hidden);
    if (loader->status == TS_NOT_FOUND && !is_stored) {
        ts_error_set("%s; if the embedding is also the head, set tie_word_embeddings in config.json",
                     ts_error_message());
    }
    return head;
}

ts_view ts_embedding_load_table(ts_loader *loader, const ts_target_config *config, ts_range tokens) {
    ts_weight embedding = ts_weight_rows(find_embedding(loader, config), tokens);
    return ts_load_table(loader, &embedding);
}

ts_matrix *ts_embedding_load_head(ts_loader *loader, const ts_target_config *config, ts_range tokens) {
    ts_weight embedding = find_embedding(loader, config);
    ts_weight head = find_head(loader, config, &embedding);
    if (config->tied_head && head.rows.values != embedding.rows.values && !loader->planning && tokens.first == 0) {
        ts_log_info("config.json sets tie_word_embeddings, but %s is stored, so that is used", head.name);
    }
    head = ts_weight_rows(head, tokens);
    return ts_load_matrix(loader, &head, 1);
}

ts_embedding ts_embedding_load(ts_loader *loader, const ts_target_config *config, ts_range tokens) {
    ts_embedding vocabulary = {.tokens = tokens, .embedding = ts_embedding_load_table(loader, config, tokens)};
    vocabulary.head = ts_embedding_load_head(loader, config, tokens);
    return vocabulary;
}

void ts_embedding_lookup(ts_device *device, const ts_embedding *vocabulary, const ts_batch *batch, ts_view out) {
    ts_op_embed(device, &(ts_embed_params){.out = out,
                                           .table = vocabulary->embedding,
                                           .tokens = batch->tokens,
                                           .rows = batch->row_count,
                                           .width = vocabulary->embedding.stride,
                                           .first_token = vocabulary->tokens.first,
                                           .table_rows = vocabulary->tokens.count});
}

void ts_embedding_logits(ts_device *device, const ts_embedding *vocabulary, const ts_batch_builder *stage,
                         ts_view normed, ts_view out) {
    ts_op_matmul(device, &(ts_matmul_params){.out = out,
                                             .in = normed,
                                             .matrix = vocabulary->head,
                                             .in_rows = ts_batch_outputs_all(stage) ? NULL : stage->output_rows,
                                             .rows = stage->size.outputs});
}

ts_status ts_target_fingerprint(ts_checkpoint *checkpoint, const ts_target_config *config,
                                char out[TS_FINGERPRINT_BYTES]) {
    enum {
        SAMPLE = 64
    }; /* rows, and columns of each */
    ts_loader loader = {.checkpoint = checkpoint};
    ts_weight embedding = find_embedding(&loader, config);
    TS_TRY(loader.status);

    uint64_t hash = ts_mix64(ts_mix64(ts_mix64(config->vocabulary) ^ config->decoder.hidden) ^ config->decoder.layers);
    int columns = ts_min(SAMPLE, config->decoder.hidden);
    for (int sample = 0; sample < SAMPLE; sample++) {
        /* Rounded to BF16, so that a copy saved in another type is still the same model. */
        uint16_t values[SAMPLE];
        ts_weight row = ts_weight_rows(embedding, (ts_range){sample * config->vocabulary / SAMPLE, 1});
        ts_convert(values, TS_BF16, row.rows.values, row.rows.dtype, columns);
        for (int column = 0; column < columns; column++) {
            hash = ts_mix64(hash ^ values[column]);
        }
    }
    snprintf(out, TS_FINGERPRINT_BYTES, "%016" PRIx64, hash);
    return TS_OK;
}
