/* Puts the sampling parameters of a staged batch on the device, with one copy. A batch without processors copies
 * nothing. */
#ifndef TS_COMMON_BATCH_SAMPLING_BUILDER_H
#define TS_COMMON_BATCH_SAMPLING_BUILDER_H

#include "common/batch/builder.h"
#include "kernels/sampling.h"

/* The work that a batch's processors call for, as bits. With the batch's size they make a graph key. */
enum {
    TS_NEEDS_PROCESSORS = 1, /* ts_op_process_logits */
    TS_NEEDS_TOP_K = 2,
    TS_NEEDS_TOP_P = 4,
    TS_NEEDS_ALTERNATIVES = 8,
    TS_NEEDS_MASKS = 16,
    TS_NEEDS_SCORES = 32,
};

typedef struct ts_sampling_builder {
    int needs; /* of the batch last staged; if it is 0, the device's block is stale */

    const ts_batch_builder *stage;
    int vocabulary;
    ts_logits_processors *host_block, *device_block; /* [stage->size.spans], and then the biases */
} ts_sampling_builder;

/* The arena owns the memory, and the stage must outlive this one. */
ts_sampling_builder ts_sampling_builder_create(const ts_batch_builder *stage, ts_arena *arena, int vocabulary);

/* Queues the copy, for the items that ts_batch_build was just given. Logits processors that cannot change an item's
 * choice are left out. Fails with TS_INVALID if an item has too many biases. */
ts_status ts_sampling_build(ts_sampling_builder *staged, const ts_step_item *items, int count);

/* For `count` of the batch's outputs, from `first` on. The caller adds the logits, the results and the history. */
ts_process_logits_params ts_built_sampling(const ts_sampling_builder *staged, int first, int count);

#endif
