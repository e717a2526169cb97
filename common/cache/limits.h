/* What a model's memory is planned for when it is loaded. */
#ifndef TS_COMMON_CACHE_LIMITS_H
#define TS_COMMON_CACHE_LIMITS_H

#include "kernels/dtype.h"

typedef struct ts_model_limits {
    ts_dtype dtype;    /* of activations, the cache and features: TS_F32 or TS_BF16 */
    int max_rows;      /* in one step, over all its sequences */
    int max_sequences; /* in one step */
    int cache_tokens;  /* from ts_memory_choose_cache */
    int max_outputs;   /* rows of a step that have logits, or 0 if all may */
    bool fp8_cache;    /* The cache holds FP8 in place of `dtype`. */
    int states;        /* of a recurrent model, or 0 for as many as suit the cache's tokens */
} ts_model_limits;

static inline int ts_max_outputs(const ts_model_limits *limits) {
    return limits->max_outputs > 0 ? limits->max_outputs : limits->max_rows;
}

enum {
    TS_MAX_CACHE_TOKENS = 1 << 30,
    TS_LARGE_STEP_ROWS = 8192, /* the target's max_rows on a GPU with memory to spare */
    TS_LEAST_AUTO_STATES = 4,
    TS_TOKENS_A_STATE = 2048, /* These take about as much memory as a state does, in Qwen3.5. */
};

static inline int ts_state_count(const ts_model_limits *limits) {
    return limits->states > 0 ? limits->states : TS_LEAST_AUTO_STATES + limits->cache_tokens / TS_TOKENS_A_STATE;
}

#endif
