#include "cli/local_engine.h"

#include "cli/placement.h"
#include "cli/planning.h"
#include "common/text/tokenizer.h"

#include <string.h>

enum {
    MAX_WORDS = 2 * TS_MAX_SERVICE_WORDS + 16,
    WORD_BYTES = 64,
};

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

static void begin_command(command_line *line, const char *program, const ts_options *options, ts_engine_role role,
                          const ts_service_words *more) {
    *line = (command_line){.count = 1, .words = {(char *)program}};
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

static ts_status plan_drafter(const ts_engine_options *settings, int gpus, int named_tokens, ts_service_plan *out) {
    ts_planner planner;
    ts_status status = ts_planner_open(&planner, settings, gpus > 0 ? TS_DEVICE_CUDA : TS_DEVICE_CPU, false);
    if (status == TS_OK) {
        status = ts_plan_drafter(&planner, named_tokens, out);
    }
    ts_planner_close(&planner);
    return status;
}

/* The drafter starts only after the target has loaded, which can take minutes. Reading its tokenizer and planning its
 * model now also finds the faults that it would meet then. */
static ts_status place(const ts_engine_options *settings, bool *has_tokenizer, ts_placement *out) {
    int named_tokens;
    TS_TRY(count_named_tokens(settings->model, &named_tokens));
    *has_tokenizer = named_tokens > 0;
    if (settings->drafter == NULL) {
        *out = ts_place_services(settings, 0, NULL);
        return TS_OK;
    }
    int gpus = ts_engine_options_device(settings).kind != TS_DEVICE_CPU ? ts_gpu_count() : 0;
    ts_service_plan drafter;
    TS_TRY(plan_drafter(settings, gpus, named_tokens, &drafter));
    *out = ts_place_services(settings, gpus, &drafter.devices[0].model);
    return TS_OK;
}

ts_status ts_local_engine_start_with(ts_local_engine *engine, const ts_options *options,
                                     const ts_engine_options *settings, const ts_service_words *verifier,
                                     const ts_service_words *drafter) {
    *engine = (ts_local_engine){0};
    ts_placement placement;
    TS_TRY(place(settings, &engine->has_tokenizer, &placement));
    command_line line;
    begin_command(&line, "treespec-verifier", options, TS_ROLE_VERIFIER, verifier);
    add_number(&line, "gpu", (size_t)placement.verifier_gpu); /* the last value wins */
    if (placement.keep_free_bytes > 0) {
        add_number(&line, "keep-free", placement.keep_free_bytes);
    }
    add_option(&line, "listen", TS_ANY_LOOPBACK_PORT);
    TS_TRY(ts_child_start(&engine->verifier, line.words, NULL));

    begin_command(&line, "treespec-drafter", options, TS_ROLE_DRAFTER, drafter);
    add_option(&line, "verifier", engine->verifier.address);
    return ts_child_start(&engine->drafter, line.words, &engine->verifier);
}

ts_status ts_local_engine_start(ts_local_engine *engine, const ts_options *options, const ts_engine_options *settings,
                                const char *listen) {
    ts_service_words drafter = {0};
    ts_service_words_add(&drafter, "listen", listen);
    ts_service_words_add(&drafter, "no-request-log", NULL);
    return ts_local_engine_start_with(engine, options, settings, &(ts_service_words){0}, &drafter);
}

ts_status ts_local_engine_check(ts_local_engine *engine, double seconds) {
    /* The verifier comes first, since its end may cause the drafter's. */
    TS_TRY(ts_child_check(&engine->verifier, seconds));
    return ts_child_check(&engine->drafter, 0);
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
