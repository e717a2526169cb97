/* What the files of the RPC layer share, in gRPC's and protobuf-c's types. Nothing outside common/rpc includes this. */
#ifndef TS_COMMON_RPC_INTERNAL_H
#define TS_COMMON_RPC_INTERNAL_H

#include "common/net/access.h"
#include "common/rpc/loop.h"
#include "common/rpc/stream.h"

#include <grpc/grpc.h>
#include <protobuf-c/protobuf-c.h>
#include <string.h>

/* What the loop calls when an operation completes. */
typedef struct ts_tag {
    void (*done)(void *context, bool ok);
    void *context;
    struct ts_tag *next; /* while it is deferred */
} ts_tag;

grpc_completion_queue *ts_loop_queue(ts_loop *loop);

/* Call for each operation that is started with a tag, so that the loop is not destroyed before it completes. */
void ts_loop_expect(ts_loop *loop);

/* Has the loop call the tag before it next looks for events. */
void ts_loop_defer(ts_loop *loop, ts_tag *tag);

/* The count of calls that a server has finished and that are still sending. */
int *ts_loop_flushing(ts_loop *loop);

static inline grpc_arg ts_integer_arg(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

/* Items for an array of grpc_arg: ping a peer that has been silent for so long, and wait as long for its answer. */
#define TS_KEEPALIVE_ARGS(seconds)                                                                                     \
    ts_integer_arg(GRPC_ARG_KEEPALIVE_TIME_MS, 1000 * (seconds)),                                                      \
        ts_integer_arg(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 1000 * (seconds)),                                               \
        ts_integer_arg(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1),                                                    \
        ts_integer_arg(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0)

/* Both take over the call. The second also takes over `channel`, unless that is NULL; it sends the token of `access`,
 * and explains a failure by it. */
ts_stream *ts_stream_of_server_call(ts_loop *loop, grpc_call *call);
ts_stream *ts_stream_of_client_call(ts_loop *loop, grpc_call *call, grpc_channel *channel, const ts_access *access);

/* For a server's call that has passed its checks. The stream releases the gate's `hold` in the end, and its messages
 * may inflate to `max_bytes`, where other calls' must be small. */
void ts_stream_admit(ts_stream *stream, uint64_t hold, size_t max_bytes);

/* ts_stream_refuse, as UNAUTHENTICATED. */
void ts_stream_deny(ts_stream *stream);

/* Has the loop call the tag each time that an operation of the stream completes, until the stream is given up: for an
 * owner inside this layer, which gets no turns. Call it before the loop runs again. */
void ts_stream_notify(ts_stream *stream, const ts_tag *tag);

/* Packs the message at once and queues it. It is dropped if the call has ended. */
void ts_stream_send(ts_stream *stream, const ProtobufCMessage *message);

/* Takes over the buffer. */
ts_packet *ts_packet_create(grpc_byte_buffer *buffer);

/* Call once, before it is read. If it came compressed, and is damaged or inflates past `max_bytes`, unpacking will
 * fail. */
void ts_packet_inflate(ts_packet *packet, size_t max_bytes);

/* Both give memory that is aligned for any type and lives as long as the packet. */
ts_status ts_packet_unpack(ts_packet *packet, const ProtobufCMessageDescriptor *type, void **out);
void *ts_packet_alloc(ts_packet *packet, size_t bytes);

static inline ProtobufCBinaryData ts_wire_bytes(const void *data, size_t bytes) {
    return (ProtobufCBinaryData){.len = bytes, .data = (uint8_t *)data};
}

static inline ProtobufCBinaryData ts_wire_string(const char *text) {
    return ts_wire_bytes(text, strlen(text));
}

static inline bool ts_wire_equal(ProtobufCBinaryData a, ProtobufCBinaryData b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

#endif
