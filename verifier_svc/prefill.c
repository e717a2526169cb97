#include "verifier_svc/prefill.h"

#include "common/rpc/request_check.h"
#include "common/rpc/verify_codec.h"
#include "kernels/arithmetic.h"

#include <stdlib.h>

enum {
    CHUNK_HEADER_BYTES = 1024,
    CHUNK_DATA_BYTES = (4 << 20) - CHUNK_HEADER_BYTES, /* a client takes 4 MiB unless it is told otherwise */
    STEP_DATA_BYTES = 64 << 20,                        /* what one step may add to the stream's backlog */
};

struct ts_prefill_job {
    ts_peer *peer;
    ts_prefill request;
    ts_sequence *sequence;
    int length;
    int step_rows, chunk_rows;
    size_t logit_bytes; /* sent for each position */
    float logits[];     /* [step_rows, vocabulary], if wanted */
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
    send_chunk(peer, (ts_prefill_chunk){.sequence_id = id, .error = {id, status, ts_error_message()}});
}

/* None of these can pass on a later try, so none is TS_EXHAUSTED. */
static ts_status check_request(const ts_welcome *limits, const ts_prefill *request, size_t row_bytes) {
    if (request->tokens.bytes % sizeof(int32_t) != 0) {
        return TS_FAIL(TS_INVALID, "tokens has %zu bytes, which is not a whole number of int32", request->tokens.bytes);
    }
    size_t length = request->tokens.bytes / sizeof(int32_t);
    TS_TRY(ts_prompt_check(request->tokens.data, length, (int)limits->model.vocabulary, (int)limits->max_context));
    TS_TRY(ts_temperature_check(request->temperature));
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

static ts_status open_job(ts_peer *peer, const ts_prefill *request, ts_prefill_job **out) {
    size_t feature_bytes = request->skip_features ? 0 : peer->feature_bytes;
    size_t logit_bytes = request->want_logits ? ts_peer_logit_bytes(peer) : 0;
    TS_TRY(check_request(&peer->verifier->welcome, request, feature_bytes + logit_bytes));

    int length = (int)(request->tokens.bytes / sizeof(int32_t));
    int reserve = (int)request->reserve_tokens > length ? (int)request->reserve_tokens : length;
    ts_sequence *sequence;
    TS_TRY(ts_peer_open(peer, request->sequence_id, reserve, &sequence));
    sequence->temperature = request->temperature;
    sequence->seed = request->seed;
    sequence->feature_bytes = feature_bytes;

    int step_rows =
        rows_within(STEP_DATA_BYTES, feature_bytes + logit_bytes, ts_min(peer->verifier->prefill_chunk, length));
    ts_prefill_job *job = malloc(sizeof *job + (size_t)step_rows * logit_bytes);
    if (job == NULL) {
        ts_peer_close(peer, request->sequence_id);
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a prompt");
    }
    *job = (ts_prefill_job){.peer = peer,
                            .request = *request,
                            .sequence = sequence,
                            .length = length,
                            .step_rows = step_rows,
                            .chunk_rows = rows_within(CHUNK_DATA_BYTES, feature_bytes + logit_bytes, step_rows),
                            .logit_bytes = logit_bytes};
    *out = job;
    return TS_OK;
}

ts_prefill_job *ts_prefill_job_create(ts_peer *peer, const ts_prefill *request) {
    ts_prefill_job *job = NULL;
    ts_status status = open_job(peer, request, &job);
    if (status != TS_OK) {
        send_error(peer, request->sequence_id, status);
    }
    return job;
}

void ts_prefill_job_destroy(ts_prefill_job *job) {
    free(job);
}

/* Sends the results of a step that began at position `first`. */
static void send_step(const ts_prefill_job *job, int first, const ts_step_result *result) {
    size_t feature_bytes = job->sequence->feature_bytes;
    int first_wanted = (int)job->request.features_from - first;
    for (int row = 0; row < result->length; row += job->chunk_rows) {
        int end = ts_min(row + job->chunk_rows, result->length);
        ts_prefill_chunk chunk = {
            .sequence_id = job->sequence->id,
            .first_position = (uint32_t)(first + row),
            .positions = (uint32_t)(end - row),
            .logits = {(const char *)job->logits + row * job->logit_bytes, (end - row) * job->logit_bytes},
            .done = first + end == job->length};
        int from = first_wanted > row ? first_wanted : row;
        if (feature_bytes > 0 && from < end) {
            chunk.features =
                (ts_packed){(const char *)result->features + from * feature_bytes, (end - from) * feature_bytes};
        }
        if (chunk.done) {
            chunk.token = result->path[end - 1].next.token;
            chunk.logprob = result->path[end - 1].next.logprob;
        }
        send_chunk(job->peer, chunk);
    }
}

ts_status ts_prefill_job_step(ts_prefill_job *job, bool *done) {
    int first = job->sequence->cache.length;
    int rows = ts_min(job->step_rows, job->length - first);
    *done = first + rows == job->length;
    ts_step_item item = ts_sequence_item(job->sequence, (const int32_t *)job->request.tokens.data + first, NULL, rows);
    item.outputs = job->request.want_logits ? rows : *done;
    bool with_features = job->sequence->feature_bytes > 0 && first + rows > (int)job->request.features_from;

    ts_step_result result;
    ts_status status = ts_peer_step(job->peer, with_features, &item, 1, &result);
    if (status != TS_OK && status != TS_INVALID) {
        return status;
    }
    if (status == TS_OK && *done) {
        status = ts_choice_check(result.path[rows - 1].next);
    }
    if (status != TS_OK) {
        send_error(job->peer, job->request.sequence_id, status);
        ts_peer_close(job->peer, job->request.sequence_id);
        *done = true;
        return TS_OK;
    }
    if (job->request.want_logits) {
        TS_TRY(ts_team_read_logits(job->peer->verifier->team, 0, job->logits));
    }
    send_step(job, first, &result);
    return TS_OK;
}
