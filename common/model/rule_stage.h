/* Puts the sampling rules of a staged batch on the device, with one copy. A batch without rules copies nothing. */
#ifndef TS_COMMON_MODEL_RULE_STAGE_H
#define TS_COMMON_MODEL_RULE_STAGE_H

#include "common/model/stage.h"
#include "kernels/sampling.h"

/* The work that a batch's rules call for, as bits. With the batch's size they make a graph key. */
enum {
    TS_NEEDS_RULES = 1, /* ts_op_apply_rules */
    TS_NEEDS_TOP_K = 2,
    TS_NEEDS_TOP_P = 4,
    TS_NEEDS_ALTERNATIVES = 8,
};

typedef struct ts_rule_stage {
    int needs; /* of the batch last staged; if it is 0, the device's block is stale */

    const ts_stage *stage;
    int vocabulary;
    ts_span_rules *host_block, *device_block; /* [stage->size.spans], and then the biases */
} ts_rule_stage;

/* The arena owns the memory, and the stage must outlive this one. */
ts_rule_stage ts_rule_stage_create(const ts_stage *stage, ts_arena *arena, int vocabulary);

/* Queues the copy, for the items that ts_stage_batch was just given. Rules that cannot change an item's choice are
 * left out. Fails with TS_INVALID if an item has too many biases. */
ts_status ts_stage_rules(ts_rule_stage *staged, const ts_step_item *items, int count);

/* For `count` of the batch's outputs, from `first` on. The caller adds the logits, the results and the history. */
ts_apply_rules_params ts_staged_rules(const ts_rule_stage *staged, int first, int count);

#endif
