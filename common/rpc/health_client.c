#include "common/rpc/health_client.h"

#include "common/rpc/health.h"
#include "common/rpc/internal.h"

#include <treespec/v1/health.pb-c.h>

static ts_status read_answer(ts_packet *packet, bool *serving) {
    void *message;
    TS_TRY(ts_packet_unpack(packet, &grpc__health__v1__health_check_response__descriptor, &message));
    const Grpc__Health__V1__HealthCheckResponse *response = message;
    *serving = response->status == GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING;
    return TS_OK;
}

static ts_status converse(ts_loop *loop, ts_stream *stream) {
    Grpc__Health__V1__HealthCheckRequest request = GRPC__HEALTH__V1__HEALTH_CHECK_REQUEST__INIT;
    ts_stream_send(stream, &request.base);
    ts_stream_end_output(stream);
    bool serving = false;
    while (!ts_stream_ended(stream)) {
        ts_loop_wait(loop);
        ts_packet *packet = ts_stream_take(stream);
        ts_status status = packet != NULL ? read_answer(packet, &serving) : TS_OK;
        ts_packet_destroy(packet);
        TS_TRY(status);
    }
    TS_TRY(ts_stream_outcome(stream));
    return serving ? TS_OK : TS_FAIL(TS_UNAVAILABLE, "it is not serving");
}

ts_status ts_health_ask(const ts_client_target *target) {
    ts_loop *loop = ts_loop_create();
    ts_stream *stream;
    ts_status status = ts_client_open(loop, target, TS_HEALTH_CHECK_METHOD, &stream);
    if (status == TS_OK) {
        status = converse(loop, stream);
        ts_stream_abort(stream, TS_CANCELLED);
    }
    ts_loop_destroy(loop);
    return status == TS_OK ? TS_OK : TS_FAIL(status, "the service at %s: %s", target->address, ts_error_message());
}
