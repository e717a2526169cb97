#include "common/jinja/compare.h"

#include <string.h>

static int order_texts(jinja_run *run, jinja_text left, jinja_text right) {
    size_t shorter = left.length < right.length ? left.length : right.length;
    jinja_spend_on_bytes(run, shorter);
    int order = memcmp(left.bytes, right.bytes, shorter);
    return order != 0 ? order : (left.length > right.length) - (left.length < right.length);
}

static bool less_lists(jinja_run *run, jinja_list left, jinja_list right) {
    size_t common = jinja_common_items(run, left, right);
    if (common == left.count || common == right.count) {
        return left.count < right.count;
    }
    jinja_enter(run);
    bool less = jinja_less(run, left.items[common], right.items[common]);
    jinja_leave(run);
    return less;
}

bool jinja_less(jinja_run *run, jinja_value left, jinja_value right) {
    jinja_spend(run, 1);
    if (jinja_is_whole(left) && jinja_is_whole(right)) {
        return left.integer < right.integer;
    }
    if (jinja_is_number(left) && jinja_is_number(right)) {
        return jinja_expect_number(run, left) < jinja_expect_number(run, right);
    }
    if (left.kind == JINJA_STRING && right.kind == JINJA_STRING) {
        return order_texts(run, left.text, right.text) < 0;
    }
    if (left.kind == right.kind && jinja_is_indexed(left)) {
        return less_lists(run, left.list, right.list);
    }
    jinja_fail(run, TS_INVALID, "cannot order %s and %s", jinja_kind_name(left), jinja_kind_name(right));
}

bool jinja_contains(jinja_run *run, jinja_value container, jinja_value item) {
    if (container.kind == JINJA_STRING) {
        return jinja_find(run, container.text, jinja_expect_string(run, item), 0) != JINJA_NOT_FOUND;
    }
    if (container.kind == JINJA_DICT) {
        return jinja_lookup(run, container.dict, item) != NULL;
    }
    jinja_list items = jinja_items(run, container);
    for (size_t i = 0; i < items.count; i++) {
        if (jinja_equal(run, &items.items[i], &item)) {
            return true;
        }
    }
    return false;
}

bool jinja_relate(jinja_run *run, const char *relation, jinja_value left, jinja_value right) {
    switch (relation[0]) {
    case '=':
    case '!':
        return jinja_equal(run, &left, &right) == (relation[0] == '=');
    case '<':
    case '>':
        return (relation[0] == '<' ? jinja_less(run, left, right) : jinja_less(run, right, left)) ||
               (relation[1] == '=' && jinja_equal(run, &left, &right));
    default:
        return jinja_contains(run, right, left) == (strcmp(relation, "in") == 0);
    }
}

/* A comparison may jump out, which qsort would not survive without a leak. */
static void merge_sort(jinja_run *run, const jinja_value *keys, bool descending, size_t *order, size_t *scratch,
                       size_t count) {
    if (count < 2) {
        return;
    }
    size_t half = count / 2;
    merge_sort(run, keys, descending, order, scratch, half);
    merge_sort(run, keys, descending, order + half, scratch, count - half);
    memcpy(scratch, order, half * sizeof *order);
    for (size_t left = 0, right = half, out = 0; left < half; out++) {
        bool overtakes = right < count && (descending ? jinja_less(run, keys[scratch[left]], keys[order[right]])
                                                      : jinja_less(run, keys[order[right]], keys[scratch[left]]));
        order[out] = overtakes ? order[right++] : scratch[left++];
    }
}

jinja_list jinja_sort(jinja_run *run, jinja_list items, const jinja_value *keys, bool descending) {
    size_t *order = jinja_allocate(run, 2 * items.count, sizeof *order);
    for (size_t i = 0; i < items.count; i++) {
        order[i] = i;
    }
    merge_sort(run, keys, descending, order, order + items.count, items.count);
    jinja_list sorted = {0};
    for (size_t i = 0; i < items.count; i++) {
        jinja_push(run, &sorted, items.items[order[i]]);
    }
    return sorted;
}
