/* The gRPC API, Drafter.Generate, which is a server-streaming call. A call joins the scheduler's queue as it begins.
 * Worker threads then decode its message and build its prompt: one for large messages and one for all others, each in
 * order of arrival, so a large prompt holds up neither the rounds nor small prompts. These functions are for the
 * scheduler's thread. */
#ifndef TS_DRAFTER_SVC_API_GRPC_H
#define TS_DRAFTER_SVC_API_GRPC_H

#include "common/rpc/server.h"
#include "drafter_svc/request/text_model.h"
#include "drafter_svc/scheduler/scheduler.h"

typedef struct ts_grpc_api ts_grpc_api;

/* The model and the loop must outlive the API. Even after a failure, *out is to be destroyed. */
ts_status ts_grpc_api_create(const ts_text_model *model, ts_loop *loop, ts_scheduler *scheduler, ts_grpc_api **out);

/* Starts the server, whose calls then come here. */
void ts_grpc_api_serve(ts_grpc_api *api, ts_server *server);

/* Call once the scheduler and the server are destroyed. It waits for the prompts that are being built. NULL is
 * allowed. */
void ts_grpc_api_destroy(ts_grpc_api *api);

#endif
