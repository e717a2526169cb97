#include "verifier_svc/session.h"

#include "common/base/log.h"
#include "common/rpc/verify_codec.h"
#include "verifier_svc/prefill.h"
#include "verifier_svc/round.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A stream gets no turn while this much of its answers is unsent. */
    MAX_BACKLOG_BYTES = 4 << 20,
};

struct ts_session {
    ts_peer peer; /* its stream is NULL once the session has ended */
    bool greeted;
    /* The request in hand, if any, and the one job that answers it. */
    ts_packet *packet;
    ts_prefill_job *prefill;
    ts_round *round;
};

ts_session *ts_session_create(ts_verifier *verifier, ts_stream *stream) {
    ts_session *session = malloc(sizeof *session);
    if (session == NULL) {
        ts_stream_finish(stream, TS_FAIL(TS_EXHAUSTED, "out of memory for a stream"));
        return NULL;
    }
    *session = (ts_session){.peer = {.verifier = verifier, .stream = stream}};
    return session;
}

static void drop_request(ts_session *session) {
    ts_prefill_job_destroy(session->prefill);
    ts_round_destroy(session->round);
    ts_packet_destroy(session->packet);
    session->prefill = NULL;
    session->round = NULL;
    session->packet = NULL;
}

void ts_session_destroy(ts_session *session) {
    drop_request(session);
    ts_peer_close_all(&session->peer);
    ts_stream_abort(session->peer.stream, TS_UNAVAILABLE);
    free(session);
}

static ts_status check_size(const char *name, uint32_t expected, uint32_t actual) {
    if (expected != 0 && expected != actual) {
        return TS_FAIL(TS_MISMATCH, "the drafter expects a target with %s %u, but the verifier's has %u", name,
                       expected, actual);
    }
    return TS_OK;
}

static ts_status check_model(const ts_model_identity *expected, const ts_model_identity *actual) {
    TS_TRY(check_size("vocab_size", expected->vocabulary, actual->vocabulary));
    TS_TRY(check_size("hidden_size", expected->hidden, actual->hidden));
    TS_TRY(check_size("num_layers", expected->layers, actual->layers));
    if (expected->fingerprint[0] != '\0' && strcmp(expected->fingerprint, actual->fingerprint) != 0) {
        return TS_FAIL(TS_MISMATCH, "the drafter expects a target with fingerprint %.64s, but the verifier's has %s",
                       expected->fingerprint, actual->fingerprint);
    }
    return TS_OK;
}

static ts_status read_taps(const ts_hello *hello, uint32_t layers, ts_taps *out) {
    if (hello->tap_count > TS_MAX_TAPS) {
        return TS_FAIL(TS_INVALID, "the drafter taps %zu layers; the limit is %d", hello->tap_count, TS_MAX_TAPS);
    }
    out->count = (int)hello->tap_count;
    for (int i = 0; i < out->count; i++) {
        out->layers[i] = (int)hello->taps[i];
    }
    return ts_taps_check(out, (int)layers);
}

/* NULL if the drafter's features can be projected. */
static const char *why_not_project(const ts_projection_identity *held, const ts_hello *hello) {
    if (hello->projection_fingerprint[0] == '\0') {
        return "it did not ask for projected ones";
    }
    if (held->taps == 0) {
        return "this verifier was started without --drafter";
    }
    if (strcmp(hello->projection_fingerprint, held->fingerprint) != 0) {
        return "its fc is not the one that this verifier holds";
    }
    return hello->tap_count == (size_t)held->taps ? NULL : "its fc takes another number of taps than it asked for";
}

static void choose_features(ts_peer *peer, const ts_hello *hello) {
    const char *obstacle = why_not_project(&peer->verifier->projection, hello);
    peer->taps.projected = obstacle == NULL;
    if (peer->taps.projected) {
        ts_log_info("a drafter gets projected features: its fc is the one that this verifier holds");
    } else if (peer->taps.count > 0) {
        ts_log_info("a drafter gets raw taps as features: %s", obstacle);
    }
}

static ts_status greet(ts_peer *peer, const ts_hello *hello) {
    ts_welcome welcome = peer->verifier->welcome;
    if (hello->protocol_version != welcome.protocol_version) {
        return TS_FAIL(TS_MISMATCH, "the drafter speaks protocol version %u, but the verifier speaks %u",
                       hello->protocol_version, welcome.protocol_version);
    }
    TS_TRY(check_model(&hello->model, &welcome.model));
    TS_TRY(read_taps(hello, welcome.model.layers, &peer->taps));
    choose_features(peer, hello);
    welcome.projected = peer->taps.projected;
    welcome.projection_fingerprint = peer->verifier->projection.fingerprint;
    welcome.feature_width = (uint32_t)ts_feature_width(&peer->taps, (int)welcome.model.hidden);
    peer->feature_bytes = welcome.feature_width * ts_dtype_size(welcome.feature_dtype);
    ts_verify_response_send(peer->stream, &(ts_verify_response){TS_VERIFY_HELLO, .welcome = welcome});
    return TS_OK;
}

static void release(ts_peer *peer, const ts_release *request) {
    for (size_t i = 0; i < request->count; i++) {
        ts_peer_close(peer, request->sequence_ids[i]);
    }
    const ts_page_pool *pool = ts_engine_pages(peer->verifier->engine);
    ts_released released = {peer->verifier->open_sequences, (uint32_t)ts_page_pool_free_tokens(pool),
                            (uint32_t)ts_page_pool_total_tokens(pool)};
    ts_verify_response_send(peer->stream, &(ts_verify_response){TS_VERIFY_RELEASE, .released = released});
}

/* Answers the packet in hand, or makes a job of it. A failure ends the stream. */
static ts_status begin_request(ts_session *session) {
    ts_verify_request request;
    TS_TRY(ts_verify_request_read(session->packet, &request));
    if (session->greeted == (request.kind == TS_VERIFY_HELLO)) {
        return TS_FAIL(TS_MISMATCH, "a stream must open with Hello, and has only one");
    }
    session->greeted = true;
    switch (request.kind) {
    case TS_VERIFY_HELLO:
        return greet(&session->peer, &request.hello);
    case TS_VERIFY_PREFILL:
        session->prefill = ts_prefill_job_create(&session->peer, &request.prefill);
        break;
    case TS_VERIFY_TREES:
        return ts_round_create(&session->peer, &request.trees, &session->round);
    case TS_VERIFY_RELEASE:
        release(&session->peer, &request.release);
        break;
    }
    return TS_OK;
}

static ts_session_state end(ts_session *session, ts_status status) {
    ts_stream_finish(session->peer.stream, status);
    session->peer.stream = NULL;
    return TS_SESSION_ENDED;
}

/* Gives TS_SESSION_BUSY if the session has a request in hand and may answer it now. */
static ts_session_state find_work(ts_session *session) {
    ts_stream *stream = session->peer.stream;
    if (ts_stream_ended(stream)) {
        return end(session, TS_OK);
    }
    if (ts_stream_backlog(stream) >= MAX_BACKLOG_BYTES) {
        return TS_SESSION_WAITING;
    }
    if (session->packet != NULL) {
        return TS_SESSION_BUSY;
    }
    session->packet = ts_stream_take(stream);
    if (session->packet == NULL) {
        return ts_stream_input_ended(stream) ? end(session, TS_OK) : TS_SESSION_WAITING;
    }
    ts_status status = begin_request(session);
    return status == TS_OK ? TS_SESSION_BUSY : end(session, status);
}

ts_status ts_session_turn(ts_session *session, ts_session_state *state) {
    *state = find_work(session);
    if (*state != TS_SESSION_BUSY) {
        return TS_OK;
    }
    bool done = true;
    if (session->prefill != NULL) {
        TS_TRY(ts_prefill_job_step(session->prefill, &done));
    } else if (session->round != NULL) {
        TS_TRY(ts_round_step(session->round, &done));
    }
    if (done) {
        drop_request(session);
    }
    return TS_OK;
}
