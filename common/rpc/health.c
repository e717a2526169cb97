#include "common/rpc/health.h"

#include "common/rpc/internal.h"

#include <grpc/support/alloc.h>
#include <string.h>
#include <treespec/v1/health.pb-c.h>

enum {
    MAX_OPEN_CHECKS = 1024
};

typedef struct check {
    ts_health *health;
    ts_stream *stream;
    ts_tag tag;
} check;

static ts_status answer(const ts_health *health, ts_stream *stream, ts_packet *packet) {
    if (packet == NULL) {
        return TS_FAIL(TS_INVALID, "the call sent no request");
    }
    void *message;
    TS_TRY(ts_packet_unpack(packet, &grpc__health__v1__health_check_request__descriptor, &message));
    ProtobufCBinaryData asked = ((const Grpc__Health__V1__HealthCheckRequest *)message)->service;
    const char *service = health->method + 1;
    size_t bytes = strcspn(service, "/");
    if (asked.len > 0 && (asked.len != bytes || memcmp(asked.data, service, bytes) != 0)) {
        return TS_FAIL(TS_NOT_FOUND, "the service on this port is %.*s", (int)bytes, service);
    }
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = health->serving ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
                                      : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
    ts_stream_send(stream, &response.base);
    return TS_OK;
}

static void on_input(void *context, bool ok) {
    (void)ok;
    check *self = context;
    ts_packet *packet = ts_stream_take(self->stream);
    ts_stream_finish(self->stream, answer(self->health, self->stream, packet));
    ts_packet_destroy(packet);
    self->health->open_checks--;
    gpr_free(self);
}

void ts_health_take(ts_health *health, ts_stream *stream) {
    if (health->open_checks == MAX_OPEN_CHECKS) {
        ts_stream_finish(stream, TS_FAIL(TS_EXHAUSTED, "%d health checks have yet to send a request", MAX_OPEN_CHECKS));
        return;
    }
    health->open_checks++;
    check *added = gpr_malloc(sizeof *added);
    *added = (check){health, stream, {on_input, added, NULL}};
    ts_stream_notify(stream, &added->tag);
}
