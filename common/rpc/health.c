#include "common/rpc/health.h"

#include <treespec/v1/health.pb-c.h>

/* The protocol's statuses. A watch's state is the last one that it was told. */
enum {
    NOTHING_TOLD = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__UNKNOWN,
    SERVING = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING,
    NOT_SERVING = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING,
    SERVICE_UNKNOWN = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVICE_UNKNOWN,
};

enum {
    MAX_BACKLOG_BYTES = 4096 /* of a watch: about 16 changes */
};

static int own_status(const ts_health *health) {
    return health->serving ? SERVING : NOT_SERVING;
}

static void tell(ts_own_call *call, int status) {
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = (Grpc__Health__V1__HealthCheckResponse__ServingStatus)status;
    ts_stream_send(call->stream, &response.base);
    call->state = status;
}

/* Gives the answer to the call's request, or NOTHING_TOLD while that has not come. */
static ts_status read_request(const ts_health *health, ts_stream *stream, int *answer) {
    *answer = NOTHING_TOLD;
    ts_packet *packet = ts_stream_take(stream);
    if (packet == NULL) {
        return ts_stream_input_ended(stream) ? TS_FAIL(TS_INVALID, "the call sent no request") : TS_OK;
    }
    void *message;
    ts_status status = ts_packet_unpack(packet, &grpc__health__v1__health_check_request__descriptor, &message);
    if (status == TS_OK) {
        ProtobufCBinaryData asked = ((const Grpc__Health__V1__HealthCheckRequest *)message)->service;
        bool known = asked.len == 0 || ts_wire_equal(asked, ts_wire_string(health->service));
        *answer = known ? own_status(health) : SERVICE_UNKNOWN;
    }
    ts_packet_destroy(packet);
    return status;
}

static ts_status check_turn(void *context, ts_own_call *call, bool *done) {
    const ts_health *health = context;
    int answer;
    TS_TRY(read_request(health, call->stream, &answer));
    if (answer == SERVICE_UNKNOWN) {
        return TS_FAIL(TS_NOT_FOUND, "the service on this port is %s", health->service);
    }
    *done = answer != NOTHING_TOLD;
    if (*done) {
        tell(call, answer);
    }
    return TS_OK;
}

static ts_status watch_turn(void *context, ts_own_call *call, bool *done) {
    const ts_health *health = context;
    *done = false;
    int answer = call->state;
    if (call->state == NOTHING_TOLD) {
        TS_TRY(read_request(health, call->stream, &answer));
    } else if (call->state != SERVICE_UNKNOWN && ts_stream_backlog(call->stream) < MAX_BACKLOG_BYTES) {
        answer = own_status(health); /* a watcher that does not read misses changes, instead of piling them up */
    }
    if (answer != call->state) {
        tell(call, answer);
    }
    return TS_OK;
}

/* Only a check that has sent no request stays open, so such checks can never keep a real probe out. */
static const ts_own_call_kind CHECKS = {"health checks that have yet to send a request", 1024, true, check_turn};
static const ts_own_call_kind WATCHES = {"health watches", 1024, false, watch_turn};

void ts_health_init(ts_health *health, const char *service) {
    *health = (ts_health){.service = service, .serving = true};
    ts_own_calls_init(&health->checks, &CHECKS, health);
    ts_own_calls_init(&health->watches, &WATCHES, health);
}

void ts_health_set(ts_health *health, bool serving) {
    if (health->serving != serving) {
        health->serving = serving;
        ts_own_calls_wake(&health->watches);
    }
}

void ts_health_close(ts_health *health) {
    ts_health_set(health, false);
    ts_own_calls_close(&health->checks);
    ts_own_calls_close(&health->watches);
}
