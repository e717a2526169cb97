/* Drives a ts_engine for tests, and keeps copies of all that a step gives. Everything lasts until end_case. */
#ifndef TS_TESTS_MODEL_RUNNER_H
#define TS_TESTS_MODEL_RUNNER_H

#include "tests/support/values.h"
#include "verifier_svc/engine/engine.h"

/* For float32 against the references, through a whole model. */
static const tolerance MODEL_TOLERANCE = {5e-4F, 1e-4F};

ts_model_limits test_limits(ts_dtype dtype);
ts_checkpoint *open_checkpoint(const char *path);
ts_checkpoint *open_config(const char *path); /* which loads as random weights */
ts_kv_sequence *new_sequence(ts_page_pool *pool);

typedef struct test_engine {
    ts_engine *engine;
    const ts_target_config *config;
    ts_dtype dtype;
    ts_taps taps; /* for every step; at first none */
} test_engine;

test_engine open_engine(const char *path, ts_dtype dtype);
test_engine load_engine(ts_checkpoint *target, ts_model_limits limits);

/* Against a float32 reference. In BF16, `strays` of the rows may be wrong. */
void expect_rows(const char *what, const test_engine *model, const float *actual, const float *expected, int rows,
                 int width, int strays);

typedef struct stepped {
    int length;
    const ts_accepted *path; /* [length] */
    const float *features;   /* [length, taps * hidden] */
    const float *logits;     /* [rows that have them, vocabulary] */
} stepped;

/* Reserves pages, runs one step, and gives a result for each item. */
stepped *run_step(const test_engine *model, const ts_step_item *items, int count);

/* A new sequence that holds these tokens. */
ts_kv_sequence *prefilled(const test_engine *model, const int32_t *tokens, int count);

/* Plain decoding: a tree of one node, which is *token. */
ts_step_item single_node(ts_kv_sequence *sequence, const int32_t *token);

/* A tree that holds the path `tokens`, in which each right token is the last of three siblings. The first wrong one has
 * a child, which holds the next right token. */
ts_step_item tree_around(const test_engine *model, ts_kv_sequence *sequence, const int32_t *tokens, int length);

#endif
