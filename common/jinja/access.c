#include "common/jinja/access.h"

#include "common/jinja/builtins.h"

static jinja_value loop_attribute(jinja_value loop, jinja_text name) {
    int64_t index = (int64_t)loop.loop.index;
    int64_t length = (int64_t)loop.loop.items.count;
    const struct {
        const char *name;
        jinja_kind kind;
        int64_t integer;
    } counts[] = {{"index0", JINJA_INTEGER, index},
                  {"index", JINJA_INTEGER, index + 1},
                  {"first", JINJA_BOOLEAN, index == 0},
                  {"last", JINJA_BOOLEAN, index == length - 1},
                  {"length", JINJA_INTEGER, length},
                  {"revindex", JINJA_INTEGER, length - index},
                  {"revindex0", JINJA_INTEGER, length - index - 1},
                  {"depth", JINJA_INTEGER, 1},
                  {"depth0", JINJA_INTEGER, 0}};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        if (jinja_text_is(name, counts[i].name)) {
            return (jinja_value){.kind = counts[i].kind, .integer = counts[i].integer};
        }
    }
    int64_t neighbour = jinja_text_is(name, "previtem") ? index - 1 : jinja_text_is(name, "nextitem") ? index + 1 : -1;
    return neighbour >= 0 && neighbour < length ? loop.loop.items.items[neighbour] : JINJA_UNDEFINED_VALUE;
}

static jinja_value find_by_index(jinja_run *run, jinja_value subject, int64_t index) {
    int64_t length = (int64_t)jinja_length(run, subject);
    index += index < 0 ? length : 0;
    if (index < 0 || index >= length) {
        return JINJA_UNDEFINED_VALUE;
    }
    return subject.kind == JINJA_STRING
               ? jinja_string(jinja_cut_characters(run, subject.text, (size_t)index, (size_t)index + 1))
               : subject.list.items[index];
}

jinja_value jinja_find_item(jinja_run *run, jinja_value subject, jinja_value key) {
    if (subject.kind == JINJA_UNDEFINED) {
        jinja_refuse(run, "look inside", subject);
    }
    if (subject.kind == JINJA_DICT || subject.kind == JINJA_NAMESPACE) {
        const jinja_value *found = jinja_lookup(run, subject.kind == JINJA_DICT ? subject.dict : *subject.fields, key);
        return found != NULL ? *found : JINJA_UNDEFINED_VALUE;
    }
    if (subject.kind == JINJA_LOOP && key.kind == JINJA_STRING) {
        return loop_attribute(subject, key.text);
    }
    if ((jinja_is_indexed(subject) || subject.kind == JINJA_STRING) && jinja_is_whole(key)) {
        return find_by_index(run, subject, key.integer);
    }
    return JINJA_UNDEFINED_VALUE;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

/* From 0 to `length` going up, and from -1 to length - 1 going down. */
static int64_t slice_bound(jinja_run *run, jinja_value bound, int64_t length, bool down, int64_t fallback) {
    if (bound.kind == JINJA_NONE) {
        return fallback;
    }
    int64_t index = jinja_expect_integer(run, bound);
    return clamp(index < 0 ? index + length : index, down ? -1 : 0, down ? length - 1 : length);
}

jinja_value jinja_slice(jinja_run *run, jinja_value subject, jinja_value start, jinja_value stop, jinja_value step) {
    bool is_string = subject.kind == JINJA_STRING;
    if (!is_string && !jinja_is_indexed(subject)) {
        jinja_refuse(run, "slice", subject);
    }
    int64_t stride = step.kind == JINJA_NONE ? 1 : clamp(jinja_expect_integer(run, step), INT32_MIN, INT32_MAX);
    if (stride == 0) {
        jinja_fail(run, TS_INVALID, "a slice's step cannot be zero");
    }
    int64_t length = (int64_t)jinja_length(run, subject);
    bool down = stride < 0;
    int64_t from = slice_bound(run, start, length, down, down ? length - 1 : 0);
    int64_t to = slice_bound(run, stop, length, down, down ? -1 : length);
    if (stride == 1 && from < to) {
        size_t count = (size_t)(to - from);
        return is_string ? jinja_string(jinja_cut_characters(run, subject.text, (size_t)from, (size_t)to))
                         : jinja_sequence(subject.kind, (jinja_list){subject.list.items + from, count, count});
    }
    jinja_list items = jinja_items(run, subject);
    jinja_list taken = {0};
    for (int64_t i = from; down ? i > to : i < to; i += stride) {
        jinja_push(run, &taken, items.items[i]);
    }
    return is_string ? jinja_string(jinja_join(run, taken, jinja_own_text(""))) : jinja_sequence(subject.kind, taken);
}

/* A part of a path that is all digits is an index. */
static jinja_value path_key(jinja_text part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.length; i++) {
        if (part.bytes[i] < '0' || part.bytes[i] > '9' || index > INT32_MAX) {
            return jinja_string(part);
        }
        index = 10 * index + (part.bytes[i] - '0');
    }
    return part.length > 0 ? jinja_integer(index) : jinja_string(part);
}

jinja_value jinja_follow(jinja_run *run, jinja_value subject, jinja_value path, jinja_subscript *subscript) {
    if (path.kind != JINJA_STRING) {
        return jinja_is_given(path) ? subscript(run, subject, path) : subject;
    }
    for (size_t start = 0, end = 0; end < path.text.length; start = end + 1) {
        end = jinja_find(run, path.text, jinja_own_text("."), start);
        end = end == JINJA_NOT_FOUND ? path.text.length : end;
        subject = subscript(run, subject, path_key(jinja_cut(path.text, start, end)));
    }
    return subject;
}

size_t jinja_length(jinja_run *run, jinja_value subject) {
    switch (subject.kind) {
    case JINJA_UNDEFINED:
        return 0;
    case JINJA_STRING:
        return jinja_count_characters(run, subject.text);
    case JINJA_LIST:
    case JINJA_TUPLE:
        return subject.list.count;
    case JINJA_DICT:
        return subject.dict.pairs.count / 2;
    default:
        jinja_refuse(run, "take the length of", subject);
    }
}
