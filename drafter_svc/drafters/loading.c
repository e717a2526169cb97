#include "drafter_svc/drafters/loading.h"

#include <stdlib.h>

void ts_require_targets(ts_json_fields fields, const char *key, int target_value) {
    int value = ts_json_int_or(fields, key, 1, INT32_MAX, target_value);
    if (value != target_value) {
        ts_json_refuse(fields, TS_MISMATCH, "the drafter is for a target with %s %d, but this target has %d", key,
                       value, target_value);
    }
}

int ts_require_targets_vocabulary(ts_json_fields fields, const ts_target_config *target, int named_tokens) {
    int vocabulary = ts_json_int_or(fields, "vocab_size", 1, INT32_MAX, target->vocabulary);
    if (abs(vocabulary - target->vocabulary) >= TS_MAX_VOCABULARY_PADDING || vocabulary < named_tokens) {
        ts_require_targets(fields, "vocab_size", target->vocabulary);
    }
    return vocabulary;
}

ts_embedding ts_load_targets_table(ts_loader *loader, const ts_target_config *target, const ts_view *lent) {
    ts_range tokens = {0, target->vocabulary};
    return (ts_embedding){.tokens = tokens,
                          .embedding = lent != NULL ? *lent : ts_embedding_load_table(loader, target, tokens)};
}

ts_matrix *ts_load_sensitive_matrix(ts_loader *loader, const ts_weight *weight) {
    int bits = loader->weight_bits;
    loader->weight_bits = bits == 4 ? 8 : bits;
    ts_matrix *matrix = ts_load_matrix(loader, weight, 1);
    loader->weight_bits = bits;
    return matrix;
}
