/* The steps that an engine takes before it serves: one to check it, and some to tune it. */
#include "verifier_svc/engine/internal.h"

#include "kernels/base/clock.h"

#include <math.h>

ts_status ts_engine_warm_up(ts_engine *engine, const char **kernels) {
    ts_device_info before = *ts_device_describe(engine->device);
    ts_kv_sequence sequence = {0};
    TS_TRY(ts_page_pool_reserve(engine->cache.pool, &sequence, 1));
    ts_step_item root = {.sequence = &sequence, .tokens = &(int32_t){0}, .parents = &(int32_t){-1}, .rows = 1};
    ts_step_result result;
    ts_status status = ts_engine_step(engine, &(ts_taps){0}, &root, 1, &result);
    ts_page_pool_release(engine->cache.pool, &sequence);
    if (status == TS_OK && engine->ranks.rank == 0 && result.path[0].next.token < 0) {
        status = TS_FAIL(TS_INTERNAL,
                         "a trial step gives logits that hold NaN, so a weight is damaged or a device is faulty");
    }

    const ts_device_info *after = ts_device_describe(engine->device);
    *kernels = after->general_calls == before.general_calls ? "tuned"
               : after->tuned_calls == before.tuned_calls   ? "general"
                                                            : "tuned and general";
    return status;
}

/* The best of several steps over a tree of a usual size. */
static ts_status time_step(ts_engine *engine, ts_kv_sequence *sequence, double *seconds) {
    enum {
        ROWS = 8,
        RUNS = 8
    };
    int32_t tokens[ROWS];
    int32_t parents[ROWS];
    for (int row = 0; row < ROWS; row++) {
        tokens[row] = row % engine->config.vocabulary;
        parents[row] = row > 0 ? 0 : -1;
    }
    TS_TRY(ts_page_pool_reserve(engine->cache.pool, sequence, ROWS));
    ts_step_item tree = {.sequence = sequence, .tokens = tokens, .parents = parents, .rows = ROWS, .outputs = ROWS};
    *seconds = INFINITY;
    for (int run = 0; run < RUNS; run++) {
        sequence->length = 0;
        double start = ts_clock_seconds();
        TS_TRY(ts_engine_step(engine, &(ts_taps){0}, &tree, 1, &(ts_step_result){0}));
        *seconds = fmin(*seconds, ts_clock_seconds() - start);
    }
    return TS_OK;
}

ts_status ts_engine_choose_prefetch(ts_engine *engine, ts_prefetch_choice *out) {
    static const int EIGHTHS[] = {0, 1, 2, 3, 5}; /* of L2 */
    size_t l2_bytes = ts_device_describe(engine->device)->l2_bytes;
    *out = (ts_prefetch_choice){0};
    ts_kv_sequence sequence = {0};
    ts_status status = TS_OK;
    for (size_t i = 0; l2_bytes > 0 && i < sizeof EIGHTHS / sizeof *EIGHTHS && status == TS_OK; i++) {
        size_t bytes = l2_bytes / 8 * EIGHTHS[i];
        double seconds = 0;
        ts_device_set_prefetch(engine->device, bytes);
        status = time_step(engine, &sequence, &seconds);
        if (i == 0 || seconds < out->seconds) {
            *out = (ts_prefetch_choice){bytes, seconds, i == 0 ? seconds : out->seconds_without};
        }
    }
    ts_device_set_prefetch(engine->device, out->bytes);
    ts_page_pool_release(engine->cache.pool, &sequence);
    return status;
}
