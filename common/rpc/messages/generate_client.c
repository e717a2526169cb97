#include "common/rpc/messages/generate_client.h"

#include "common/rpc/messages/generate_codec.h"

typedef struct call {
    const char *address;
    ts_loop *loop;
    ts_stream *stream;
    const ts_generate_listener *listener;
    bool finished;
} call;

ts_status ts_generate_outcome(const ts_stream *stream, const char *address, bool finished) {
    ts_status status = ts_stream_outcome(stream);
    if (status == TS_UNAVAILABLE) {
        return TS_FAIL(status, "the drafter at %s: %s", address, ts_error_message());
    }
    if (status == TS_OK && !finished) {
        return TS_FAIL(TS_INTERNAL, "the drafter at %s ended the call without a result", address);
    }
    return status;
}

static ts_status deliver(call *self, ts_packet *packet) {
    ts_generate_response response;
    TS_TRY(ts_generate_response_read(packet, &response));
    self->finished = response.finished;
    return self->listener->on_response(self->listener->context, &response);
}

static ts_status listen_to_the_end(call *self) {
    while (!ts_stream_ended(self->stream)) {
        if (self->listener->cancel != NULL && *self->listener->cancel) {
            return TS_FAIL(TS_CANCELLED, "the request was cancelled");
        }
        TS_TRY(self->listener->watch != NULL ? self->listener->watch(self->listener->watched) : TS_OK);
        ts_loop_wait(self->loop);
        ts_packet *packet = ts_stream_take(self->stream);
        if (packet != NULL) {
            ts_status status = deliver(self, packet);
            ts_packet_destroy(packet);
            TS_TRY(status);
        }
    }
    return ts_generate_outcome(self->stream, self->address, self->finished);
}

ts_status ts_generate_call_target(const ts_client_target *target, const ts_generate_request *request,
                                  const ts_generate_listener *listener) {
    call self = {.address = target->address, .loop = ts_loop_create(), .listener = listener};
    ts_status status = ts_client_open(self.loop, target, TS_GENERATE_METHOD, &self.stream);
    if (status == TS_OK) {
        ts_generate_request_send(self.stream, request);
        ts_stream_end_output(self.stream);
        status = listen_to_the_end(&self);
        ts_stream_abort(self.stream, TS_CANCELLED);
    }
    ts_loop_destroy(self.loop);
    return status;
}
