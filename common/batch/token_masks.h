/* The token masks of one step, in host memory: which tokens may be chosen after each of its rows that have logits. */
#ifndef TS_COMMON_BATCH_TOKEN_MASKS_H
#define TS_COMMON_BATCH_TOKEN_MASKS_H

#include "kernels/sampling.h"

#include <stdatomic.h>
#include <string.h>

/* What an output has in place of a mask's index. */
enum {
    TS_MASK_NONE = -1,    /* Every token is allowed. */
    TS_MASK_UNKNOWN = -2, /* The choice after this node is not to be trusted, so an accepted path ends before it. */
};

/* Rows often share a mask, as all do inside a string, and only the `count` in use go to the device and the ranks. */
typedef struct ts_token_masks {
    int words; /* of one mask */
    int outputs;
    int32_t *of_output; /* [outputs] */
    uint32_t *bits;     /* [count, words], with room for one mask for each output */
    atomic_int count;
} ts_token_masks;

static inline uint32_t *ts_token_masks_at(const ts_token_masks *masks, int index) {
    return masks->bits + (size_t)index * masks->words;
}

/* Copies a mask, and returns its index. Several threads may call it at once. */
static inline int ts_token_masks_add(ts_token_masks *masks, const uint32_t *mask) {
    int index = atomic_fetch_add(&masks->count, 1);
    memcpy(ts_token_masks_at(masks, index), mask, masks->words * sizeof *mask);
    return index;
}

#endif
