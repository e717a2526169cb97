#include "cli/server_choice.h"

#include "cli/local_engine.h"
#include "common/net/address.h"

#include <string.h>

static const char *const ACCESS_OPTIONS[] = {"tls-ca", "tls-name", "token-file"};

static bool is_the_servers_own(const ts_option *option) {
    return ts_is_engine_option(option->name, TS_ROLE_BOTH) && strcmp(option->name, "quiet") != 0;
}

void ts_server_choice_add(ts_options *options, ts_server_choice *choice) {
    *choice = (ts_server_choice){0};
    ts_access_add_client_options(options, &choice->access);
    ts_options_add(options, (ts_option){"server", "HOST:PORT", "use a running server instead of the options below",
                                        TS_OPTION_STRING, .to.string = &choice->address});
    ts_engine_options_add(options, &choice->engine, TS_ROLE_BOTH);
    for (const ts_option *option = options->table; option < options->table + options->count; option++) {
        if (is_the_servers_own(option)) {
            ts_options_add_rivals(options, option->name, "server");
        }
    }
    for (size_t i = 0; i < sizeof ACCESS_OPTIONS / sizeof *ACCESS_OPTIONS; i++) {
        ts_options_add_rivals(options, ACCESS_OPTIONS[i], "model");
    }
}

ts_status ts_server_choice_check(const ts_options *options, ts_server_choice *choice) {
    TS_TRY(ts_options_check_rivals(options));
    if (choice->address == NULL) {
        return choice->engine.model != NULL ? TS_OK : TS_FAIL(TS_INVALID, "--model or --server is needed; see --help");
    }
    TS_TRY(ts_address_check_option("server", choice->address));
    return ts_access_load(&choice->access);
}

ts_status ts_server_choice_fetch(const ts_options *options, ts_server_choice *choice) {
    ts_local_setup setup = ts_local_setup_for_one_client(options);
    return choice->address == NULL ? ts_local_engine_fetch(&setup, &choice->engine) : TS_OK;
}
