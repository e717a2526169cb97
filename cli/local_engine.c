#include "cli/local_engine.h"

#include "common/text/tokenizer.h"
#include "drafter_svc/dflash_config.h"

#include <string.h>

enum {
    MAX_WORDS = 2 * TS_MAX_OPTIONS + 8,
    FLAG_BYTES = 64,
};

/* A child's argv. */
typedef struct command_line {
    int count;
    char *words[MAX_WORDS]; /* ends with NULL */
    char flags[MAX_WORDS][FLAG_BYTES];
} command_line;

bool ts_is_engine_option(const char *name, ts_engine_role role) {
    ts_options taken = {0};
    ts_engine_options unused;
    ts_engine_options_add(&taken, &unused, role);
    for (int i = 0; i < taken.count; i++) {
        if (strcmp(taken.table[i].name, name) == 0) {
            return true;
        }
    }
    return false;
}

/* `value` is borrowed, and NULL for a flag. */
static void add_option(command_line *line, const char *name, const char *value) {
    snprintf(line->flags[line->count], FLAG_BYTES, "--%s", name);
    line->words[line->count] = line->flags[line->count];
    line->count++;
    if (value != NULL) {
        line->words[line->count++] = (char *)value;
    }
}

static void begin_command(command_line *line, const char *program, const ts_options *options, ts_engine_role role) {
    *line = (command_line){.count = 1, .words = {(char *)program}};
    for (const ts_option *option = options->table; option < options->table + options->count; option++) {
        if (option->given != NULL && ts_is_engine_option(option->name, role)) {
            add_option(line, option->name, option->kind == TS_OPTION_FLAG ? NULL : option->given);
        }
    }
}

static ts_status check_drafter(const ts_engine_options *settings, int named_tokens, ts_checkpoint **target,
                               ts_checkpoint **drafter) {
    ts_target_config target_config;
    ts_dflash_config drafter_config;
    TS_TRY(ts_checkpoint_open(settings->model, target));
    TS_TRY(ts_target_config_read(*target, &target_config));
    TS_TRY(ts_checkpoint_open(settings->drafter, drafter));
    return ts_dflash_config_read(*drafter, &target_config, named_tokens, &drafter_config);
}

/* The drafter starts only after the target has loaded, which can take minutes. So the faults that it would find in its
 * first moment are looked for now. */
static ts_status check_drafter_files(const ts_engine_options *settings, bool *has_tokenizer) {
    ts_tokenizer *tokenizer;
    ts_status status = ts_tokenizer_open(settings->model, &tokenizer);
    if (status != TS_OK && status != TS_NOT_FOUND) {
        return status;
    }
    *has_tokenizer = status == TS_OK;
    int named_tokens = *has_tokenizer ? ts_tokenizer_size(tokenizer) : 0;
    ts_tokenizer_close(tokenizer);
    if (settings->drafter == NULL) {
        return TS_OK;
    }
    ts_checkpoint *target = NULL;
    ts_checkpoint *drafter = NULL;
    status = check_drafter(settings, named_tokens, &target, &drafter);
    ts_checkpoint_close(drafter);
    ts_checkpoint_close(target);
    return status;
}

ts_status ts_local_engine_start(ts_local_engine *engine, const ts_options *options, const ts_engine_options *settings,
                                const char *listen) {
    *engine = (ts_local_engine){0};
    TS_TRY(check_drafter_files(settings, &engine->has_tokenizer));
    command_line line;
    begin_command(&line, "treespec-verifier", options, TS_ROLE_VERIFIER);
    add_option(&line, "listen", TS_ANY_LOOPBACK_PORT);
    TS_TRY(ts_child_start(&engine->verifier, line.words, NULL));

    begin_command(&line, "treespec-drafter", options, TS_ROLE_DRAFTER);
    add_option(&line, "verifier", engine->verifier.address);
    add_option(&line, "listen", listen);
    return ts_child_start(&engine->drafter, line.words, &engine->verifier);
}

ts_status ts_local_engine_check(ts_local_engine *engine, double seconds) {
    /* The verifier comes first, since its end may cause the drafter's. */
    TS_TRY(ts_child_check(&engine->verifier, seconds));
    return ts_child_check(&engine->drafter, 0);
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
