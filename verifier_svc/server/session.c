#include "verifier_svc/server/session.h"

#include "common/base/log.h"
#include "common/rpc/codes.h"
#include "common/rpc/messages/verify_codec.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"
#include "verifier_svc/server/hello.h"
#include "verifier_svc/server/prefill.h"
#include "verifier_svc/server/round.h"

#include <stdlib.h>

enum {
    /* A stream begins no request and runs no prompt while this much of its answers is unsent. */
    MAX_BACKLOG_BYTES = 4 << 20,
    MAX_DISTRUST = 64,
};

/* Two streams whose trees miss each other's steps would have the weights read twice. So after a stream's answer, other
 * work waits for its next trees for this share of the step's time. */
static const double PATIENCE = 0.25;

struct ts_session {
    ts_peer peer; /* its stream is NULL once the session has ended */
    bool greeted, interleaves, wants_heartbeats;
    bool has_answered; /* a round, since the last pulse */
    ts_packet *packet; /* of the round */
    ts_round *round;   /* or NULL; no later request is taken until it is answered */
    TAILQ_HEAD(, ts_prefill_job) prompts;
    int prompt_count;

    double due_time; /* until when its next trees are waited for; 0 if they are not */
    bool awaited;    /* a step has been held for them */
    int distrust;    /* answers after which it is not waited for, if it is late once more */
    int pause;       /* such answers still to come */
};

ts_session *ts_session_create(ts_verifier *verifier, ts_stream *stream) {
    ts_session *session = malloc(sizeof *session);
    if (session == NULL) {
        ts_stream_finish(stream, TS_FAIL(TS_EXHAUSTED, "out of memory for a stream"));
        return NULL;
    }
    *session = (ts_session){.peer = {.verifier = verifier, .stream = stream}};
    TAILQ_INIT(&session->prompts);
    return session;
}

static void drop_round(ts_session *session) {
    ts_round_destroy(session->round);
    ts_packet_destroy(session->packet);
    session->round = NULL;
    session->packet = NULL;
}

static void drop_prompt(ts_session *session, ts_prefill_job *job) {
    TAILQ_REMOVE(&session->prompts, job, turn);
    session->prompt_count--;
    free(job);
}

void ts_session_destroy(ts_session *session) {
    drop_round(session);
    for (ts_prefill_job *job = TAILQ_FIRST(&session->prompts), *next; job != NULL; job = next) {
        next = TAILQ_NEXT(job, turn);
        drop_prompt(session, job);
    }
    ts_peer_close_all(&session->peer);
    ts_stream_abort(session->peer.stream, TS_UNAVAILABLE);
    free(session);
}

/* Requests. */

static void add_prompt(ts_session *session, const ts_prefill *request) {
    ts_prefill_job *job = ts_prefill_job_create(&session->peer, request);
    if (job != NULL) {
        TAILQ_INSERT_TAIL(&session->prompts, job, turn);
        session->prompt_count++;
    }
}

static void close_sequence(ts_session *session, uint64_t id) {
    const ts_sequence *sequence = ts_peer_find(&session->peer, id);
    ts_prefill_job *job = sequence != NULL ? sequence->prefill : NULL;
    if (job == NULL) {
        ts_peer_close(&session->peer, id);
        return;
    }
    ts_prefill_job_cancel(job);
    drop_prompt(session, job);
}

static void release(ts_session *session, const ts_release *request) {
    for (size_t i = 0; i < request->count; i++) {
        close_sequence(session, request->sequence_ids[i]);
    }
    const ts_verifier *verifier = session->peer.verifier;
    const ts_page_pool *pool = ts_engine_pages(verifier->engine);
    ts_released released = {.open_sequences = verifier->open_sequences,
                            .free_cache_tokens = (uint32_t)ts_page_pool_free_tokens(pool),
                            .total_cache_tokens = (uint32_t)ts_page_pool_total_tokens(pool),
                            .cached_tokens = (uint32_t)ts_page_pool_cached_tokens(pool),
                            .draining = verifier->draining};
    ts_verify_response_send(session->peer.stream, &(ts_verify_response){TS_VERIFY_RELEASE, .released = released});
}

/* Answers the packet in hand, or makes work of it. A failure ends the stream. */
static ts_status begin_request(ts_session *session) {
    ts_verify_request request;
    TS_TRY(ts_verify_request_read(session->packet, &request));
    if (session->greeted == (request.kind == TS_VERIFY_HELLO)) {
        return TS_FAIL(TS_MISMATCH, "a stream must open with Hello, and has only one");
    }
    session->greeted = true;
    switch (request.kind) {
    case TS_VERIFY_HELLO:
        session->interleaves = request.hello.interleave;
        session->wants_heartbeats = request.hello.heartbeats;
        return ts_peer_greet(&session->peer, &request.hello);
    case TS_VERIFY_PREFILL:
        add_prompt(session, &request.prefill);
        break;
    case TS_VERIFY_TREES:
        session->distrust = session->awaited ? 0 : session->distrust;
        session->due_time = 0;
        session->awaited = false;
        return ts_round_create(&session->peer, &request.trees, &session->round);
    case TS_VERIFY_RELEASE:
        release(session, &request.release);
        break;
    case TS_VERIFY_WORKING:
        break;
    }
    return TS_OK;
}

static ts_session_event end(ts_session *session, ts_status status) {
    ts_stream_finish(session->peer.stream, status);
    session->peer.stream = NULL;
    return TS_SESSION_ENDED;
}

static bool is_backed_up(const ts_session *session) {
    return ts_stream_backlog(session->peer.stream) >= MAX_BACKLOG_BYTES;
}

static bool takes_requests(const ts_session *session) {
    return session->round == NULL && (session->interleaves || session->prompt_count == 0) && !is_backed_up(session);
}

ts_session_event ts_session_receive(ts_session *session) {
    ts_stream *stream = session->peer.stream;
    if (ts_stream_ended(stream)) {
        return end(session, TS_OK);
    }
    if (!takes_requests(session)) {
        return TS_SESSION_QUIET;
    }
    session->packet = ts_stream_take(stream);
    if (session->packet == NULL) {
        return ts_stream_input_ended(stream) && session->prompt_count == 0 ? end(session, TS_OK) : TS_SESSION_QUIET;
    }
    ts_status status = begin_request(session);
    if (status != TS_OK) {
        ts_log_refusal("grpc", "", ts_status_name(status), ts_error_message());
        return end(session, status);
    }
    if (session->round == NULL) {
        drop_round(session);
    }
    return takes_requests(session) ? TS_SESSION_EAGER : TS_SESSION_QUIET;
}

/* Steps. */

bool ts_session_has_work(const ts_session *session) {
    const ts_prefill_job *job = TAILQ_FIRST(&session->prompts);
    while (job != NULL && !ts_prefill_job_can_run(job)) {
        job = TAILQ_NEXT(job, turn);
    }
    return session->round != NULL || (job != NULL && !is_backed_up(session));
}

int ts_session_prompts(const ts_session *session) {
    return session->prompt_count;
}

bool ts_session_decodes(const ts_session *session) {
    return session->peer.sequences.bytes > session->prompt_count * sizeof(ts_sequence *);
}

bool ts_session_is_due(ts_session *session, double now) {
    bool decodes = ts_session_decodes(session);
    if (now < session->due_time && decodes && takes_requests(session)) {
        session->awaited = true;
        return true;
    }
    if (session->awaited && decodes) {
        session->distrust = session->pause = ts_min(2 * session->distrust + 1, MAX_DISTRUST);
    }
    session->due_time = 0;
    session->awaited = false;
    return false;
}

void ts_session_pulse(ts_session *session) {
    if (session->wants_heartbeats && !session->has_answered && ts_stream_backlog(session->peer.stream) == 0) {
        ts_verify_response_send(session->peer.stream, &(ts_verify_response){.kind = TS_VERIFY_WORKING});
    }
    session->has_answered = false;
}

void ts_session_offer_trees(ts_session *session, ts_step *step) {
    if (session->round != NULL) {
        ts_round_offer(session->round, step);
    }
}

void ts_session_offer_prompts(ts_session *session, ts_step *step, bool only_short) {
    for (ts_prefill_job *job = TAILQ_FIRST(&session->prompts); job != NULL && !is_backed_up(session);
         job = TAILQ_NEXT(job, turn)) {
        int chunk = ts_chunk_rows(&step->verifier->chunks, step->others_decode, job->sequence->cache.length);
        int room = (only_short ? chunk / 2 : chunk) - (step->rows - step->tree_rows);
        if (!only_short || ts_prefill_job_rows_left(job) <= room) {
            ts_prefill_job_offer(job, step, room);
        }
    }
}

static ts_status collect_trees(ts_session *session, const ts_step *step) {
    bool done;
    TS_TRY(ts_round_collect(session->round, step, &done));
    if (done) {
        drop_round(session);
        session->has_answered = true;
        session->due_time = session->pause == 0 ? ts_clock_seconds() + PATIENCE * step->seconds : 0;
        session->pause -= session->pause > 0;
    }
    return TS_OK;
}

ts_status ts_session_collect(ts_session *session, const ts_step *step) {
    if (session->round != NULL) {
        TS_TRY(collect_trees(session, step));
    }
    for (ts_prefill_job *job = TAILQ_FIRST(&session->prompts), *next; job != NULL; job = next) {
        next = TAILQ_NEXT(job, turn);
        bool done;
        TS_TRY(ts_prefill_job_collect(job, step, &done));
        if (done) {
            drop_prompt(session, job);
        }
    }
    return TS_OK;
}
