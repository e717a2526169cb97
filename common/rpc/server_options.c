#include "common/rpc/server_options.h"

void ts_server_options_add(ts_options *options, ts_server_options *server, const char *listen) {
    *server = (ts_server_options){
        .listen = listen, .connections = TS_DEFAULT_CONNECTIONS, .keepalive = TS_DEFAULT_KEEPALIVE_SECONDS};
    ts_options_add(options, (ts_option){"listen", "HOST:PORT", "where to serve gRPC; port 0 is any free one",
                                        TS_OPTION_STRING, .to.string = &server->listen});
    ts_options_add(options, (ts_option){"metrics", "HOST:PORT", "where to serve Prometheus metrics, at /metrics",
                                        TS_OPTION_STRING, .to.string = &server->metrics});
    ts_access_add_server_options(options, &server->access);
    ts_options_add(options, (ts_option){"tls-metrics-only", NULL, "leave gRPC in plaintext, for a port on loopback",
                                        TS_OPTION_FLAG, .to.flag = &server->tls_metrics_only});
    ts_options_add(options, (ts_option){"connections", "N", "gRPC connections in use at once", TS_OPTION_INT,
                                        .to.integer = &server->connections, .min = 1, .max = 1 << 16});
    ts_options_add(options, (ts_option){"keepalive", "SECONDS", "ping a peer this silent, and wait as long for it",
                                        TS_OPTION_INT, .to.integer = &server->keepalive, .min = 2, .max = 86400});
}
