/* The queues between a connection's thread and the scheduler's: an inbox of new requests, and for each request an
 * exchange through which its choices' output comes back. The scheduler's side only ever copies bytes under a short
 * lock. */
#ifndef TS_DRAFTER_SVC_API_HTTP_EXCHANGE_H
#define TS_DRAFTER_SVC_API_HTTP_EXCHANGE_H

#include "drafter_svc/api/http/output.h"
#include "drafter_svc/api/http/request.h"
#include "drafter_svc/scheduler/scheduler.h"

typedef struct ts_inbox ts_inbox;
typedef struct ts_exchange ts_exchange;

/* For the scheduler's thread. */

ts_status ts_inbox_create(ts_loop *loop, ts_scheduler *scheduler, ts_inbox **out);

/* Refuses what it holds and all that comes later, and never touches the scheduler again. */
void ts_inbox_close(ts_inbox *inbox);

/* Once it is closed and the connections' threads have ended. NULL is allowed. */
void ts_inbox_destroy(ts_inbox *inbox);

/* For a connection's thread. */

/* Adds to the metric a request that never reached the scheduler. */
void ts_inbox_count_refusal(ts_inbox *inbox);

/* Takes over the request, even if it fails, and sends its choices to the scheduler. `id` is copied. */
ts_status ts_exchange_open(ts_inbox *inbox, ts_http_request *request, const char *id, ts_exchange **out);

/* Cancels the request unless it is over. NULL is allowed. */
void ts_exchange_close(ts_exchange *exchange);

const ts_http_request *ts_exchange_request(const ts_exchange *exchange);

/* Waits until there is output, or for `seconds`. An answer that does not stream has none until it is over. Returns
 * false if the peer of `socket` has hung up. */
bool ts_exchange_wait(ts_exchange *exchange, int socket, int seconds);

/* What has come for a choice, which may be nothing. The caller frees it. Once any choice has failed they all have, and
 * the cause becomes the thread's error message. */
ts_output_delta ts_exchange_take(ts_exchange *exchange, int choice);

#endif
