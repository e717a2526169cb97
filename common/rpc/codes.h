/* The one mapping between the project's statuses and gRPC's codes, and to HTTP's. */
#ifndef TS_COMMON_RPC_CODES_H
#define TS_COMMON_RPC_CODES_H

#include "kernels/base/status.h"

int ts_status_to_grpc(ts_status status);

/* The name of that code, such as "invalid_argument". */
const char *ts_status_name(ts_status status);

/* A refused token gives TS_MISMATCH and a passed deadline TS_CANCELLED. Any other code that no status maps to gives
 * TS_INTERNAL. */
ts_status ts_status_from_grpc(int code);

/* TS_EXHAUSTED gives 400, for a request that is too large. Whoever finds the service busy says 429 itself. */
unsigned ts_status_to_http(ts_status status);

#endif
