/* Finds a filter by its name, and holds the higher-order ones, which apply another filter or a test to each item. */
#include "common/jinja/access.h"
#include "common/jinja/builtins.h"
#include "common/jinja/methods.h"
#include "common/jinja/print.h"

enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2,
};

/* Jinja's select and map take anything false, even none, as empty. */
static jinja_list items_if_any(const jinja_call *call) {
    return jinja_is_true(call->self) ? jinja_items(call->run, call->self) : (jinja_list){0};
}

static jinja_value select_items(const jinja_call *call) {
    jinja_run *run = call->run;
    bool by_attribute = call->variant & BY_ATTRIBUTE;
    jinja_value test = call->at[by_attribute];
    jinja_list all = items_if_any(call);
    jinja_list kept = {0};
    for (size_t i = 0; i < all.count; i++) {
        jinja_spend(run, 1);
        jinja_value subject = by_attribute ? jinja_follow(run, all.items[i], call->at[0], jinja_item) : all.items[i];
        bool passes = jinja_is_given(test) ? jinja_test(run, jinja_expect_string(run, test), subject, call->rest)
                                           : jinja_is_true(subject);
        if (passes != (call->variant & REJECTS)) {
            jinja_push(run, &kept, all.items[i]);
        }
    }
    return jinja_sequence(JINJA_GENERATOR, kept);
}

static jinja_value map_item(const jinja_call *call, jinja_value item) {
    jinja_run *run = call->run;
    const jinja_value *path = jinja_lookup(run, call->rest.named, jinja_string(jinja_own_text("attribute")));
    if (path == NULL || jinja_is_given(call->at[0])) {
        return jinja_filter(run, jinja_expect_string(run, call->at[0]), item, call->rest);
    }
    jinja_value part = jinja_follow(run, item, *path, jinja_item);
    const jinja_value *fallback = jinja_lookup(run, call->rest.named, jinja_string(jinja_own_text("default")));
    return part.kind == JINJA_UNDEFINED && fallback != NULL && jinja_is_given(*fallback) ? *fallback : part;
}

static jinja_value map(const jinja_call *call) {
    jinja_list all = items_if_any(call);
    jinja_list mapped = {0};
    for (size_t i = 0; i < all.count; i++) {
        jinja_push(call->run, &mapped, map_item(call, all.items[i]));
    }
    return jinja_sequence(JINJA_GENERATOR, mapped);
}

static const jinja_builtin HIGHER_ORDER_FILTERS[] = {
    {"map", map, {"filter"}, .takes_rest = true},
    {"reject", select_items, {"test"}, REJECTS, .takes_rest = true},
    {"rejectattr", select_items, {"attribute", "test"}, REJECTS | BY_ATTRIBUTE, .takes_rest = true},
    {"select", select_items, {"test"}, .takes_rest = true},
    {"selectattr", select_items, {"attribute", "test"}, BY_ATTRIBUTE, .takes_rest = true},
    {0},
};

jinja_value jinja_filter(jinja_run *run, jinja_text name, jinja_value self, jinja_arguments arguments) {
    const jinja_builtin *const tables[] = {JINJA_CONVERSION_FILTERS, JINJA_STRING_FILTERS, JINJA_COLLECTION_FILTERS,
                                           HIGHER_ORDER_FILTERS};
    for (size_t i = 0; i < sizeof tables / sizeof(tables[0]); i++) {
        const jinja_builtin *filter = jinja_find_builtin(run, tables[i], name);
        if (filter != NULL) {
            bool wants_string = tables[i] == JINJA_STRING_FILTERS;
            return jinja_call_builtin(run, filter, wants_string ? jinja_string(jinja_to_text(run, self)) : self,
                                      arguments);
        }
    }
    jinja_fail(run, TS_UNSUPPORTED, "the filter '%.*s' is not supported", (int)name.length, name.bytes);
}
