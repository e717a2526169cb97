/* The HTTP port. Each connection has a thread of its own, which reads requests, makes their prompts and writes
 * their answers; the scheduler sees only token ids, as it does for gRPC. These functions are for the scheduler's
 * thread, and all but the first do nothing with NULL. */
#ifndef TS_DRAFTER_SVC_API_HTTP_PORT_H
#define TS_DRAFTER_SVC_API_HTTP_PORT_H

#include "common/rpc/messages/serving_options.h"
#include "drafter_svc/request/text_model.h"
#include "drafter_svc/scheduler/scheduler.h"

typedef struct ts_http_port ts_http_port;

/* Binds options->http, but answers nothing yet. The arguments must outlive the port, and `access` is loaded. Even after
 * a failure, *out is to be closed. */
ts_status ts_http_port_open(const ts_serving_options *options, const ts_access *access, ts_http_port **out);

/* As ts_served_model_open. The model must outlive the port. */
ts_status ts_http_port_set_model(ts_http_port *port, const ts_text_model *model, const char *folder,
                                 const char *typed_name);

/* Begins to answer. The loop must outlive the port. */
ts_status ts_http_port_start(ts_http_port *port, ts_loop *loop, ts_scheduler *scheduler);

/* Prints "http on HOST:PORT" on standard output. */
void ts_http_port_announce(const ts_http_port *port);

/* What /health says from now on, and the context that requests get. */
void ts_http_port_set_serving(ts_http_port *port, bool serving, int context);

/* Call once the scheduler is destroyed, before the loop runs again. Answers get two seconds to go out. */
void ts_http_port_close(ts_http_port *port);

#endif
