#include "common/cache/prefix_index.h"

#include "kernels/base/arithmetic.h"
#include "kernels/batch.h"
#include "kernels/math/noise.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* Serial numbers are never used twice, so a page that is listed again for other tokens inherits no followers. */
typedef struct entry {
    uint64_t serial; /* 0 while the page is not listed */
    uint64_t previous_serial;
    struct entry *next; /* in its bucket */
    int32_t tokens[TS_PAGE_TOKENS];
} entry;

struct ts_prefix_index {
    uint64_t seed; /* so that no choice of prompts can crowd one bucket */
    uint64_t last_serial;
    int bucket_count;
    entry **buckets;
    entry entries[]; /* by page */
};

ts_prefix_index *ts_prefix_index_create(int pages) {
    ts_prefix_index *index = calloc(1, sizeof *index + (size_t)pages * sizeof(entry));
    if (index == NULL) {
        return NULL;
    }
    index->bucket_count = ts_next_power_of_two(pages);
    index->buckets = calloc((size_t)index->bucket_count, sizeof(entry *));
    if (index->buckets == NULL || getentropy(&index->seed, sizeof index->seed) != 0) {
        ts_prefix_index_destroy(index);
        return NULL;
    }
    return index;
}

void ts_prefix_index_destroy(ts_prefix_index *index) {
    if (index != NULL) {
        free(index->buckets);
        free(index);
    }
}

uint64_t ts_page_hash(uint64_t before, const int32_t *tokens) {
    for (int i = 0; i < TS_PAGE_TOKENS; i += 2) {
        before = ts_mix64(before ^ ((uint64_t)(uint32_t)tokens[i] << 32 | (uint32_t)tokens[i + 1]));
    }
    return before;
}

/* No page's serial number reaches the top bit. */
static uint64_t serial_of(const ts_prefix_index *index, ts_prefix prefix) {
    return prefix.page != TS_NO_PAGE ? index->entries[prefix.page].serial : prefix.salt | UINT64_C(1) << 63;
}

static entry **bucket_of(const ts_prefix_index *index, uint64_t previous_serial, const int32_t *tokens) {
    return &index->buckets[ts_page_hash(ts_mix64(index->seed + previous_serial), tokens) & (index->bucket_count - 1)];
}

int32_t ts_prefix_index_find(const ts_prefix_index *index, ts_prefix previous, const int32_t *tokens) {
    uint64_t serial = serial_of(index, previous);
    for (const entry *at = *bucket_of(index, serial, tokens); at != NULL; at = at->next) {
        if (at->previous_serial == serial && memcmp(at->tokens, tokens, sizeof at->tokens) == 0) {
            return (int32_t)(at - index->entries);
        }
    }
    return TS_NO_PAGE;
}

void ts_prefix_index_add(ts_prefix_index *index, ts_prefix previous, const int32_t *tokens, int32_t page) {
    entry *added = &index->entries[page];
    added->serial = ++index->last_serial;
    added->previous_serial = serial_of(index, previous);
    memcpy(added->tokens, tokens, sizeof added->tokens);
    entry **bucket = bucket_of(index, added->previous_serial, tokens);
    added->next = *bucket;
    *bucket = added;
}

void ts_prefix_index_remove(ts_prefix_index *index, int32_t page) {
    entry *removed = &index->entries[page];
    entry **place = bucket_of(index, removed->previous_serial, removed->tokens);
    while (*place != removed) {
        place = &(*place)->next;
    }
    *place = removed->next;
    removed->serial = 0;
}

bool ts_prefix_index_lists(const ts_prefix_index *index, int32_t page) {
    return index->entries[page].serial != 0;
}
