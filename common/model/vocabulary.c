/* Also holds ts_target_fingerprint, which reads the embedding. */
#include "common/model/vocabulary.h"

#include "kernels/arithmetic.h"
#include "kernels/noise.h"

#include <inttypes.h>
#include <stdio.h>

static ts_weight find_embedding(ts_loader *loader, const ts_target_config *config) {
    ts_loader_scope(loader, "%s", config->tensor_prefix);
    ts_weight embedding = ts_find_weight(loader, "model.embed_tokens", config->vocabulary, config->hidden);
    ts_require_unpacked(loader, &embedding);
    return embedding;
}

ts_vocabulary ts_vocabulary_load(ts_loader *loader, const ts_target_config *config) {
    ts_vocabulary vocabulary = {0};
    ts_weight embedding = find_embedding(loader, config);
    ts_weight head =
        config->tied_head ? embedding : ts_find_weight(loader, "lm_head", config->vocabulary, config->hidden);
    if (loader->status == TS_OK) {
        vocabulary.embedding = ts_arena_view(loader->arena, embedding.rows.dtype, config->vocabulary, config->hidden);
        ts_device_copy(loader->device, vocabulary.embedding.data, embedding.rows.values,
                       config->vocabulary * embedding.rows.value_stride);
        vocabulary.head = ts_load_matrix(loader, &head, 1);
    }
    return vocabulary;
}

ts_status ts_target_fingerprint(ts_checkpoint *checkpoint, const ts_target_config *config,
                                char out[TS_FINGERPRINT_BYTES]) {
    enum {
        SAMPLE = 64
    }; /* rows, and columns of each */
    ts_loader loader = {.checkpoint = checkpoint};
    ts_weight embedding = find_embedding(&loader, config);
    TS_TRY(loader.status);

    uint64_t hash = ts_mix64(ts_mix64(ts_mix64(config->vocabulary) ^ config->hidden) ^ config->layers);
    int columns = ts_min(SAMPLE, config->hidden);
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
