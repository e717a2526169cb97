/* The functions that every template can call. */
#include "common/jinja/builtins.h"
#include "common/jinja/print.h"

#include <time.h>

enum {
    MAX_RANGE = 100000, /* as in Jinja's sandbox */
    TIME_BYTES = 256,
    TIME_STEPS = 200,
};

static jinja_value range(const jinja_call *call) {
    jinja_run *run = call->run;
    bool has_start = call->at[1].kind != JINJA_UNDEFINED;
    int64_t next = has_start ? jinja_expect_integer(run, call->at[0]) : 0;
    int64_t stop = jinja_expect_integer(run, call->at[has_start]);
    int64_t step = call->at[2].kind != JINJA_UNDEFINED ? jinja_expect_integer(run, call->at[2]) : 1;
    if (step == 0) {
        jinja_fail(run, TS_INVALID, "a range's step cannot be zero");
    }
    jinja_list numbers = {0};
    for (bool more = true; more && (step > 0 ? next < stop : next > stop);) {
        if (numbers.count == MAX_RANGE) {
            jinja_fail(run, TS_INVALID, "a range cannot have more than %d numbers", MAX_RANGE);
        }
        jinja_push(run, &numbers, jinja_integer(next));
        more = !__builtin_add_overflow(next, step, &next);
    }
    return jinja_sequence(JINJA_LIST, numbers);
}

static void assign_all(jinja_run *run, jinja_dict *to, jinja_dict from) {
    for (size_t i = 0; i < from.pairs.count; i += 2) {
        jinja_assign(run, to, from.pairs.items[i], from.pairs.items[i + 1]);
    }
}

static jinja_value make_dict(const jinja_call *call) {
    jinja_dict dict = {0};
    for (size_t i = 0; i < call->rest.positional.count; i++) {
        if (call->rest.positional.items[i].kind != JINJA_DICT) {
            jinja_refuse(call->run, "take the pairs of", call->rest.positional.items[i]);
        }
        assign_all(call->run, &dict, call->rest.positional.items[i].dict);
    }
    assign_all(call->run, &dict, call->rest.named);
    return jinja_mapping(dict);
}

static jinja_value make_namespace(const jinja_call *call) {
    jinja_dict *fields = jinja_allocate(call->run, 1, sizeof *fields);
    *fields = make_dict(call).dict;
    return (jinja_value){.kind = JINJA_NAMESPACE, .fields = fields};
}

static jinja_value raise_exception(const jinja_call *call) {
    jinja_text message = jinja_to_text(call->run, call->at[0]);
    jinja_fail(call->run, TS_INVALID, "%.*s", (int)message.length, message.bytes);
}

static jinja_value format_now(const jinja_call *call) {
    jinja_run *run = call->run;
    jinja_text format = jinja_expect_string(run, call->at[0]);
    jinja_spend(run, TIME_STEPS + format.length);
    jinja_append_bytes(run, &format, "", 1, false); /* the terminator */
    time_t now = time(NULL);
    struct tm local;
    char *text = jinja_allocate(run, TIME_BYTES, 1);
    size_t length = strftime(text, TIME_BYTES, format.bytes, localtime_r(&now, &local));
    if (length == 0 && format.bytes[0] != '\0') {
        jinja_fail(run, TS_UNSUPPORTED, "a time of %d bytes or more is not supported", TIME_BYTES);
    }
    return jinja_string(jinja_data_text(run, text, length));
}

const jinja_builtin JINJA_GLOBALS[] = {
    {"dict", make_dict, .takes_rest = true},
    {"namespace", make_namespace, .takes_rest = true},
    {"raise_exception", raise_exception, .parameters = {"message"}},
    {"range", range, .parameters = {"start", "stop", "step"}},
    {"strftime_now", format_now, .parameters = {"format"}},
    {0},
};
