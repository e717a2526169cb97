#include "common/jinja/value.h"

#include <string.h>

jinja_value jinja_none(void) {
    return (jinja_value){.kind = JINJA_NONE};
}

jinja_value jinja_boolean(bool truth) {
    return (jinja_value){.kind = JINJA_BOOLEAN, .integer = truth};
}

jinja_value jinja_integer(int64_t integer) {
    return (jinja_value){.kind = JINJA_INTEGER, .integer = integer};
}

jinja_value jinja_float(double real) {
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

jinja_value jinja_string(jinja_text text) {
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

jinja_value jinja_sequence(jinja_kind kind, jinja_list list) {
    return (jinja_value){.kind = kind, .list = list};
}

jinja_value jinja_mapping(jinja_dict dict) {
    return (jinja_value){.kind = JINJA_DICT, .dict = dict};
}

static jinja_value from_json_string(jinja_run *run, const char *bytes, size_t length, bool is_data,
                                    const char *const *own_words) {
    jinja_text text = {.bytes = bytes, .length = length};
    for (; is_data && own_words != NULL && *own_words != NULL; own_words++) {
        is_data = !jinja_text_is(text, *own_words);
    }
    return jinja_string(is_data ? jinja_data_text(run, bytes, length) : text);
}

static jinja_value from_json_container(jinja_run *run, const json_t *json, bool is_data, const char *const *own_words) {
    jinja_enter(run);
    jinja_list list = {0};
    for (size_t i = 0; i < json_array_size(json); i++) {
        jinja_push(run, &list, jinja_from_json(run, json_array_get(json, i), is_data, own_words));
    }
    const char *key;
    size_t key_length;
    json_t *member;
    json_object_keylen_foreach((json_t *)json, key, key_length, member) {
        jinja_push(run, &list, from_json_string(run, key, key_length, is_data, own_words));
        jinja_push(run, &list, jinja_from_json(run, member, is_data, own_words));
    }
    jinja_leave(run);
    return json_is_array(json) ? jinja_sequence(JINJA_LIST, list) : jinja_mapping((jinja_dict){list});
}

jinja_value jinja_from_json(jinja_run *run, const json_t *json, bool is_data, const char *const *own_words) {
    switch (json_typeof(json)) {
    case JSON_OBJECT:
    case JSON_ARRAY:
        return from_json_container(run, json, is_data, own_words);
    case JSON_STRING:
        return from_json_string(run, json_string_value(json), json_string_length(json), is_data, own_words);
    case JSON_INTEGER:
        return jinja_integer(json_integer_value(json));
    case JSON_REAL:
        return jinja_float(json_real_value(json));
    case JSON_NULL:
        return jinja_none();
    default:
        return jinja_boolean(json_is_true(json));
    }
}

void jinja_push(jinja_run *run, jinja_list *list, jinja_value item) {
    if (list->count == list->capacity) {
        list->capacity = list->count > 0 ? 2 * list->count : 2;
        jinja_value *items = jinja_allocate(run, list->capacity, sizeof *items);
        list->items = list->count > 0 ? memcpy(items, list->items, list->count * sizeof *items) : items;
    }
    list->items[list->count++] = item;
}

size_t jinja_common_items(jinja_run *run, jinja_list left, jinja_list right) {
    jinja_enter(run);
    size_t count = 0;
    while (count < left.count && count < right.count && jinja_equal(run, &left.items[count], &right.items[count])) {
        count++;
    }
    jinja_leave(run);
    return count;
}

static bool equal_dicts(jinja_run *run, jinja_dict left, jinja_dict right) {
    jinja_enter(run);
    bool equal = left.pairs.count == right.pairs.count;
    for (size_t i = 0; equal && i < left.pairs.count; i += 2) {
        const jinja_value *other = jinja_lookup(run, right, left.pairs.items[i]);
        equal = other != NULL && jinja_equal(run, &left.pairs.items[i + 1], other);
    }
    jinja_leave(run);
    return equal;
}

static bool equal_texts(jinja_run *run, jinja_text left, jinja_text right) {
    if (left.length != right.length) {
        return false;
    }
    jinja_spend_on_bytes(run, left.length);
    return memcmp(left.bytes, right.bytes, left.length) == 0;
}

bool jinja_equal(jinja_run *run, const jinja_value *left, const jinja_value *right) {
    jinja_spend(run, 1);
    if (left->kind == JINJA_STRING && right->kind == JINJA_STRING) {
        return equal_texts(run, left->text, right->text);
    }
    if (jinja_is_whole(*left) && jinja_is_whole(*right)) {
        return left->integer == right->integer;
    }
    if (jinja_is_number(*left) && jinja_is_number(*right)) {
        return jinja_expect_number(run, *left) == jinja_expect_number(run, *right);
    }
    if (left->kind != right->kind) {
        return false;
    }
    switch (left->kind) {
    case JINJA_LIST:
    case JINJA_TUPLE:
        return left->list.count == right->list.count &&
               jinja_common_items(run, left->list, right->list) == left->list.count;
    case JINJA_DICT:
        return equal_dicts(run, left->dict, right->dict);
    case JINJA_NAMESPACE:
        return left->fields == right->fields;
    default:
        return !jinja_is_given(*left);
    }
}

jinja_value *jinja_lookup(jinja_run *run, jinja_dict dict, jinja_value key) {
    for (size_t i = 0; i < dict.pairs.count; i += 2) {
        if (jinja_equal(run, &dict.pairs.items[i], &key)) {
            return &dict.pairs.items[i + 1];
        }
    }
    return NULL;
}

void jinja_assign(jinja_run *run, jinja_dict *dict, jinja_value key, jinja_value value) {
    jinja_value *place = jinja_lookup(run, *dict, key);
    if (place != NULL) {
        *place = value;
    } else {
        jinja_push(run, &dict->pairs, key);
        jinja_push(run, &dict->pairs, value);
    }
}

jinja_list jinja_pairs(jinja_run *run, jinja_dict dict) {
    jinja_list pairs = {0};
    for (size_t i = 0; i < dict.pairs.count; i += 2) {
        jinja_push(run, &pairs, jinja_sequence(JINJA_TUPLE, (jinja_list){&dict.pairs.items[i], 2, 2}));
    }
    return pairs;
}

bool jinja_is_whole(jinja_value value) {
    return value.kind == JINJA_INTEGER || value.kind == JINJA_BOOLEAN;
}

bool jinja_is_number(jinja_value value) {
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

bool jinja_is_indexed(jinja_value value) {
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

bool jinja_is_given(jinja_value value) {
    return value.kind != JINJA_UNDEFINED && value.kind != JINJA_NONE;
}

bool jinja_is_true(jinja_value value) {
    switch (value.kind) {
    case JINJA_BOOLEAN:
    case JINJA_INTEGER:
        return value.integer != 0;
    case JINJA_FLOAT:
        return value.real != 0;
    case JINJA_STRING:
        return value.text.length > 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
        return value.list.count > 0;
    case JINJA_DICT:
        return value.dict.pairs.count > 0;
    default:
        return jinja_is_given(value);
    }
}

const char *jinja_kind_name(jinja_value value) {
    static const char *const NAMES[] = {[JINJA_UNDEFINED] = "an undefined value",
                                        [JINJA_NONE] = "none",
                                        [JINJA_BOOLEAN] = "a boolean",
                                        [JINJA_INTEGER] = "an integer",
                                        [JINJA_FLOAT] = "a float",
                                        [JINJA_STRING] = "a string",
                                        [JINJA_LIST] = "a list",
                                        [JINJA_TUPLE] = "a tuple",
                                        [JINJA_GENERATOR] = "a generator",
                                        [JINJA_DICT] = "a dict",
                                        [JINJA_NAMESPACE] = "a namespace",
                                        [JINJA_LOOP] = "a loop",
                                        [JINJA_MACRO] = "a macro",
                                        [JINJA_FUNCTION] = "a function"};
    return NAMES[value.kind];
}

void jinja_refuse(jinja_run *run, const char *action, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED && value.missing_name != NULL) {
        jinja_fail(run, TS_INVALID, "cannot %s '%s', which is undefined", action, value.missing_name);
    }
    jinja_fail(run, TS_INVALID, "cannot %s %s", action, jinja_kind_name(value));
}

int64_t jinja_expect_integer(jinja_run *run, jinja_value value) {
    if (!jinja_is_whole(value)) {
        jinja_refuse(run, "take an integer from", value);
    }
    return value.integer;
}

double jinja_expect_number(jinja_run *run, jinja_value value) {
    if (!jinja_is_number(value)) {
        jinja_refuse(run, "take a number from", value);
    }
    return value.kind == JINJA_FLOAT ? value.real : (double)value.integer;
}

jinja_text jinja_expect_string(jinja_run *run, jinja_value value) {
    if (value.kind != JINJA_STRING) {
        jinja_refuse(run, "take a string from", value);
    }
    return value.text;
}

jinja_list jinja_items(jinja_run *run, jinja_value value) {
    jinja_list items = {0};
    if (jinja_is_indexed(value) || value.kind == JINJA_GENERATOR) {
        items = value.list;
    } else if (value.kind == JINJA_STRING) {
        while (value.text.length > 0) {
            jinja_push(run, &items, jinja_string(jinja_take_character(run, &value.text).text));
        }
    } else if (value.kind == JINJA_DICT) {
        for (size_t i = 0; i < value.dict.pairs.count; i += 2) {
            jinja_push(run, &items, value.dict.pairs.items[i]);
        }
    } else if (value.kind != JINJA_UNDEFINED) {
        jinja_refuse(run, "loop over", value);
    }
    return items;
}
