/* What a model needs on one device, and the cache that then fits. A plan is made by running the model's own loading
 * code on a device that only counts, so it cannot drift from what is allocated. */
#ifndef TS_COMMON_CACHE_MEMORY_H
#define TS_COMMON_CACHE_MEMORY_H

#include "common/cache/cache.h"

enum {
    TS_LARGE_STEP_SIZES = 2
};

/* A size of prefill step beyond the planned one. */
typedef struct ts_large_step {
    int rows;     /* 0 if there is no such size */
    size_t bytes; /* of further scratch */
} ts_large_step;

typedef struct ts_memory_plan {
    size_t weight_bytes;
    size_t scratch_bytes; /* activations and logits, and on a GPU room for CUDA graphs and the allocator's rounding */
    size_t token_bytes;   /* of cache, for each token, with its share of any states that grow with the cache */
    size_t state_bytes;   /* of the recurrent states that a cache of any size has */
    ts_large_step large_steps[TS_LARGE_STEP_SIZES]; /* the largest first */
} ts_memory_plan;

enum {
    TS_AUTO_CACHE_TOKENS = 1 << 18
};

/* What CUDA, and with several ranks NCCL, take of a GPU's memory before anything is loaded. For planning from a card's
 * size: a running service reads its free memory instead. It is 0 for a CPU. */
size_t ts_runtime_bytes(ts_device_kind kind, int ranks);

/* The tokens of cache, in whole pages, that fit in `available` bytes beside the rest of the plan; 0 if none do. */
int ts_memory_tokens_that_fit(const ts_memory_plan *plan, size_t available);

/* The size of the cache: `wanted` in whole pages or, if that is 0, what fits up to TS_AUTO_CACHE_TOKENS. Fails with
 * TS_EXHAUSTED, giving all the figures, if it cannot fit. */
ts_status ts_memory_choose_cache(const ts_memory_plan *plan, size_t available, int wanted, int *tokens);

/* The rows of the largest step that is worth its scratch, or 0. It must leave room for the `wanted` cache or, if that
 * is 0, take no more than an eighth of the room for one. */
int ts_memory_large_step_rows(const ts_memory_plan *plan, size_t available, int wanted);

/* Counts in the scratch for steps of that many rows, after which the plan offers no other size. 0 changes nothing. */
void ts_memory_add_large_steps(ts_memory_plan *plan, int rows);

/* The memory that a model with this much cache takes. */
size_t ts_memory_total_bytes(const ts_memory_plan *plan, int cache_tokens);

/* The plan of a model that is loaded, or counted, in `arena`, where its weights took the first `weight_bytes`. */
ts_memory_plan ts_memory_plan_of(const ts_device *device, const ts_arena *arena, size_t weight_bytes,
                                 const ts_model_limits *limits, const ts_cache *cache);

#endif
