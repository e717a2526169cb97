#include "common/cache/memory.h"

#include "kernels/base/arithmetic.h"
#include "kernels/batch.h"

enum {
    CONTEXT_BYTES = 600 << 20,     /* CUDA's context, the kernels' code and the buffer that weights load through */
    NCCL_BYTES = 800 << 20,        /* an allowance: its buffers depend on how the GPUs are linked */
    GRAPH_BYTES_A_LAYER = 2 << 20, /* room for a few graphs; older ones give way when it runs out */
};

size_t ts_runtime_bytes(ts_device_kind kind, int ranks) {
    return kind == TS_DEVICE_CUDA ? (size_t)CONTEXT_BYTES + (ranks > 1 ? NCCL_BYTES : 0) : 0;
}

size_t ts_memory_total_bytes(const ts_memory_plan *plan, int cache_tokens) {
    return plan->weight_bytes + plan->scratch_bytes + plan->state_bytes + (size_t)cache_tokens * plan->token_bytes;
}

int ts_memory_tokens_that_fit(const ts_memory_plan *plan, size_t available) {
    size_t fixed = ts_memory_total_bytes(plan, 0);
    size_t tokens = available > fixed ? (available - fixed) / plan->token_bytes : 0;
    return (int)(tokens < TS_MAX_CACHE_TOKENS ? tokens : TS_MAX_CACHE_TOKENS) / TS_PAGE_TOKENS * TS_PAGE_TOKENS;
}

int ts_memory_large_step_rows(const ts_memory_plan *plan, size_t available, int wanted) {
    int tokens = wanted > 0 ? ts_round_up(wanted, TS_PAGE_TOKENS) : TS_AUTO_CACHE_TOKENS;
    for (const ts_large_step *step = plan->large_steps; step < plan->large_steps + TS_LARGE_STEP_SIZES; step++) {
        if (ts_memory_total_bytes(plan, tokens) + step->bytes <= available ||
            (wanted == 0 && ts_memory_total_bytes(plan, TS_PAGE_TOKENS) + 8 * step->bytes <= available)) {
            return step->rows;
        }
    }
    return 0;
}

void ts_memory_add_large_steps(ts_memory_plan *plan, int rows) {
    for (int size = 0; rows > 0 && size < TS_LARGE_STEP_SIZES; size++) {
        plan->scratch_bytes += plan->large_steps[size].rows == rows ? plan->large_steps[size].bytes : 0;
        plan->large_steps[size] = (ts_large_step){0};
    }
}

ts_status ts_memory_choose_cache(const ts_memory_plan *plan, size_t available, int wanted, int *tokens) {
    int fit = ts_memory_tokens_that_fit(plan, available);
    *tokens =
        wanted > 0 ? ts_round_up(wanted, TS_PAGE_TOKENS) : ts_max(ts_min(fit, TS_AUTO_CACHE_TOKENS), TS_PAGE_TOKENS);
    if (*tokens <= fit) {
        return TS_OK;
    }
    size_t total = ts_memory_total_bytes(plan, *tokens);
    double unit = total < 1000000000 ? 1e6 : 1e9;
    const char *name = total < 1000000000 ? "MB" : "GB";
    return TS_FAIL(TS_EXHAUSTED,
                   "the model does not fit: it needs %.2f %s (weights %.2f, scratch %.2f, and %.2f for a cache of %d "
                   "tokens), but %.2f %s are available, which leave room for %d tokens",
                   (double)total / unit, name, (double)plan->weight_bytes / unit, (double)plan->scratch_bytes / unit,
                   (double)(total - plan->weight_bytes - plan->scratch_bytes) / unit, *tokens, (double)available / unit,
                   name, fit);
}

ts_memory_plan ts_memory_plan_of(const ts_device *device, const ts_arena *arena, size_t weight_bytes,
                                 const ts_model_limits *limits, const ts_cache *cache) {
    size_t token_bytes = cache->shape.layers * ts_view_row_bytes(cache->rows) + ts_view_row_bytes(cache->working);
    size_t one_state = cache->shape.state_floats * sizeof *cache->states;
    size_t scratch_bytes = ts_arena_device_bytes(arena) - weight_bytes - cache->slots * token_bytes -
                           ts_page_pool_states(cache->pool) * one_state;
    scratch_bytes += ts_arena_rounding_bytes(arena);
    scratch_bytes +=
        ts_device_describe(device)->kind == TS_DEVICE_CUDA ? (size_t)cache->shape.layers * GRAPH_BYTES_A_LAYER : 0;
    bool states_grow = limits->states == 0;
    return (ts_memory_plan){weight_bytes, scratch_bytes,
                            .token_bytes = token_bytes +
                                           (states_grow ? (one_state + TS_TOKENS_A_STATE - 1) / TS_TOKENS_A_STATE : 0),
                            .state_bytes = one_state * (states_grow ? TS_LEAST_AUTO_STATES : limits->states)};
}
