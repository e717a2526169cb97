#include "drafter_svc/scheduler.h"

#include "common/base/log.h"
#include "common/rpc/request_check.h"
#include "drafter_svc/drafting.h"
#include "kernels/clock.h"

#include <stdlib.h>

/* Other drafters may share the verifier, and nothing tells this one when they free their cache. */
static const double ADMISSION_RETRY_SECONDS = 0.05;
static const double RECONNECT_SECONDS = 1;

enum {
    PREFILL_HEADER_BYTES = 128,
    /* On a CPU every node costs its full arithmetic, so a wide tree loses more than it gains. */
    AUTO_BUDGET_ON_GPU = 15,
    AUTO_BUDGET_ON_CPU = 3,
};

struct ts_scheduler {
    ts_link *link;
    const ts_models *models;
    ts_scheduler_options options;
    uint64_t last_id;
    ts_request *requests; /* a list, in order of arrival */
    ts_request *prefilling;
    double next_admission_time;
    ts_status link_failure; /* the kind that was last logged */
    ts_round_batch batch;   /* empty unless it is with the verifier */

    /* Scratch for one function at a time. */
    ts_request *chosen[TS_MAX_BATCH_TREES];
    ts_path paths[TS_MAX_BATCH_TREES];
    uint64_t released[TS_MAX_BATCH_TREES];
};

static bool is_admitted(const ts_request *request) {
    return request->phase > TS_REQUEST_QUEUED;
}

ts_status ts_scheduler_create(ts_link *link, ts_scheduler_options options, ts_scheduler **out) {
    ts_scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (scheduler == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for the scheduler");
    }
    scheduler->link = link;
    scheduler->models = link->models;
    scheduler->options = options;
    *out = scheduler;
    return TS_OK;
}

/* Takes the request at *place off the list. */
static void remove_request(ts_scheduler *scheduler, ts_request **place) {
    ts_request *request = *place;
    *place = request->next;
    ts_drafting_stop(scheduler->models, request);
    ts_request_destroy(request);
}

void ts_scheduler_destroy(ts_scheduler *scheduler) {
    if (scheduler == NULL) {
        return;
    }
    ts_error_set("the drafter is shutting down");
    while (scheduler->requests != NULL) {
        remove_request(scheduler, &scheduler->requests);
    }
    ts_round_batch_free(&scheduler->batch);
    free(scheduler);
}

void ts_scheduler_add(void *scheduler, ts_stream *client) {
    ts_scheduler *self = scheduler;
    int waiting = 0;
    ts_request **end = &self->requests;
    for (; *end != NULL; end = &(*end)->next) {
        waiting += !is_admitted(*end);
    }
    if (waiting >= self->options.max_queue) {
        ts_stream_finish(client, TS_FAIL(TS_EXHAUSTED, "the queue has reached its limit of %d requests", waiting));
        return;
    }
    *end = ts_request_create(++self->last_id, client);
}

/* Admission. */

/* Fails if no amount of waiting would let this verifier take the request. */
static ts_status check_fit(const ts_welcome *limits, const ts_request *request) {
    if ((uint32_t)request->max_length > limits->max_context) {
        return TS_FAIL(TS_EXHAUSTED, "the prompt and max_tokens come to %d tokens, but the verifier's cache holds %u",
                       request->max_length, limits->max_context);
    }
    if ((uint32_t)request->budget >= limits->max_tree_nodes) {
        return TS_FAIL(TS_INVALID, "budget is %d, but the verifier's trees have at most %u nodes, root included",
                       request->budget, limits->max_tree_nodes);
    }
    if (request->prompt_length * sizeof(int32_t) + PREFILL_HEADER_BYTES > limits->max_message_bytes) {
        return TS_FAIL(TS_EXHAUSTED, "a prompt of %d tokens exceeds the verifier's messages of %u bytes",
                       request->prompt_length, limits->max_message_bytes);
    }
    return TS_OK;
}

static void start_prefill(ts_scheduler *scheduler, ts_request *request) {
    const ts_welcome *welcome = &scheduler->link->welcome;
    bool drafts = request->draft_room > 0;
    uint32_t wanted = (uint32_t)(request->max_length + (drafts ? request->budget : 0));
    request->reserved = (int)(wanted < welcome->max_context ? wanted : welcome->max_context);
    request->feature_bytes = drafts ? welcome->feature_width * ts_dtype_size(welcome->feature_dtype) : 0;
    request->length = 0;
    request->phase = TS_REQUEST_PREFILLING;
    scheduler->prefilling = request;
    ts_prefill prefill = {.sequence_id = request->id,
                          .tokens = {request->prompt, request->prompt_length * sizeof *request->prompt},
                          .temperature = request->temperature,
                          .seed = request->seed,
                          .skip_features = !drafts,
                          .reserve_tokens = (uint32_t)request->reserved};
    ts_link_send(scheduler->link, &(ts_verify_request){TS_VERIFY_PREFILL, .prefill = prefill});
}

/* Starts the first queued request if there may be room for it. A closed link is opened at once for a request, and
 * otherwise now and then. */
static ts_status admit(ts_scheduler *scheduler) {
    uint32_t admitted = 0;
    ts_request *first = NULL;
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        admitted += is_admitted(request);
        first = first == NULL && request->phase == TS_REQUEST_QUEUED ? request : first;
    }
    ts_link *link = scheduler->link;
    if (link->stream == NULL && (first != NULL || ts_clock_seconds() >= link->open_time + RECONNECT_SECONDS)) {
        return ts_link_open(link);
    }
    bool has_place = admitted < link->welcome.max_sequences && admitted < TS_MAX_BATCH_TREES;
    if (first != NULL && link->ready && has_place && scheduler->prefilling == NULL &&
        ts_clock_seconds() >= scheduler->next_admission_time && ts_drafting_start(scheduler->models, first)) {
        start_prefill(scheduler, first);
    }
    return TS_OK;
}

/* Answers from the verifier. */

static void end_with_error(ts_request *request, const ts_sequence_error *error) {
    ts_request_end(request, TS_FAIL(error->status, "%s", error->message));
}

static void take_prefill_error(ts_scheduler *scheduler, ts_request *request, const ts_sequence_error *error) {
    scheduler->prefilling = NULL;
    request->phase = TS_REQUEST_QUEUED;
    ts_drafting_stop(scheduler->models, request);
    if (error->status == TS_EXHAUSTED) {
        scheduler->next_admission_time = ts_clock_seconds() + ADMISSION_RETRY_SECONDS;
    } else {
        end_with_error(request, error);
    }
}

static ts_status take_chunk(ts_scheduler *scheduler, const ts_prefill_chunk *chunk) {
    ts_request *request = scheduler->prefilling;
    if (request == NULL || chunk->sequence_id != request->id) {
        return TS_FAIL(TS_INVALID, "its PrefillChunk is not for the prompt that was sent");
    }
    if (chunk->error.status != TS_OK) {
        take_prefill_error(scheduler, request, &chunk->error);
        return TS_OK;
    }
    uint32_t left = (uint32_t)(request->prompt_length - request->length);
    if (chunk->first_position != (uint32_t)request->length || chunk->positions == 0 || chunk->positions > left ||
        chunk->done != (chunk->positions == left) ||
        chunk->features.bytes != chunk->positions * request->feature_bytes) {
        return TS_FAIL(TS_INVALID, "its PrefillChunk does not continue the prompt");
    }
    request->length += (int)chunk->positions;
    if (chunk->done) {
        TS_TRY(ts_tokens_check("its PrefillChunk", &chunk->token, 1, scheduler->models->target.vocabulary));
        scheduler->prefilling = NULL;
        request->phase = TS_REQUEST_READY;
        ts_request_accept(request, &chunk->token, &chunk->logprob, 1);
    }
    ts_path piece = {.length = (int)chunk->positions, .features = chunk->features.data};
    ts_drafting_extend(scheduler->models, &request, &piece, 1, &scheduler->link->welcome);
    return TS_OK;
}

static ts_status take_acceptance(ts_scheduler *scheduler, const ts_acceptance *acceptance) {
    ts_round_batch *batch = &scheduler->batch;
    if (batch->count == 0) {
        return TS_FAIL(TS_INVALID, "it sent an Acceptance that was not asked for");
    }
    TS_TRY(ts_round_batch_match(batch, acceptance, scheduler->models->target.vocabulary, scheduler->paths));
    for (int i = 0; i < batch->count; i++) {
        ts_request *request = batch->requests[i];
        const ts_path *path = &scheduler->paths[i];
        request->phase = TS_REQUEST_READY;
        request->length += path->length;
        if (path->length > 0) {
            ts_request_accept(request, path->tokens, path->logprobs, path->length);
        } else {
            end_with_error(request, path->error);
        }
    }
    ts_drafting_extend(scheduler->models, batch->requests, scheduler->paths, batch->count, &scheduler->link->welcome);
    ts_round_batch_clear(batch);
    return TS_OK;
}

static ts_status take_answer(ts_scheduler *scheduler) {
    ts_verify_response answer;
    bool received = false;
    if (scheduler->link->stream != NULL) {
        TS_TRY(ts_link_receive(scheduler->link, &answer, &received));
    }
    if (received && answer.kind == TS_VERIFY_PREFILL) {
        return take_chunk(scheduler, &answer.chunk);
    }
    return received && answer.kind == TS_VERIFY_TREES ? take_acceptance(scheduler, &answer.acceptance) : TS_OK;
}

/* Fails the requests that the verifier held. Queued ones fail only if a try that began after their arrival has
 * failed. Tries that keep failing in the same way are logged once. */
static void drop_link(ts_scheduler *scheduler, ts_status failure) {
    ts_link *link = scheduler->link;
    ts_error_set("%s the verifier at %s: %s", link->ready ? "lost" : "cannot reach", link->address, ts_error_message());
    if (link->ready || failure != scheduler->link_failure) {
        ts_log_error("%s", ts_error_message());
    }
    scheduler->link_failure = failure;
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        bool tried = request->phase == TS_REQUEST_QUEUED && !link->ready && request->arrival_time <= link->open_time;
        if (is_admitted(request) || tried) {
            ts_request_end(request, TS_UNAVAILABLE);
            request->phase = TS_REQUEST_QUEUED;
        }
    }
    scheduler->prefilling = NULL;
    ts_round_batch_clear(&scheduler->batch);
    ts_link_close(link);
}

/* Rounds. */

/* At least what the request's next tree adds to the TreeBatch, and to its Acceptance. */
static size_t round_bytes(const ts_scheduler *scheduler, const ts_request *request) {
    int nodes = ts_drafting_budget(request) + 1;
    int block = scheduler->models->draft.block;
    int longest_path = nodes > 1 && block < nodes ? block : nodes;
    return ts_acceptance_bytes(longest_path, request->feature_bytes, 0) + 2 * sizeof(int32_t) * nodes;
}

static ts_status start_round(ts_scheduler *scheduler) {
    if (scheduler->batch.count > 0) {
        return TS_OK;
    }
    int count = 0;
    size_t bytes = TS_ACCEPTANCE_BASE_BYTES;
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        if (request->phase != TS_REQUEST_READY || !ts_request_wants_tokens(request) ||
            ts_request_is_backed_up(request)) {
            continue;
        }
        bytes += round_bytes(scheduler, request);
        if (count > 0 && bytes > scheduler->link->welcome.max_message_bytes) {
            break;
        }
        request->phase = TS_REQUEST_VERIFYING;
        scheduler->chosen[count++] = request;
    }
    if (count > 0) {
        TS_TRY(ts_drafting_add_trees(scheduler->models, scheduler->chosen, count, &scheduler->batch));
        ts_verify_request trees = {TS_VERIFY_TREES, .trees = ts_round_batch_message(&scheduler->batch)};
        ts_link_send(scheduler->link, &trees);
    }
    return TS_OK;
}

/* Clients. */

static int default_budget(const ts_scheduler *scheduler) {
    if (scheduler->options.default_budget >= 0) {
        return scheduler->options.default_budget;
    }
    return scheduler->link->welcome.on_gpu ? AUTO_BUDGET_ON_GPU : AUTO_BUDGET_ON_CPU;
}

static void serve_client(ts_scheduler *scheduler, ts_request *request) {
    ts_request_write(request);
    if (request->client != NULL && request->phase == TS_REQUEST_ARRIVING) {
        ts_request_read(request, scheduler->models, default_budget(scheduler));
    }
    if (request->client != NULL && request->phase == TS_REQUEST_QUEUED && scheduler->link->ready) {
        ts_status status = check_fit(&scheduler->link->welcome, request);
        if (status != TS_OK) {
            ts_request_end(request, status);
        }
    }
}

/* Also frees, on both sides, the requests whose calls are over, once the verifier owes them nothing. */
static void serve_clients(ts_scheduler *scheduler) {
    ts_release release = {.sequence_ids = scheduler->released};
    for (ts_request **place = &scheduler->requests; *place != NULL;) {
        ts_request *request = *place;
        serve_client(scheduler, request);
        if (request->client != NULL || request->phase == TS_REQUEST_PREFILLING ||
            request->phase == TS_REQUEST_VERIFYING) {
            place = &request->next;
            continue;
        }
        if (is_admitted(request)) {
            scheduler->released[release.count++] = request->id;
        }
        remove_request(scheduler, place);
    }
    if (release.count > 0) {
        ts_link_send(scheduler->link, &(ts_verify_request){TS_VERIFY_RELEASE, .release = release});
        scheduler->next_admission_time = 0;
    }
}

void ts_scheduler_turn(ts_scheduler *scheduler) {
    /* The next trees go first, so that the verifier works while clients are written to. */
    ts_status status = take_answer(scheduler);
    if (status == TS_OK) {
        status = start_round(scheduler);
    }
    if (status != TS_OK) {
        drop_link(scheduler, status);
    }
    serve_clients(scheduler);
    status = admit(scheduler);
    if (status != TS_OK) {
        drop_link(scheduler, status);
    }
}
