#include "common/rpc/codes.h"

#include <grpc/status.h>
#include <stddef.h>

static const grpc_status_code CODES[] = {
    [TS_OK] = GRPC_STATUS_OK,
    [TS_INVALID] = GRPC_STATUS_INVALID_ARGUMENT,
    [TS_NOT_FOUND] = GRPC_STATUS_NOT_FOUND,
    [TS_MISMATCH] = GRPC_STATUS_FAILED_PRECONDITION,
    [TS_UNSUPPORTED] = GRPC_STATUS_UNIMPLEMENTED,
    [TS_EXHAUSTED] = GRPC_STATUS_RESOURCE_EXHAUSTED,
    [TS_UNAVAILABLE] = GRPC_STATUS_UNAVAILABLE,
    [TS_CANCELLED] = GRPC_STATUS_CANCELLED,
    [TS_INTERNAL] = GRPC_STATUS_INTERNAL,
};

int ts_status_to_grpc(ts_status status) {
    return (int)CODES[status];
}

const char *ts_status_name(ts_status status) {
    static const char *const NAMES[] = {
        [TS_OK] = "ok",
        [TS_INVALID] = "invalid_argument",
        [TS_NOT_FOUND] = "not_found",
        [TS_MISMATCH] = "failed_precondition",
        [TS_UNSUPPORTED] = "unimplemented",
        [TS_EXHAUSTED] = "resource_exhausted",
        [TS_UNAVAILABLE] = "unavailable",
        [TS_CANCELLED] = "cancelled",
        [TS_INTERNAL] = "internal",
    };
    return NAMES[status];
}

ts_status ts_status_from_grpc(int code) {
    if (code == GRPC_STATUS_UNAUTHENTICATED) {
        return TS_MISMATCH;
    }
    if (code == GRPC_STATUS_DEADLINE_EXCEEDED) {
        return TS_CANCELLED;
    }
    for (size_t status = 0; status < sizeof CODES / sizeof *CODES; status++) {
        if ((int)CODES[status] == code) {
            return (ts_status)status;
        }
    }
    return TS_INTERNAL;
}

unsigned ts_status_to_http(ts_status status) {
    static const unsigned HTTP_CODES[] = {
        [TS_OK] = 200,        [TS_INVALID] = 400,     [TS_NOT_FOUND] = 404, [TS_MISMATCH] = 400, [TS_UNSUPPORTED] = 400,
        [TS_EXHAUSTED] = 400, [TS_UNAVAILABLE] = 503, [TS_CANCELLED] = 503, [TS_INTERNAL] = 500,
    };
    return HTTP_CODES[status];
}
