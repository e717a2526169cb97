/* Opens a target and its drafter together. */
#include "tests/model/pair.h"

static void destroy_drafter(void *drafter) {
    ts_dflash_destroy(drafter);
}

ts_dflash *load_drafter(const ts_dflash_setup *setup) {
    ts_dflash *drafter = NULL;
    EXPECT_OK(ts_dflash_create(test_device(), setup, &drafter));
    defer(destroy_drafter, drafter);
    return drafter;
}

test_pair open_pair(const char *target_path, const char *drafter_path, ts_dtype dtype) {
    return open_quantised_pair(target_path, drafter_path, dtype, 0);
}

test_pair open_quantised_pair(const char *target_path, const char *drafter_path, ts_dtype dtype, int weight_bits) {
    test_pair pair = {.target = open_engine(target_path, dtype)};
    ts_checkpoint *checkpoint = open_checkpoint(drafter_path);
    EXPECT_OK(ts_dflash_config_read(checkpoint, pair.target.config, 0, &pair.config));
    ts_dflash_setup setup = {checkpoint,         &pair.config,       open_checkpoint(target_path),
                             pair.target.config, test_limits(dtype), .weight_bits = weight_bits};
    pair.drafter = load_drafter(&setup);
    pair.target.taps = pair.config.taps;
    return pair;
}

ts_context_item context_item(const test_pair *pair, ts_kv_sequence *sequence, const float *features, int rows) {
    int tokens = sequence->length + rows + pair->config.block;
    EXPECT_OK(ts_page_pool_reserve(ts_dflash_pages(pair->drafter), sequence, tokens));
    return (ts_context_item){sequence, features, TS_F32, rows};
}

float *read_context(const test_pair *pair, int rows) {
    float *context = HOST_ARRAY(float, (size_t)rows * pair->config.decoder.hidden);
    EXPECT_OK(ts_dflash_read_context(pair->drafter, rows, context));
    return context;
}

float *read_draft_logits(const test_pair *pair, int item) {
    float *logits = HOST_ARRAY(float, (size_t)(pair->config.block - 1) * pair->target.config->vocabulary);
    EXPECT_OK(ts_dflash_read_logits(pair->drafter, item, logits));
    return logits;
}
