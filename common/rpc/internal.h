/* What the files of the RPC layer share, in gRPC's and protobuf-c's types. Nothing outside common/rpc includes this. */
#ifndef TS_COMMON_RPC_INTERNAL_H
#define TS_COMMON_RPC_INTERNAL_H

#include "common/rpc/loop.h"
#include "common/rpc/stream.h"

#include <grpc/grpc.h>
#include <treespec/v1/common.pb-c.h>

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

static inline grpc_arg ts_integer_arg(const char *key, int value) {
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

/* Both take over the call. */
ts_stream *ts_stream_of_server_call(ts_loop *loop, grpc_call *call);
ts_stream *ts_stream_of_client_call(ts_loop *loop, grpc_call *call, grpc_channel *channel);

/* Has the loop call the tag, once, when the stream's first message has come or its input has ended: for an owner inside
 * this layer, which gets no turns. Call it before the loop runs again. */
void ts_stream_notify(ts_stream *stream, const ts_tag *tag);

/* Packs the message at once and queues it. It is dropped if the call has ended. */
void ts_stream_send(ts_stream *stream, const ProtobufCMessage *message);

/* Takes over the buffer. */
ts_packet *ts_packet_create(grpc_byte_buffer *buffer);

/* Both give memory that is aligned for any type and lives as long as the packet. */
ts_status ts_packet_unpack(ts_packet *packet, const ProtobufCMessageDescriptor *type, void **out);
void *ts_packet_alloc(ts_packet *packet, size_t bytes);

static inline ProtobufCBinaryData ts_wire_bytes(const void *data, size_t bytes) {
    return (ProtobufCBinaryData){.len = bytes, .data = (uint8_t *)data};
}

static inline Treespec__V1__Sampling ts_wire_sampling(float temperature, uint64_t seed) {
    Treespec__V1__Sampling sampling = TREESPEC__V1__SAMPLING__INIT;
    sampling.temperature = temperature;
    sampling.seed = seed;
    return sampling;
}

#endif
