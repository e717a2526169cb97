/* Opens engines, and runs their steps. */
#include "tests/model/runner.h"

#include <math.h>
#include <string.h>

/* In BF16 a row is right if its error is within this fraction of its length. */
static const double BF16_ROW_ERROR = 0.05;

ts_model_limits test_limits(ts_dtype dtype) {
    return (ts_model_limits){.dtype = dtype, .max_rows = 320, .max_sequences = 12, .cache_tokens = 4096, .states = 20};
}

static void close_checkpoint(void *checkpoint) {
    ts_checkpoint_close(checkpoint);
}

ts_checkpoint *open_checkpoint(const char *path) {
    ts_checkpoint *checkpoint = NULL;
    EXPECT_OK(ts_checkpoint_open(path, &checkpoint));
    defer(close_checkpoint, checkpoint);
    return checkpoint;
}

ts_checkpoint *open_config(const char *path) {
    ts_checkpoint *checkpoint = NULL;
    EXPECT_OK(ts_checkpoint_open_config(path, &checkpoint));
    defer(close_checkpoint, checkpoint);
    return checkpoint;
}

typedef struct pooled_sequence {
    ts_page_pool *pool;
    ts_kv_sequence sequence;
} pooled_sequence;

static void release_sequence(void *object) {
    pooled_sequence *pooled = object;
    ts_page_pool_release(pooled->pool, &pooled->sequence);
}

ts_kv_sequence *new_sequence(ts_page_pool *pool) {
    pooled_sequence *pooled = HOST_ARRAY(pooled_sequence, 1);
    pooled->pool = pool;
    defer(release_sequence, pooled);
    return &pooled->sequence;
}

static void destroy_engine(void *engine) {
    ts_engine_destroy(engine);
}

test_engine open_engine(const char *path, ts_dtype dtype) {
    return load_engine(open_checkpoint(path), test_limits(dtype));
}

test_engine load_engine(ts_checkpoint *target, ts_model_limits limits) {
    ts_engine_setup setup = {.target = target, .limits = limits, .ranks = TS_SINGLE_RANK};
    ts_engine *engine = NULL;
    EXPECT_OK(ts_engine_create(test_device(), &setup, &engine));
    defer(destroy_engine, engine);
    return (test_engine){.engine = engine, .config = ts_engine_config(engine), .dtype = limits.dtype};
}

void expect_rows(const char *what, const test_engine *model, const float *actual, const float *expected, int rows,
                 int width, int strays) {
    if (model->dtype == TS_F32) {
        expect_close(what, actual, expected, (size_t)rows * width, MODEL_TOLERANCE);
        return;
    }
    for (int row = 0; row < rows; row++) {
        double error = 0;
        double length = 0;
        for (int i = row * width; i < (row + 1) * width; i++) {
            error += pow(actual[i] - expected[i], 2);
            length += pow(expected[i], 2);
        }
        double fraction = sqrt(error / length);
        strays -= fraction > BF16_ROW_ERROR;
        EXPECT(isfinite(fraction) && strays >= 0, "%s: row %d is off by %.3f of its length", what, row, fraction);
    }
}

static stepped keep_result(const test_engine *model, const ts_step_item *item, int index, ts_step_result result) {
    size_t path_bytes = result.length * sizeof *result.path;
    stepped out = {.length = result.length, .path = memcpy(host_alloc(path_bytes, 1), result.path, path_bytes)};
    if (model->taps.count > 0) {
        size_t count = (size_t)result.length * model->taps.count * model->config->decoder.hidden;
        out.features = to_floats(result.features, model->dtype, count);
    }
    int outputs = item->parents ? item->rows : item->outputs;
    if (outputs > 0) {
        float *logits = HOST_ARRAY(float, (size_t)outputs * model->config->vocabulary);
        EXPECT_OK(ts_engine_read_logits(model->engine, index, logits));
        out.logits = logits;
    }
    return out;
}

stepped *run_step(const test_engine *model, const ts_step_item *items, int count) {
    int *lengths = HOST_ARRAY(int, count);
    for (int i = 0; i < count; i++) {
        lengths[i] = items[i].sequence->length;
        EXPECT_OK(ts_page_pool_reserve(ts_engine_pages(model->engine), items[i].sequence, lengths[i] + items[i].rows));
    }
    ts_step_result *results = HOST_ARRAY(ts_step_result, count);
    EXPECT_OK(ts_engine_step(model->engine, &model->taps, items, count, results));
    stepped *out = HOST_ARRAY(stepped, count);
    for (int i = 0; i < count; i++) {
        EXPECT_EQUAL(items[i].sequence->length, lengths[i] + results[i].length);
        out[i] = keep_result(model, &items[i], i, results[i]);
    }
    return out;
}

ts_kv_sequence *prefilled(const test_engine *model, const int32_t *tokens, int count) {
    ts_kv_sequence *sequence = new_sequence(ts_engine_pages(model->engine));
    run_step(model, &(ts_step_item){sequence, tokens, .rows = count}, 1);
    return sequence;
}

ts_step_item single_node(ts_kv_sequence *sequence, const int32_t *token) {
    static const int32_t no_parent = -1;
    return (ts_step_item){sequence, token, &no_parent, .rows = 1};
}

ts_step_item tree_around(const test_engine *model, ts_kv_sequence *sequence, const int32_t *tokens, int length) {
    int vocabulary = model->config->vocabulary;
    int nodes = 1 + 4 * (length - 1);
    int32_t *tree = HOST_ARRAY(int32_t, nodes);
    int32_t *parents = HOST_ARRAY(int32_t, nodes);
    tree[0] = tokens[0];
    parents[0] = -1;
    for (int depth = 1; depth < length; depth++) {
        int parent = 4 * (depth - 1);
        int32_t right = tokens[depth];
        int32_t bait = tokens[depth + 1 < length ? depth + 1 : depth];
        const int32_t level_tokens[] = {(right + 1) % vocabulary, bait, (right + 2) % vocabulary, right};
        const int32_t level_parents[] = {parent, parent + 1, parent, parent};
        memcpy(tree + parent + 1, level_tokens, sizeof level_tokens);
        memcpy(parents + parent + 1, level_parents, sizeof level_parents);
    }
    return (ts_step_item){sequence, tree, parents, .rows = nodes};
}
