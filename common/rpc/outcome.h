/* Words the error of a failed call for the client's user, since gRPC's own message for a failed handshake names no
 * cause. */
#ifndef TS_COMMON_RPC_OUTCOME_H
#define TS_COMMON_RPC_OUTCOME_H

#include "common/net/access.h"

/* Turns gRPC's code, which is not OK, and its message into a status and the thread's error message. */
ts_status ts_outcome_explain(int code, const char *message, const ts_access *access);

#endif
