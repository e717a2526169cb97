#include "drafter_svc/verifiers/link.h"

#include "common/base/log.h"
#include "common/rpc/client.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <string.h>

enum {
    GREETING_SECONDS = 10,
    PROBE_SECONDS = 1,
};

/* A longer gap between two looks at the link is this process's own absence, and is not held against the verifier. */
static const double LONGEST_WATCH_SECONDS = 1;

ts_status ts_link_open(ts_link *link) {
    link->open_time = ts_clock_seconds();
    ts_client_target target = {.address = link->address,
                               .name = link->name,
                               .access = link->setup->access,
                               .keepalive = link->setup->keepalive};
    TS_TRY(ts_client_open(link->setup->loop, &target, TS_VERIFY_METHOD, &link->stream));
    const ts_models *models = link->setup->models;
    uint32_t taps[TS_MAX_TAPS];
    for (int i = 0; i < models->draft.taps.count; i++) {
        taps[i] = (uint32_t)models->draft.taps.layers[i];
    }
    ts_hello hello = {TS_PROTOCOL_VERSION,
                      ts_model_identity_of(&models->target, models->fingerprint),
                      taps,
                      (size_t)models->draft.taps.count,
                      models->projection.fingerprint,
                      .interleave = true,
                      .heartbeats = true};
    ts_verify_request_send(link->stream, &(ts_verify_request){TS_VERIFY_HELLO, .hello = hello});
    return TS_OK;
}

void ts_link_close(ts_link *link) {
    ts_stream_abort(link->stream, TS_CANCELLED);
    ts_packet_destroy(link->packet);
    ts_packet_destroy(link->greeting);
    link->stream = NULL;
    link->packet = link->greeting = NULL;
    link->welcome = (ts_welcome){0};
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

static void ask_for_load(ts_link *link) {
    link->probing = true;
    ts_link_send(link, &(ts_verify_request){TS_VERIFY_RELEASE, .release = {0}});
}

static void log_connection(const ts_link *link, const ts_welcome *welcome) {
    const char *features = "";
    if (welcome->projected) {
        features = "; it holds this drafter's fc, and sends projected features";
    } else if (link->setup->models->draft.taps.count > 0) {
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
    if (welcome.projected && strcmp(welcome.projection_fingerprint, link->setup->models->projection.fingerprint) != 0) {
        return TS_FAIL(TS_MISMATCH, "it projects features with another fc than the drafter's");
    }
    ts_taps taps = {.count = link->setup->models->draft.taps.count, .projected = welcome.projected};
    uint32_t width = (uint32_t)ts_feature_width(&taps, link->setup->models->target.decoder.hidden);
    if (welcome.feature_width != width) {
        return TS_FAIL(TS_MISMATCH, "its features have %u elements, but the drafter needs %u", welcome.feature_width,
                       width);
    }
    const char *tokenizer = link->setup->models->tokenizer_digest;
    if (tokenizer[0] != '\0' && welcome.tokenizer_digest[0] != '\0' &&
        strcmp(tokenizer, welcome.tokenizer_digest) != 0) {
        return TS_FAIL(TS_MISMATCH, "its model's tokenizer (%.32s) gives ids other meanings than the drafter's (%s)",
                       welcome.tokenizer_digest, tokenizer);
    }
    if (welcome.max_sequences == 0) {
        return TS_FAIL(TS_MISMATCH, "it allows no open sequence");
    }
    log_connection(link, &welcome);
    link->greeting = link->packet;
    link->packet = NULL;
    link->welcome = welcome;
    link->ready = true;
    ask_for_load(link);
    return TS_OK;
}

static ts_status watch_silence(ts_link *link) {
    double now = ts_clock_seconds();
    double gap = now - link->watch_time;
    link->silence += gap < LONGEST_WATCH_SECONDS ? gap : LONGEST_WATCH_SECONDS;
    link->watch_time = now;
    if (link->owed > 0 && link->silence > link->setup->timeout) {
        return TS_FAIL(TS_UNAVAILABLE, "it has not answered for %d s (--verifier-timeout)", link->setup->timeout);
    }
    if (!link->probing && now > link->load_time + PROBE_SECONDS) {
        ask_for_load(link);
    }
    return TS_OK;
}

static ts_status check_stream(ts_link *link) {
    if (ts_stream_ended(link->stream)) {
        TS_TRY(ts_stream_outcome(link->stream));
        return TS_FAIL(TS_UNAVAILABLE, "it ended the stream");
    }
    if (!link->ready && ts_clock_seconds() > link->open_time + ts_min(GREETING_SECONDS, link->setup->timeout)) {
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
    if (answer->kind == TS_VERIFY_WORKING) {
        return TS_OK;
    }
    if (answer->kind == TS_VERIFY_RELEASE) {
        link->probing = false;
        link->load_time = link->watch_time;
    }
    link->owed -= link->owed > 0 && completes_request(answer);
    *received = link->ready;
    return link->ready ? TS_OK : take_welcome(link, answer->welcome);
}
