#include "common/text/bpe.h"

#include <pthread.h>

/* Merging takes 36 bytes of memory for each byte of a piece. */
enum {
    LONG_PIECE_BYTES = 1 << 10, /* It is worth asking first whether it can fit. */
    HUGE_PIECE_BYTES = 1 << 20, /* A process merges one at a time. */
};

/* A run of bytes that has become one token, stored at the index of its first byte among those that are tokens. */
typedef struct part {
    int32_t token;
    ts_merge merge;   /* with the next part */
    int32_t previous; /* -1 for the first */
    int32_t next;     /* `count` for the last */
} part;

typedef struct merger {
    const ts_bpe *bpe;
    const char *piece;
    int32_t count;
    part *parts;
    /* A min-heap of (rank << 32 | part), so the lowest rank comes first and the leftmost wins a tie. An entry goes
     * stale when its part's `merge` changes, and is skipped when it surfaces. */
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

static ts_merge find_merge(const merger *state, int32_t start) {
    const part *left = &state->parts[start];
    const part *right = &state->parts[left->next];
    if (state->bpe->merges != NULL) {
        return ts_merges_find(state->bpe->merges, left->token, right->token);
    }
    int32_t token = ts_vocabulary_find(state->bpe->vocabulary, state->piece + start, (size_t)(right->next - start));
    return (ts_merge){token, token};
}

static void offer_merge(merger *state, int32_t start) {
    part *left = &state->parts[start];
    left->merge = left->next < state->count ? find_merge(state, start) : (ts_merge){-1, -1};
    if (left->merge.rank >= 0) {
        heap_push(state, (uint64_t)left->merge.rank << 32 | (uint32_t)start);
    }
}

static void merge(merger *state, int32_t start) {
    part *left = &state->parts[start];
    part *right = &state->parts[left->next];
    left->token = left->merge.token;
    left->next = right->next;
    right->merge.rank = -1;
    if (left->next < state->count) {
        state->parts[left->next].previous = start;
    }
    offer_merge(state, start);
    if (left->previous >= 0) {
        offer_merge(state, left->previous);
    }
}

static ts_status merge_piece(const ts_bpe *bpe, const char *piece, size_t bytes, ts_encode_bound *bound,
                             ts_buffer *scratch, ts_buffer *ids) {
    /* The heap starts with fewer than `bytes` entries, and each of as many merges takes one and adds at most two. */
    size_t heap_capacity = 2 * bytes;
    TS_TRY(ts_buffer_reserve(scratch, heap_capacity * sizeof(uint64_t) + bytes * sizeof(part)));
    merger state = {.bpe = bpe, .piece = piece, .heap = scratch->data};
    state.parts = (part *)(state.heap + heap_capacity);
    for (size_t i = 0; i < bytes; i++) {
        int32_t token = ts_vocabulary_find(bpe->vocabulary, piece + i, 1);
        state.parts[state.count] = (part){.token = token, .previous = state.count - 1, .next = state.count + 1};
        state.count += token >= 0;
    }
    for (int32_t i = 0; i < state.count; i++) {
        TS_TRY(ts_encode_bound_spend(bound, 1));
        offer_merge(&state, i);
    }
    while (state.heap_count > 0) {
        TS_TRY(ts_encode_bound_spend(bound, 1));
        uint64_t entry = heap_pop(&state);
        int32_t start = (int32_t)(entry & UINT32_MAX);
        if (state.parts[start].merge.rank == (int32_t)(entry >> 32)) {
            merge(&state, start);
        }
    }
    for (int32_t i = 0; i < state.count; i = state.parts[i].next) {
        TS_TRY(ts_buffer_append(ids, &state.parts[i].token, sizeof(int32_t)));
    }
    return TS_OK;
}

ts_status ts_bpe_encode(const ts_bpe *bpe, const char *piece, size_t bytes, ts_encode_bound *bound, ts_buffer *scratch,
                        ts_buffer *ids) {
    if (bytes > INT32_MAX) {
        return TS_FAIL(TS_INVALID, "the text has a word of more than %d bytes", INT32_MAX);
    }
    size_t fewest = bytes > LONG_PIECE_BYTES ? ts_vocabulary_fewest_tokens(bpe->vocabulary, piece, bytes) : 0;
    TS_TRY(ts_encode_bound_admit(bound, ids->bytes / sizeof(int32_t) + fewest));
    TS_TRY(ts_encode_bound_spend(bound, bytes));
    int32_t whole = bpe->whole_pieces ? ts_vocabulary_find(bpe->vocabulary, piece, bytes) : -1;
    if (whole >= 0) {
        return ts_buffer_append(ids, &whole, sizeof whole);
    }
    if (bytes <= HUGE_PIECE_BYTES) {
        return merge_piece(bpe, piece, bytes, bound, scratch, ids);
    }
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    ts_status status = merge_piece(bpe, piece, bytes, bound, scratch, ids);
    ts_buffer_free(scratch);
    pthread_mutex_unlock(&turn);
    return status;
}
