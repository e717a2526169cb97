/* Follows a request's chunked prefill on its verifier, from the first chunk to the first token. */
#include "common/rpc/messages/request_check.h"
#include "drafter_svc/metrics.h"
#include "drafter_svc/scheduler/internal.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <stdio.h>

/* Other drafters may share the verifier, and nothing tells this one when they free their cache. */
static const double ADMISSION_RETRY_SECONDS = 0.05;

static ts_request *find_prompt(const ts_scheduler *scheduler, const ts_replica *replica, uint64_t id) {
    ts_request *request = scheduler->requests;
    while (request != NULL && (request->phase != TS_REQUEST_PREFILLING || request->placement.replica != replica ||
                               request->placement.id != id)) {
        request = request->next;
    }
    return request;
}

static void take_refusal(ts_scheduler *scheduler, ts_request *request, const ts_sequence_error *error) {
    ts_replica *replica = request->placement.replica;
    if (error->status == TS_INTERNAL) {
        ts_end_prompt(request);
        ts_error_set("%s", error->message);
        ts_take_fault(scheduler, request, 0, true);
        return;
    }
    ts_unplace(scheduler, request, false);
    if (error->status == TS_EXHAUSTED) {
        replica->state.tight = true;
        replica->state.retry_time = ts_clock_seconds() + ADMISSION_RETRY_SECONDS;
        ts_preempt_paused(scheduler, replica);
    } else if (error->status == TS_UNAVAILABLE) {
        ts_verifier_pool_note_draining(&scheduler->pool, replica);
    } else {
        ts_request_fail(request, TS_FAIL(error->status, "%s", error->message));
    }
}

static size_t scored_positions(const ts_request *request, const ts_prefill_chunk *chunk) {
    return request->placement.is_scored ? chunk->positions - chunk->done : 0;
}

static ts_status check_chunk(const ts_scheduler *scheduler, const ts_request *request, const ts_prefill_chunk *chunk,
                             int *feature_rows) {
    const ts_assignment *placement = &request->placement;
    uint32_t left = (uint32_t)(placement->prefill_length - placement->length);
    if (chunk->first_position != (uint32_t)placement->length || chunk->positions == 0 || chunk->positions > left ||
        chunk->done != (chunk->positions == left)) {
        return TS_FAIL(TS_INVALID, "its PrefillChunk does not continue the prompt");
    }
    int end = placement->length + (int)chunk->positions;
    *feature_rows = ts_max(0, end - ts_max(placement->length, placement->features_from));
    if (chunk->features.bytes != *feature_rows * placement->feature_bytes ||
        chunk->scores.bytes !=
            scored_positions(request, chunk) * (1 + request->sampling.top_logprobs) * sizeof(ts_choice) ||
        chunk->top_logprobs.bytes != (chunk->done ? request->sampling.top_logprobs * sizeof(ts_choice) : 0)) {
        return TS_FAIL(TS_INVALID, "its PrefillChunk has a tensor of the wrong length");
    }
    return chunk->done ? ts_tokens_check("its PrefillChunk", &chunk->token, 1, scheduler->models->target.vocabulary)
                       : TS_OK;
}

static void begin_output(ts_scheduler *scheduler, ts_request *request, const ts_prefill_chunk *chunk) {
    const ts_welcome *verifier = &request->placement.replica->link.welcome;
    snprintf(request->numerics, sizeof request->numerics, "%s", verifier->numerics);
    snprintf(request->weights_digest, sizeof request->weights_digest, "%s", verifier->weights_digest);
    request->cached_tokens = (uint32_t)request->placement.cached;
    ts_path first = {
        .length = 1, .tokens = &chunk->token, .logprobs = &chunk->logprob, .alternatives = chunk->top_logprobs.data};
    ts_request_accept(request, &first, ts_scheduler_waited(scheduler));
    ts_judge_faults(scheduler, request);
    ts_request_write(request); /* the first token does not wait for a draft */
}

ts_status ts_take_chunk(ts_scheduler *scheduler, ts_replica *replica, const ts_prefill_chunk *chunk) {
    ts_request *request = find_prompt(scheduler, replica, chunk->sequence_id);
    if (request == NULL) {
        return TS_FAIL(TS_INVALID, "its PrefillChunk is not for the prompt that was sent");
    }
    if (chunk->error.status != TS_OK) {
        take_refusal(scheduler, request, &chunk->error);
        return TS_OK;
    }
    int feature_rows;
    TS_TRY(check_chunk(scheduler, request, chunk, &feature_rows));
    if (request->placement.is_scored && request->client != NULL &&
        ts_request_output_score(request->output, chunk->first_position, chunk->scores.data,
                                scored_positions(request, chunk)) != TS_OK) {
        ts_request_fail(request, TS_EXHAUSTED);
    }
    replica->state.tight = replica->state.tight && request->placement.length > 0;
    request->placement.length += (int)chunk->positions;
    request->placement.cached += chunk->cached ? (int)chunk->positions : 0;
    ts_drafting_keep(&scheduler->drafting, request, chunk->features.data, feature_rows);
    if (!chunk->done) {
        return TS_OK;
    }
    ts_end_prompt(request);
    if (!ts_request_has_begun(request)) {
        begin_output(scheduler, request, chunk);
    } else if (chunk->token != *ts_request_root(request)) {
        /* A resumed sequence chooses its root again, which checks the exactness rule for free. */
        ts_error_set("the verifier at %s does not reproduce the output so far", replica->link.address);
        ts_take_fault(scheduler, request, 0, false);
    }
    return TS_OK;
}
