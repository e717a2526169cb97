/* GET /metrics over HTTP, answered by a thread of its own, so that a scrape and a step never wait for each other. */
#ifndef TS_COMMON_NET_METRICS_PORT_H
#define TS_COMMON_NET_METRICS_PORT_H

#include "common/base/buffer.h"
#include "common/net/access.h"

#define TS_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Appends what a scrape gets, as ts_metrics_render. Any thread may call it. */
ts_status ts_metrics_scrape(bool of_guest, ts_buffer *out);

typedef struct ts_metrics_port ts_metrics_port;

/* Binds `address`, HOST:PORT, where port 0 means any free one, and starts the thread: so fork before it, and call it
 * once in a process. `access` is loaded, and must outlive the port. */
ts_status ts_metrics_listen(const char *address, const ts_access *access, ts_metrics_port **out);

/* Prints "metrics on HOST:PORT" on standard output. This and the next allow NULL. */
void ts_metrics_announce(const ts_metrics_port *port);
void ts_metrics_close(ts_metrics_port *port);

#endif
