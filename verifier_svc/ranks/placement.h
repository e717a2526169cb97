/* Which device a rank runs on, which ranks share one, and how much of its memory each may then take. */
#ifndef TS_VERIFIER_SVC_RANKS_PLACEMENT_H
#define TS_VERIFIER_SVC_RANKS_PLACEMENT_H

#include "common/base/engine_options.h"
#include "common/cache/memory.h"
#include "kernels/collective.h"
#include "verifier_svc/ranks/options.h"

/* The device for one of this host's ranks. It may start CUDA. */
ts_status ts_rank_placement_choose(const ts_engine_options *engine, const ts_tp_group_options *options, int rank,
                                   ts_device_options *out);

/* Where a rank is. The names are padded with zeros. */
typedef struct ts_place {
    char host[72];
    char gpu[40]; /* empty for a CPU */
} ts_place;

ts_place ts_place_of(const ts_device_info *device);

/* For rank 0, from the places of all ranks. */
ts_membership ts_rank_placement_membership(const ts_place *places, int ranks);

/* What one rank needs and has. */
typedef struct ts_memory_report {
    ts_memory_plan plan;
    size_t free_bytes;  /* of its device */
    size_t limit_bytes; /* that --memory leaves for the plan; SIZE_MAX without it */
} ts_memory_report;

ts_memory_report ts_memory_report_of(ts_device *device, const ts_engine_options *engine, const ts_memory_plan *plan);

/* The size of the cache: `wanted`, or for 0 the smallest of the ranks' choices. Fails, with the figures, for the first
 * rank that it does not fit. */
ts_status ts_rank_placement_cache(const ts_place *places, const ts_memory_report *reports, int ranks,
                                  size_t keep_free_bytes, int wanted, int *tokens);

/* Call this before that, with the same arguments. Gives the rows of the large prefill steps that every rank affords, or
 * 0, and counts them into the reports' plans. */
int ts_rank_placement_large_steps(const ts_place *places, ts_memory_report *reports, int ranks, size_t keep_free_bytes,
                                  int wanted);

#endif
