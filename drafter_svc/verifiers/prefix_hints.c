#include "drafter_svc/verifiers/prefix_hints.h"

#include "common/cache/prefix_index.h"
#include "kernels/batch.h"

#include <stddef.h>

static size_t place_of(const ts_prefix_hints *hints, uint64_t hash) {
    return hash % (sizeof hints->marks / sizeof *hints->marks);
}

static uint32_t mark_of(uint64_t hash) {
    return (uint32_t)(hash >> 32) | 1U;
}

void ts_prefix_hints_add(ts_prefix_hints *hints, uint64_t salt, const int32_t *tokens, int count) {
    uint64_t hash = salt;
    for (int start = 0; start + TS_PAGE_TOKENS <= count; start += TS_PAGE_TOKENS) {
        hash = ts_page_hash(hash, tokens + start);
        hints->marks[place_of(hints, hash)] = mark_of(hash);
    }
}

/* Goes on past a miss, since another prefix may have taken the place of an early page. */
int ts_prefix_hints_find(const ts_prefix_hints *hints, uint64_t salt, const int32_t *tokens, int count) {
    int found = 0;
    uint64_t hash = salt;
    for (int start = 0; start + TS_PAGE_TOKENS <= count; start += TS_PAGE_TOKENS) {
        hash = ts_page_hash(hash, tokens + start);
        found = hints->marks[place_of(hints, hash)] == mark_of(hash) ? start + TS_PAGE_TOKENS : found;
    }
    return found;
}
