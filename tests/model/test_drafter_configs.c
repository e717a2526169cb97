/* The registry finds the kind of each drafter's config, which is read rightly or refused for a stated reason. */
#include "drafter_svc/drafters/registry.h"
#include "tests/model/configs.h"
#include "tests/support/bundle.h"
#include "tests/support/values.h"

#include <string.h>

static ts_status describe(const char *target, const char *drafter, const char *patch, const char *taps,
                          ts_drafter_info *out) {
    name_case("%s with %s", drafter, patch);
    ts_target_config config;
    EXPECT_OK(ts_target_config_read(checkpoint_of(load_json(target), NULL), &config));
    ts_drafter_setup setup = {.target_config = &config,
                              .drafter = checkpoint_of(patched(load_json(drafter), patch), NULL),
                              .shape.taps = taps};
    return ts_drafter_for(&setup)->describe(&setup, out);
}

static void expect_taps(const ts_taps *actual, const ts_taps *expected) {
    EXPECT_EQUAL(actual->count, expected->count);
    expect_same_ints("taps", actual->layers, expected->layers, expected->count);
}

static void eagle3s_taps_are_counted_as_each_form_counts_them(void **state) {
    (void)state;
    static const struct {
        const char *patch, *option;
        ts_taps taps;
    } cases[] = {
        {"{}", NULL, {3, {1, 29, 57}}},
        {"{'eagle_config': {'eagle_aux_hidden_state_layer_ids': [2, 30, 58]}}", NULL, {3, {1, 29, 57}}},
        {"{'eagle_aux_hidden_state_layer_ids': [1, 29, 61]}", NULL, {3, {0, 28, 60}}},
        {"{'eagle_config': null}", NULL, {3, {1, 29, 57}}},
        {"{'eagle_config': null, 'target_layer_ids': [1, 9, 17, 25, 33]}", NULL, {5, {1, 9, 17, 25, 33}}},
        {"{}", "2,30,58", {3, {2, 30, 58}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        ts_drafter_info info;
        EXPECT_OK(describe("tests/bench/kimi/target/config.json", "tests/bench/kimi/eagle3/config.json", cases[i].patch,
                           cases[i].option, &info));
        expect_taps(&info.taps, &cases[i].taps);
    }
    static const char *const WRONG[] = {"", "1,,2", "1,61", "1,1", "-1", "1;2"};
    for (int i = 0; i < COUNT_OF(WRONG); i++) {
        EXPECT_EQUAL(describe("tests/bench/kimi/target/config.json", "tests/bench/kimi/eagle3/config.json", "{}",
                              WRONG[i], &(ts_drafter_info){0}),
                     TS_INVALID);
        EXPECT_TRUE(strstr(ts_error_message(), "--draft-taps") != NULL);
    }
}

static void what_would_change_the_mathematics_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"eagle3_original", "{'num_hidden_layers': 2}", "num_hidden_layers 2"},
        {"eagle3_original", "{'attention_bias': true}", "attention_bias"},
        {"eagle3_original", "{'logit_scale': 0.5}", "logit_scale"},
        {"eagle3_original", "{'eagle_config': {'use_aux_hidden_state': false}}", "use_aux_hidden_state"},
        {"eagle3_original", "{'hidden_size': 64}", "hidden_size 64 128"},
        {"eagle3_original", "{'vocab_size': 32000}", "vocab_size 32000 1024"},
        {"eagle3_original", "{'eagle_aux_hidden_state_layer_ids': null}", "usual taps"},
        {"eagle3_original", "{'architectures': ['LlamaForCausalLM'], 'target_hidden_size': 96}",
         "target_hidden_size 96"},
        {"eagle3_speculators", "{'transformer_layer_config': null}", "transformer_layer_config"},
        {"eagle3_speculators", "{'eagle_aux_hidden_state_layer_ids': [2, 9]}", "eagle_aux_hidden_state_layer_ids 9"},
        {"dspark_specforge", "{'dflash_config': {'markov_head_type': 'gated'}}", "markov_head_type gated"},
        {"dspark_deepspec", "{'projector_type': 'domino'}", "projector_type domino"},
        {"dflash2", "{'dflash_config': {'conv_group_size': 48}}", "conv_group_size 48 128"},
        {"dflash2", "{'dflash_config': {'conv_kernel_size': 6}}", "conv_kernel_size 5"},
        {"dflash2", "{'dflash_config': {'selector_top_k': 65}}", "selector_top_k 64"},
        {"dflash2", "{'architectures': ['DFlashDraftModel']}", "conv_kernel_size"},
        {"dflash2_speculators", "{'draft_vocab_size': 500}", "draft_vocab_size 500 1024"},
        {"dflash2_speculators", "{'speculators_model_type': 'xpress'}", "speculators_model_type xpress"},
        {"mtp_qwen3_5", "{}", "recurrent mtp"},
        {"sibling_llama", "{'vocab_size': 32000}", "vocab_size 32000 1024"},
        {"sibling_llama", "{'architectures': ['GemmaForCausalLM']}", "GemmaForCausalLM"},
        {"sibling_llama", "{'architectures': ['MedusaModel']}", "MedusaModel EAGLE-3"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_refusal(describe(bundle_path("beams/target/config.json"),
                                bundle_path(format_text("beams/%s/config.json", cases[i][0])), cases[i][1], NULL,
                                &(ts_drafter_info){0}),
                       cases[i][2]);
    }
}

static void mtp_needs_a_head_in_the_config_and_in_the_weights(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"targets/llama", "{'num_nextn_predict_layers': 1}", "MTP lookup"},
        {"targets/qwen3_5_moe", "{}", "MTP lookup"},
        {"targets/qwen3_5_moe", "{'mtp_num_hidden_layers': 1}", "mtp.pre_fc_norm_hidden.weight lookup"},
        {"targets/moonlight", "{'num_nextn_predict_layers': 1}", "model.layers.3.hnorm.weight"},
        {"beams/mtp_qwen3_5", "{'text_config': {'mtp_use_dedicated_embeddings': true}}",
         "mtp_use_dedicated_embeddings"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("%s with %s", cases[i][0], cases[i][1]);
        const char *folder = bundle_path(cases[i][0]);
        json_t *config = patched(load_json(format_text("%s/config.json", folder)), cases[i][1]);
        ts_target_config *target = HOST_ARRAY(ts_target_config, 1);
        ts_drafter_setup setup = {"mtp", target, checkpoint_of(config, format_text("%s/model.safetensors", folder))};
        EXPECT_OK(ts_target_config_read(setup.target, target));
        expect_refusal(ts_drafter_for(&setup)->describe(&setup, &(ts_drafter_info){0}), cases[i][2]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(eagle3s_taps_are_counted_as_each_form_counts_them),
        HARNESS_TEST(what_would_change_the_mathematics_is_refused_by_name),
        HARNESS_TEST(mtp_needs_a_head_in_the_config_and_in_the_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
