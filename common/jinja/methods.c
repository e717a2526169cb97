#include "common/jinja/methods.h"

#include "common/jinja/access.h"
#include "common/jinja/builtins.h"

static jinja_value get(const jinja_call *call) {
    const jinja_value *found = jinja_lookup(call->run, call->self.dict, call->at[0]);
    return found != NULL ? *found : call->rest.positional.count > 0 ? call->rest.positional.items[0] : jinja_none();
}

static jinja_value items(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, jinja_pairs(call->run, call->self.dict));
}

static jinja_value keys(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, jinja_items(call->run, call->self));
}

static jinja_value values(const jinja_call *call) {
    jinja_list pairs = call->self.dict.pairs;
    jinja_list all = {0};
    for (size_t i = 1; i < pairs.count; i += 2) {
        jinja_push(call->run, &all, pairs.items[i]);
    }
    return jinja_sequence(JINJA_LIST, all);
}

static const jinja_builtin DICT_METHODS[] = {
    {"get", get, {"key"}, .takes_rest = true},
    {"items", .function = items},
    {"keys", .function = keys},
    {"values", .function = values},
    {0},
};

static jinja_value find_method(jinja_run *run, jinja_value subject, jinja_value name) {
    const jinja_builtin *table = subject.kind == JINJA_STRING ? JINJA_STRING_METHODS
                                 : subject.kind == JINJA_DICT ? DICT_METHODS
                                                              : NULL;
    const jinja_builtin *method = table && name.kind == JINJA_STRING ? jinja_find_builtin(run, table, name.text) : NULL;
    if (method == NULL) {
        return JINJA_UNDEFINED_VALUE;
    }
    jinja_value *self = jinja_allocate(run, 1, sizeof *self);
    *self = subject;
    return (jinja_value){.kind = JINJA_FUNCTION, .function = {method, self}};
}

jinja_value jinja_attribute(jinja_run *run, jinja_value subject, jinja_value name) {
    jinja_value method = find_method(run, subject, name);
    return method.kind != JINJA_UNDEFINED ? method : jinja_find_item(run, subject, name);
}

jinja_value jinja_item(jinja_run *run, jinja_value subject, jinja_value key) {
    jinja_value item = jinja_find_item(run, subject, key);
    return item.kind != JINJA_UNDEFINED ? item : find_method(run, subject, key);
}
