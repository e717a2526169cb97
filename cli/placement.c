#include "cli/placement.h"

enum {
    /* A request that outgrows the drafter's cache only slows down, so the verifier's has first call on memory. */
    MODEST_CACHE_TOKENS = 1 << 15
};

bool ts_services_share_device(const ts_engine_options *settings, int gpus) {
    return gpus - settings->gpu <= settings->ranks;
}

/* A verifier of several ranks forks them, which a thread cannot do. */
bool ts_services_share_process(const ts_engine_options *settings, int gpus) {
    bool pays =
        gpus > 0 && ts_engine_options_draft_weights(settings) != NULL && ts_services_share_device(settings, gpus);
    return settings->ranks == 1 &&
           (settings->one_process == TS_SWITCH_AUTO ? pays : settings->one_process == TS_SWITCH_ON);
}

ts_placement ts_place_services(const ts_engine_options *settings, int gpus, const ts_memory_plan *draft) {
    ts_placement placement = {.verifier_gpu = settings->gpu,
                              .is_one_process = ts_services_share_process(settings, gpus)};
    if (draft == NULL) {
        return placement;
    }
    if (!ts_services_share_device(settings, gpus)) {
        placement.verifier_gpu++;
        return placement;
    }
    int cache_tokens = settings->cache_tokens > 0 ? settings->cache_tokens : MODEST_CACHE_TOKENS;
    placement.keep_free_bytes =
        ts_memory_total_bytes(draft, cache_tokens) + ts_runtime_bytes(gpus > 0 ? TS_DEVICE_CUDA : TS_DEVICE_CPU, 1);
    return placement;
}
