/* A target's engine with its DFlash drafter, for tests. Everything lasts until end_case. */
#ifndef TS_TESTS_MODEL_PAIR_H
#define TS_TESTS_MODEL_PAIR_H

#include "drafter_svc/drafters/dflash/dflash.h"
#include "tests/model/runner.h"

typedef struct test_pair {
    test_engine target; /* with the drafter's taps */
    ts_dflash *drafter;
    ts_dflash_config config;
} test_pair;

ts_dflash *load_drafter(const ts_dflash_setup *setup);

test_pair open_pair(const char *target_path, const char *drafter_path, ts_dtype dtype);
/* `weight_bits` is as in ts_dflash_setup. */
test_pair open_quantised_pair(const char *target_path, const char *drafter_path, ts_dtype dtype, int weight_bits);

/* An item that appends float32 features to a sequence, which gets pages for them and for a draft. */
ts_context_item context_item(const test_pair *pair, ts_kv_sequence *sequence, const float *features, int rows);

float *read_context(const test_pair *pair, int rows);
float *read_draft_logits(const test_pair *pair, int item);

#endif
