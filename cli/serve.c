/* treespec serve: runs the two services until a signal comes or one of them ends. */
#include "cli/commands.h"
#include "cli/local_engine.h"
#include "cli/process.h"
#include "common/base/log.h"
#include "common/rpc/address.h"

#include <poll.h>

enum {
    WATCH_MILLISECONDS = 100
};

static ts_status announce_and_watch(ts_local_engine *engine) {
    char line[2 * TS_CHILD_LINE_BYTES];
    int bytes = snprintf(line, sizeof line, TS_LISTENING_PREFIX "%s\n", engine->drafter.address);
    TS_TRY(ts_process_write(line, (size_t)bytes));
    while (ts_process_signal == 0) {
        TS_TRY(ts_local_engine_check(engine, 0));
        poll(NULL, 0, WATCH_MILLISECONDS);
    }
    return TS_OK;
}

int ts_command_serve(int argc, char **argv) {
    ts_options options = {.usage = "treespec serve --model PATH [options]",
                          .about = "Starts a verifier and a drafter, and serves generation over gRPC until a signal."};
    ts_engine_options settings;
    ts_engine_options_add(&options, &settings, TS_ROLE_BOTH);
    const char *listen = "127.0.0.1:50051";
    ts_options_add(&options, (ts_option){"listen", "HOST:PORT", "where clients connect; port 0 picks a free one",
                                         TS_OPTION_STRING, .to.string = &listen});
    int exit_code;
    if (!ts_options_read(&options, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_log_setup("treespec", settings.quiet);
    if (ts_address_check(listen, NULL) != TS_OK) {
        ts_error_set("--listen: %s", ts_error_message());
        return ts_process_usage_error();
    }
    if (ts_engine_options_check(&settings) != TS_OK) {
        return ts_process_usage_error();
    }
    ts_process_catch_signals();
    ts_local_engine engine;
    ts_status status = ts_local_engine_start(&engine, &options, &settings, listen);
    if (status == TS_OK) {
        status = announce_and_watch(&engine);
    }
    return ts_process_exit_code(ts_local_engine_stop(&engine, status));
}
