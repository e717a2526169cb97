#include "common/text/merges.h"

#include <stdlib.h>
#include <string.h>

#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15) /* 2^64 over the golden ratio */

typedef struct slot {
    int32_t left, right;
    ts_merge merge;
} slot;

/* A hash table with linear probing, at most half full. Every field of a free slot is -1. */
struct ts_merges {
    size_t mask;
    slot slots[];
};

ts_status ts_merges_create(size_t capacity, ts_merges **out) {
    size_t slots = 2;
    while (slots < 2 * capacity) {
        slots *= 2;
    }
    *out = malloc(sizeof **out + slots * sizeof(slot));
    if (*out == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for %zu merges", capacity);
    }
    (*out)->mask = slots - 1;
    memset((*out)->slots, 0xff, slots * sizeof(slot));
    return TS_OK;
}

void ts_merges_destroy(ts_merges *merges) {
    free(merges);
}

/* The slot that holds the pair, or else the free one where it would go. */
static size_t find_slot(const ts_merges *merges, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left * HASH_FACTOR + (uint64_t)right) * HASH_FACTOR;
    for (size_t at = (size_t)(hash >> 32);; at++) {
        const slot *held = &merges->slots[at & merges->mask];
        if (held->left < 0 || (held->left == left && held->right == right)) {
            return at & merges->mask;
        }
    }
}

void ts_merges_set(ts_merges *merges, int32_t left, int32_t right, ts_merge merge) {
    merges->slots[find_slot(merges, left, right)] = (slot){left, right, merge};
}

ts_merge ts_merges_find(const ts_merges *merges, int32_t left, int32_t right) {
    return merges->slots[find_slot(merges, left, right)].merge;
}
