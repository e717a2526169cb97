/* The configs of published models are read with the right sizes and YaRN values, or refused for a stated reason. */
#include "drafter_svc/drafters/registry.h"
#include "tests/model/configs.h"
#include "tests/support/bundle.h"
#include "tests/support/values.h"

static ts_status read_published(const char *model, const char *patch, ts_target_config *out) {
    name_case("%s", model);
    json_t *config = load_json(shared_path(format_text("facts/configs/%s_config.json", model)));
    return ts_target_config_read(checkpoint_of(patched(config, patch), NULL), out);
}

static void kimi_reads_as_published(void **state) {
    (void)state;
    ts_target_config kimi;
    EXPECT_OK(read_published("moonshotai--Kimi-K2.5", "{}", &kimi));
    EXPECT_TRUE(kimi.vocabulary == 163840 && kimi.decoder.hidden == 7168 && kimi.decoder.layers == 61 &&
                kimi.max_context == 262144);
    EXPECT_TRUE(kimi.decoder.heads == 64 && kimi.decoder.mla.query_rank == 1536 && kimi.decoder.mla.latent_rank == 512);
    EXPECT_TRUE(kimi.decoder.mla.nope_width == 128 && kimi.decoder.mla.value_width == 128 &&
                kimi.decoder.rope.width == 64 && kimi.decoder.rope.interleaved);
    EXPECT_TRUE(ts_dense_layers(&kimi.decoder) == 1 && kimi.decoder.dense_width == 18432 &&
                kimi.decoder.moe.shared_width == 2048);
    EXPECT_TRUE(kimi.decoder.moe.experts == 384 && kimi.decoder.moe.experts_per_token == 8 &&
                kimi.decoder.moe.expert_width == 2048);
    EXPECT_TRUE(kimi.decoder.moe.expert_groups == 1 && kimi.decoder.moe.normalize_routing &&
                kimi.decoder.moe.routing_scale == 2.827F);
    EXPECT_TRUE(kimi.decoder.norm_epsilon == 1e-5F && kimi.decoder.mla.norm_epsilon == 1e-6F && !kimi.tied_head);
    EXPECT_TRUE(kimi.end_token_count == 1 && kimi.end_tokens[0] == 163585);
    EXPECT_TRUE(strcmp(kimi.body_prefix, "language_model.model.") == 0);
}

static void yarn_gives_the_known_values(void **state) {
    (void)state;
    static const struct {
        const char *model;
        float values[7]; /* the ramp's ends, the amplitude, the softmax scale, and frequencies 1, 14 and 31 */
    } models[] = {
        {"moonshotai--Kimi-K2.5", {8, 20, 1, 0.14467963F, 0.7131111F, 4.465849e-3F, 4.382206e-7F}},
        {"moonshotai--Kimi-K2-Instruct", {19, 20, 1, 0.13086080F, 0.7131111F, 8.794287e-3F, 8.764413e-7F}},
        {"deepseek-ai--DeepSeek-V3", {10, 23, 1, 0.13523378F, 0.7498942F, 1.244796e-2F, 3.333804e-6F}},
    };
    for (int i = 0; i < COUNT_OF(models); i++) {
        ts_target_config config;
        EXPECT_OK(read_published(models[i].model, "{}", &config));
        EXPECT_EQUAL(config.decoder.rope.width, 64);
        float frequencies[32];
        ts_rope_frequencies(&config.decoder.rope, frequencies);
        const float actual[] = {(float)config.decoder.rope.ramp_start,
                                (float)config.decoder.rope.ramp_end,
                                (float)config.decoder.rope.amplitude,
                                config.decoder.mla.softmax_scale,
                                frequencies[1],
                                frequencies[14],
                                frequencies[31]};
        expect_close("values", actual, models[i].values, COUNT_OF(actual), (tolerance){0, 1e-6F});
    }
}

static void qwen3_and_llama_read_as_published(void **state) {
    (void)state;
    ts_target_config model;
    EXPECT_OK(read_published("Qwen--Qwen3-0.6B", "{}", &model));
    EXPECT_TRUE(model.decoder.hidden == 1024 && model.decoder.heads == 16 && model.decoder.gqa.kv_heads == 8 &&
                model.decoder.rope.width == 128);
    EXPECT_TRUE(model.tied_head && model.decoder.gqa.qk_norm && ts_dense_layers(&model.decoder) == 28 &&
                model.decoder.dense_width == 3072);
    EXPECT_TRUE(model.decoder.rope.theta == 1e6 && model.decoder.rope.factor == 1 && !model.decoder.rope.interleaved);

    EXPECT_OK(read_published("meta-llama--Meta-Llama-3.1-8B", "{}", &model));
    EXPECT_TRUE(model.decoder.heads == 32 && model.decoder.gqa.kv_heads == 8 && !model.tied_head &&
                !model.decoder.gqa.qk_norm);
    EXPECT_EQUAL(model.decoder.rope.width, 128);
    float all[64];
    ts_rope_frequencies(&model.decoder.rope, all);
    const float actual[] = {all[28], all[31], all[35]}; /* before, on and after the ramp */
    static const float from_transformers[] = {3.2114461e-03F, 8.5675146e-04F, 9.5562122e-05F};
    expect_close("frequencies", actual, from_transformers, COUNT_OF(actual), (tolerance){0, 1e-6F});
}

static void drafters_read_as_their_trainers_write_them(void **state) {
    (void)state;
    static const struct {
        const char *target, *drafter;
        ts_taps taps;
        int depth;
    } cases[] = {
        {"kimi", "kimi_k25_eagle3", {3, {1, 29, 57}}, 8},
        {"kimi", "kimi_k25_eagle3_mla", {3, {1, 29, 57}}, 8},
        {"qwen3", "qwen3-8b-eagle3", {3, {1, 17, 32}}, 8},
        {"qwen3", "qwen3-8b-dspark", {5, {1, 9, 17, 25, 33}}, 7},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        ts_target_config target;
        json_t *config = load_json(format_text("tests/bench/%s/target/config.json", cases[i].target));
        EXPECT_OK(ts_target_config_read(checkpoint_of(config, NULL), &target));
        name_case("%s", cases[i].drafter);
        config = load_json(shared_path(format_text("facts/more-configs/training/%s.json", cases[i].drafter)));
        ts_drafter_setup setup = {.target_config = &target, .drafter = checkpoint_of(config, NULL)};
        ts_drafter_info info;
        EXPECT_OK(ts_drafter_for(&setup)->describe(&setup, &info));
        EXPECT_EQUAL(info.taps.count, cases[i].taps.count);
        expect_same_ints("taps", info.taps.layers, cases[i].taps.layers, info.taps.count);
        EXPECT_EQUAL(info.max_depth, cases[i].depth);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(kimi_reads_as_published),
        HARNESS_TEST(yarn_gives_the_known_values),
        HARNESS_TEST(qwen3_and_llama_read_as_published),
        HARNESS_TEST(drafters_read_as_their_trainers_write_them),
    };
    skip_unless_shared("facts/configs");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
