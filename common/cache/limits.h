/* What a model's memory is planned for when it is loaded. */
#ifndef TS_COMMON_CACHE_LIMITS_H
#define TS_COMMON_CACHE_LIMITS_H

#include "kernels/dtype.h"

typedef struct ts_model_limits {
    ts_dtype dtype;    /* of activations, the cache and features: TS_F32 or TS_BF16 */
    int max_rows;      /* in one step, over all its sequences */
    int max_sequences; /* in one step */
    int cache_tokens;  /* from ts_memory_choose_cache */
} ts_model_limits;

enum {
    TS_MAX_CACHE_TOKENS = 1 << 30
};

#endif
