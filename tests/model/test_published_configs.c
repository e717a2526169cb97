/* The configs of published models are read with the right sizes and YaRN values, or refused for a stated reason. */
#include "common/decoder/config.h"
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
    EXPECT_TRUE(kimi.vocabulary == 163840 && kimi.hidden == 7168 && kimi.layers == 61 && kimi.max_context == 262144);
    EXPECT_TRUE(kimi.heads == 64 && kimi.query_rank == 1536 && kimi.latent_rank == 512);
    EXPECT_TRUE(kimi.plain_width == 128 && kimi.value_width == 128 && kimi.rope.width == 64 && kimi.rope.interleaved);
    EXPECT_TRUE(kimi.dense_layers == 1 && kimi.dense_width == 18432 && kimi.shared_width == 2048);
    EXPECT_TRUE(kimi.experts == 384 && kimi.experts_per_token == 8 && kimi.expert_width == 2048);
    EXPECT_TRUE(kimi.expert_groups == 1 && kimi.normalize_routing && kimi.routing_scale == 2.827F);
    EXPECT_TRUE(kimi.norm_epsilon == 1e-5F && kimi.latent_norm_epsilon == 1e-6F && !kimi.tied_head);
    EXPECT_TRUE(kimi.end_token_count == 1 && kimi.end_tokens[0] == 163585);
    EXPECT_TRUE(strcmp(kimi.tensor_prefix, "language_model.") == 0);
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
        EXPECT_EQUAL(config.rope.width, 64);
        float frequencies[32];
        ts_rope_frequencies(&config.rope, frequencies);
        const float actual[] = {(float)config.rope.ramp_start,
                                (float)config.rope.ramp_end,
                                (float)config.rope.amplitude,
                                config.attention_scale,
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
    EXPECT_TRUE(model.hidden == 1024 && model.heads == 16 && model.kv_heads == 8 && model.rope.width == 128);
    EXPECT_TRUE(model.tied_head && model.normed_heads && model.dense_layers == 28 && model.dense_width == 3072);
    EXPECT_TRUE(model.rope.theta == 1e6 && model.rope.factor == 1 && !model.rope.interleaved);

    EXPECT_OK(read_published("meta-llama--Meta-Llama-3.1-8B", "{}", &model));
    EXPECT_TRUE(model.heads == 32 && model.kv_heads == 8 && !model.tied_head && !model.normed_heads);
    EXPECT_EQUAL(model.rope.width, 128);
    float all[64];
    ts_rope_frequencies(&model.rope, all);
    const float actual[] = {all[28], all[31], all[35]}; /* before, on and after the ramp */
    static const float from_transformers[] = {3.2114461e-03F, 8.5675146e-04F, 9.5562122e-05F};
    expect_close("frequencies", actual, from_transformers, COUNT_OF(actual), (tolerance){0, 1e-6F});
}

static void nvfp4_is_refused_by_name(void **state) {
    (void)state;
    ts_target_config config;
    expect_refusal(read_published("nvidia--Kimi-K2.6-NVFP4", "{}", &config), "quant_method modelopt");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(kimi_reads_as_published),
        HARNESS_TEST(yarn_gives_the_known_values),
        HARNESS_TEST(qwen3_and_llama_read_as_published),
        HARNESS_TEST(nvfp4_is_refused_by_name),
    };
    skip_unless_shared("facts/configs");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
