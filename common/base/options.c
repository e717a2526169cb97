#include "common/base/options.h"

#include "common/base/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    HELP_COLUMN = 28,
    VALUE_TEXT_BYTES = 256,
};

void ts_options_add(ts_options *options, ts_option option) {
    if (options->count == TS_MAX_OPTIONS) {
        ts_log_error("no room for the option --%s", option.name);
        abort();
    }
    options->table[options->count++] = option;
}

bool ts_parse_decimal(const char *text, size_t bytes, uint64_t max, uint64_t *out) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; i++) {
        uint64_t digit = (uint64_t)(text[i] - '0');
        if (digit > 9 || digit > max || value > (max - digit) / 10) {
            return false;
        }
        value = value * 10 + digit;
    }
    *out = value;
    return bytes > 0;
}

/* What stands for the option's value: "N", "N|auto", "cpu|cuda", or nothing for a flag. */
static void describe_value(const ts_option *option, char text[VALUE_TEXT_BYTES]) {
    snprintf(text, VALUE_TEXT_BYTES, "%s%s", option->placeholder != NULL ? option->placeholder : "",
             option->allows_auto ? "|auto" : "");
    for (int i = 0; option->kind == TS_OPTION_CHOICE && option->choices[i] != NULL; i++) {
        size_t used = strlen(text);
        snprintf(text + used, VALUE_TEXT_BYTES - used, "%s%s", i > 0 ? "|" : "", option->choices[i]);
    }
}

/* Leaves the text empty if the option has no default worth showing. */
static void describe_default(const ts_option *option, char text[VALUE_TEXT_BYTES]) {
    text[0] = '\0';
    if (option->kind == TS_OPTION_STRING && *option->to.string != NULL) {
        snprintf(text, VALUE_TEXT_BYTES, "%s", *option->to.string);
    } else if (option->kind == TS_OPTION_INT && *option->to.integer >= option->min) {
        snprintf(text, VALUE_TEXT_BYTES, "%d", *option->to.integer);
    } else if (option->kind == TS_OPTION_INT && option->allows_auto) {
        snprintf(text, VALUE_TEXT_BYTES, "auto");
    } else if (option->kind == TS_OPTION_UINT64) {
        snprintf(text, VALUE_TEXT_BYTES, "%" PRIu64, *option->to.uint64);
    } else if (option->kind == TS_OPTION_FLOAT) {
        snprintf(text, VALUE_TEXT_BYTES, "%g", (double)*option->to.real);
    } else if (option->kind == TS_OPTION_SIZE && *option->to.size > 0) {
        snprintf(text, VALUE_TEXT_BYTES, "%zu", *option->to.size);
    } else if (option->kind == TS_OPTION_CHOICE) {
        snprintf(text, VALUE_TEXT_BYTES, "%s", option->choices[*option->to.integer]);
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
        char text[VALUE_TEXT_BYTES];
        describe_value(option, text);
        print_help_start(out, option->name, text, option->help);
        describe_default(option, text);
        if (option->required) {
            fputs(" (required)", out);
        } else if (text[0] != '\0' && option->given == NULL) {
            fprintf(out, " (default: %s)", text);
        }
        fputc('\n', out);
    }
    print_help_start(out, "help", "", "show this and exit\n");
    print_help_start(out, "version", "", "show the version and exit\n");
}

static ts_status store_int(const ts_option *option, const char *value) {
    if (option->allows_auto && strcmp(value, "auto") == 0) {
        *option->to.integer = (int)option->min - 1;
        return TS_OK;
    }
    bool negative = value[0] == '-';
    uint64_t magnitude = 0;
    bool parsed = ts_parse_decimal(value + negative, strlen(value + negative), INT_MAX, &magnitude);
    int number = negative ? -(int)magnitude : (int)magnitude;
    if (!parsed || number < option->min || number > option->max) {
        return TS_FAIL(TS_INVALID, "--%s: '%s' is not %sa whole number from %.0f to %.0f", option->name, value,
                       option->allows_auto ? "auto or " : "", option->min, option->max);
    }
    *option->to.integer = number;
    return TS_OK;
}

static ts_status store_uint64(const ts_option *option, const char *value) {
    if (!ts_parse_decimal(value, strlen(value), UINT64_MAX, option->to.uint64)) {
        return TS_FAIL(TS_INVALID, "--%s: '%s' is not a whole number from 0 to %" PRIu64, option->name, value,
                       UINT64_MAX);
    }
    return TS_OK;
}

static ts_status store_float(const ts_option *option, const char *value) {
    char *end = NULL;
    double number = strtod(value, &end);
    bool in_range = number >= option->min && number <= option->max; /* false for NaN */
    if (end == value || *end != '\0' || isspace((unsigned char)value[0]) || !in_range) {
        return TS_FAIL(TS_INVALID, "--%s: '%s' is not a number from %g to %g", option->name, value, option->min,
                       option->max);
    }
    *option->to.real = (float)number;
    return TS_OK;
}

/* The bytes in one `unit`, or 0. A bare M or G is not taken, since tools disagree on what it means. */
static double unit_bytes(const char *unit) {
    static const struct {
        const char *name;
        double bytes;
    } UNITS[] = {{"", 1},      {"B", 1},        {"KB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
                 {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    for (size_t i = 0; i < sizeof UNITS / sizeof *UNITS; i++) {
        if (strcasecmp(UNITS[i].name, unit) == 0) {
            return UNITS[i].bytes;
        }
    }
    return 0;
}

static ts_status store_size(const ts_option *option, const char *value) {
    char *end = NULL;
    double number = strtod(value, &end);
    bool is_decimal = end > value && end == value + strspn(value, "0123456789.");
    double unit = unit_bytes(end + (end[0] == ' ' && end[1] != '\0'));
    if (!is_decimal || unit == 0 || (unit == 1 && strchr(value, '.') != NULL)) {
        return TS_FAIL(TS_INVALID, "--%s: '%s' is not a size such as 97887MiB, 1.5GiB, 96GB or a number of bytes",
                       option->name, value);
    }
    double bytes = number * unit + 0.5; /* to the nearest */
    if (bytes < option->min || bytes > 0x1p50) {
        return TS_FAIL(TS_INVALID, "--%s: '%s' is not a size from %.0f B to 1024 TiB", option->name, value,
                       option->min);
    }
    *option->to.size = (size_t)bytes;
    return TS_OK;
}

static ts_status store_choice(const ts_option *option, const char *value) {
    for (int i = 0; option->choices[i] != NULL; i++) {
        if (strcmp(option->choices[i], value) == 0) {
            *option->to.integer = i;
            return TS_OK;
        }
    }
    char choices[VALUE_TEXT_BYTES];
    describe_value(option, choices);
    return TS_FAIL(TS_INVALID, "--%s: '%s' is not one of %s", option->name, value, choices);
}

static ts_status store_repeat(const ts_option *option, const char *value) {
    ts_option_strings *strings = option->to.strings;
    if (strings->count == TS_MAX_OPTION_REPEATS) {
        return TS_FAIL(TS_INVALID, "--%s: may be given at most %d times", option->name, TS_MAX_OPTION_REPEATS);
    }
    strings->values[strings->count++] = value;
    return TS_OK;
}

static ts_status store(ts_option *option, const char *value) {
    option->given = value;
    switch (option->kind) {
    case TS_OPTION_FLAG:
        *option->to.flag = true;
        break;
    case TS_OPTION_STRING:
        *option->to.string = value;
        break;
    case TS_OPTION_STRINGS:
        return store_repeat(option, value);
    case TS_OPTION_INT:
        return store_int(option, value);
    case TS_OPTION_UINT64:
        return store_uint64(option, value);
    case TS_OPTION_FLOAT:
        return store_float(option, value);
    case TS_OPTION_SIZE:
        return store_size(option, value);
    case TS_OPTION_CHOICE:
        return store_choice(option, value);
    }
    return TS_OK;
}

ts_option *ts_options_find(ts_options *options, const char *name, size_t bytes) {
    for (int i = 0; i < options->count; i++) {
        if (strncmp(options->table[i].name, name, bytes) == 0 && options->table[i].name[bytes] == '\0') {
            return &options->table[i];
        }
    }
    return NULL;
}

/* Parses the option at argv[*at], and leaves *at on the last word that it used. */
static ts_status parse_option(ts_options *options, int argc, char *const *argv, int *at) {
    const char *word = argv[*at];
    if (strncmp(word, "--", 2) != 0) {
        return TS_FAIL(TS_INVALID, "unexpected argument '%s'; see --help", word);
    }
    size_t bytes = strcspn(word, "=");
    ts_option *option = ts_options_find(options, word + 2, bytes - 2);
    if (option == NULL) {
        return TS_FAIL(TS_INVALID, "unknown option %.*s; see --help", (int)bytes, word);
    }
    bool joined = word[bytes] == '=';
    if (option->kind == TS_OPTION_FLAG) {
        return joined ? TS_FAIL(TS_INVALID, "--%s: takes no value, but got '%s'", option->name, word + bytes + 1)
                      : store(option, "");
    }
    if (!joined && *at + 1 == argc) {
        return TS_FAIL(TS_INVALID, "--%s: needs a value", option->name);
    }
    return store(option, joined ? word + bytes + 1 : argv[++*at]);
}

ts_status ts_options_parse(ts_options *options, int argc, char *const *argv, FILE *out) {
    for (int at = 1; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(options, out);
            return TS_CANCELLED;
        }
        if (strcmp(argv[at], "--version") == 0) {
            fputs("treespec " TS_VERSION "\n", out);
            return TS_CANCELLED;
        }
        TS_TRY(parse_option(options, argc, argv, &at));
    }
    for (int i = 0; i < options->count; i++) {
        if (options->table[i].required && options->table[i].given == NULL) {
            return TS_FAIL(TS_INVALID, "--%s is required; see --help", options->table[i].name);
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
