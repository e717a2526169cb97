#include "cli/placement.h"

enum {
    /* A request that outgrows the drafter's cache only slows down, so the verifier's has first call on memory. */
    MODEST_CACHE_TOKENS = 1 << 15
};

ts_placement ts_place_services(const ts_engine_options *settings, int gpus, const ts_memory_plan *draft) {
    if (draft == NULL) {
        return (ts_placement){.verifier_gpu = settings->gpu};
    }
    if (gpus - settings->gpu > settings->ranks) {
        return (ts_placement){.verifier_gpu = settings->gpu + 1};
    }
    int cache_tokens = settings->cache_tokens > 0 ? settings->cache_tokens : MODEST_CACHE_TOKENS;
    size_t bytes =
        ts_memory_total_bytes(draft, cache_tokens) + ts_runtime_bytes(gpus > 0 ? TS_DEVICE_CUDA : TS_DEVICE_CPU, 1);
    return (ts_placement){settings->gpu, bytes};
}
