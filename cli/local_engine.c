#include "cli/local_engine.h"

#include "cli/placement.h"
#include "cli/planning.h"
#include "common/hub/models.h"
#include "common/text/tokenizer.h"

#include <string.h>

enum {
    MAX_WORDS = 2 * (2 * TS_MAX_SERVICE_WORDS + 16),
    WORD_BYTES = 64,
};

static const char ANY_LOOPBACK_PORT[] = "127.0.0.1:0";

/* A dying service closes its connections a moment before it can be reaped. */
static const double DEATH_NOTICE_SECONDS = 0.5;

/* A child's argv. */
typedef struct command_line {
    int count;
    char *words[MAX_WORDS];           /* ends with NULL */
    char made[MAX_WORDS][WORD_BYTES]; /* those that are not borrowed */
} command_line;

bool ts_is_engine_option(const char *name, ts_engine_role role) {
    ts_options taken = {0};
    ts_engine_options unused;
    ts_engine_options_add(&taken, &unused, role);
    return ts_options_find(&taken, name, strlen(name)) != NULL;
}

/* `value` is borrowed, and NULL for a flag. */
static void add_option(command_line *line, const char *name, const char *value) {
    snprintf(line->made[line->count], WORD_BYTES, "--%s", name);
    line->words[line->count] = line->made[line->count];
    line->count++;
    if (value != NULL) {
        line->words[line->count++] = (char *)value;
    }
}

static void add_number(command_line *line, const char *name, size_t value) {
    char *text = line->made[line->count + 1];
    snprintf(text, WORD_BYTES, "%zu", value);
    add_option(line, name, text);
}

void ts_service_words_add(ts_service_words *words, const char *name, const char *value) {
    words->names[words->count] = name;
    words->values[words->count++] = value;
}

static void begin_command(command_line *line, const char *program) {
    *line = (command_line){.count = 1, .words = {(char *)program}};
}

static void add_service(command_line *line, const ts_options *options, ts_engine_role role,
                        const ts_service_words *more) {
    for (const ts_option *option = options->table; option < options->table + options->count; option++) {
        if (option->given != NULL && ts_is_engine_option(option->name, role)) {
            /* A Hugging Face name has become a folder by now, so the services read one commit and download nothing. */
            bool has_string = option->kind == TS_OPTION_STRING && *option->to.string != NULL;
            const char *value = has_string ? *option->to.string : option->given;
            add_option(line, option->name, option->kind == TS_OPTION_FLAG ? NULL : value);
        }
    }
    for (int i = 0; i < more->count; i++) {
        add_option(line, more->names[i], more->values[i]);
    }
}

/* Gives 0 if the model has no tokenizer. */
static ts_status count_named_tokens(const char *model, int *count) {
    ts_tokenizer *tokenizer;
    char refusal[TS_TOKENIZER_REFUSAL_BYTES]; /* which the drafter service will report */
    TS_TRY(ts_tokenizer_open_optional(model, &tokenizer, refusal));
    *count = tokenizer != NULL ? ts_tokenizer_size(tokenizer) : 0;
    ts_tokenizer_close(tokenizer);
    return TS_OK;
}

static ts_status plan_drafter(const ts_engine_options *settings, int gpus, int named_tokens, bool config_only,
                              ts_service_plan *out) {
    ts_planner planner;
    ts_status status = ts_planner_open(&planner, settings, gpus > 0 ? TS_DEVICE_CUDA : TS_DEVICE_CPU, config_only);
    planner.lends_embedding = ts_services_share_process(settings, gpus) && ts_services_share_device(settings, gpus);
    if (status == TS_OK) {
        status = ts_plan_drafter(&planner, named_tokens, out);
    }
    ts_planner_close(&planner);
    return status;
}

/* The drafter starts only after the target has loaded, which can take minutes. Reading its tokenizer and planning its
 * model now also finds the faults that it would meet then. */
static ts_status place(const ts_engine_options *settings, bool config_only, bool *has_tokenizer, ts_placement *out) {
    int named_tokens;
    TS_TRY(count_named_tokens(settings->model, &named_tokens));
    *has_tokenizer = named_tokens > 0;
    if (ts_engine_options_draft_weights(settings) == NULL) {
        *out = ts_place_services(settings, 0, NULL);
        return TS_OK;
    }
    int gpus = ts_engine_options_device(settings).kind != TS_DEVICE_CPU ? ts_gpu_count() : 0;
    ts_service_plan drafter;
    TS_TRY(plan_drafter(settings, gpus, named_tokens, config_only, &drafter));
    *out = ts_place_services(settings, gpus, &drafter.devices[0].model);
    return TS_OK;
}

static void make_verifier_command(command_line *line, const ts_local_setup *setup, ts_placement placement) {
    begin_command(line, placement.is_one_process ? "treespec-both" : "treespec-verifier");
    add_service(line, setup->options, TS_ROLE_VERIFIER, &setup->verifier);
    add_number(line, "gpu", (size_t)placement.verifier_gpu); /* the last value wins */
    if (placement.keep_free_bytes > 0) {
        add_number(line, "keep-free", placement.keep_free_bytes);
    }
    add_option(line, "listen", ANY_LOOPBACK_PORT);
}

static void make_drafter_command(command_line *line, const ts_local_setup *setup, const char *verifier) {
    begin_command(line, "treespec-drafter");
    add_service(line, setup->options, TS_ROLE_DRAFTER, &setup->drafter);
    add_option(line, "verifier", verifier);
}

ts_local_setup ts_local_setup_for_one_client(const ts_options *options) {
    ts_local_setup setup = {.options = options};
    ts_service_words_add(&setup.drafter, "listen", ANY_LOOPBACK_PORT);
    ts_service_words_add(&setup.drafter, "no-request-log", NULL);
    return setup;
}

/* The services check themselves, so the checks cannot drift from a real start, and this process holds no GPU's memory
 * afterwards. */
static ts_status run_dry(const ts_engine_options *settings, const void *context) {
    const ts_local_setup *setup = context;
    bool has_tokenizer;
    ts_placement placement;
    TS_TRY(place(settings, true, &has_tokenizer, &placement));
    command_line line;
    make_drafter_command(&line, setup, "127.0.0.1:1"); /* A dry run calls no verifier. */
    add_option(&line, "dry-run", NULL);
    TS_TRY(ts_child_run(line.words));
    placement.is_one_process = false;
    make_verifier_command(&line, setup, placement);
    add_option(&line, "dry-run", NULL);
    return ts_child_run(line.words);
}

ts_status ts_local_engine_fetch(const ts_local_setup *setup, ts_engine_options *settings) {
    return ts_hub_resolve_with_preflight(settings, run_dry, setup);
}

ts_status ts_local_engine_dry_run(const ts_local_setup *setup, ts_engine_options *settings) {
    TS_TRY(ts_hub_resolve_models(settings, TS_ROLE_BOTH, true));
    return run_dry(settings, setup);
}

static ts_status start_verifier(ts_local_engine *engine, const ts_local_setup *setup, ts_child *process,
                                command_line *line) {
    TS_TRY(ts_child_start(process, line->words, NULL));
    for (int i = 0; i < setup->verifier.count; i++) {
        if (strcmp(setup->verifier.names[i], "metrics") == 0) {
            return ts_child_await(process, TS_METRICS_PREFIX, NULL, engine->verifier_metrics);
        }
    }
    return TS_OK;
}

static ts_status start_both(ts_local_engine *engine, const ts_local_setup *setup, command_line *line) {
    engine->is_one_process = true;
    add_option(line, "and", NULL);
    add_service(line, setup->options, TS_ROLE_DRAFTER, &setup->drafter);
    TS_TRY(start_verifier(engine, setup, &engine->drafter, line));
    engine->drafter.address[0] = '\0'; /* which was the verifier's */
    return ts_child_await(&engine->drafter, TS_LISTENING_PREFIX, NULL, engine->drafter.address);
}

ts_status ts_local_engine_start(ts_local_engine *engine, const ts_local_setup *setup,
                                const ts_engine_options *settings) {
    *engine = (ts_local_engine){0};
    ts_placement placement;
    TS_TRY(place(settings, false, &engine->has_tokenizer, &placement));
    command_line line;
    make_verifier_command(&line, setup, placement);
    if (placement.is_one_process) {
        return start_both(engine, setup, &line);
    }
    TS_TRY(start_verifier(engine, setup, &engine->verifier, &line));
    make_drafter_command(&line, setup, engine->verifier.address);
    return ts_child_start(&engine->drafter, line.words, &engine->verifier);
}

ts_status ts_local_engine_check_verifier(ts_local_engine *engine, double seconds) {
    return engine->is_one_process ? TS_OK : ts_child_check(&engine->verifier, seconds);
}

ts_status ts_local_engine_check(ts_local_engine *engine, double seconds) {
    /* The verifier comes first, since its end may cause the drafter's. */
    TS_TRY(ts_local_engine_check_verifier(engine, seconds));
    return ts_child_check(&engine->drafter, engine->is_one_process ? seconds : 0);
}

ts_status ts_local_engine_explain(ts_local_engine *engine, ts_status outcome) {
    if (outcome == TS_UNAVAILABLE) {
        (void)ts_local_engine_check(engine, DEATH_NOTICE_SECONDS);
    }
    return outcome;
}

ts_status ts_local_engine_stop(ts_local_engine *engine, ts_status outcome) {
    /* The drafter goes first, so that it never sees its verifier vanish. */
    bool drafter_clean = ts_child_stop(&engine->drafter);
    bool verifier_clean = ts_child_stop(&engine->verifier);
    if (outcome != TS_OK || (drafter_clean && verifier_clean)) {
        return outcome;
    }
    TS_TRY(ts_child_check(drafter_clean ? &engine->verifier : &engine->drafter, 0));
    return TS_FAIL(TS_INTERNAL, "a service could not be stopped");
}
