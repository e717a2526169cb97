/* Answers grpc.health.v1.Health/Check for a server, from within the loop. */
#ifndef TS_COMMON_RPC_HEALTH_H
#define TS_COMMON_RPC_HEALTH_H

#include "common/rpc/stream.h"

#define TS_HEALTH_METHOD "/grpc.health.v1.Health/Check"

/* It must outlive the calls that it has taken. */
typedef struct ts_health {
    const char *method; /* "/SERVICE/METHOD", of the service that it speaks for */
    bool serving;
    int open_checks;
} ts_health;

/* Takes over a Check call, and answers once its request has come. */
void ts_health_take(ts_health *health, ts_stream *stream);

#endif
