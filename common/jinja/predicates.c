/* The tests that follow `is`. */
#include "common/jinja/arithmetic.h"
#include "common/jinja/builtins.h"
#include "common/jinja/compare.h"

#define KIND(name) (1 << JINJA_##name)

enum {
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
};

enum {
    EQUAL,
    UNEQUAL,
    LESS,
    AT_MOST,
    GREATER,
    AT_LEAST,
    WITHIN,
};

/* The variant has a bit for each kind that passes. */
static jinja_value has_kind(const jinja_call *call) {
    return jinja_boolean((call->variant & (1 << call->self.kind)) != 0);
}

static jinja_value is_truth(const jinja_call *call) {
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value relates(const jinja_call *call) {
    static const char *const RELATIONS[] = {[EQUAL] = "==",  [UNEQUAL] = "!=",  [LESS] = "<",   [AT_MOST] = "<=",
                                            [GREATER] = ">", [AT_LEAST] = ">=", [WITHIN] = "in"};
    return jinja_boolean(jinja_relate(call->run, RELATIONS[call->variant], call->self, call->at[0]));
}

static jinja_value is_same(const jinja_call *call) {
    if (jinja_is_given(call->at[0]) && call->at[0].kind != JINJA_BOOLEAN) {
        jinja_fail(call->run, TS_UNSUPPORTED, "sameas is supported only with true, false and none");
    }
    return jinja_boolean(call->self.kind == call->at[0].kind && jinja_equal(call->run, &call->self, &call->at[0]));
}

static double remainder_of(const jinja_call *call, jinja_value divisor) {
    return jinja_expect_number(call->run, jinja_calculate(call->run, "%", call->self, divisor));
}

static jinja_value has_parity(const jinja_call *call) {
    return jinja_boolean(remainder_of(call, jinja_integer(2)) == call->variant);
}

static jinja_value is_divisible(const jinja_call *call) {
    return jinja_boolean(remainder_of(call, call->at[0]) == 0);
}

static const jinja_builtin TESTS[] = {
    {"defined", has_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", has_kind, .variant = KIND(UNDEFINED)},
    {"none", has_kind, .variant = KIND(NONE)},
    {"string", has_kind, .variant = KIND(STRING)},
    {"mapping", has_kind, .variant = KIND(DICT)},
    {"boolean", has_kind, .variant = KIND(BOOLEAN)},
    {"integer", has_kind, .variant = KIND(INTEGER)},
    {"float", has_kind, .variant = KIND(FLOAT)},
    {"number", has_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"sequence", has_kind, .variant = SEQUENCES},
    {"iterable", has_kind, .variant = SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", has_kind, .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", is_truth, .variant = true},
    {"false", is_truth, .variant = false},
    {"sameas", is_same, .parameters = {"other"}},
    {"even", has_parity, .variant = 0},
    {"odd", has_parity, .variant = 1},
    {"divisibleby", is_divisible, .parameters = {"num"}},
    {"in", relates, {"seq"}, .variant = WITHIN},
    {"==", relates, {"other"}, .variant = EQUAL},
    {"eq", relates, {"other"}, .variant = EQUAL},
    {"equalto", relates, {"other"}, .variant = EQUAL},
    {"!=", relates, {"other"}, .variant = UNEQUAL},
    {"ne", relates, {"other"}, .variant = UNEQUAL},
    {"<", relates, {"other"}, .variant = LESS},
    {"lt", relates, {"other"}, .variant = LESS},
    {"lessthan", relates, {"other"}, .variant = LESS},
    {"<=", relates, {"other"}, .variant = AT_MOST},
    {"le", relates, {"other"}, .variant = AT_MOST},
    {">", relates, {"other"}, .variant = GREATER},
    {"gt", relates, {"other"}, .variant = GREATER},
    {"greaterthan", relates, {"other"}, .variant = GREATER},
    {">=", relates, {"other"}, .variant = AT_LEAST},
    {"ge", relates, {"other"}, .variant = AT_LEAST},
    {0},
};

bool jinja_test(jinja_run *run, jinja_text name, jinja_value self, jinja_arguments arguments) {
    const jinja_builtin *test = jinja_find_builtin(run, TESTS, name);
    if (test == NULL) {
        jinja_fail(run, TS_UNSUPPORTED, "the test '%.*s' is not supported", (int)name.length, name.bytes);
    }
    return jinja_is_true(jinja_call_builtin(run, test, self, arguments));
}
