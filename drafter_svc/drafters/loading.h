/* What the drafters that have weights share as they load. */
#ifndef TS_DRAFTER_SVC_DRAFTERS_LOADING_H
#define TS_DRAFTER_SVC_DRAFTERS_LOADING_H

#include "common/decoder/embedding.h"

enum {
    TS_MAX_VOCABULARY_PADDING = 512 /* Vocabularies that differ by less can still be one tokenizer's. */
};

/* Refuses, with both values, a key that is given and is not the target's. */
void ts_require_targets(ts_json_fields fields, const char *key, int target_value);

/* Gives the drafter's vocab_size. It may differ from the target's by padding, beyond the `named_tokens` ids that the
 * target's tokenizer names (0 if it has none). */
int ts_require_targets_vocabulary(ts_json_fields fields, const ts_target_config *target, int named_tokens);

/* The loader's checkpoint is the target's. `lent`, unless it is NULL, is that table on this device already. */
ts_embedding ts_load_targets_table(ts_loader *loader, const ts_target_config *target, const ts_view *lent);

/* As ts_load_matrix, with no fewer than 8 bits. At 4, `fc` alone costs as much accepted length as all the rest. */
ts_matrix *ts_load_sensitive_matrix(ts_loader *loader, const ts_weight *weight);

#endif
