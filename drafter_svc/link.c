#include "drafter_svc/link.h"

#include "common/base/log.h"
#include "common/rpc/client.h"
#include "common/rpc/lifetime.h"
#include "kernels/arithmetic.h"
#include "kernels/clock.h"

#include <string.h>

enum {
    GREETING_SECONDS = 10,
    IDLE_PROBE_SECONDS = 5,
};

static const double RETRY_SECONDS = 0.1;
/* A longer gap between two looks at the link is this process's own absence, and is not held against the verifier. */
static const double LONGEST_WATCH_SECONDS = 1;

ts_status ts_link_open(ts_link *link) {
    TS_TRY(ts_client_call(link->loop, link->address, TS_VERIFY_METHOD, &link->stream));
    link->open_time = ts_clock_seconds();
    link->greeting_deadline = link->open_time + ts_min(GREETING_SECONDS, link->timeout);
    const ts_models *models = link->models;
    uint32_t taps[TS_MAX_TAPS];
    for (int i = 0; i < models->draft.taps.count; i++) {
        taps[i] = (uint32_t)models->draft.taps.layers[i];
    }
    ts_hello hello = {TS_PROTOCOL_VERSION, ts_model_identity_of(&models->target, models->fingerprint), taps,
                      (size_t)models->draft.taps.count, models->projection.fingerprint};
    ts_verify_request_send(link->stream, &(ts_verify_request){TS_VERIFY_HELLO, .hello = hello});
    return TS_OK;
}

void ts_link_close(ts_link *link) {
    ts_stream_abort(link->stream, TS_CANCELLED);
    ts_packet_destroy(link->packet);
    link->stream = NULL;
    link->packet = NULL;
    link->ready = false;
    link->owed = 0;
}

static void restart_silence(ts_link *link) {
    link->silence = 0;
    link->watch_time = ts_clock_seconds();
}

void ts_link_send(ts_link *link, const ts_verify_request *request) {
    if (link->owed++ == 0) {
        restart_silence(link);
    }
    ts_verify_request_send(link->stream, request);
}

static void log_connection(const ts_link *link, const ts_welcome *welcome) {
    const char *features = "";
    if (welcome->projected) {
        features = "; it holds this drafter's fc, and sends projected features";
    } else if (link->models->dflash != NULL) {
        features = welcome->projection_fingerprint[0] != '\0' ? "; it holds another drafter's fc, so it sends raw taps"
                                                              : "; it holds no drafter's fc, so it sends raw taps";
    }
    ts_log_info("connected to the verifier at %s%s", link->address, features);
}

static ts_status take_welcome(ts_link *link, ts_welcome welcome) {
    if (welcome.protocol_version != TS_PROTOCOL_VERSION) {
        return TS_FAIL(TS_MISMATCH, "it speaks protocol version %u, but the drafter speaks %d",
                       welcome.protocol_version, TS_PROTOCOL_VERSION);
    }
    if (welcome.projected && strcmp(welcome.projection_fingerprint, link->models->projection.fingerprint) != 0) {
        return TS_FAIL(TS_MISMATCH, "it projects features with another fc than the drafter's");
    }
    ts_taps taps = {.count = link->models->draft.taps.count, .projected = welcome.projected};
    uint32_t width = (uint32_t)ts_feature_width(&taps, link->models->target.hidden);
    if (welcome.feature_width != width) {
        return TS_FAIL(TS_MISMATCH, "its features have %u elements, but the drafter needs %u", welcome.feature_width,
                       width);
    }
    if (welcome.max_sequences == 0) {
        return TS_FAIL(TS_MISMATCH, "it allows no open sequence");
    }
    log_connection(link, &welcome);
    welcome.model.fingerprint = welcome.device = welcome.kernels = welcome.projection_fingerprint = NULL;
    ts_loop_set_spinning(link->loop, welcome.on_gpu);
    link->welcome = welcome;
    link->ready = true;
    return TS_OK;
}

static ts_status watch_silence(ts_link *link) {
    double now = ts_clock_seconds();
    double gap = now - link->watch_time;
    link->silence += gap < LONGEST_WATCH_SECONDS ? gap : LONGEST_WATCH_SECONDS;
    link->watch_time = now;
    if (link->owed > 0 && link->silence > link->timeout) {
        return TS_FAIL(TS_UNAVAILABLE, "it has not answered for %d s (--verifier-timeout)", link->timeout);
    }
    if (link->owed == 0 && link->silence > ts_min(IDLE_PROBE_SECONDS, link->timeout)) {
        ts_link_send(link, &(ts_verify_request){TS_VERIFY_RELEASE, .release = {0}});
    }
    return TS_OK;
}

static ts_status check_stream(ts_link *link) {
    if (ts_stream_ended(link->stream)) {
        TS_TRY(ts_stream_outcome(link->stream));
        return TS_FAIL(TS_UNAVAILABLE, "it ended the stream");
    }
    if (!link->ready && ts_clock_seconds() > link->greeting_deadline) {
        return TS_FAIL(TS_UNAVAILABLE, "it did not answer Hello");
    }
    return link->ready ? watch_silence(link) : TS_OK;
}

static bool completes_request(const ts_verify_response *answer) {
    return answer->kind != TS_VERIFY_PREFILL || answer->chunk.done || answer->chunk.error.status != TS_OK;
}

ts_status ts_link_receive(ts_link *link, ts_verify_response *answer, bool *received) {
    *received = false;
    ts_packet_destroy(link->packet);
    link->packet = ts_stream_take(link->stream);
    if (link->packet == NULL) {
        return check_stream(link);
    }
    TS_TRY(ts_verify_response_read(link->packet, answer));
    if (link->ready == (answer->kind == TS_VERIFY_HELLO)) {
        return TS_FAIL(TS_MISMATCH, "it must answer Hello, and only Hello, with Welcome");
    }
    restart_silence(link);
    link->owed -= link->owed > 0 && completes_request(answer);
    *received = link->ready;
    return link->ready ? TS_OK : take_welcome(link, answer->welcome);
}

static ts_status try_once(ts_link *link, double deadline) {
    TS_TRY(ts_link_open(link));
    link->greeting_deadline = deadline;
    while (!link->ready && !ts_lifetime_stopping()) {
        ts_loop_wait(link->loop);
        ts_verify_response answer;
        bool received;
        TS_TRY(ts_link_receive(link, &answer, &received));
    }
    return TS_OK;
}

ts_status ts_link_await(ts_link *link, int seconds) {
    double deadline = ts_clock_seconds() + seconds;
    for (int tries = 0;; tries++) {
        ts_status status = try_once(link, deadline);
        if (status == TS_OK || ts_lifetime_stopping()) {
            return TS_OK;
        }
        ts_link_close(link);
        if (status != TS_UNAVAILABLE) {
            return TS_FAIL(status, "cannot use the verifier at %s: %s", link->address, ts_error_message());
        }
        double next_try = ts_clock_seconds() + RETRY_SECONDS;
        if (next_try + RETRY_SECONDS > deadline) {
            return TS_FAIL(status, "no verifier answered at %s within %d s: %s", link->address, seconds,
                           ts_error_message());
        }
        if (tries == 0) {
            ts_log_info("waiting up to %d s for the verifier at %s", seconds, link->address);
        }
        while (ts_clock_seconds() < next_try) {
            ts_loop_wait(link->loop);
        }
    }
}
