/* Calls the drafter of a ts_server_choice: a running one, or one that is started for the command. */
#ifndef TS_CLI_CHOSEN_SERVER_H
#define TS_CLI_CHOSEN_SERVER_H

#include "cli/local_engine.h"
#include "cli/server_choice.h"
#include "common/rpc/messages/generate_messages.h"

typedef struct ts_chosen_server {
    const ts_server_choice *choice;
    ts_local_engine own; /* zeroed for --server */
} ts_chosen_server;

/* Catches signals from now on, and starts the services unless there is a --server. The choice's models must have been
 * fetched. Call ts_chosen_server_close whatever the outcome. */
ts_status ts_chosen_server_open(ts_chosen_server *server, const ts_options *options, const ts_server_choice *choice);

/* Fails, saying how, if one of its own services has ended. */
ts_status ts_chosen_server_check(void *server);

/* Runs one request, as ts_generate_call_target does. ts_process_signal cancels it. `timeout` is 0 for none. */
ts_status ts_chosen_server_call(ts_chosen_server *server, const ts_generate_request *request, double timeout,
                                ts_status (*on_response)(void *context, const ts_generate_response *response),
                                void *context);

/* Returns `outcome` if that is a failure, and otherwise whether its services stopped cleanly. */
ts_status ts_chosen_server_close(ts_chosen_server *server, ts_status outcome);

#endif
