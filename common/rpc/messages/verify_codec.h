/* Verifier.Verify's messages to and from the wire. What is read points into its packet. */
#ifndef TS_COMMON_RPC_MESSAGES_VERIFY_CODEC_H
#define TS_COMMON_RPC_MESSAGES_VERIFY_CODEC_H

#include "common/rpc/messages/verify_messages.h"
#include "common/rpc/stream.h"

#define TS_VERIFY_METHOD "/treespec.v1.Verifier/Verify"

void ts_verify_request_send(ts_stream *stream, const ts_verify_request *request);
ts_status ts_verify_request_read(ts_packet *packet, ts_verify_request *out);

void ts_verify_response_send(ts_stream *stream, const ts_verify_response *response);
ts_status ts_verify_response_read(ts_packet *packet, ts_verify_response *out);

#endif
