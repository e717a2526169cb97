/* treespec-verifier: its options, and loading what it serves. */
#include "common/base/engine_options.h"
#include "common/base/log.h"
#include "common/rpc/lifetime.h"
#include "verifier_svc/service.h"

#include <stdlib.h>

typedef struct settings {
    ts_engine_options engine;
    const char *listen;
    int prefill_chunk, max_sequences, max_message_mib;
} settings;

typedef struct program {
    ts_loop *loop;
    ts_server *server;
    ts_checkpoint *checkpoint;
    ts_device *device;
    ts_verifier verifier;
    char fingerprint[TS_FINGERPRINT_BYTES];
} program;

static bool read_settings(int argc, char **argv, settings *out, int *exit_code) {
    *out = (settings){.listen = "127.0.0.1:50052", .prefill_chunk = 512, .max_sequences = 256, .max_message_mib = 256};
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
    return ts_options_read(&options, argc, argv, exit_code);
}

static ts_welcome describe(const program *self, const settings *chosen) {
    ts_engine *engine = self->verifier.engine;
    const ts_target_config *config = ts_engine_config(engine);
    int cache_tokens = ts_page_pool_total_tokens(ts_engine_pages(engine));
    return (ts_welcome){
        .protocol_version = TS_PROTOCOL_VERSION,
        .model = ts_model_identity_of(config, self->fingerprint),
        .feature_dtype = self->verifier.limits.dtype,
        .max_context = (uint32_t)(cache_tokens < config->max_context ? cache_tokens : config->max_context),
        .max_tree_nodes = TS_MAX_TREE_NODES,
        .max_sequences = (uint32_t)chosen->max_sequences,
        .max_message_bytes = (uint32_t)chosen->max_message_mib << 20,
        .device = ts_device_describe(self->device)->name,
        .kernels = ts_engine_kernels(engine),
        .on_gpu = ts_device_describe(self->device)->kind == TS_DEVICE_CUDA,
    };
}

static ts_status load(program *self, const settings *chosen) {
    TS_TRY(ts_checkpoint_open(chosen->engine.model, &self->checkpoint));
    ts_device_options device = ts_engine_options_device(&chosen->engine);
    TS_TRY(ts_device_create(&device, &self->device));

    ts_verifier *verifier = &self->verifier;
    verifier->prefill_chunk = chosen->prefill_chunk;
    verifier->limits = (ts_model_limits){
        .dtype = ts_engine_options_dtype(&chosen->engine, ts_device_describe(self->device)->natural_dtype),
        .max_rows = TS_MAX_TREE_NODES,
        .max_sequences = chosen->max_sequences < TS_MAX_TREE_NODES ? chosen->max_sequences : TS_MAX_TREE_NODES,
        .cache_tokens = chosen->engine.cache_tokens};
    TS_TRY(ts_engine_create(self->device, self->checkpoint, &verifier->limits, TS_SINGLE_RANK, &verifier->engine));
    TS_TRY(ts_target_fingerprint(self->checkpoint, ts_engine_config(verifier->engine), self->fingerprint));
    ts_checkpoint_close(self->checkpoint);
    self->checkpoint = NULL;

    verifier->welcome = describe(self, chosen);
    ts_log_info("%s on %s in %s, with %s kernels and a cache of %d tokens", chosen->engine.model,
                verifier->welcome.device, ts_dtype_name(verifier->limits.dtype), verifier->welcome.kernels,
                ts_page_pool_total_tokens(ts_engine_pages(verifier->engine)));
    return TS_OK;
}

static ts_status run(program *self, settings *chosen) {
    TS_TRY(ts_engine_options_check(&chosen->engine));
    self->loop = ts_loop_create();
    TS_TRY(ts_server_create(self->loop, chosen->listen, chosen->max_message_mib << 20, &self->server));
    TS_TRY(load(self, chosen));
    return ts_verifier_serve(&self->verifier, self->loop, self->server);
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

    program self = {0};
    ts_status status = run(&self, &chosen);
    if (status != TS_OK) {
        ts_log_error("%s", ts_error_message());
    }
    ts_server_destroy(self.server);
    ts_loop_destroy(self.loop);
    ts_engine_destroy(self.verifier.engine);
    ts_device_destroy(self.device);
    ts_checkpoint_close(self.checkpoint);
    return status == TS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
