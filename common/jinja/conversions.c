/* The filters that turn one value into another. */
#include "common/jinja/arithmetic.h"
#include "common/jinja/builtins.h"
#include "common/jinja/print.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static jinja_value or_default(const jinja_call *call) {
    if (call->self.kind != JINJA_UNDEFINED && (!jinja_is_true(call->at[1]) || jinja_is_true(call->self))) {
        return call->self;
    }
    return call->at[0].kind != JINJA_UNDEFINED ? call->at[0] : jinja_string(jinja_own_text(""));
}

static jinja_value to_string(const jinja_call *call) {
    return jinja_string(jinja_to_text(call->run, call->self));
}

/* The value as a number, or none if it spells none. */
static jinja_value read_number(jinja_run *run, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED) {
        jinja_refuse(run, "take a number from", value);
    }
    if (value.kind != JINJA_STRING) {
        return jinja_is_number(value) ? value : jinja_none();
    }
    jinja_text text = jinja_strip_end(run, jinja_strip_start(run, value.text, NULL), NULL);
    size_t length = text.length;
    jinja_spend(run, length);
    jinja_append_bytes(run, &text, "", 1, false); /* the terminator */
    char *end;
    long long integer = strtoll(text.bytes, &end, 10);
    if (length > 0 && end == text.bytes + length && integer > INT64_MIN && integer < INT64_MAX) {
        return jinja_integer(integer);
    }
    double real = strtod(text.bytes, &end);
    bool is_decimal = length > 0 && end == text.bytes + length && strpbrk(text.bytes, "xX") == NULL;
    return is_decimal ? jinja_float(real) : jinja_none();
}

static jinja_value to_integer(const jinja_call *call) {
    jinja_value number = read_number(call->run, call->self);
    if (number.kind == JINJA_NONE || (number.kind == JINJA_FLOAT && !isfinite(number.real))) {
        return call->at[0].kind != JINJA_UNDEFINED ? call->at[0] : jinja_integer(0);
    }
    if (number.kind == JINJA_FLOAT && fabs(number.real) >= 0x1p63) {
        jinja_refuse_large_integer(call->run);
    }
    return jinja_integer(number.kind == JINJA_FLOAT ? (int64_t)number.real : number.integer);
}

static jinja_value to_float(const jinja_call *call) {
    jinja_value number = read_number(call->run, call->self);
    if (number.kind == JINJA_NONE) {
        return call->at[0].kind != JINJA_UNDEFINED ? call->at[0] : jinja_float(0);
    }
    return jinja_float(jinja_expect_number(call->run, number));
}

static jinja_value absolute(const jinja_call *call) {
    bool negative = signbit(jinja_expect_number(call->run, call->self));
    return jinja_calculate(call->run, "*", call->self, jinja_integer(negative ? -1 : 1));
}

/* transformers' own, which unlike Jinja's neither sorts nor escapes HTML. */
static jinja_value to_json(const jinja_call *call) {
    jinja_run *run = call->run;
    jinja_json_style style = jinja_plain_json_style();
    style.ascii_only = jinja_is_true(call->at[0]);
    style.sort_keys = jinja_is_true(call->at[3]);
    jinja_text indent;
    if (jinja_is_given(call->at[1])) {
        indent = jinja_indentation(run, call->at[1]);
        style.indent = &indent;
        style.after_item = jinja_own_text(",");
    }
    if (jinja_is_given(call->at[2])) {
        jinja_list separators = jinja_items(run, call->at[2]);
        if (separators.count != 2) {
            jinja_fail(run, TS_INVALID, "tojson needs two separators");
        }
        style.after_item = jinja_expect_string(run, separators.items[0]);
        style.after_key = jinja_expect_string(run, separators.items[1]);
    }
    return jinja_string(jinja_to_json(run, call->self, &style));
}

const jinja_builtin JINJA_CONVERSION_FILTERS[] = {
    {"abs", .function = absolute},
    {"d", or_default, .parameters = {"default_value", "boolean"}},
    {"default", or_default, .parameters = {"default_value", "boolean"}},
    {"float", to_float, .parameters = {"default"}},
    {"int", to_integer, .parameters = {"default"}},
    {"safe", .function = to_string},
    {"string", .function = to_string},
    {"tojson", to_json, .parameters = {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {0},
};
