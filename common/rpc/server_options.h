/* The options for a service's ports, declared once for both services and for treespec serve. */
#ifndef TS_COMMON_RPC_SERVER_OPTIONS_H
#define TS_COMMON_RPC_SERVER_OPTIONS_H

#include "common/net/access.h"

enum {
    TS_DEFAULT_KEEPALIVE_SECONDS = 30,
    TS_DEFAULT_CONNECTIONS = 2048,
};

typedef struct ts_server_options {
    const char *listen;
    const char *metrics; /* or NULL */
    ts_access access;    /* its owner loads it */
    bool tls_metrics_only;
    int connections;
    int keepalive; /* seconds */
} ts_server_options;

/* Sets the defaults, with `listen` for the address, and adds --listen, --metrics, --tls-cert, --tls-key, --token-file,
 * --tls-metrics-only, --connections and --keepalive. */
void ts_server_options_add(ts_options *options, ts_server_options *server, const char *listen);

#endif
