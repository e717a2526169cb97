#include "common/rpc/outcome.h"

#include "common/rpc/codes.h"

#include <grpc/status.h>
#include <string.h>

static bool says(const char *message, const char *words) {
    return strstr(message, words) != NULL;
}

/* What may have kept a connection from starting, or NULL. A server that is just closing can look the same, so these
 * failures stay TS_UNAVAILABLE. */
static const char *likely_cause(const char *message, bool tls) {
    if (!says(message, "failed to connect")) {
        return NULL;
    }
    bool dropped = says(message, "Socket closed") || says(message, "Connection reset");
    if (!tls) {
        return dropped ? "it closed the connection, as a port that needs TLS does to a client with no" : NULL;
    }
    if (says(message, "is not in peer certificate")) {
        return "its TLS certificate is for another name, though it is signed by one in";
    }
    if (dropped || says(message, "handshake")) {
        return "the TLS handshake failed: the port is plaintext, or its certificate has expired or is not signed by "
               "one in";
    }
    return NULL;
}

ts_status ts_outcome_explain(int code, const char *message, const ts_access *access) {
    ts_status status = ts_status_from_grpc(code);
    const char *cause = code == GRPC_STATUS_UNAVAILABLE ? likely_cause(message, access->ca != NULL) : NULL;
    if (cause != NULL && access->ca_option != NULL) {
        return TS_FAIL(status, "%s --%s (%s)", cause, access->ca_option, message);
    }
    if (code == GRPC_STATUS_UNAUTHENTICATED && access->token_option != NULL) {
        return TS_FAIL(status, "%s; see --%s", message, access->token_option);
    }
    if (code == GRPC_STATUS_UNAVAILABLE && says(message, "keepalive watchdog")) {
        return TS_FAIL(status, "it has stopped answering pings");
    }
    if (code == GRPC_STATUS_DEADLINE_EXCEEDED) {
        return TS_FAIL(status, "the request did not finish within its timeout");
    }
    return TS_FAIL(status, "%s", message);
}
