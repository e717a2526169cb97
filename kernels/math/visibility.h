/* Where a row's keys are: the one definition of paging and visibility that every kernel uses. */
#ifndef TS_KERNELS_MATH_VISIBILITY_H
#define TS_KERNELS_MATH_VISIBILITY_H

#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

/* The cache slot of the token at `index` of the span's sequence. */
TS_INLINE int ts_slot(const int32_t *pages, const ts_span *span, int index) {
    return pages[span->first_page + index / TS_PAGE_TOKENS] * TS_PAGE_TOKENS + index % TS_PAGE_TOKENS;
}

/* Writes a node's mask, and gives its depth. Ancestors come in falling order, so each word is finished before the next
 * is begun. */
TS_INLINE int ts_mark_ancestors(const int32_t *parents, int node, uint32_t *mask) {
    int depth = -1;
    for (int word = TS_MASK_WORDS - 1; word >= 0; word--) {
        uint32_t bits = 0;
        for (; node >= word * 32; node = parents[node]) {
            bits |= 1U << (node % 32);
            depth++;
        }
        mask[word] = bits;
    }
    return depth;
}

/* Fills in one row of the batch, and its mask if it is a node of a tree. */
TS_INLINE void ts_lay_out_row(const ts_batch *batch, int row) {
    ts_row place = {-1, 0, 0};
    for (int index = 0; index < batch->span_count; index++) {
        const ts_span *span = &batch->spans[index];
        int node = row - span->first_row;
        if (node < 0 || node >= span->rows) {
            continue;
        }
        int depth = span->is_tree ? ts_mark_ancestors(batch->parents + span->first_row, node,
                                                      batch->mask + (size_t)row * TS_MASK_WORDS)
                                  : node;
        place.span = index;
        place.position = span->prefix + depth;
        place.slot = ts_slot(batch->pages, span, span->prefix + node);
        break;
    }
    batch->rows[row] = place;
}

TS_INLINE int ts_count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __popc(bits);
#else
    return __builtin_popcount(bits);
#endif
}

/* Parents come before children, so a node's ancestor at a depth is that set bit of its mask, counted from 0. */
TS_INLINE int ts_ancestor_at_depth(const uint32_t *mask, int depth) {
    int word = 0;
    for (; depth >= ts_count_bits(mask[word]); word++) {
        depth -= ts_count_bits(mask[word]);
    }
    uint32_t bits = mask[word];
    for (; depth > 0; depth--) {
        bits &= bits - 1;
    }
    return word * 32 + ts_count_bits((bits & (0U - bits)) - 1);
}

/* The cache slot of the key that `row` sees at `position`. */
TS_INLINE int ts_key_slot(const ts_batch *batch, const ts_span *span, int row, int position) {
    int index = position;
    if (span->is_tree && position > span->prefix) {
        index = span->prefix + ts_ancestor_at_depth(batch->mask + (size_t)row * TS_MASK_WORDS, position - span->prefix);
    }
    return ts_slot(batch->pages, span, index);
}

typedef struct ts_key_range {
    int first, end; /* positions; `end` is not included */
} ts_key_range;

/* The keys that a row at `position` sees. */
TS_INLINE ts_key_range ts_visible_keys(const ts_attention_params *params, const ts_span *span, int position) {
    ts_key_range keys = {0, params->bidirectional && !span->is_tree ? span->prefix + span->rows : position + 1};
    if (params->window > 0) {
        keys.first = ts_max(0, position - params->window + 1);
        keys.end = ts_min(keys.end, position + params->window);
    }
    return keys;
}

/* The elements that one KV head takes in a row of the cache. */
TS_INLINE int ts_cached_head_width(const ts_attention_shape *shape) {
    return ts_max(shape->key_width, shape->value_offset + shape->value_width);
}

#endif
