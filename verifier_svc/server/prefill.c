#include "verifier_svc/server/prefill.h"

#include "common/rpc/messages/request_check.h"
#include "common/rpc/messages/verify_codec.h"
#include "kernels/base/arithmetic.h"

#include <stdlib.h>

enum {
    CHUNK_HEADER_BYTES = 1024,
    CHUNK_DATA_BYTES = (4 << 20) - CHUNK_HEADER_BYTES, /* a client takes 4 MiB unless it is told otherwise */
    STEP_DATA_BYTES = 128 << 20,                       /* what one step may add to the stream's backlog */
};

/* How many rows fit in `bytes`: from 1 to `most`. */
static int rows_within(size_t bytes, size_t row_bytes, int most) {
    if (row_bytes * (size_t)most <= bytes) {
        return most;
    }
    return row_bytes < bytes ? (int)(bytes / row_bytes) : 1;
}

static void send_chunk(const ts_peer *peer, ts_prefill_chunk chunk) {
    ts_verify_response_send(peer->stream, &(ts_verify_response){TS_VERIFY_PREFILL, .chunk = chunk});
}

static void send_error(const ts_peer *peer, uint64_t id, ts_status status) {
    ts_metric_add(peer->verifier->metrics.errors, 1);
    send_chunk(peer, (ts_prefill_chunk){.sequence_id = id, .error = {id, status, ts_error_message()}});
}

static ts_status check_constraint(const ts_prefill *request, int vocabulary) {
    size_t count = request->stop_tokens.bytes / sizeof(int32_t);
    if (request->stop_tokens.bytes % sizeof(int32_t) != 0 || count > TS_MAX_PREFILL_STOP_TOKENS) {
        return TS_FAIL(TS_INVALID, "stop_tokens has %zu bytes, but must be at most %d int32",
                       request->stop_tokens.bytes, TS_MAX_PREFILL_STOP_TOKENS);
    }
    if (request->grammar.bytes > TS_MAX_GRAMMAR_BYTES) {
        return TS_FAIL(TS_INVALID, "the grammar is too long; the limit is %d bytes", TS_MAX_GRAMMAR_BYTES);
    }
    return ts_tokens_check("stop_tokens", request->stop_tokens.data, count, vocabulary);
}

/* None of these can pass on a later try, so none is TS_EXHAUSTED. */
static ts_status check_request(const ts_welcome *limits, const ts_prefill *request, size_t row_bytes) {
    if (request->tokens.bytes % sizeof(int32_t) != 0) {
        return TS_FAIL(TS_INVALID, "tokens has %zu bytes, which is not a whole number of int32", request->tokens.bytes);
    }
    size_t length = request->tokens.bytes / sizeof(int32_t);
    TS_TRY(ts_prompt_check(request->tokens.data, length, (int)limits->model.vocabulary, (int)limits->max_context));
    TS_TRY(ts_sampling_check(&request->sampling, (int)limits->model.vocabulary));
    TS_TRY(check_constraint(request, (int)limits->model.vocabulary));
    if (request->generated_tokens > length) {
        return TS_FAIL(TS_INVALID, "generated_tokens is %u, but there are %zu tokens", request->generated_tokens,
                       length);
    }
    if (request->features_from > length) {
        return TS_FAIL(TS_INVALID, "features_from is %u, but the prompt has %zu tokens", request->features_from,
                       length);
    }
    if (request->reserve_tokens > limits->max_context) {
        return TS_FAIL(TS_INVALID, "reserve_tokens is %u, but the context has room for %u", request->reserve_tokens,
                       limits->max_context);
    }
    if (row_bytes + CHUNK_HEADER_BYTES > limits->max_message_bytes) {
        return TS_FAIL(TS_INVALID, "one token's features and logits take %zu bytes; a message holds %u", row_bytes,
                       limits->max_message_bytes);
    }
    return TS_OK;
}

static ts_status open_job(ts_prefill_job *job, const ts_prefill *request) {
    ts_peer *peer = job->peer;
    size_t feature_bytes = request->skip_features ? 0 : peer->feature_bytes;
    job->logit_bytes = request->want_logits ? ts_peer_logit_bytes(peer) : 0;
    TS_TRY(check_request(&peer->verifier->welcome, request, feature_bytes + job->logit_bytes));
    job->score_bytes = request->score_prompt ? (1 + request->sampling.top_logprobs) * sizeof(ts_choice) : 0;
    job->length = (int)(request->tokens.bytes / sizeof(int32_t));
    job->features_from = feature_bytes > 0 ? (int)request->features_from : job->length;
    /* The last position is always computed, for its choice. */
    job->cacheable = request->want_logits || request->score_prompt ? 0 : ts_min(job->features_from, job->length - 1);
    TS_TRY(ts_peer_open(peer, request, job->cacheable, &job->sequence));
    job->sequence->prefill = job;
    ts_metric_add(peer->verifier->metrics.cache.queries, job->length);
    return TS_OK;
}

/* Tells of the positions that have come from the prefix cache since the last chunk. */
static void send_cached(ts_prefill_job *job) {
    int found = job->sequence->cache.length - job->sent;
    if (found > 0) {
        send_chunk(job->peer, (ts_prefill_chunk){.sequence_id = job->sequence->id,
                                                 .first_position = (uint32_t)job->sent,
                                                 .positions = (uint32_t)found,
                                                 .cached = true});
        ts_metric_add(job->peer->verifier->metrics.cache.hits, found);
        job->sent += found;
    }
}

ts_prefill_job *ts_prefill_job_create(ts_peer *peer, const ts_prefill *request) {
    ts_prefill_job *job = malloc(sizeof *job);
    if (job == NULL) {
        send_error(peer, request->sequence_id, TS_FAIL(TS_EXHAUSTED, "out of memory for a prompt"));
        return NULL;
    }
    *job = (ts_prefill_job){.peer = peer, .item = -1};
    ts_status status = open_job(job, request);
    if (status != TS_OK) {
        send_error(peer, request->sequence_id, status);
        free(job);
        return NULL;
    }
    return job;
}

static void fail(const ts_prefill_job *job, ts_status status) {
    send_error(job->peer, job->sequence->id, status);
    ts_peer_close(job->peer, job->sequence->id);
}

void ts_prefill_job_cancel(const ts_prefill_job *job) {
    fail(job, TS_FAIL(TS_CANCELLED, "the sequence was released before its prompt ended"));
}

bool ts_prefill_job_can_run(const ts_prefill_job *job) {
    return !job->is_held || ts_masker_is_ready(job->sequence->masker);
}

int ts_prefill_job_rows_left(const ts_prefill_job *job) {
    return job->length - job->sequence->cache.length;
}

static size_t row_bytes(const ts_prefill_job *job) {
    return job->sequence->feature_bytes + job->logit_bytes + job->score_bytes;
}

void ts_prefill_job_offer(ts_prefill_job *job, ts_step *step, int most_rows) {
    if (job->item >= 0 || most_rows <= 0) {
        return;
    }
    /* An earlier prompt may have published more of this one while it waited. */
    ts_sequence *sequence = job->sequence;
    ts_page_pool *pool = ts_engine_pages(job->peer->verifier->engine);
    ts_page_pool_attach(pool, &sequence->cache, sequence->tokens.data, job->cacheable);
    send_cached(job);

    int allowed =
        rows_within(STEP_DATA_BYTES, row_bytes(job), step->verifier->limits.max_rows) - (step->rows - step->tree_rows);
    int rows = ts_min(ts_min(most_rows, allowed), ts_prefill_job_rows_left(job));
    const ts_taps *taps = job->sent + rows > job->features_from ? &job->peer->taps : NULL;
    bool has_all_logits = job->logit_bytes > 0 || job->score_bytes > 0;
    rows = ts_min(rows, ts_step_room(step, taps, has_all_logits));
    if (job->peer->verifier->caches_prefixes) {
        rows = ts_page_pool_plan_piece(pool, &sequence->cache, rows, job->length);
    }
    bool is_last = job->sent + rows == job->length;
    job->is_held = is_last && (!ts_masker_is_ready(sequence->masker) || ts_masker_check(sequence->masker) != TS_OK);
    if (rows > 0 && !job->is_held) {
        const int32_t *tokens = (const int32_t *)sequence->tokens.data + job->sent;
        ts_step_item item = ts_sequence_item(sequence, tokens, NULL, rows);
        item.outputs = has_all_logits ? rows : is_last;
        item.scored = job->score_bytes > 0 ? tokens + 1 : NULL;
        job->item = ts_step_add(step, taps, sequence, item);
    }
}

/* Packs a piece's scores as they are sent. Fails with TS_INTERNAL if a row's logits held NaN. */
static ts_status pack_scores(const ts_prefill_job *job, const ts_step_result *result, ts_buffer *out) {
    size_t rows = job->score_bytes > 0 ? ts_min(result->length, job->length - 1 - job->sent) : 0;
    for (size_t row = 0; row < rows; row++) {
        if (result->path[row].next.token < 0) {
            return TS_FAIL(TS_INTERNAL, "the target's logits hold NaN or have no finite maximum");
        }
        TS_TRY(ts_buffer_append(out, &result->scores[row * TS_MAX_TOP_LOGPROBS], sizeof(ts_choice)));
        if (result->alternatives != NULL) {
            TS_TRY(ts_buffer_append(out, &result->alternatives[row * TS_MAX_TOP_LOGPROBS],
                                    ts_sequence_alternative_bytes(job->sequence)));
        }
    }
    return TS_OK;
}

static void send_piece(ts_prefill_job *job, const ts_step_result *result, const ts_buffer *logits,
                       const ts_buffer *scores) {
    size_t feature_bytes = job->sequence->feature_bytes;
    int chunk_rows = rows_within(CHUNK_DATA_BYTES, row_bytes(job), result->length);
    for (int row = 0; row < result->length; row += chunk_rows) {
        int end = ts_min(row + chunk_rows, result->length);
        ts_prefill_chunk chunk = {
            .sequence_id = job->sequence->id,
            .first_position = (uint32_t)(job->sent + row),
            .positions = (uint32_t)(end - row),
            .logits = {(const char *)logits->data + row * job->logit_bytes, (end - row) * job->logit_bytes},
            .done = job->sent + end == job->length};
        int from = ts_max(job->features_from - job->sent, row);
        if (from < end) {
            chunk.features =
                (ts_packed){(const char *)result->features + from * feature_bytes, (end - from) * feature_bytes};
        }
        if (scores->bytes > 0) {
            chunk.scores = (ts_packed){(const char *)scores->data + row * job->score_bytes,
                                       (end - row - chunk.done) * job->score_bytes};
        }
        if (chunk.done) {
            chunk.token = result->path[end - 1].next.token;
            chunk.logprob = result->path[end - 1].next.logprob;
        }
        if (chunk.done && job->sequence->sampling.top_logprobs > 0) {
            chunk.top_logprobs = (ts_packed){result->alternatives + (size_t)(end - 1) * TS_MAX_TOP_LOGPROBS,
                                             ts_sequence_alternative_bytes(job->sequence)};
        }
        send_chunk(job->peer, chunk);
    }
    job->sent += result->length;
}

ts_status ts_prefill_job_collect(ts_prefill_job *job, const ts_step *step, bool *done) {
    int item = job->item;
    job->item = -1;
    *done = false;
    if (item < 0) {
        ts_status compiled = ts_masker_is_ready(job->sequence->masker) ? ts_masker_check(job->sequence->masker) : TS_OK;
        if (compiled != TS_OK) {
            fail(job, compiled);
            *done = true;
        }
        return TS_OK;
    }
    int rows = step->items[item].rows;
    *done = job->sent + rows == job->length;
    ts_buffer logits = {0};
    ts_buffer scores = {0};
    ts_status status = *done || step->status != TS_OK ? ts_step_check_item(step, item) : TS_OK;
    status = status == TS_OK ? pack_scores(job, &step->results[item], &scores) : status;
    status = status == TS_OK ? ts_buffer_reserve(&logits, rows * job->logit_bytes) : status;
    if (status != TS_OK) {
        ts_buffer_free(&scores);
        fail(job, status);
        *done = true;
        return TS_OK;
    }
    if (job->logit_bytes > 0) {
        status = ts_tp_group_read_logits(job->peer->verifier->group, item, logits.data);
    }
    if (status == TS_OK) {
        send_piece(job, &step->results[item], &logits, &scores);
        ts_peer_publish(job->peer, job->sequence);
        job->sequence->prefill = *done ? NULL : job;
    }
    ts_buffer_free(&logits);
    ts_buffer_free(&scores);
    return status;
}
