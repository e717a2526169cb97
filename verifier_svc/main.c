/* treespec-verifier: its options, and what each rank does from start to exit. */
#include "common/base/engine_options.h"
#include "common/base/log.h"
#include "common/rpc/lifetime.h"
#include "verifier_svc/service.h"

#include <stdlib.h>

typedef struct settings {
    ts_engine_options engine;
    ts_team_options team;
    const char *listen;
    int prefill_chunk, max_sequences, max_message_mib;
} settings;

typedef struct program {
    ts_team *team;
    ts_loop *loop; /* this and the server are rank 0's */
    ts_server *server;
} program;

static bool read_settings(int argc, char **argv, settings *out, int *exit_code) {
    *out = (settings){.listen = "127.0.0.1:50052",
                      .prefill_chunk = 512,
                      .max_sequences = TS_DEFAULT_MAX_SEQUENCES,
                      .max_message_mib = 256};
    ts_options options = {.usage = "treespec-verifier --model PATH [options]",
                          .about = "Holds the target model, and verifies the trees that drafters send."};
    ts_engine_options_add(&options, &out->engine, TS_ROLE_VERIFIER);
    ts_options_add(&options, (ts_option){"listen", "HOST:PORT", "where drafters connect; port 0 is any free one",
                                         TS_OPTION_STRING, .to.string = &out->listen});
    ts_options_add(&options, (ts_option){"prefill-chunk", "N", "prompt tokens in one step", TS_OPTION_INT,
                                         .to.integer = &out->prefill_chunk, .min = 1, .max = TS_MAX_TREE_NODES});
    ts_options_add(&options, (ts_option){"max-sequences", "N", "sequences open at once", TS_OPTION_INT,
                                         .to.integer = &out->max_sequences, .min = 1, .max = TS_MAX_BATCH_TREES});
    ts_options_add(&options, (ts_option){"max-message-mib", "N", "the largest message taken or sent, in MiB",
                                         TS_OPTION_INT, .to.integer = &out->max_message_mib, .min = 4, .max = 1024});
    ts_team_options_add(&options, &out->team);
    return ts_options_read(&options, argc, argv, exit_code);
}

static ts_welcome describe(const ts_team_model *model, const settings *chosen) {
    const ts_target_config *config = ts_engine_config(model->engine);
    int cache_tokens = model->limits.cache_tokens;
    return (ts_welcome){
        .protocol_version = TS_PROTOCOL_VERSION,
        .model = ts_model_identity_of(config, model->fingerprint),
        .feature_dtype = model->limits.dtype,
        .max_context = (uint32_t)(cache_tokens < config->max_context ? cache_tokens : config->max_context),
        .max_tree_nodes = TS_MAX_TREE_NODES,
        .max_sequences = (uint32_t)chosen->max_sequences,
        .max_message_bytes = (uint32_t)chosen->max_message_mib << 20,
        .device = model->device->name,
        .kernels = model->kernels,
        .on_gpu = model->device->kind == TS_DEVICE_CUDA,
    };
}

static ts_status lead(program *self, const settings *chosen) {
    self->loop = ts_loop_create();
    TS_TRY(ts_server_create(self->loop, chosen->listen, chosen->max_message_mib << 20, &self->server));
    const ts_team_model *model;
    TS_TRY(ts_team_start(self->team, chosen->max_sequences, &model));
    ts_log_info("%s on %d x %s in %s, with %s kernels and a cache of %d tokens", chosen->engine.model,
                chosen->engine.ranks, model->device->name, ts_dtype_name(model->limits.dtype), model->kernels,
                model->limits.cache_tokens);
    ts_verifier verifier = {.team = self->team,
                            .engine = model->engine,
                            .limits = model->limits,
                            .welcome = describe(model, chosen),
                            .projection = model->projection,
                            .prefill_chunk = chosen->prefill_chunk};
    return ts_verifier_serve(&verifier, self->loop, self->server);
}

static ts_status follow(ts_team *team, const settings *chosen) {
    const ts_team_model *model;
    TS_TRY(ts_team_start(team, chosen->max_sequences, &model));
    if (ts_team_speaks(team)) {
        ts_log_info("following rank 0 with %d x %s", chosen->team.local_ranks, model->device->name);
    }
    return ts_team_follow(team);
}

static ts_status run(program *self, const settings *chosen) {
    TS_TRY(ts_team_form(&chosen->engine, &chosen->team, &self->team));
    return ts_team_leads(self->team) ? lead(self, chosen) : follow(self->team, chosen);
}

int main(int argc, char **argv) {
    ts_lifetime_loading();
    ts_log_setup("treespec-verifier", false);
    settings chosen;
    int exit_code;
    if (!read_settings(argc, argv, &chosen, &exit_code)) {
        return exit_code;
    }
    ts_log_setup("treespec-verifier", chosen.engine.quiet);
    if (ts_engine_options_check(&chosen.engine) != TS_OK ||
        ts_team_options_check(&chosen.team, chosen.engine.ranks) != TS_OK) {
        ts_log_error("%s", ts_error_message());
        return EXIT_FAILURE;
    }

    program self = {0};
    ts_status status = run(&self, &chosen);
    ts_team_conclude(self.team, status);
    ts_server_destroy(self.server);
    ts_loop_destroy(self.loop);
    return ts_team_leave(self.team);
}
