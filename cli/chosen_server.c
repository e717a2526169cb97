#include "cli/chosen_server.h"

#include "cli/process.h"
#include "common/rpc/messages/generate_client.h"

static bool has_own_services(const ts_chosen_server *server) {
    return server->choice->address == NULL;
}

ts_status ts_chosen_server_open(ts_chosen_server *server, const ts_options *options, const ts_server_choice *choice) {
    *server = (ts_chosen_server){.choice = choice};
    ts_process_catch_signals();
    ts_local_setup setup = ts_local_setup_for_one_client(options);
    return has_own_services(server) ? ts_local_engine_start(&server->own, &setup, &choice->engine) : TS_OK;
}

ts_status ts_chosen_server_check(void *server) {
    ts_chosen_server *self = server;
    return has_own_services(self) ? ts_local_engine_check(&self->own, 0) : TS_OK;
}

ts_status ts_chosen_server_call(ts_chosen_server *server, const ts_generate_request *request, double timeout,
                                ts_status (*on_response)(void *context, const ts_generate_response *response),
                                void *context) {
    const ts_server_choice *choice = server->choice;
    ts_generate_listener listener = {.on_response = on_response,
                                     .context = context,
                                     .cancel = &ts_process_signal,
                                     .watch = ts_chosen_server_check,
                                     .watched = server};
    ts_client_target target = {.address = has_own_services(server) ? server->own.drafter.address : choice->address,
                               .access = &choice->access,
                               .timeout = timeout};
    ts_status status = ts_generate_call_target(&target, request, &listener);
    return has_own_services(server) ? ts_local_engine_explain(&server->own, status) : status;
}

ts_status ts_chosen_server_close(ts_chosen_server *server, ts_status outcome) {
    return has_own_services(server) ? ts_local_engine_stop(&server->own, outcome) : outcome;
}
