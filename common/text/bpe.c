#include "common/text/bpe.h"

/* A run of bytes that has become one token, stored at the index of its first byte. */
typedef struct part {
    int32_t token;
    int32_t merged;   /* the token that it would form with the next part, or -1 */
    int32_t previous; /* -1 for the first */
    int32_t next;     /* the piece's length for the last */
} part;

typedef struct merger {
    const ts_vocabulary *vocabulary;
    const char *piece;
    int32_t bytes;
    part *parts;
    /* A min-heap of (merged token << 32 | part), so the lowest rank comes first and the leftmost wins a tie. An entry
     * goes stale when its part's `merged` changes, and is skipped when it surfaces. */
    uint64_t *heap;
    size_t heap_count;
} merger;

static void heap_push(merger *state, uint64_t entry) {
    size_t at = state->heap_count++;
    for (; at > 0 && state->heap[(at - 1) / 2] > entry; at = (at - 1) / 2) {
        state->heap[at] = state->heap[(at - 1) / 2];
    }
    state->heap[at] = entry;
}

static uint64_t heap_pop(merger *state) {
    uint64_t *heap = state->heap;
    uint64_t least = heap[0];
    uint64_t last = heap[--state->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < state->heap_count; child = 2 * at + 1) {
        child += child + 1 < state->heap_count && heap[child + 1] < heap[child];
        if (last <= heap[child]) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return least;
}

static void offer_merge(merger *state, int32_t start) {
    part *left = &state->parts[start];
    left->merged = -1;
    if (left->next < state->bytes) {
        int32_t end = state->parts[left->next].next;
        left->merged = ts_vocabulary_find(state->vocabulary, state->piece + start, (size_t)(end - start));
    }
    if (left->merged >= 0) {
        heap_push(state, (uint64_t)left->merged << 32 | (uint32_t)start);
    }
}

static void merge(merger *state, int32_t start) {
    part *left = &state->parts[start];
    part *right = &state->parts[left->next];
    left->token = left->merged;
    left->next = right->next;
    right->merged = -1;
    if (left->next < state->bytes) {
        state->parts[left->next].previous = start;
    }
    offer_merge(state, start);
    if (left->previous >= 0) {
        offer_merge(state, left->previous);
    }
}

ts_status ts_bpe_encode(const ts_vocabulary *vocabulary, const char *piece, size_t bytes, ts_buffer *scratch,
                        ts_buffer *ids) {
    int32_t whole = ts_vocabulary_find(vocabulary, piece, bytes);
    if (whole >= 0) {
        return ts_buffer_append(ids, &whole, sizeof whole);
    }
    /* The heap starts with fewer than `bytes` entries, and each of as many merges takes one and adds at most two. */
    size_t heap_capacity = 2 * bytes;
    TS_TRY(ts_buffer_reserve(scratch, heap_capacity * sizeof(uint64_t) + bytes * sizeof(part)));
    merger state = {.vocabulary = vocabulary, .piece = piece, .bytes = (int32_t)bytes, .heap = scratch->data};
    state.parts = (part *)(state.heap + heap_capacity);
    for (int32_t i = 0; i < state.bytes; i++) {
        state.parts[i] = (part){ts_vocabulary_find(vocabulary, piece + i, 1), -1, i - 1, i + 1};
    }
    for (int32_t i = 0; i < state.bytes; i++) {
        offer_merge(&state, i);
    }
    while (state.heap_count > 0) {
        uint64_t entry = heap_pop(&state);
        int32_t start = (int32_t)(entry & UINT32_MAX);
        if (state.parts[start].merged == (int32_t)(entry >> 32)) {
            merge(&state, start);
        }
    }
    for (int32_t i = 0; i < state.bytes; i = state.parts[i].next) {
        TS_TRY(ts_buffer_append(ids, &state.parts[i].token, sizeof(int32_t)));
    }
    return TS_OK;
}
