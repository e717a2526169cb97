#include "drafter_svc/verifiers/tree_batch.h"

#include "common/rpc/messages/request_check.h"

#include <string.h>

ts_status ts_round_batch_add(ts_round_batch *batch, ts_request *request, const ts_draft_tree *tree) {
    ts_batch_entry entry = {request, (int)(batch->tokens.bytes / sizeof *tree->tokens), tree->nodes, tree->nodes};
    TS_TRY(ts_buffer_append(&batch->tokens, tree->tokens, tree->nodes * sizeof *tree->tokens));
    TS_TRY(ts_buffer_append(&batch->parents, tree->parents, tree->nodes * sizeof *tree->parents));
    TS_TRY(ts_buffer_append(&batch->scores, tree->scores, tree->nodes * sizeof *tree->scores));
    TS_TRY(ts_buffer_append(&batch->entries, &entry, sizeof entry));
    batch->count++;
    return TS_OK;
}

ts_batch_entry *ts_round_batch_entry(const ts_round_batch *batch, int index) {
    return (ts_batch_entry *)batch->entries.data + index;
}

ts_draft_tree ts_round_batch_draft(const ts_round_batch *batch, int index) {
    const ts_batch_entry *entry = ts_round_batch_entry(batch, index);
    return (ts_draft_tree){entry->nodes, (const int32_t *)batch->tokens.data + entry->first_node,
                           (const int32_t *)batch->parents.data + entry->first_node,
                           (const double *)batch->scores.data + entry->first_node};
}

ts_status ts_round_batch_pack(ts_round_batch *batch, ts_tree_batch *out) {
    size_t count = (size_t)batch->count;
    batch->sent_nodes = 0;
    for (int i = 0; i < batch->count; i++) {
        batch->sent_nodes += ts_round_batch_entry(batch, i)->sent;
    }
    size_t node_bytes = batch->sent_nodes * sizeof(int32_t);
    TS_TRY(ts_buffer_reserve(&batch->message,
                             count * sizeof(uint64_t) + (2 * count + 1) * sizeof(int32_t) + 2 * node_bytes));
    uint64_t *ids = batch->message.data;
    uint32_t *rounds = (uint32_t *)(ids + count);
    int32_t *offsets = (int32_t *)(rounds + count);
    int32_t *tokens = offsets + count + 1;
    int32_t *parents = tokens + batch->sent_nodes;
    offsets[0] = 0;
    for (int i = 0; i < batch->count; i++) {
        const ts_batch_entry *entry = ts_round_batch_entry(batch, i);
        ts_draft_tree tree = ts_round_batch_draft(batch, i);
        ids[i] = entry->request->placement.id;
        rounds[i] = entry->request->placement.rounds;
        offsets[i + 1] = offsets[i] + entry->sent;
        memcpy(tokens + offsets[i], tree.tokens, entry->sent * sizeof *tokens);
        memcpy(parents + offsets[i], tree.parents, entry->sent * sizeof *parents);
    }
    *out = (ts_tree_batch){.sequence_ids = {ids, count * sizeof *ids},
                           .rounds = {rounds, count * sizeof *rounds},
                           .offsets = {offsets, (count + 1) * sizeof *offsets},
                           .tokens = {tokens, node_bytes},
                           .parents = {parents, node_bytes},
                           .drop_features = {batch->sleepers.data, batch->sleepers.bytes}};
    return TS_OK;
}

static ts_status check_shapes(const ts_round_batch *batch, const ts_acceptance *acceptance) {
    size_t id_bytes = batch->count * sizeof(uint64_t);
    if (acceptance->sequence_ids.bytes != id_bytes ||
        acceptance->offsets.bytes != (batch->count + 1) * sizeof(int32_t) ||
        memcmp(acceptance->sequence_ids.data, batch->message.data, id_bytes) != 0) {
        return TS_FAIL(TS_INVALID, "its Acceptance is not for the trees that were sent");
    }
    const int32_t *offsets = acceptance->offsets.data;
    size_t feature_bytes = 0;
    size_t alternatives = 0;
    for (int i = 0; i < batch->count; i++) {
        const ts_batch_entry *entry = ts_round_batch_entry(batch, i);
        int64_t length = (int64_t)offsets[i + 1] - offsets[i];
        if (offsets[0] != 0 || length < 0 || length > entry->sent) {
            return TS_FAIL(TS_INVALID, "its Acceptance has a path that does not fit its tree");
        }
        feature_bytes += (size_t)length * entry->request->placement.feature_bytes;
        alternatives += (size_t)length * entry->request->sampling.top_logprobs;
    }
    size_t steps = (size_t)offsets[batch->count];
    if (acceptance->tokens.bytes != steps * sizeof(int32_t) || acceptance->logprobs.bytes != steps * sizeof(float) ||
        acceptance->features.bytes != feature_bytes ||
        acceptance->top_logprobs.bytes != alternatives * sizeof(ts_choice)) {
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
    const ts_choice *alternatives = acceptance->top_logprobs.data;
    for (int i = 0; i < batch->count; i++) {
        const ts_request *request = ts_round_batch_entry(batch, i)->request;
        int length = offsets[i + 1] - offsets[i];
        if (length == 0) {
            TS_TRY(find_error(acceptance, request->placement.id, &paths[i]));
            continue;
        }
        paths[i] = (ts_path){.length = length,
                             .tokens = tokens + offsets[i],
                             .logprobs = (const float *)acceptance->logprobs.data + offsets[i]};
        if (request->placement.feature_bytes > 0) {
            paths[i].features = features;
            features += length * request->placement.feature_bytes;
        }
        if (request->sampling.top_logprobs > 0) {
            paths[i].alternatives = alternatives;
            alternatives += (size_t)length * request->sampling.top_logprobs;
        }
    }
    return TS_OK;
}

void ts_round_batch_clear(ts_round_batch *batch) {
    batch->count = 0;
    batch->entries.bytes = batch->tokens.bytes = batch->parents.bytes = batch->scores.bytes = batch->sleepers.bytes = 0;
}

void ts_round_batch_free(ts_round_batch *batch) {
    ts_buffer_free(&batch->entries);
    ts_buffer_free(&batch->tokens);
    ts_buffer_free(&batch->parents);
    ts_buffer_free(&batch->scores);
    ts_buffer_free(&batch->message);
    ts_buffer_free(&batch->sleepers);
}
