#include "verifier_svc/server/round.h"

#include "common/rpc/messages/verify_codec.h"
#include "verifier_svc/server/tree_check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct entry {
    ts_sequence *sequence; /* NULL once the tree has failed */
    ts_checked_tree tree;
    char message[TS_MAX_SEQUENCE_ERROR_BYTES];
} entry;

/* All memory is taken before the first step, so that nothing can fail between a commit and its answer. */
struct ts_round {
    ts_peer *peer;
    const uint64_t *ids; /* [count] */
    size_t count;
    size_t logit_bytes; /* sent for each node */
    size_t answered;    /* entries so far */
    size_t offered;     /* those from `answered` up to this are in the step in hand */
    int first_item;     /* of that step */
    entry *entries;     /* [count] */

    /* The answer. */
    int32_t *offsets; /* [count + 1] */
    int32_t *nodes, *tokens;
    float *logprobs;
    ts_buffer features, alternatives, logits;
    ts_sequence_error *errors;
    size_t error_count;
    double device_seconds, step_seconds;
    int step_rows, other_nodes, other_tokens;
};

/* Gives the tree the thread's error message. */
static void fail_tree(ts_round *round, size_t index, ts_status status) {
    entry *failed = &round->entries[index];
    failed->sequence = NULL;
    ts_metric_add(round->peer->verifier->metrics.errors, 1);
    snprintf(failed->message, sizeof failed->message, "%s", ts_error_message());
    round->errors[round->error_count++] = (ts_sequence_error){round->ids[index], status, failed->message};
}

static void find_sequences(ts_round *round) {
    for (size_t i = 0; i < round->count; i++) {
        round->entries[i].sequence = ts_peer_find(round->peer, round->ids[i]);
        if (round->entries[i].sequence != NULL) {
            round->entries[i].sequence->mentions = 0;
        }
    }
    for (size_t i = 0; i < round->count; i++) {
        if (round->entries[i].sequence != NULL) {
            round->entries[i].sequence->mentions++;
        }
    }
}

static ts_status check_tree(ts_round *round, const ts_tree_batch *batch, size_t index) {
    const ts_welcome *limits = &round->peer->verifier->welcome;
    const ts_sequence *sequence = round->entries[index].sequence;
    ts_checked_tree *tree = &round->entries[index].tree;
    if (sequence == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "sequence %" PRIu64 " is not open on this stream", round->ids[index]);
    }
    if (sequence->prefill != NULL) {
        return TS_FAIL(TS_MISMATCH, "the sequence's prompt has not ended");
    }
    if (sequence->mentions > 1) {
        return TS_FAIL(TS_INVALID, "the batch has %d trees for this sequence", sequence->mentions);
    }
    TS_TRY(ts_tree_batch_check(batch, index, (int)limits->model.vocabulary, tree));
    if (tree->round != sequence->rounds) {
        return TS_FAIL(TS_MISMATCH, "the tree is for round %u, but the sequence is at round %u", tree->round,
                       sequence->rounds);
    }
    if (sequence->cache.length + tree->nodes > (int)limits->max_context) {
        return TS_FAIL(TS_INVALID, "%d committed tokens and %d nodes exceed the context of %u", sequence->cache.length,
                       tree->nodes, limits->max_context);
    }
    return TS_OK;
}

/* The most that the answer can hold, whatever is accepted. */
typedef struct answer_size {
    size_t steps, feature_bytes, alternative_bytes, logit_bytes, message_bytes;
} answer_size;

static answer_size largest_answer(const ts_round *round) {
    answer_size size = {.message_bytes = TS_ACCEPTANCE_BASE_BYTES};
    for (const entry *at = round->entries; at < round->entries + round->count; at++) {
        int path = at->sequence != NULL ? at->tree.longest_path : 0;
        size_t feature_bytes = at->sequence != NULL ? at->sequence->feature_bytes : 0;
        size_t alternative_bytes = at->sequence != NULL ? ts_sequence_alternative_bytes(at->sequence) : 0;
        size_t logit_bytes = at->sequence != NULL ? at->tree.nodes * round->logit_bytes : 0;
        size.steps += (size_t)path;
        size.feature_bytes += path * feature_bytes;
        size.alternative_bytes += path * alternative_bytes;
        size.logit_bytes += logit_bytes;
        size.message_bytes += ts_acceptance_bytes(path, feature_bytes + alternative_bytes, logit_bytes);
    }
    return size;
}

static ts_status allocate_answer(ts_round *round) {
    answer_size size = largest_answer(round);
    uint32_t limit = round->peer->verifier->welcome.max_message_bytes;
    if (size.message_bytes > limit) {
        return TS_FAIL(TS_EXHAUSTED, "the answer to this batch could take %zu bytes, but max_message_bytes is %u",
                       size.message_bytes, limit);
    }
    round->nodes = calloc(size.steps + 1, sizeof *round->nodes);
    round->tokens = calloc(size.steps + 1, sizeof *round->tokens);
    round->logprobs = calloc(size.steps + 1, sizeof *round->logprobs);
    if (round->nodes == NULL || round->tokens == NULL || round->logprobs == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for the answer to a batch");
    }
    TS_TRY(ts_buffer_reserve(&round->features, size.feature_bytes));
    TS_TRY(ts_buffer_reserve(&round->alternatives, size.alternative_bytes));
    return ts_buffer_reserve(&round->logits, size.logit_bytes);
}

static ts_status make_room(ts_page_pool *pool, const entry *at) {
    TS_TRY(ts_buffer_reserve(&at->sequence->tokens, at->tree.longest_path * sizeof(int32_t)));
    return ts_page_pool_reserve(pool, &at->sequence->cache, at->sequence->cache.length + at->tree.nodes);
}

static void drop_features(const ts_peer *peer, ts_packed ids) {
    for (size_t i = 0; i < ids.bytes / sizeof(uint64_t); i++) {
        ts_sequence *sequence = ts_peer_find(peer, ((const uint64_t *)ids.data)[i]);
        if (sequence != NULL && sequence->prefill == NULL) {
            sequence->feature_bytes = 0;
        }
    }
}

static void admit_trees(ts_round *round, const ts_tree_batch *batch) {
    drop_features(round->peer, batch->drop_features);
    find_sequences(round);
    for (size_t i = 0; i < round->count; i++) {
        ts_status status = check_tree(round, batch, i);
        if (status != TS_OK) {
            fail_tree(round, i, status);
        }
    }
    ts_status whole_batch = allocate_answer(round);
    ts_page_pool *pool = ts_engine_pages(round->peer->verifier->engine);
    for (size_t i = 0; i < round->count; i++) {
        const entry *at = &round->entries[i];
        if (at->sequence == NULL) {
            continue;
        }
        ts_status status = whole_batch != TS_OK ? whole_batch : make_room(pool, at);
        if (status != TS_OK) {
            fail_tree(round, i, status);
        }
    }
}

ts_status ts_round_create(ts_peer *peer, const ts_tree_batch *batch, ts_round **out) {
    size_t count = ts_tree_batch_count(batch);
    if (count > TS_MAX_BATCH_TREES) {
        return TS_FAIL(TS_INVALID, "the batch has %zu trees; the limit is %d", count, TS_MAX_BATCH_TREES);
    }
    if (count == 0 && (batch->sequence_ids.bytes > 0 || batch->tokens.bytes > 0)) {
        return TS_FAIL(TS_INVALID, "the batch has data but names no sequence");
    }
    if (batch->drop_features.bytes % sizeof(uint64_t) != 0) {
        return TS_FAIL(TS_INVALID, "drop_features has %zu bytes, which is not a whole number of uint64",
                       batch->drop_features.bytes);
    }
    ts_round *round = malloc(sizeof *round);
    if (round != NULL) {
        *round = (ts_round){.peer = peer,
                            .ids = batch->sequence_ids.data,
                            .count = count,
                            .logit_bytes = batch->want_logits ? ts_peer_logit_bytes(peer) : 0,
                            .entries = calloc(count + 1, sizeof *round->entries),
                            .offsets = calloc(count + 1, sizeof *round->offsets),
                            .errors = calloc(count + 1, sizeof *round->errors)};
    }
    if (round == NULL || round->entries == NULL || round->offsets == NULL || round->errors == NULL) {
        ts_round_destroy(round);
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a batch of %zu trees", count);
    }
    admit_trees(round, batch);
    *out = round;
    return TS_OK;
}

void ts_round_destroy(ts_round *round) {
    if (round == NULL) {
        return;
    }
    free(round->entries);
    free(round->offsets);
    free(round->nodes);
    free(round->tokens);
    free(round->logprobs);
    ts_buffer_free(&round->features);
    ts_buffer_free(&round->alternatives);
    ts_buffer_free(&round->logits);
    free(round->errors);
    free(round);
}

void ts_round_offer(ts_round *round, ts_step *step) {
    round->first_item = step->count;
    for (round->offered = round->answered; round->offered < round->count; round->offered++) {
        const entry *at = &round->entries[round->offered];
        if (at->sequence == NULL) {
            continue;
        }
        const ts_taps *taps = at->sequence->feature_bytes > 0 ? &round->peer->taps : NULL;
        if (at->tree.nodes > ts_step_room(step, taps, true)) {
            break;
        }
        ts_step_add(step, taps, at->sequence,
                    ts_sequence_item(at->sequence, at->tree.tokens, at->tree.parents, at->tree.nodes));
    }
    step->tree_streams += step->count > round->first_item;
}

/* Adds the result of one item of the step to the answer. */
static ts_status answer_tree(ts_round *round, size_t index, const ts_step *step, int item) {
    entry *at = &round->entries[index];
    const ts_step_result *result = &step->results[item];
    ts_status status = ts_step_check_item(step, item);
    if (status != TS_OK) {
        fail_tree(round, index, status);
        if (step->status == TS_OK) {
            ts_peer_close(round->peer, round->ids[index]);
        }
        return TS_OK;
    }
    round->other_nodes -= at->tree.nodes;
    round->other_tokens -= result->length;
    at->sequence->rounds++;
    size_t alternative_bytes = ts_sequence_alternative_bytes(at->sequence);
    for (size_t i = 0; i < (size_t)result->length; i++) {
        const ts_accepted *accepted = &result->path[i];
        int32_t place = round->offsets[index + 1]++;
        round->nodes[place] = accepted->node;
        round->tokens[place] = accepted->next.token;
        round->logprobs[place] = accepted->next.logprob;
        TS_TRY(ts_buffer_append(&at->sequence->tokens, &at->tree.tokens[accepted->node], sizeof(int32_t)));
        if (alternative_bytes > 0) {
            TS_TRY(ts_buffer_append(&round->alternatives, &result->alternatives[i * TS_MAX_TOP_LOGPROBS],
                                    alternative_bytes));
        }
    }
    ts_peer_publish(round->peer, at->sequence);
    TS_TRY(ts_buffer_append(&round->features, result->features, result->length * at->sequence->feature_bytes));
    if (round->logit_bytes == 0) {
        return TS_OK;
    }
    float *logits = (float *)round->logits.data + round->logits.bytes / sizeof(float);
    round->logits.bytes += at->tree.nodes * round->logit_bytes;
    return ts_tp_group_read_logits(round->peer->verifier->group, item, logits);
}

static void send_answer(const ts_round *round) {
    size_t steps = (size_t)round->offsets[round->count];
    ts_acceptance acceptance = {.sequence_ids = {round->ids, round->count * sizeof *round->ids},
                                .offsets = {round->offsets, (round->count + 1) * sizeof *round->offsets},
                                .nodes = {round->nodes, steps * sizeof *round->nodes},
                                .tokens = {round->tokens, steps * sizeof *round->tokens},
                                .logprobs = {round->logprobs, steps * sizeof *round->logprobs},
                                .features = {round->features.data, round->features.bytes},
                                .logits = {round->logits.data, round->logits.bytes},
                                .errors = round->errors,
                                .error_count = round->error_count,
                                .device_seconds = round->device_seconds,
                                .top_logprobs = {round->alternatives.data, round->alternatives.bytes},
                                .step_rows = (uint32_t)round->step_rows,
                                .step_seconds = round->step_seconds,
                                .other_nodes = (uint32_t)round->other_nodes,
                                .other_tokens = (uint32_t)round->other_tokens,
                                .open_sequences = round->peer->verifier->open_sequences};
    ts_verify_response_send(round->peer->stream, &(ts_verify_response){TS_VERIFY_TREES, .acceptance = acceptance});
}

ts_status ts_round_collect(ts_round *round, const ts_step *step, bool *done) {
    int item = round->first_item;
    for (; round->answered < round->offered; round->answered++) {
        size_t index = round->answered;
        round->offsets[index + 1] = round->offsets[index];
        if (round->entries[index].sequence != NULL) {
            TS_TRY(answer_tree(round, index, step, item++));
        }
    }
    if (item > round->first_item) {
        round->device_seconds += step->device_seconds;
        round->step_seconds += step->seconds;
        round->step_rows += step->rows;
        round->other_nodes += step->tree_rows;
        round->other_tokens += step->tree_tokens;
    }
    *done = round->answered == round->count;
    if (*done) {
        send_answer(round);
    }
    return TS_OK;
}
