/* treespec health: one probe of either service, for a container's health check. */
#include "cli/commands.h"
#include "cli/process.h"
#include "common/net/address.h"
#include "common/rpc/health_client.h"

#include <string.h>

int ts_command_health(int argc, char **argv) {
    const char *server = "127.0.0.1:50051";
    float timeout = 10;
    ts_access access = {0};
    ts_options options = {.usage = "treespec health [--server HOST:PORT] [options]",
                          .about = "Asks a drafter or a verifier whether it is serving, and exits with 0 if it is."};
    ts_options_add(&options, (ts_option){"server", "HOST:PORT", "the service's gRPC port", TS_OPTION_STRING,
                                         .to.string = &server});
    ts_options_add(&options, (ts_option){"timeout", "SECONDS", "how long to wait for its answer", TS_OPTION_FLOAT,
                                         .to.real = &timeout, .min = 0.001, .max = 1e7});
    ts_access_add_client_options(&options, &access);
    int exit_code;
    if (!ts_options_read(&options, argc, argv, &exit_code)) {
        return exit_code;
    }
    if (ts_address_check_option("server", server) != TS_OK || ts_access_load(&access) != TS_OK) {
        exit_code = ts_process_usage_error();
    } else {
        static const char answer[] = "SERVING\n";
        ts_status status = ts_health_ask(&(ts_client_target){.address = server, .access = &access, .timeout = timeout});
        exit_code = ts_process_exit_code(status == TS_OK ? ts_process_write(answer, strlen(answer)) : status);
    }
    ts_access_unload(&access);
    return exit_code;
}
