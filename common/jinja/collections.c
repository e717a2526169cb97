/* The filters that work on lists and dicts. */
#include "common/jinja/access.h"
#include "common/jinja/arithmetic.h"
#include "common/jinja/builtins.h"
#include "common/jinja/compare.h"
#include "common/jinja/letters.h"
#include "common/jinja/methods.h"
#include "common/jinja/print.h"

enum {
    FIRST,
    LAST,
};

/* The same part of each item; see jinja_follow. */
static jinja_list parts_of(jinja_run *run, jinja_list items, jinja_value path) {
    jinja_list parts = {0};
    for (size_t i = 0; i < items.count; i++) {
        jinja_push(run, &parts, jinja_follow(run, items.items[i], path, jinja_item));
    }
    return parts;
}

/* The same, as filters compare them: without case unless asked. */
static const jinja_value *keys_of(jinja_run *run, jinja_list items, jinja_value path, jinja_value case_sensitive) {
    jinja_list keys = parts_of(run, items, path);
    for (size_t i = 0; i < keys.count && !jinja_is_true(case_sensitive); i++) {
        if (keys.items[i].kind == JINJA_STRING) {
            keys.items[i].text = jinja_change_case(run, keys.items[i].text, JINJA_NO_CAPITALS);
        }
    }
    return keys.items;
}

static jinja_list pairs_of(const jinja_call *call) {
    if (call->self.kind != JINJA_DICT) {
        jinja_refuse(call->run, "take the pairs of", call->self);
    }
    return jinja_pairs(call->run, call->self.dict);
}

static jinja_value items(const jinja_call *call) {
    return jinja_sequence(JINJA_GENERATOR, call->self.kind == JINJA_UNDEFINED ? (jinja_list){0} : pairs_of(call));
}

static jinja_value list(const jinja_call *call) {
    return jinja_sequence(JINJA_LIST, jinja_items(call->run, call->self));
}

static jinja_value length(const jinja_call *call) {
    return jinja_integer((int64_t)jinja_length(call->run, call->self));
}

static jinja_value end_item(const jinja_call *call) {
    return jinja_item(call->run, list(call), jinja_integer(call->variant == FIRST ? 0 : -1));
}

static jinja_value reverse(const jinja_call *call) {
    jinja_value subject = call->self.kind == JINJA_STRING ? call->self : list(call);
    jinja_value reversed = jinja_slice(call->run, subject, jinja_none(), jinja_none(), jinja_integer(-1));
    reversed.kind = jinja_is_indexed(call->self) ? JINJA_GENERATOR : reversed.kind;
    return reversed;
}

static jinja_value join(const jinja_call *call) {
    jinja_list parts = parts_of(call->run, jinja_items(call->run, call->self), call->at[1]);
    return jinja_string(jinja_join(call->run, parts, jinja_to_text(call->run, call->at[0])));
}

static jinja_value sum(const jinja_call *call) {
    jinja_list terms = parts_of(call->run, jinja_items(call->run, call->self), call->at[0]);
    jinja_value total = jinja_is_given(call->at[1]) ? call->at[1] : jinja_integer(0);
    for (size_t i = 0; i < terms.count; i++) {
        total = jinja_calculate(call->run, "+", total, terms.items[i]);
    }
    return total;
}

static jinja_value sorted(jinja_run *run, jinja_list all, jinja_value path, jinja_value case_sensitive,
                          bool descending) {
    return jinja_sequence(JINJA_LIST, jinja_sort(run, all, keys_of(run, all, path, case_sensitive), descending));
}

static jinja_value sort(const jinja_call *call) {
    return sorted(call->run, jinja_items(call->run, call->self), call->at[2], call->at[1], jinja_is_true(call->at[0]));
}

static jinja_value sort_pairs(const jinja_call *call) {
    bool by_value = jinja_text_is(jinja_to_text(call->run, call->at[1]), "value");
    return sorted(call->run, pairs_of(call), jinja_integer(by_value), call->at[0], jinja_is_true(call->at[2]));
}

static jinja_value extreme(const jinja_call *call) {
    jinja_list all = jinja_items(call->run, call->self);
    jinja_value ranked = sorted(call->run, all, call->at[1], call->at[0], call->variant == LAST);
    return jinja_item(call->run, ranked, jinja_integer(0));
}

static jinja_value unique(const jinja_call *call) {
    jinja_list all = jinja_items(call->run, call->self);
    const jinja_value *keys = keys_of(call->run, all, call->at[1], call->at[0]);
    jinja_dict firsts = {0};
    for (size_t i = 0; i < all.count; i++) {
        if (jinja_lookup(call->run, firsts, keys[i]) == NULL) {
            jinja_assign(call->run, &firsts, keys[i], all.items[i]);
        }
    }
    return jinja_sequence(JINJA_GENERATOR, parts_of(call->run, jinja_pairs(call->run, firsts), jinja_integer(1)));
}

const jinja_builtin JINJA_COLLECTION_FILTERS[] = {
    {"count", .function = length},
    {"dictsort", sort_pairs, .parameters = {"case_sensitive", "by", "reverse"}},
    {"first", end_item, .variant = FIRST},
    {"items", .function = items},
    {"join", join, .parameters = {"d", "attribute"}},
    {"last", end_item, .variant = LAST},
    {"length", .function = length},
    {"list", .function = list},
    {"max", extreme, {"case_sensitive", "attribute"}, .variant = LAST},
    {"min", extreme, {"case_sensitive", "attribute"}, .variant = FIRST},
    {"reverse", .function = reverse},
    {"sort", sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"sum", sum, .parameters = {"attribute", "start"}},
    {"unique", unique, .parameters = {"case_sensitive", "attribute"}},
    {0},
};
