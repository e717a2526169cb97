/* Answers grpc.health.v1.Health for a server, from within the loop. */
#ifndef TS_COMMON_RPC_HEALTH_H
#define TS_COMMON_RPC_HEALTH_H

#include "common/rpc/own_calls.h"

#define TS_HEALTH_SERVICE "grpc.health.v1.Health"
#define TS_HEALTH_CHECK_METHOD "/" TS_HEALTH_SERVICE "/Check"
#define TS_HEALTH_WATCH_METHOD "/" TS_HEALTH_SERVICE "/Watch"

typedef struct ts_health {
    const char *service; /* the one that it speaks for */
    bool serving;
    ts_own_calls checks, watches; /* the server adds to them */
} ts_health;

/* It starts as serving. `service` is borrowed. */
void ts_health_init(ts_health *health, const char *service);

/* Tells the watchers if that is a change. */
void ts_health_set(ts_health *health, bool serving);

/* Tells the watchers that the service is down, and ends all calls. A zeroed one is allowed. */
void ts_health_close(ts_health *health);

#endif
