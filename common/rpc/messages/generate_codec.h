/* Drafter.Generate's messages to and from the wire. What is read points into its packet. */
#ifndef TS_COMMON_RPC_MESSAGES_GENERATE_CODEC_H
#define TS_COMMON_RPC_MESSAGES_GENERATE_CODEC_H

#include "common/rpc/messages/generate_messages.h"
#include "common/rpc/stream.h"

#define TS_GENERATE_METHOD "/treespec.v1.Drafter/Generate"

void ts_generate_request_send(ts_stream *stream, const ts_generate_request *request);
ts_status ts_generate_request_read(ts_packet *packet, ts_generate_request *out);

void ts_generate_response_send(ts_stream *stream, const ts_generate_response *response);
ts_status ts_generate_response_read(ts_packet *packet, ts_generate_response *out);

#endif
