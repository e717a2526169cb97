/* The verifier's options, and what each rank does from start to exit. */
#include "verifier_svc/program.h"

#include "common/base/engine_options.h"
#include "common/base/identity.h"
#include "common/base/lifetime.h"
#include "common/base/log.h"
#include "common/hub/models.h"
#include "common/rpc/messages/serving_options.h"
#include "common/text/tokenizer.h"
#include "kernels/base/arithmetic.h"
#include "verifier_svc/server/service.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>

typedef struct settings {
    ts_engine_options engine;
    ts_tp_group_options group;
    ts_serving_options serving;
    ts_server_options ports;
    int max_message_mib;
} settings;

typedef struct program {
    const ts_verifier_host *host; /* or NULL */
    ts_embedding_loan loan;
    ts_tp_group *group;
    ts_loop *loop; /* this and what follows are rank 0's */
    ts_server *server;
    ts_tokenizer *tokenizer; /* or NULL: only grammars need one */
    ts_grammar_compiler *grammars;
} program;

static bool read_settings(int argc, char **argv, settings *out, int *exit_code) {
    *out = (settings){.serving = {.max_sequences = TS_DEFAULT_MAX_SEQUENCES}, .max_message_mib = 256};
    ts_options options = {.usage = "treespec-verifier --model PATH [options]",
                          .about = "Holds the target model, and verifies the trees that drafters send."};
    ts_engine_options_add(&options, &out->engine, TS_ROLE_VERIFIER);
    ts_serving_options_add(&options, &out->serving, TS_ROLE_VERIFIER);
    ts_server_options_add(&options, &out->ports, "127.0.0.1:50052");
    ts_options_add(&options, (ts_option){"max-message-mib", "N", "the largest message taken or sent, in MiB",
                                         TS_OPTION_INT, .to.integer = &out->max_message_mib, .min = 4, .max = 1024});
    ts_tp_group_options_add(&options, &out->group);
    return ts_options_read(&options, argc, argv, exit_code);
}

/* Each takes a recurrent state, and one more is left for a prompt to resume from. */
static int most_sequences(const ts_tp_group_model *model, const settings *chosen) {
    int states = ts_page_pool_states(ts_engine_pages(model->engine));
    return states > 0 ? ts_min(chosen->serving.max_sequences, states - 1) : chosen->serving.max_sequences;
}

static ts_welcome describe(const ts_tp_group_model *model, const settings *chosen) {
    const ts_target_config *config = ts_engine_config(model->engine);
    int cache_tokens = model->limits.cache_tokens;
    return (ts_welcome){
        .protocol_version = TS_PROTOCOL_VERSION,
        .model = ts_model_identity_of(config, model->fingerprint),
        .feature_dtype = model->limits.dtype,
        .max_context = (uint32_t)(cache_tokens < config->max_context ? cache_tokens : config->max_context),
        .max_tree_nodes = TS_MAX_TREE_NODES,
        .max_sequences = (uint32_t)most_sequences(model, chosen),
        .max_message_bytes = (uint32_t)chosen->max_message_mib << 20,
        .device = model->device->name,
        .kernels = model->kernels,
        .on_gpu = model->device->kind == TS_DEVICE_CUDA,
        .full_sampling = true,
        .drops_features = true,
        .parts_caches = true,
        .obeys_min_tokens = true,
        .scores_prompts = true,
        .weights_digest = model->weights_digest,
    };
}

static ts_chunk_sizer size_chunks(const ts_tp_group_model *model, const ts_serving_options *serving) {
    int fixed = ts_min(serving->prefill_chunk, model->limits.max_rows);
    int most = model->device->kind == TS_DEVICE_CUDA ? model->limits.max_rows : TS_SMALL_PREFILL_CHUNK;
    return (ts_chunk_sizer){.least_rows = fixed > 0 ? fixed : TS_SMALL_PREFILL_CHUNK,
                            .most_rows = fixed > 0 ? fixed : most,
                            .seconds = serving->prefill_step_ms / 1e3};
}

typedef struct tokenizer_job {
    const char *model;
    ts_tokenizer **tokenizer;
    char digest[TS_DIGEST_BYTES]; /* It stays empty if there is no tokenizer to read. */
} tokenizer_job;

static void *digest_tokenizer(void *context) {
    tokenizer_job *job = context;
    if (ts_tokenizer_open(job->model, job->tokenizer) == TS_OK) {
        ts_digest_print(ts_tokenizer_digest(*job->tokenizer), job->digest);
    }
    return NULL;
}

/* The tokenizer is read while the weights load. */
static ts_status load(ts_tp_group *group, const settings *chosen, tokenizer_job *job, const ts_tp_group_model **out) {
    pthread_t reader;
    if (pthread_create(&reader, NULL, digest_tokenizer, job) != 0) {
        return TS_FAIL(TS_EXHAUSTED, "cannot start a thread");
    }
    ts_status status = ts_tp_group_start(group, chosen->serving.max_sequences, chosen->serving.dry_run, out);
    pthread_join(reader, NULL);
    return status;
}

static void tell_host(void *context) {
    const program *self = context;
    if (self->host != NULL) {
        self->host->on_listening(ts_server_address(self->server), &self->loan);
    }
}

static ts_status lead(program *self, const settings *chosen) {
    ts_lifetime_watch();
    self->loop = ts_loop_create();
    TS_TRY(ts_server_open(self->loop, &chosen->ports, chosen->max_message_mib << 20, &self->server));
    const ts_tp_group_model *model;
    tokenizer_job tokenizer = {.model = chosen->engine.model, .tokenizer = &self->tokenizer};
    TS_TRY(load(self->group, chosen, &tokenizer, &model));
    if (chosen->serving.dry_run) {
        ts_log_info("the target fits on %d x %s, with a cache of %d tokens", chosen->engine.ranks, model->device->name,
                    model->limits.cache_tokens);
        return TS_OK;
    }
    ts_log_info("%s on %d x %s in %s, with %s kernels and a cache of %d tokens", chosen->engine.model,
                chosen->engine.ranks, model->device->name, ts_dtype_name(model->limits.dtype), model->kernels,
                model->limits.cache_tokens);
    const ts_target_config *config = ts_engine_config(model->engine);
    TS_TRY(ts_grammar_compiler_create(self->tokenizer, config->vocabulary, config->end_tokens, config->end_token_count,
                                      &self->grammars));
    ts_verifier verifier = {
        .group = self->group,
        .engine = model->engine,
        .limits = model->limits,
        .welcome = describe(model, chosen),
        .projection = model->projection,
        .chunks = size_chunks(model, &chosen->serving),
        .masking = {.grammars = self->grammars, .loop = self->loop, .vocabulary = config->vocabulary},
        .caches_prefixes = !chosen->serving.no_prefix_cache,
        .rehearses = model->device->kind == TS_DEVICE_CUDA && !model->shares_gpu,
        .drain_seconds = chosen->serving.drain_seconds,
        .device_seconds = model->device_seconds};
    char numerics[TS_IDENTITY_BYTES];
    char device_id[TS_IDENTITY_BYTES];
    ts_numerics_identity(model->device, model->limits.dtype, chosen->engine.ranks, model->kernels, numerics);
    ts_device_identity(model->device, device_id);
    verifier.welcome.numerics = numerics;
    verifier.welcome.tokenizer_digest = tokenizer.digest;
    verifier.welcome.obeys_grammars = ts_grammar_compiler_is_usable(self->grammars);
    verifier.welcome.device_id = device_id;
    if (getentropy(&verifier.welcome.instance_id, sizeof verifier.welcome.instance_id) != 0) {
        return TS_FAIL(TS_UNAVAILABLE, "the system gives no random numbers");
    }
    self->loan = (ts_embedding_loan){ts_engine_embedding(model->engine), model->device};
    return ts_verifier_serve(&verifier, self->loop, self->server, tell_host, self);
}

static ts_status follow(ts_tp_group *group, const settings *chosen) {
    const ts_tp_group_model *model;
    TS_TRY(ts_tp_group_start(group, chosen->serving.max_sequences, chosen->serving.dry_run, &model));
    if (ts_tp_group_speaks(group) && !chosen->serving.dry_run) {
        ts_log_info("following rank 0 with %d x %s", chosen->group.local_ranks, model->device->name);
    }
    return ts_tp_group_follow(group);
}

static ts_status run(program *self, const settings *chosen) {
    TS_TRY(ts_tp_group_form(&chosen->engine, &chosen->group, &self->group));
    return ts_tp_group_leads(self->group) ? lead(self, chosen) : follow(self->group, chosen);
}

int ts_verifier_main(int argc, char **argv, const ts_verifier_host *host) {
    ts_lifetime_loading();
    ts_log_setup("treespec-verifier", false);
    settings chosen;
    int exit_code;
    if (!read_settings(argc, argv, &chosen, &exit_code)) {
        return exit_code;
    }
    ts_engine_options_set_up_log(&chosen.engine, "treespec-verifier");
    if (ts_tp_group_options_check(&chosen.group, chosen.engine.ranks) != TS_OK ||
        ts_access_load(&chosen.ports.access) != TS_OK ||
        ts_hub_resolve_models(&chosen.engine, TS_ROLE_VERIFIER, chosen.serving.dry_run) != TS_OK) {
        ts_log_error("%s", ts_error_message());
        ts_access_unload(&chosen.ports.access);
        return EXIT_FAILURE;
    }
    chosen.group.token = chosen.ports.access.token;

    program self = {.host = host};
    ts_status status = run(&self, &chosen);
    ts_tp_group_conclude(self.group, status);
    if (host != NULL) {
        host->on_ended(status);
    }
    ts_server_destroy(self.server);
    ts_loop_destroy(self.loop);
    ts_grammar_compiler_destroy(self.grammars);
    ts_tokenizer_close(self.tokenizer);
    ts_access_unload(&chosen.ports.access);
    return ts_tp_group_leave(self.group);
}
