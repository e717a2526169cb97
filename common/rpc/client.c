#include "common/rpc/client.h"

#include "common/net/address.h"
#include "common/rpc/internal.h"
#include "common/rpc/server_options.h"

#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <grpc/support/string_util.h>

/* The name that the server's certificate must hold, for gpr_free, or NULL if that is the host of the address. */
static char *expected_name(const ts_client_target *target, const ts_access *access) {
    size_t host_bytes;
    if (access->tls_name != NULL) {
        return gpr_strdup(access->tls_name);
    }
    if (access->ca == NULL || target->name == NULL || strcmp(target->name, target->address) == 0 ||
        ts_address_check(target->name, &host_bytes) != TS_OK) {
        return NULL;
    }
    char *host = gpr_strdup(target->name);
    host[host_bytes] = '\0';
    return host;
}

static grpc_channel *create_channel(const ts_client_target *target, const ts_access *access) {
    char *name = expected_name(target, access);
    grpc_arg settings[] = {
        ts_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1), /* each service bounds what it sends */
        ts_integer_arg(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        ts_integer_arg(GRPC_ARG_ENABLE_RETRIES, 0),
        ts_integer_arg(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        ts_integer_arg(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        TS_KEEPALIVE_ARGS(target->keepalive > 0 ? target->keepalive : TS_DEFAULT_KEEPALIVE_SECONDS),
        /* Last, so that it can be left out. */
        {.type = GRPC_ARG_STRING, .key = GRPC_SSL_TARGET_NAME_OVERRIDE_ARG, .value.string = name},
    };
    grpc_channel_args arguments = {sizeof settings / sizeof *settings - (name == NULL), settings};
    /* With the scheme spelled out, a host that is called "unix" or "dns" is still a host. */
    char *uri;
    gpr_asprintf(&uri, "dns:///%s", target->address);
    grpc_channel_credentials *credentials = access->ca != NULL
                                                ? grpc_ssl_credentials_create_ex(access->ca, NULL, NULL, NULL)
                                                : grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create(uri, credentials, &arguments);
    grpc_channel_credentials_release(credentials);
    gpr_free(uri);
    gpr_free(name);
    return channel;
}

static grpc_call *create_call(ts_loop *loop, grpc_channel *channel, const char *method, double timeout) {
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (timeout > 0) {
        gpr_timespec span = gpr_time_from_micros((int64_t)(timeout * 1e6), GPR_TIMESPAN);
        deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), span);
    }
    return grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, ts_loop_queue(loop),
                                    grpc_slice_from_static_string(method), NULL, deadline, NULL);
}

ts_status ts_client_open(ts_loop *loop, const ts_client_target *target, const char *method, ts_stream **out) {
    TS_TRY(ts_address_check(target->address, NULL));
    const ts_access *access = target->access != NULL ? target->access : &TS_NO_GUARDS;
    grpc_channel *channel = create_channel(target, access);
    *out = ts_stream_of_client_call(loop, create_call(loop, channel, method, target->timeout), channel, access);
    return TS_OK;
}

struct ts_connection {
    ts_loop *loop;
    const ts_access *access;
    grpc_channel *channel;
};

ts_status ts_connection_create(ts_loop *loop, const char *address, const ts_access *access, ts_connection **out) {
    TS_TRY(ts_address_check(address, NULL));
    *out = gpr_malloc(sizeof **out);
    **out = (ts_connection){loop, access, create_channel(&(ts_client_target){.address = address}, access)};
    return TS_OK;
}

void ts_connection_destroy(ts_connection *connection) {
    if (connection != NULL) {
        grpc_channel_destroy(connection->channel);
        gpr_free(connection);
    }
}

ts_stream *ts_connection_call(ts_connection *connection, const char *method) {
    grpc_call *call = create_call(connection->loop, connection->channel, method, 0);
    return ts_stream_of_client_call(connection->loop, call, NULL, connection->access);
}
