#include "drafter_svc/request/client.h"

#include "common/rpc/messages/generate_codec.h"

static void send_message(void *stream, const ts_generate_response *response) {
    ts_generate_response_send(stream, response);
}

static size_t backlog(void *stream) {
    return ts_stream_backlog(stream);
}

static bool has_gone(void *stream) {
    return ts_stream_ended(stream);
}

static void finish_call(void *stream, ts_status status) {
    ts_stream_finish(stream, status);
}

static void abort_call(void *stream, ts_status status) {
    ts_stream_abort(stream, status);
}

const ts_client_kind TS_GRPC_CLIENT = {send_message, backlog, has_gone, finish_call, abort_call};
