#include "common/base/option_values.h"

#include "common/base/suggestion.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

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

void ts_option_describe_value(const ts_option *option, char text[TS_OPTION_TEXT_BYTES]) {
    snprintf(text, TS_OPTION_TEXT_BYTES, "%s%s", option->placeholder != NULL ? option->placeholder : "",
             option->allows_auto ? "|auto" : "");
    for (int i = 0; option->kind == TS_OPTION_CHOICE && option->choices[i] != NULL; i++) {
        size_t used = strlen(text);
        snprintf(text + used, TS_OPTION_TEXT_BYTES - used, "%s%s", i > 0 ? "|" : "", option->choices[i]);
    }
}

void ts_option_describe_default(const ts_option *option, char text[TS_OPTION_TEXT_BYTES]) {
    text[0] = '\0';
    if (option->kind == TS_OPTION_STRING && *option->to.string != NULL) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "%s", *option->to.string);
    } else if (option->kind == TS_OPTION_INT && *option->to.integer >= option->min) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "%d", *option->to.integer);
    } else if (option->kind == TS_OPTION_INT && option->allows_auto) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "auto");
    } else if (option->kind == TS_OPTION_UINT64) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "%" PRIu64, *option->to.uint64);
    } else if (option->kind == TS_OPTION_FLOAT) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "%g", (double)*option->to.real);
    } else if (option->kind == TS_OPTION_SIZE && *option->to.size > 0) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "%zu", *option->to.size);
    } else if (option->kind == TS_OPTION_CHOICE) {
        snprintf(text, TS_OPTION_TEXT_BYTES, "%s", option->choices[*option->to.integer]);
    }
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
        return TS_FAIL(TS_INVALID, "--%s: '%s' is not a size such as 97250MiB, 1.5GiB, 96GB or a number of bytes",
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
    ts_suggestion meant = {.typed = value, .bytes = strlen(value)};
    for (int i = 0; option->choices[i] != NULL; i++) {
        if (strcmp(option->choices[i], value) == 0) {
            *option->to.integer = i;
            return TS_OK;
        }
        ts_suggestion_consider(&meant, option->choices[i]);
    }
    char choices[TS_OPTION_TEXT_BYTES];
    ts_option_describe_value(option, choices);
    ts_error_set("--%s: '%s' is not one of %s", option->name, value, choices);
    return meant.best != NULL ? TS_FAIL(TS_INVALID, "%s; did you mean %s?", ts_error_message(), meant.best)
                              : TS_INVALID;
}

static ts_status store_repeat(const ts_option *option, const char *value) {
    ts_option_strings *strings = option->to.strings;
    if (strings->count == TS_MAX_OPTION_REPEATS) {
        return TS_FAIL(TS_INVALID, "--%s: may be given at most %d times", option->name, TS_MAX_OPTION_REPEATS);
    }
    strings->values[strings->count++] = value;
    return TS_OK;
}

ts_status ts_option_store(ts_option *option, const char *value) {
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
