#include "common/base/options.h"

#include "common/base/affixes.h"
#include "common/base/log.h"
#include "common/base/option_values.h"
#include "common/base/suggestion.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    HELP_COLUMN = 28,
    VARIABLE_BYTES = 128,
};

void ts_options_add(ts_options *options, ts_option option) {
    if (options->count == TS_MAX_OPTIONS) {
        ts_log_error("no room for the option --%s", option.name);
        abort();
    }
    options->table[options->count++] = option;
}

void ts_options_add_rivals(ts_options *options, const char *first, const char *second) {
    const ts_option *one = ts_options_find(options, first, strlen(first));
    const ts_option *other = ts_options_find(options, second, strlen(second));
    if (one == NULL || other == NULL) {
        ts_log_error("--%s and --%s are not both in the table", first, second);
        abort();
    }
    options->rivals[one - options->table][other - options->table] = true;
}

/* TREESPEC_STOP for the first value of --stop, and TREESPEC_STOP_2 for its second. */
static void name_variable(const ts_option *option, int ordinal, char name[VARIABLE_BYTES]) {
    snprintf(name, VARIABLE_BYTES, TS_OPTION_VARIABLE_PREFIX "%s_%d", option->name, ordinal);
    if (ordinal == 1) {
        *strrchr(name, '_') = '\0';
    }
    for (char *letter = name; *letter != '\0'; letter++) {
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    }
}

static void print_help_start(FILE *out, const char *name, const char *value, const char *help) {
    int width = fprintf(out, "  --%s %s", name, value);
    fprintf(out, "%*s%s", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", help);
}

static void print_help(const ts_options *options, FILE *out) {
    fprintf(out, "Usage: %s\n\n%s\n\nOptions:\n", options->usage, options->about);
    for (int i = 0; i < options->count; i++) {
        const ts_option *option = &options->table[i];
        char text[TS_OPTION_TEXT_BYTES];
        ts_option_describe_value(option, text);
        print_help_start(out, option->name, text, option->help);
        ts_option_describe_default(option, text);
        if (option->required) {
            fputs(" (required)", out);
        } else if (text[0] != '\0' && option->given == NULL) {
            fprintf(out, " (default: %s)", text);
        }
        fputc('\n', out);
    }
    print_help_start(out, "help", "", "show this and exit\n");
    print_help_start(out, "version", "", "show the version and exit\n");
    if (options->count > 0) {
        char name[VARIABLE_BYTES];
        name_variable(&options->table[0], 1, name);
        fprintf(out, "\nEach option can also come from the environment, as --%s does from %s.\n",
                options->table[0].name, name);
    }
}

ts_option *ts_options_find(ts_options *options, const char *name, size_t bytes) {
    for (int i = 0; i < options->count; i++) {
        if (strncmp(options->table[i].name, name, bytes) == 0 && options->table[i].name[bytes] == '\0') {
            return &options->table[i];
        }
    }
    return NULL;
}

/* `word` starts with a dash, and its name ends after `bytes`. */
static ts_status refuse_unknown(const ts_options *options, const char *word, size_t bytes) {
    size_t dashes = strspn(word, "-");
    ts_suggestion meant = {.typed = word + dashes, .bytes = bytes - dashes};
    for (int i = 0; i < options->count; i++) {
        ts_suggestion_consider(&meant, options->table[i].name);
    }
    ts_suggestion_consider(&meant, "help");
    ts_suggestion_consider(&meant, "version");
    if (meant.best == NULL) {
        return TS_FAIL(TS_INVALID, "unknown option %.*s; see --help", (int)bytes, word);
    }
    return TS_FAIL(TS_INVALID, "unknown option %.*s; did you mean --%s?", (int)bytes, word, meant.best);
}

/* Parses the option at argv[*at], and leaves *at on the last word that it used. */
static ts_status parse_option(ts_options *options, int argc, char *const *argv, int *at) {
    const char *word = argv[*at];
    size_t bytes = strcspn(word, "=");
    ts_option *option = ts_starts_with(word, "--") ? ts_options_find(options, word + 2, bytes - 2) : NULL;
    if (option == NULL) {
        return refuse_unknown(options, word, bytes);
    }
    bool joined = word[bytes] == '=';
    if (option->kind == TS_OPTION_FLAG) {
        return joined ? TS_FAIL(TS_INVALID, "--%s: takes no value, but got '%s'", option->name, word + bytes + 1)
                      : ts_option_store(option, "");
    }
    if (!joined && *at + 1 == argc) {
        return TS_FAIL(TS_INVALID, "--%s: needs a value", option->name);
    }
    return ts_option_store(option, joined ? word + bytes + 1 : argv[++*at]);
}

static ts_status store_switch(ts_option *option, const char *value) {
    static const char *const WORDS[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < sizeof WORDS / sizeof *WORDS; i++) {
        if (strcasecmp(WORDS[i], value) == 0) {
            return i % 2 == 1 ? ts_option_store(option, "") : TS_OK;
        }
    }
    return TS_FAIL(TS_INVALID, "--%s: '%s' is not one of 1, true, yes, on, 0, false, no and off", option->name, value);
}

static ts_status read_variables(ts_option *option) {
    for (int ordinal = 1; ordinal == 1 || option->kind == TS_OPTION_STRINGS; ordinal++) {
        char name[VARIABLE_BYTES];
        name_variable(option, ordinal, name);
        const char *value = getenv(name);
        /* Kubernetes sets TREESPEC_PORT to such an address wherever a Service is called treespec. */
        if (value == NULL || value[0] == '\0' || (option->kind == TS_OPTION_INT && ts_starts_with(value, "tcp://"))) {
            break;
        }
        option->from_environment = true;
        ts_status status =
            option->kind == TS_OPTION_FLAG ? store_switch(option, value) : ts_option_store(option, value);
        if (status != TS_OK) {
            return TS_FAIL(status, "%s, for %s", name, ts_error_message());
        }
    }
    return TS_OK;
}

/* Whether the command line gave this option or one of its rivals. */
static bool is_settled(const ts_options *options, int index) {
    for (int i = 0; i < options->count; i++) {
        bool typed = options->table[i].given != NULL && !options->table[i].from_environment;
        if (typed && (i == index || options->rivals[i][index] || options->rivals[index][i])) {
            return true;
        }
    }
    return false;
}

static ts_status refuse_argument(const char *word) {
    return TS_FAIL(TS_INVALID, "unexpected argument '%s'; see --help", word);
}

/* Once the options are known, since beside the one that it stands for, or a rival, a bare word is a stray one. */
static ts_status store_operand(ts_options *options, const char *word) {
    ts_option *option = ts_options_find(options, options->operand, strlen(options->operand));
    return is_settled(options, (int)(option - options->table)) ? refuse_argument(word) : ts_option_store(option, word);
}

ts_status ts_options_parse(ts_options *options, int argc, char *const *argv, FILE *out) {
    const char *operand = NULL;
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(options, out);
            return TS_CANCELLED;
        }
        if (strcmp(argv[at], "--version") == 0) {
            fputs("treespec " TS_VERSION "\n", out);
            return TS_CANCELLED;
        }
        if (argv[at][0] == '-') {
            TS_TRY(parse_option(options, argc, argv, &at));
        } else if (options->operand != NULL && operand == NULL) {
            operand = argv[at];
        } else {
            return refuse_argument(argv[at]);
        }
    }
    TS_TRY(operand != NULL ? store_operand(options, operand) : TS_OK);
    for (int i = 0; i < options->count; i++) {
        TS_TRY(is_settled(options, i) ? TS_OK : read_variables(&options->table[i]));
        if (options->table[i].required && options->table[i].given == NULL) {
            return TS_FAIL(TS_INVALID, "--%s is required; see --help", options->table[i].name);
        }
    }
    return TS_OK;
}

ts_status ts_options_check_rivals(const ts_options *options) {
    for (int i = 0; i < options->count; i++) {
        for (int j = 0; j < options->count; j++) {
            const ts_option *one = &options->table[i];
            const ts_option *other = &options->table[j];
            if (options->rivals[i][j] && one->given != NULL && other->given != NULL) {
                return TS_FAIL(TS_INVALID, "--%s cannot be used with --%s%s", one->name, other->name,
                               one->from_environment ? "; both come from the environment" : "");
            }
        }
    }
    return TS_OK;
}

bool ts_options_read(ts_options *options, int argc, char *const *argv, int *exit_code) {
    ts_status status = ts_options_parse(options, argc, argv, stdout);
    *exit_code = status == TS_INVALID ? TS_EXIT_USAGE : EXIT_SUCCESS;
    if (status == TS_INVALID) {
        ts_log_error("%s", ts_error_message());
    }
    return status == TS_OK;
}
