#include "common/base/log.h"
#include "common/net/gate.h"
#include "common/rpc/codes.h"
#include "common/rpc/internal.h"
#include "common/rpc/outcome.h"
#include "common/rpc/text.h"

#include <grpc/support/alloc.h>
#include <grpc/support/string_util.h>
#include <stdlib.h>

enum {
    MESSAGE_OVERHEAD_BYTES = 256, /* about what a queued message takes besides its content */
    STATUS_MESSAGE_BYTES = 1024,
    SMALL_MESSAGE_BYTES = 64 << 10,
};

typedef struct outgoing {
    struct outgoing *next;
    grpc_byte_buffer *buffer;
    size_t cost; /* its share of the backlog */
} outgoing;

struct ts_stream {
    ts_loop *loop;
    grpc_call *call;
    bool is_client;
    grpc_channel *channel; /* if the call has one of its own */
    int pending;           /* operations that have not completed */
    bool given_up, flushing;
    const ts_tag *owner_tag; /* or NULL */
    const ts_access *access; /* a client's */
    grpc_metadata authorization;
    uint64_t hold; /* a server's, on its connection */
    size_t max_inflated_bytes;

    ts_tag read_tag, resume_tag;
    grpc_byte_buffer *incoming; /* gRPC's while `reading` */
    bool reading, input_ended;

    ts_tag write_tag;
    outgoing *first, *last; /* `first` is gRPC's while `writing` */
    size_t backlog;
    bool writing, sent_metadata;
    bool closing;      /* the status, or a client's half-close, follows the queue */
    bool output_ended; /* nothing more can be written */

    ts_tag metadata_tag, end_tag;
    bool ended;
    int cancelled;
    grpc_metadata_array leading_metadata, trailing_metadata;
    grpc_status_code code; /* a server's to send, or a client's as received */
    grpc_slice details;
};

static void start(ts_stream *stream, const grpc_op *ops, size_t count, ts_tag *tag) {
    if (grpc_call_start_batch(stream->call, ops, count, tag, NULL) != GRPC_CALL_OK) {
        abort(); /* only a mistake in this file is refused here; a broken call fails at completion */
    }
    stream->pending++;
    ts_loop_expect(stream->loop);
}

static void drop_first(ts_stream *stream) {
    outgoing *first = stream->first;
    stream->first = first->next;
    stream->backlog -= first->cost;
    grpc_byte_buffer_destroy(first->buffer);
    gpr_free(first);
}

static void free_if_unused(ts_stream *stream) {
    if (!stream->given_up || stream->pending > 0) {
        return;
    }
    while (stream->first != NULL) {
        drop_first(stream);
    }
    grpc_byte_buffer_destroy(stream->incoming);
    grpc_metadata_array_destroy(&stream->leading_metadata);
    grpc_metadata_array_destroy(&stream->trailing_metadata);
    grpc_slice_unref(stream->details);
    grpc_slice_unref(stream->authorization.value);
    *ts_loop_flushing(stream->loop) -= stream->flushing;
    ts_gate_release(stream->hold);
    grpc_call_unref(stream->call);
    if (stream->channel != NULL) {
        grpc_channel_destroy(stream->channel);
    }
    gpr_free(stream);
}

static void on_completed(void *context, bool ok) {
    ts_stream *stream = context;
    if (stream->owner_tag != NULL && !stream->given_up) {
        stream->owner_tag->done(stream->owner_tag->context, ok);
    }
    stream->pending--;
    free_if_unused(stream);
}

static void on_ended(void *context, bool ok) {
    ts_stream *stream = context;
    stream->ended = true;
    stream->output_ended = true;
    on_completed(stream, ok);
}

static void read_next(ts_stream *stream) {
    stream->reading = true;
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &stream->incoming};
    start(stream, &op, 1, &stream->read_tag);
}

static void on_resume(void *context, bool ok) {
    ts_stream *stream = context;
    if (!stream->given_up) {
        read_next(stream);
    }
    on_completed(stream, ok);
}

static void on_read(void *context, bool ok) {
    ts_stream *stream = context;
    stream->reading = false;
    stream->input_ended = !ok || stream->incoming == NULL;
    on_completed(stream, ok);
}

static grpc_op closing_op(ts_stream *stream) {
    if (stream->is_client) {
        return (grpc_op){.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT};
    }
    return (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                     .data.send_status_from_server = {.status = stream->code, .status_details = &stream->details}};
}

/* gRPC takes one write at a time. */
static void write_next(ts_stream *stream) {
    if (stream->writing || stream->output_ended || (stream->first == NULL && !stream->closing)) {
        return;
    }
    grpc_op ops[2];
    size_t count = 0;
    if (!stream->sent_metadata) {
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
        stream->sent_metadata = true;
    }
    if (stream->first != NULL) {
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = stream->first->buffer};
    } else {
        ops[count++] = closing_op(stream);
        stream->output_ended = true;
    }
    stream->writing = true;
    start(stream, ops, count, &stream->write_tag);
}

static void on_written(void *context, bool ok) {
    ts_stream *stream = context;
    stream->writing = false;
    if (stream->first != NULL) {
        drop_first(stream);
    }
    /* A write fails only on a broken call, whose end is then reported too. */
    stream->output_ended = stream->output_ended || !ok;
    write_next(stream);
    on_completed(stream, ok);
}

static ts_stream *create(ts_loop *loop, grpc_call *call, grpc_channel *channel) {
    ts_stream *stream = gpr_malloc(sizeof *stream);
    *stream = (ts_stream){
        .loop = loop,
        .call = call,
        .channel = channel,
        .max_inflated_bytes = SMALL_MESSAGE_BYTES,
        .read_tag = {on_read, stream, NULL},
        .resume_tag = {on_resume, stream, NULL},
        .write_tag = {on_written, stream, NULL},
        .metadata_tag = {on_completed, stream, NULL},
        .end_tag = {on_ended, stream, NULL},
        .authorization = {.key = grpc_slice_from_static_string("authorization"), .value = grpc_empty_slice()},
        .details = grpc_empty_slice()};
    return stream;
}

ts_stream *ts_stream_of_server_call(ts_loop *loop, grpc_call *call) {
    ts_stream *stream = create(loop, call, NULL);
    grpc_op end = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &stream->cancelled};
    start(stream, &end, 1, &stream->end_tag);
    read_next(stream);
    return stream;
}

ts_stream *ts_stream_of_client_call(ts_loop *loop, grpc_call *call, grpc_channel *channel, const ts_access *access) {
    ts_stream *stream = create(loop, call, channel);
    stream->is_client = true;
    stream->access = access;
    if (access->token != NULL) {
        char *value;
        gpr_asprintf(&value, "Bearer %s", access->token);
        stream->authorization.value = grpc_slice_new(value, strlen(value), gpr_free);
    }
    grpc_op metadata[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA,
         .data.send_initial_metadata = {.count = access->token != NULL, .metadata = &stream->authorization}},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &stream->leading_metadata},
    };
    stream->sent_metadata = true;
    start(stream, metadata, 2, &stream->metadata_tag);
    grpc_op end = {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                   .data.recv_status_on_client = {.trailing_metadata = &stream->trailing_metadata,
                                                  .status = &stream->code,
                                                  .status_details = &stream->details}};
    start(stream, &end, 1, &stream->end_tag);
    read_next(stream);
    return stream;
}

void ts_stream_admit(ts_stream *stream, uint64_t hold, size_t max_bytes) {
    stream->hold = hold;
    stream->max_inflated_bytes = max_bytes;
}

void ts_stream_notify(ts_stream *stream, const ts_tag *tag) {
    stream->owner_tag = tag;
}

ts_packet *ts_stream_take(ts_stream *stream) {
    if (stream->reading || stream->input_ended) {
        return NULL;
    }
    ts_packet *packet = ts_packet_create(stream->incoming);
    ts_packet_inflate(packet, stream->max_inflated_bytes);
    stream->incoming = NULL;
    /* Asking for the next message makes gRPC write a window update at once. That can wait until this one is answered.
     */
    stream->reading = true;
    stream->pending++;
    ts_loop_defer(stream->loop, &stream->resume_tag);
    return packet;
}

bool ts_stream_input_ended(const ts_stream *stream) {
    return stream->input_ended;
}

bool ts_stream_ended(const ts_stream *stream) {
    return stream->ended && (!stream->is_client || stream->input_ended);
}

ts_status ts_stream_outcome(const ts_stream *stream) {
    if (stream->code == GRPC_STATUS_OK) {
        return TS_OK;
    }
    ts_rpc_text details = {(const char *)GRPC_SLICE_START_PTR(stream->details), GRPC_SLICE_LENGTH(stream->details)};
    char message[STATUS_MESSAGE_BYTES];
    return ts_outcome_explain((int)stream->code, ts_rpc_text_repair(details, message, sizeof message), stream->access);
}

size_t ts_stream_backlog(const ts_stream *stream) {
    return stream->backlog;
}

void ts_stream_send(ts_stream *stream, const ProtobufCMessage *message) {
    if (stream->output_ended) {
        return;
    }
    size_t bytes = protobuf_c_message_get_packed_size(message);
    grpc_slice packed = grpc_slice_malloc(bytes);
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(packed));
    outgoing *added = gpr_malloc(sizeof *added);
    *added = (outgoing){.buffer = grpc_raw_byte_buffer_create(&packed, 1), .cost = bytes + MESSAGE_OVERHEAD_BYTES};
    grpc_slice_unref(packed);

    if (stream->first == NULL) {
        stream->first = added;
    } else {
        stream->last->next = added;
    }
    stream->last = added;
    stream->backlog += added->cost;
    write_next(stream);
}

void ts_stream_end_output(ts_stream *stream) {
    stream->closing = true;
    write_next(stream);
}

static const char *status_message(ts_status status, char out[STATUS_MESSAGE_BYTES]) {
    return status == TS_OK ? "" : ts_rpc_text_repair(ts_rpc_text_of(ts_error_message()), out, STATUS_MESSAGE_BYTES);
}

static void finish(ts_stream *stream, grpc_status_code code, const char *message) {
    stream->code = code;
    stream->details = grpc_slice_from_copied_string(message);
    ts_stream_end_output(stream);
    stream->given_up = stream->flushing = true;
    ++*ts_loop_flushing(stream->loop);
    free_if_unused(stream);
}

void ts_stream_finish(ts_stream *stream, ts_status status) {
    char message[STATUS_MESSAGE_BYTES];
    finish(stream, (grpc_status_code)ts_status_to_grpc(status), status_message(status, message));
}

void ts_stream_refuse(ts_stream *stream, ts_status status) {
    ts_log_refusal("grpc", "", ts_status_name(status), ts_error_message());
    ts_stream_finish(stream, status);
}

void ts_stream_deny(ts_stream *stream) {
    ts_log_refusal("grpc", "", "unauthenticated", ts_error_message());
    finish(stream, GRPC_STATUS_UNAUTHENTICATED, ts_error_message());
}

void ts_stream_abort(ts_stream *stream, ts_status status) {
    if (stream == NULL) {
        return;
    }
    char message[STATUS_MESSAGE_BYTES];
    grpc_call_cancel_with_status(stream->call, (grpc_status_code)ts_status_to_grpc(status),
                                 status_message(status, message), NULL);
    stream->output_ended = true;
    stream->given_up = true;
    free_if_unused(stream);
}
