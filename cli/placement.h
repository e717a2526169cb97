/* Which devices the two services get when they run on one host. */
#ifndef TS_CLI_PLACEMENT_H
#define TS_CLI_PLACEMENT_H

#include "common/base/engine_options.h"
#include "common/cache/memory.h"

typedef struct ts_placement {
    int verifier_gpu;       /* the first of its ranks; the drafter is always on --gpu */
    size_t keep_free_bytes; /* what the verifier, which starts first, must leave to the drafter; 0 if they are apart */
    bool is_one_process;
} ts_placement;

/* Whether the drafter's model, if there is one, is on the device of the verifier's first rank. */
bool ts_services_share_device(const ts_engine_options *settings, int gpus);

/* Whether they are threads of treespec-both. */
bool ts_services_share_process(const ts_engine_options *settings, int gpus);

/* `gpus` is how many the host has, and 0 for running on the CPU. `draft` is NULL without a draft model. */
ts_placement ts_place_services(const ts_engine_options *settings, int gpus, const ts_memory_plan *draft);

#endif
