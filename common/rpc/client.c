#include "common/rpc/client.h"

#include "common/rpc/address.h"
#include "common/rpc/internal.h"

#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#include <grpc/support/string_util.h>

ts_status ts_client_call(ts_loop *loop, const char *address, const char *method, ts_stream **out) {
    TS_TRY(ts_address_check(address, NULL));
    grpc_arg settings[] = {
        ts_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1), /* each service bounds what it sends */
        ts_integer_arg(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        ts_integer_arg(GRPC_ARG_ENABLE_RETRIES, 0),
        ts_integer_arg(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        ts_integer_arg(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
    };
    grpc_channel_args arguments = {sizeof settings / sizeof *settings, settings};
    /* With the scheme spelled out, a host that is called "unix" or "dns" is still a host. */
    char *target;
    gpr_asprintf(&target, "dns:///%s", address);
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create(target, credentials, &arguments);
    grpc_channel_credentials_release(credentials);
    gpr_free(target);

    grpc_call *call =
        grpc_channel_create_call(channel, NULL, GRPC_PROPAGATE_DEFAULTS, ts_loop_queue(loop),
                                 grpc_slice_from_static_string(method), NULL, gpr_inf_future(GPR_CLOCK_REALTIME), NULL);
    *out = ts_stream_of_client_call(loop, call, channel);
    return TS_OK;
}
