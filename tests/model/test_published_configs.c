/* The configs of published models are read with the right sizes and YaRN values, or refused for a stated reason. */
#include "common/model/target_config.h"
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
        EXPECT_OK(read_published(models[i].model, "{'quantization_config': null}", &config));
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

static void other_quantizations_and_architectures_are_refused_by_name(void **state) {
    (void)state;
    static const char *const refusals[][2] = {
        {"moonshotai--Kimi-K2-Instruct", "quant_method fp8"},
        {"deepseek-ai--DeepSeek-V3", "quant_method fp8"},
        {"nvidia--Kimi-K2.6-NVFP4", "quant_method modelopt"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        ts_target_config config;
        expect_refusal(read_published(refusals[i][0], "{}", &config), refusals[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(kimi_reads_as_published),
        HARNESS_TEST(yarn_gives_the_known_values),
        HARNESS_TEST(other_quantizations_and_architectures_are_refused_by_name),
    };
    skip_unless_shared("facts/configs");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
