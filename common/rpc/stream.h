/* One gRPC call, at either end, as messages in and messages out. It calls nothing back: its owner looks at it after
 * each turn of the loop. Codecs read its packets and send on it. */
#ifndef TS_COMMON_RPC_STREAM_H
#define TS_COMMON_RPC_STREAM_H

#include "common/rpc/packet.h"
#include "kernels/base/status.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct ts_stream ts_stream;

/* The next message, which the caller destroys, or NULL if none has arrived. A stream reads one message ahead, so an
 * owner that takes none holds the peer back. */
ts_packet *ts_stream_take(ts_stream *stream);

/* The peer will send nothing more, and all that it sent has been taken. */
bool ts_stream_input_ended(const ts_stream *stream);

/* The call is over. A server sees that as soon as the client cancels or goes away, or its deadline passes. A client
 * sees it once it has taken every message. */
bool ts_stream_ended(const ts_stream *stream);

/* For a client whose call has ended: the server's status, with its message as the error message. */
ts_status ts_stream_outcome(const ts_stream *stream);

/* The memory held by messages that the transport has not yet taken. Sending never fails or waits, so it is for the
 * owner to stop while this is large. */
size_t ts_stream_backlog(const ts_stream *stream);

/* For a client: it will send nothing after what is queued. */
void ts_stream_end_output(ts_stream *stream);

/* The owner gives a stream up with one of these. It is freed when its pending operations have completed. A status
 * other than TS_OK goes out with the thread's error message. */

/* For a server: sends what is queued, then the status. */
void ts_stream_finish(ts_stream *stream, ts_status status);

/* The same for a call that is turned away, which also gets a line in the log. */
void ts_stream_refuse(ts_stream *stream, ts_status status);

/* Ends the call now, with a status other than TS_OK, and drops what is queued. NULL is allowed. */
void ts_stream_abort(ts_stream *stream, ts_status status);

#endif
