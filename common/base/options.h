/* Options. A program fills one table, which drives the command line, the environment and --help:
 *
 *     int port = 50051;
 *     ts_options options = {.usage = "demo [options]", .about = "Shows how options are declared."};
 *     ts_options_add(&options, (ts_option){"port", "N", "where to listen", TS_OPTION_INT, .to.integer = &port,
 *                                          .min = 1, .max = 65535});
 *     int exit_code;
 *     if (!ts_options_read(&options, argc, argv, &exit_code)) {
 *         return exit_code;
 *     }
 *
 * Both `--name value` and `--name=value` work, and the last value given wins. A variable keeps what it held unless its
 * option is given, and --help shows that as the default. An option that the command line leaves out
 * comes from the environment, as TREESPEC_PORT here. Strings point into argv or the environment. */
#ifndef TS_COMMON_BASE_OPTIONS_H
#define TS_COMMON_BASE_OPTIONS_H

#include "kernels/base/status.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define TS_OPTION_VARIABLE_PREFIX "TREESPEC_"

enum {
    TS_MAX_OPTIONS = 96,
    TS_MAX_OPTION_REPEATS = 64,
    TS_EXIT_USAGE = 2, /* the exit code for a bad command line */
};

typedef enum ts_option_kind {
    TS_OPTION_FLAG,    /* to.flag; takes no value */
    TS_OPTION_STRING,  /* to.string */
    TS_OPTION_STRINGS, /* to.strings; may be repeated */
    TS_OPTION_INT,     /* to.integer, from min to max */
    TS_OPTION_UINT64,  /* to.uint64 */
    TS_OPTION_FLOAT,   /* to.real, from min to max */
    TS_OPTION_SIZE,    /* to.size: bytes, at least min, written as 4096, 96GB, 1.5GiB or "97250 MiB" */
    TS_OPTION_CHOICE,  /* to.integer: an index into choices */
} ts_option_kind;

typedef struct ts_option_strings {
    int count;
    const char *values[TS_MAX_OPTION_REPEATS];
} ts_option_strings;

typedef struct ts_option {
    const char *name;        /* without the dashes */
    const char *placeholder; /* stands for the value in --help; NULL for a flag or a choice */
    const char *help;
    ts_option_kind kind;
    union {
        bool *flag;
        const char **string;
        ts_option_strings *strings;
        int *integer;
        uint64_t *uint64;
        float *real;
        size_t *size;
    } to;
    double min, max;            /* both included */
    bool allows_auto;           /* for an integer: "auto" stores min - 1 */
    const char *const *choices; /* ends with NULL */
    bool required;
    const char *given;     /* set by parsing: the last value as it was typed, "" for a flag, NULL if not given */
    bool from_environment; /* set by parsing: where that came from */
} ts_option;

typedef struct ts_options {
    const char *usage; /* follows "Usage: " */
    const char *about;
    const char *operand; /* the option whose value a bare word gives, as in `serve MODEL`; NULL if there is none */
    int count;
    ts_option table[TS_MAX_OPTIONS];
    bool rivals[TS_MAX_OPTIONS][TS_MAX_OPTIONS]; /* [first][second], by index in the table */
} ts_options;

/* Aborts if the table is full, which is a mistake in the program. */
void ts_options_add(ts_options *options, ts_option option);

/* Declares that two options of the table cannot go together, so that either one on the command line hides the other's
 * environment variable. */
void ts_options_add_rivals(ts_options *options, const char *first, const char *second);

/* After parsing: fails, naming them, if two rivals were both given. */
ts_status ts_options_check_rivals(const ts_options *options);

/* The option named by the first `bytes` of `name`, or NULL. */
ts_option *ts_options_find(ts_options *options, const char *name, size_t bytes);

/* Parses argv[1] onwards, and then the environment. Fails with TS_INVALID, naming the option and its value, or with
 * TS_CANCELLED once it has answered --help or --version on `out`. */
ts_status ts_options_parse(ts_options *options, int argc, char *const *argv, FILE *out);

/* The same, for a main function: answers go to standard output and an error to the log. Returns whether the program
 * should go on; if not, it should exit with *exit_code. */
bool ts_options_read(ts_options *options, int argc, char *const *argv, int *exit_code);

/* Reads the whole of `text` as a decimal number from 0 to `max`: digits only. */
bool ts_parse_decimal(const char *text, size_t bytes, uint64_t max, uint64_t *out);

#endif
