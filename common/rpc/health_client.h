/* A blocking client of grpc.health.v1.Health. */
#ifndef TS_COMMON_RPC_HEALTH_CLIENT_H
#define TS_COMMON_RPC_HEALTH_CLIENT_H

#include "common/rpc/client.h"

/* Succeeds only if the server says SERVING. A failure names the address. The target needs a timeout. */
ts_status ts_health_ask(const ts_client_target *target);

#endif
