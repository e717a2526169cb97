#include "drafter_svc/drafters/vocabulary.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

static ts_status find_offsets(ts_checkpoint *checkpoint, int size, ts_tensor *out) {
    TS_TRY(ts_checkpoint_tensor(checkpoint, "d2t", out));
    if (out->rank != 1 || out->shape[0] != size || (out->dtype != TS_I64 && out->dtype != TS_I32)) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor d2t is not %d integers, as draft_vocab_size says", out->file, size);
    }
    return TS_OK;
}

/* With no tensor, the drafter has the first tokens. */
static int64_t offset_at(const ts_tensor *offsets, int id) {
    int64_t wide = 0;
    int32_t narrow = 0;
    if (offsets->data != NULL) {
        size_t bytes = ts_dtype_size(offsets->dtype);
        memcpy(offsets->dtype == TS_I64 ? (void *)&wide : (void *)&narrow, (const char *)offsets->data + id * bytes,
               bytes);
    }
    return wide + narrow;
}

/* `d2t` holds what to add to each draft id. */
static ts_status fill_tables(ts_draft_vocabulary *vocabulary, const ts_tensor *offsets) {
    memset(vocabulary->draft_ids, -1, vocabulary->target_size * sizeof *vocabulary->draft_ids);
    for (int id = 0; id < vocabulary->size; id++) {
        int64_t offset = offset_at(offsets, id);
        if (offset < -id || offset >= vocabulary->target_size - id || vocabulary->draft_ids[id + offset] >= 0) {
            return TS_FAIL(TS_MISMATCH, "%s: d2t[%d] is %lld, which gives no token of its own among the target's %d",
                           offsets->file, id, (long long)offset, vocabulary->target_size);
        }
        vocabulary->tokens[id] = (int32_t)(id + offset);
        vocabulary->draft_ids[id + offset] = id;
    }
    return TS_OK;
}

static ts_draft_vocabulary with_tables(ts_loader *loader, int size, int target_size, int sequences, bool has_offsets) {
    size_t bytes = size * sizeof(int32_t);
    ts_draft_vocabulary vocabulary = {.size = size, .target_size = target_size};
    vocabulary.tokens = ts_arena_alloc_host(loader->arena, bytes);
    vocabulary.device_tokens = ts_arena_alloc(loader->arena, bytes);
    vocabulary.draft_ids = ts_arena_alloc_host(loader->arena, target_size * sizeof(int32_t));
    vocabulary.biases = ts_arena_alloc_host(loader->arena, sequences * sizeof(ts_logit_bias[TS_MAX_LOGIT_BIASES]));
    loader->status = ts_loader_finish(loader);
    ts_tensor offsets = {.file = "config.json"};
    if (loader->status == TS_OK && has_offsets) {
        loader->status = find_offsets(loader->checkpoint, size, &offsets);
    }
    if (loader->status == TS_OK && (!loader->planning || loader->random)) {
        loader->status = fill_tables(&vocabulary, &offsets);
        ts_device_copy(loader->device, vocabulary.device_tokens, vocabulary.tokens, bytes);
    }
    return vocabulary;
}

ts_draft_vocabulary ts_draft_vocabulary_load(ts_loader *loader, int size, int target_size, int sequences) {
    return with_tables(loader, size, target_size, sequences, !ts_checkpoint_is_config_only(loader->checkpoint));
}

ts_draft_vocabulary ts_draft_vocabulary_leading(ts_loader *loader, int size, int target_size, int sequences) {
    return size == target_size ? (ts_draft_vocabulary){.size = size, .target_size = size}
                               : with_tables(loader, size, target_size, sequences, false);
}

void ts_draft_vocabulary_name_tokens(const ts_draft_vocabulary *vocabulary, int32_t *ids, int count) {
    for (int i = 0; vocabulary->tokens != NULL && i < count; i++) {
        ids[i] = vocabulary->tokens[ids[i]];
    }
}

void ts_draft_vocabulary_adapt_biases(const ts_draft_vocabulary *vocabulary, int sequence, ts_sampling *sampling) {
    if (vocabulary->tokens == NULL || sampling->bias_count > TS_MAX_LOGIT_BIASES) {
        return; /* too many are refused when they are staged */
    }
    ts_logit_bias *biases = vocabulary->biases + (size_t)sequence * TS_MAX_LOGIT_BIASES;
    size_t count = 0;
    for (size_t i = 0; i < sampling->bias_count; i++) {
        int32_t token = sampling->biases[i].token;
        if (token >= 0 && token < vocabulary->target_size && vocabulary->draft_ids[token] >= 0) {
            biases[count++] = (ts_logit_bias){vocabulary->draft_ids[token], sampling->biases[i].bias};
        }
    }
    sampling->biases = biases;
    sampling->bias_count = count;
}

ts_status ts_draft_vocabulary_spread_logits(const ts_draft_vocabulary *vocabulary, float *logits, size_t rows) {
    if (vocabulary->tokens == NULL) {
        return TS_OK;
    }
    float *narrow = malloc(rows * vocabulary->size * sizeof *narrow);
    if (narrow == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    memcpy(narrow, logits, rows * vocabulary->size * sizeof *narrow);
    for (size_t row = 0; row < rows; row++) {
        for (int token = 0; token < vocabulary->target_size; token++) {
            int id = vocabulary->draft_ids[token];
            *logits++ = id >= 0 ? narrow[row * vocabulary->size + id] : -FLT_MAX;
        }
    }
    free(narrow);
    return TS_OK;
}
