/* The inside of a ts_engine: engine.c loads it and allocates its buffers, and step.c runs it. */
#ifndef TS_VERIFIER_SVC_ENGINE_INTERNAL_H
#define TS_VERIFIER_SVC_ENGINE_INTERNAL_H

#include "verifier_svc/engine/engine.h"
#include "verifier_svc/engine/sampler.h"
#include "verifier_svc/engine/target.h"

struct ts_engine {
    ts_device *device;
    ts_arena *arena;
    ts_target_config config;
    ts_ranks ranks;
    ts_target target;
    ts_cache cache;
    int32_t *history; /* [cache.slots]: the token in each slot, for the penalties; shared pages carry theirs */
    ts_batch_builder stage;
    ts_sampling_builder processors;
    ts_sampler output;
    ts_memory_plan plan;

    ts_taps asked_taps; /* of the step in hand; all else in it is zero */
    ts_taps taps;       /* the same, or none if this rank has no use for them */
    ts_view tapped;     /* every row's taps; the stride is that of the step in hand */
    ts_view projected;  /* the same after `fc` */
    ts_view features;   /* in rank 0's host memory: the accepted rows of one of those two */
    /* The paths' lengths, then their steps: one block, so that one copy brings both to the host. */
    int32_t *paths, *host_paths;
    /* In host memory, TS_MAX_TOP_LOGPROBS a row: as the outputs have them, and along the accepted paths. */
    ts_choice *output_alternatives, *path_alternatives;
    /* In host memory, as the sampler has them on the device. */
    ts_token_masks masks;
    int32_t *scored;
    ts_choice *scores;
};

static inline size_t ts_paths_bytes(int spans, int rows) {
    return spans * sizeof(int32_t) + rows * sizeof(ts_accepted);
}

static inline size_t ts_alternatives_bytes(int rows) {
    return (size_t)rows * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice);
}

#endif
