#include "common/jinja/arithmetic.h"

#include "common/jinja/print.h"

#include <math.h>
#include <string.h>

void jinja_refuse_large_integer(jinja_run *run) {
    jinja_fail(run, TS_UNSUPPORTED, "integers beyond 64 bits are not supported");
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2) {
        if ((exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base))) {
            return true;
        }
    }
    return false;
}

/* Python's quotient rounds down, and its remainder has the divisor's sign. */
static bool division_overflows(bool wants_remainder, int64_t left, int64_t right, int64_t *result) {
    if (right == -1) {
        return __builtin_mul_overflow(left, wants_remainder ? 0 : -1, result);
    }
    bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    *result = wants_remainder ? left % right + (rounded_up ? right : 0) : left / right - rounded_up;
    return false;
}

static int64_t on_integers(jinja_run *run, const char *symbol, int64_t left, int64_t right) {
    int64_t result;
    bool overflows;
    switch (symbol[0]) {
    case '+':
        overflows = __builtin_add_overflow(left, right, &result);
        break;
    case '-':
        overflows = __builtin_sub_overflow(left, right, &result);
        break;
    case '*':
        overflows =
            symbol[1] == '*' ? power_overflows(left, right, &result) : __builtin_mul_overflow(left, right, &result);
        break;
    default:
        overflows = division_overflows(symbol[0] == '%', left, right, &result);
    }
    if (overflows) {
        jinja_refuse_large_integer(run);
    }
    return result;
}

static double on_floats(const char *symbol, double left, double right) {
    switch (symbol[0]) {
    case '+':
        return left + right;
    case '-':
        return left - right;
    case '*':
        return symbol[1] == '*' ? pow(left, right) : left * right;
    default:
        break;
    }
    if (strcmp(symbol, "/") == 0) {
        return left / right;
    }
    double rest = fmod(left, right);
    rest = rest == 0 ? copysign(0, right) : (rest < 0) != (right < 0) ? rest + right : rest;
    return symbol[0] == '%' ? rest : round((left - rest) / right);
}

static jinja_value on_numbers(jinja_run *run, const char *symbol, jinja_value left, jinja_value right) {
    if ((symbol[0] == '/' || symbol[0] == '%') && !jinja_is_true(right)) {
        jinja_fail(run, TS_INVALID, "division by zero");
    }
    if (jinja_is_whole(left) && jinja_is_whole(right) && strcmp(symbol, "/") != 0 &&
        (strcmp(symbol, "**") != 0 || right.integer >= 0)) {
        return jinja_integer(on_integers(run, symbol, left.integer, right.integer));
    }
    return jinja_float(on_floats(symbol, jinja_expect_number(run, left), jinja_expect_number(run, right)));
}

static bool can_be_joined(jinja_value value) {
    return value.kind == JINJA_STRING || jinja_is_indexed(value);
}

static jinja_value empty_like(jinja_value value) {
    return value.kind == JINJA_STRING ? jinja_string(jinja_own_text("")) : jinja_sequence(value.kind, (jinja_list){0});
}

/* A list must be the caller's own. */
static void extend(jinja_run *run, jinja_value *whole, jinja_value more) {
    if (more.kind == JINJA_STRING) {
        jinja_append(run, &whole->text, more.text);
        return;
    }
    for (size_t i = 0; i < more.list.count; i++) {
        jinja_push(run, &whole->list, more.list.items[i]);
    }
}

static jinja_value join(jinja_run *run, jinja_value left, jinja_value right) {
    jinja_value whole = left;
    if (left.kind != JINJA_STRING) {
        whole = empty_like(left);
        extend(run, &whole, left);
    }
    extend(run, &whole, right);
    return whole;
}

static jinja_value repeat(jinja_run *run, jinja_value part, int64_t times) {
    jinja_value whole = empty_like(part);
    for (int64_t i = 0; i < times; i++) {
        jinja_spend(run, 1);
        extend(run, &whole, part);
    }
    return whole;
}

jinja_value jinja_calculate(jinja_run *run, const char *symbol, jinja_value left, jinja_value right) {
    if (symbol[0] == '~') {
        return join(run, jinja_string(jinja_to_text(run, left)), jinja_string(jinja_to_text(run, right)));
    }
    if (jinja_is_number(left) && jinja_is_number(right)) {
        return on_numbers(run, symbol, left, right);
    }
    if (symbol[0] == '+' && left.kind == right.kind && can_be_joined(left)) {
        return join(run, left, right);
    }
    if (strcmp(symbol, "*") == 0 && can_be_joined(left) && jinja_is_whole(right)) {
        return repeat(run, left, right.integer);
    }
    if (strcmp(symbol, "*") == 0 && jinja_is_whole(left) && can_be_joined(right)) {
        return repeat(run, right, left.integer);
    }
    if (symbol[0] == '%' && left.kind == JINJA_STRING) {
        jinja_fail(run, TS_UNSUPPORTED, "formatting a string with %% is not supported");
    }
    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED) {
        jinja_refuse(run, "calculate with", left.kind == JINJA_UNDEFINED ? left : right);
    }
    jinja_fail(run, TS_INVALID, "cannot apply %s to %s and %s", symbol, jinja_kind_name(left), jinja_kind_name(right));
}
