#include "common/jinja/print.h"

#include "common/jinja/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    NUMBER_BYTES = 48,
    FORMAT_STEPS = 16, /* what one call of snprintf costs */
    DOUBLE_DIGITS = 17,
};

typedef struct printer {
    jinja_run *run;
    const jinja_json_style *style;
    bool python; /* repr, not JSON */
    int level;
    jinja_text out;
} printer;

static void put(printer *to, const char *terminated) {
    jinja_append_own(to->run, &to->out, terminated);
}

__attribute__((format(printf, 3, 4))) static void put_formatted(printer *to, bool from_data, const char *format, ...) {
    jinja_spend(to->run, FORMAT_STEPS);
    char text[NUMBER_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    jinja_append_bytes(to->run, &to->out, text, strlen(text), from_data);
}

/* The fewest digits that read back as the same number. */
static void put_float(printer *to, double real) {
    if (!isfinite(real)) {
        put(to, real < 0 ? "-" : "");
        put(to, isnan(real) ? (to->python ? "nan" : "NaN") : (to->python ? "inf" : "Infinity"));
        return;
    }
    char scientific[NUMBER_BYTES];
    int decimals = -1;
    do {
        jinja_spend(to->run, 2 * FORMAT_STEPS);
        snprintf(scientific, sizeof scientific, "%.*e", ++decimals, real);
    } while (decimals < DOUBLE_DIGITS - 1 && strtod(scientific, NULL) != real);
    int exponent = (int)strtol(strchr(scientific, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16) {
        put_formatted(to, true, "%s", scientific);
    } else {
        put_formatted(to, true, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    }
}

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void put_character(printer *to, jinja_character character, char quote) {
    static const char CONTROLS[] = "\n\r\t\b\f";
    static const char LETTERS[] = "nrtbf"; /* repr knows only the first three */
    int32_t code = character.code;
    const char *control = code < ' ' ? memchr(CONTROLS, code, to->python ? 3 : 5) : NULL;
    if (code == quote || code == '\\' || control != NULL) {
        char escape[] = {'\\', control != NULL ? LETTERS[control - CONTROLS] : (char)code};
        jinja_append_bytes(to->run, &to->out, escape, sizeof escape, character.from_data);
    } else if (to->python ? is_printable(code) : code >= ' ' && (code < 0x7f || !to->style->ascii_only)) {
        jinja_append(to->run, &to->out, character.text);
    } else if (to->python && code <= 0xff) {
        put_formatted(to, character.from_data, "\\x%02x", code);
    } else if (code <= 0xffff) {
        put_formatted(to, character.from_data, "\\u%04x", code);
    } else if (to->python) {
        put_formatted(to, character.from_data, "\\U%08x", code);
    } else {
        put_formatted(to, character.from_data, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    }
}

static void put_string(printer *to, jinja_text text) {
    bool single = to->python && (memchr(text.bytes, '\'', text.length) == NULL || memchr(text.bytes, '"', text.length));
    const char *quote = single ? "'" : "\"";
    put(to, quote);
    while (text.length > 0) {
        put_character(to, jinja_take_character(to->run, &text), *quote);
    }
    put(to, quote);
}

static void put_line_break(printer *to) {
    if (to->style->indent != NULL) {
        put(to, "\n");
        jinja_spend(to->run, (size_t)to->level);
        for (int i = 0; i < to->level; i++) {
            jinja_append(to->run, &to->out, *to->style->indent);
        }
    }
}

static void put_value(printer *to, jinja_value value);

static void put_pair(printer *to, jinja_value pair) {
    jinja_value key = pair.list.items[0];
    if (!to->python && key.kind != JINJA_STRING) {
        if (!jinja_is_number(key) && key.kind != JINJA_NONE) {
            jinja_refuse(to->run, "make a JSON key of", key);
        }
        key = jinja_string(jinja_to_json(to->run, key, to->style));
    }
    put_value(to, key);
    jinja_append(to->run, &to->out, to->style->after_key);
    put_value(to, pair.list.items[1]);
}

static void put_items(printer *to, const char *open, jinja_list items, void (*put_item)(printer *, jinja_value),
                      const char *close) {
    jinja_enter(to->run);
    put(to, open);
    to->level++;
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0) {
            jinja_append(to->run, &to->out, to->style->after_item);
        }
        put_line_break(to);
        put_item(to, items.items[i]);
    }
    to->level--;
    if (items.count > 0) {
        put_line_break(to);
    }
    put(to, close);
    jinja_leave(to->run);
}

static void put_dict(printer *to, jinja_value dict) {
    jinja_list pairs = jinja_pairs(to->run, dict.dict);
    if (to->style->sort_keys) {
        pairs = jinja_sort(to->run, pairs, jinja_items(to->run, dict).items, false);
    }
    put_items(to, "{", pairs, put_pair, "}");
}

static void put_value(printer *to, jinja_value value) {
    jinja_spend(to->run, 1);
    if (value.kind == JINJA_NONE) {
        put(to, to->python ? "None" : "null");
    } else if (value.kind == JINJA_BOOLEAN) {
        put(to, value.integer ? (to->python ? "True" : "true") : (to->python ? "False" : "false"));
    } else if (value.kind == JINJA_INTEGER) {
        put_formatted(to, true, "%" PRId64, value.integer);
    } else if (value.kind == JINJA_FLOAT) {
        put_float(to, value.real);
    } else if (value.kind == JINJA_STRING) {
        put_string(to, value.text);
    } else if (value.kind == JINJA_TUPLE && to->python) {
        put_items(to, "(", value.list, put_value, value.list.count == 1 ? ",)" : ")");
    } else if (jinja_is_indexed(value)) {
        put_items(to, "[", value.list, put_value, "]");
    } else if (value.kind == JINJA_DICT) {
        put_dict(to, value);
    } else if (value.kind == JINJA_UNDEFINED && to->python) {
        put(to, "Undefined");
    } else {
        jinja_refuse(to->run, to->python ? "print" : "make JSON of", value);
    }
}

static jinja_text print(jinja_run *run, jinja_value value, const jinja_json_style *style, bool python) {
    printer to = {.run = run, .style = style, .python = python, .out = jinja_own_text("")};
    put_value(&to, value);
    return to.out;
}

jinja_json_style jinja_plain_json_style(void) {
    return (jinja_json_style){.after_item = jinja_own_text(", "), .after_key = jinja_own_text(": ")};
}

jinja_text jinja_to_text(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_STRING) {
        return value.text;
    }
    jinja_json_style style = jinja_plain_json_style();
    return value.kind == JINJA_UNDEFINED ? jinja_own_text("") : print(run, value, &style, true);
}

jinja_text jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style) {
    return print(run, value, style, false);
}
