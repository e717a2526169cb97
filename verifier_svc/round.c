#include "verifier_svc/round.h"

#include "common/rpc/verify_codec.h"
#include "verifier_svc/tree_check.h"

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
    entry *entries;     /* [count] */
    ts_step_item *items;
    ts_step_result *results;

    /* The answer. */
    int32_t *offsets; /* [count + 1] */
    int32_t *nodes, *tokens;
    float *logprobs;
    ts_buffer features, logits;
    ts_sequence_error *errors;
    size_t error_count;
};

/* Gives the tree the thread's error message. */
static void fail_tree(ts_round *round, size_t index, ts_status status) {
    entry *failed = &round->entries[index];
    failed->sequence = NULL;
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
    size_t steps, feature_bytes, logit_bytes, message_bytes;
} answer_size;

static answer_size largest_answer(const ts_round *round) {
    answer_size size = {.message_bytes = TS_ACCEPTANCE_BASE_BYTES};
    for (const entry *at = round->entries; at < round->entries + round->count; at++) {
        int path = at->sequence != NULL ? at->tree.longest_path : 0;
        size_t feature_bytes = at->sequence != NULL ? at->sequence->feature_bytes : 0;
        size_t logit_bytes = at->sequence != NULL ? at->tree.nodes * round->logit_bytes : 0;
        size.steps += (size_t)path;
        size.feature_bytes += path * feature_bytes;
        size.logit_bytes += logit_bytes;
        size.message_bytes += ts_acceptance_bytes(path, feature_bytes, logit_bytes);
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
    return ts_buffer_reserve(&round->logits, size.logit_bytes);
}

static void admit_trees(ts_round *round, const ts_tree_batch *batch) {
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
        ts_kv_sequence *cache = &at->sequence->cache;
        ts_status status =
            whole_batch != TS_OK ? whole_batch : ts_page_pool_reserve(pool, cache, cache->length + at->tree.nodes);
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
    ts_round *round = malloc(sizeof *round);
    if (round != NULL) {
        *round = (ts_round){.peer = peer,
                            .ids = batch->sequence_ids.data,
                            .count = count,
                            .logit_bytes = batch->want_logits ? ts_peer_logit_bytes(peer) : 0,
                            .entries = calloc(count + 1, sizeof *round->entries),
                            .items = calloc(count + 1, sizeof *round->items),
                            .results = calloc(count + 1, sizeof *round->results),
                            .offsets = calloc(count + 1, sizeof *round->offsets),
                            .errors = calloc(count + 1, sizeof *round->errors)};
    }
    if (round == NULL || round->entries == NULL || round->items == NULL || round->results == NULL ||
        round->offsets == NULL || round->errors == NULL) {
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
    free(round->items);
    free(round->results);
    free(round->offsets);
    free(round->nodes);
    free(round->tokens);
    free(round->logprobs);
    ts_buffer_free(&round->features);
    ts_buffer_free(&round->logits);
    free(round->errors);
    free(round);
}

typedef struct step_plan {
    size_t end; /* the step answers the entries before this */
    int items;
    bool with_features;
} step_plan;

/* Fills round->items with the next trees that fit in one step. */
static step_plan plan_step(ts_round *round) {
    const ts_model_limits *limits = &round->peer->verifier->limits;
    step_plan plan = {.end = round->answered};
    for (int rows = 0; plan.end < round->count; plan.end++) {
        const entry *at = &round->entries[plan.end];
        if (at->sequence == NULL) {
            continue;
        }
        rows += at->tree.nodes;
        if (rows > limits->max_rows || plan.items == limits->max_sequences) {
            break;
        }
        round->items[plan.items++] = ts_sequence_item(at->sequence, at->tree.tokens, at->tree.parents, at->tree.nodes);
        plan.with_features = plan.with_features || at->sequence->feature_bytes > 0;
    }
    return plan;
}

/* Adds the result of one item of the last step to the answer. */
static ts_status answer_tree(ts_round *round, size_t index, int item) {
    entry *at = &round->entries[index];
    const ts_step_result *result = &round->results[item];
    /* No child holds a failed choice, so a path ends at one. */
    ts_status status = ts_choice_check(result->path[result->length - 1].next);
    if (status != TS_OK) {
        fail_tree(round, index, status);
        ts_peer_close(round->peer, round->ids[index]);
        return TS_OK;
    }
    at->sequence->rounds++;
    for (const ts_accepted *step = result->path; step < result->path + result->length; step++) {
        int32_t place = round->offsets[index + 1]++;
        round->nodes[place] = step->node;
        round->tokens[place] = step->next.token;
        round->logprobs[place] = step->next.logprob;
    }
    TS_TRY(ts_buffer_append(&round->features, result->features, result->length * at->sequence->feature_bytes));
    if (round->logit_bytes == 0) {
        return TS_OK;
    }
    float *logits = (float *)round->logits.data + round->logits.bytes / sizeof(float);
    round->logits.bytes += at->tree.nodes * round->logit_bytes;
    return ts_team_read_logits(round->peer->verifier->team, item, logits);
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
                                .error_count = round->error_count};
    ts_verify_response_send(round->peer->stream, &(ts_verify_response){TS_VERIFY_TREES, .acceptance = acceptance});
}

ts_status ts_round_step(ts_round *round, bool *done) {
    step_plan plan = plan_step(round);
    ts_status status = TS_OK;
    if (plan.items > 0) {
        status = ts_peer_step(round->peer, plan.with_features, round->items, plan.items, round->results);
    }
    if (status != TS_OK && status != TS_INVALID) {
        return status;
    }
    for (int item = 0; round->answered < plan.end; round->answered++) {
        size_t index = round->answered;
        round->offsets[index + 1] = round->offsets[index];
        if (round->entries[index].sequence == NULL) {
            continue;
        }
        if (status == TS_OK) {
            TS_TRY(answer_tree(round, index, item++));
        } else {
            fail_tree(round, index, status);
        }
    }
    *done = round->answered == round->count;
    if (*done) {
        send_answer(round);
    }
    return TS_OK;
}
