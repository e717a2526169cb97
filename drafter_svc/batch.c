#include "drafter_svc/batch.h"

#include "common/rpc/request_check.h"

#include <string.h>

ts_status ts_round_batch_add(ts_round_batch *batch, ts_request *request, const ts_draft_tree *tree) {
    TS_TRY(ts_buffer_append(&batch->tokens, tree->tokens, tree->nodes * sizeof *tree->tokens));
    TS_TRY(ts_buffer_append(&batch->parents, tree->parents, tree->nodes * sizeof *tree->parents));
    int index = batch->count++;
    batch->requests[index] = request;
    batch->ids[index] = request->id;
    batch->rounds[index] = ts_request_rounds(request);
    batch->offsets[index + 1] = batch->offsets[index] + tree->nodes;
    return TS_OK;
}

ts_tree_batch ts_round_batch_message(const ts_round_batch *batch) {
    return (ts_tree_batch){.sequence_ids = {batch->ids, batch->count * sizeof *batch->ids},
                           .rounds = {batch->rounds, batch->count * sizeof *batch->rounds},
                           .offsets = {batch->offsets, (batch->count + 1) * sizeof *batch->offsets},
                           .tokens = {batch->tokens.data, batch->tokens.bytes},
                           .parents = {batch->parents.data, batch->parents.bytes}};
}

static ts_status check_shapes(const ts_round_batch *batch, const ts_acceptance *acceptance) {
    ts_tree_batch sent = ts_round_batch_message(batch);
    if (acceptance->sequence_ids.bytes != sent.sequence_ids.bytes || acceptance->offsets.bytes != sent.offsets.bytes ||
        memcmp(acceptance->sequence_ids.data, batch->ids, sent.sequence_ids.bytes) != 0) {
        return TS_FAIL(TS_INVALID, "its Acceptance is not for the trees that were sent");
    }
    const int32_t *offsets = acceptance->offsets.data;
    size_t feature_bytes = 0;
    for (int i = 0; i < batch->count; i++) {
        int64_t length = (int64_t)offsets[i + 1] - offsets[i];
        if (offsets[0] != 0 || length < 0 || length > batch->offsets[i + 1] - batch->offsets[i]) {
            return TS_FAIL(TS_INVALID, "its Acceptance has a path that does not fit its tree");
        }
        feature_bytes += (size_t)length * batch->requests[i]->feature_bytes;
    }
    size_t steps = (size_t)offsets[batch->count];
    if (acceptance->tokens.bytes != steps * sizeof(int32_t) || acceptance->logprobs.bytes != steps * sizeof(float) ||
        acceptance->features.bytes != feature_bytes) {
        return TS_FAIL(TS_INVALID, "its Acceptance has a tensor of the wrong length");
    }
    return TS_OK;
}

static ts_status find_error(const ts_acceptance *acceptance, uint64_t id, ts_path *out) {
    for (size_t i = 0; i < acceptance->error_count; i++) {
        if (acceptance->errors[i].sequence_id == id) {
            *out = (ts_path){.error = &acceptance->errors[i]};
            return TS_OK;
        }
    }
    return TS_FAIL(TS_INVALID, "its Acceptance has an empty path and no error for it");
}

ts_status ts_round_batch_match(const ts_round_batch *batch, const ts_acceptance *acceptance, int vocabulary,
                               ts_path *paths) {
    TS_TRY(check_shapes(batch, acceptance));
    const int32_t *offsets = acceptance->offsets.data;
    const int32_t *tokens = acceptance->tokens.data;
    TS_TRY(ts_tokens_check("its Acceptance", tokens, (size_t)offsets[batch->count], vocabulary));
    const char *features = acceptance->features.data;
    for (int i = 0; i < batch->count; i++) {
        int length = offsets[i + 1] - offsets[i];
        if (length == 0) {
            TS_TRY(find_error(acceptance, batch->ids[i], &paths[i]));
            continue;
        }
        paths[i] = (ts_path){.length = length,
                             .tokens = tokens + offsets[i],
                             .logprobs = (const float *)acceptance->logprobs.data + offsets[i]};
        if (batch->requests[i]->feature_bytes > 0) {
            paths[i].features = features;
            features += length * batch->requests[i]->feature_bytes;
        }
    }
    return TS_OK;
}

void ts_round_batch_clear(ts_round_batch *batch) {
    batch->count = 0;
    batch->tokens.bytes = 0;
    batch->parents.bytes = 0;
}

void ts_round_batch_free(ts_round_batch *batch) {
    ts_buffer_free(&batch->tokens);
    ts_buffer_free(&batch->parents);
}
