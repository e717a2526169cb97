/* Reading the target's and the drafter's configs: each key that changes the mathematics is honoured or refused by
 * name. The configs are the tiny pair's, with one patch at a time. */
#include "common/weights/quant_config.h"
#include "drafter_svc/drafters/dflash/config.h"
#include "tests/model/configs.h"
#include "tests/support/bundle.h"
#include "tests/support/values.h"

typedef struct refusal {
    const char *patch;
    const char *words; /* that the message must hold */
} refusal;

/* ---- The target: vocabulary 768, hidden 64, 3 layers, top 2 of 8 experts ---- */

static ts_status read_target(const char *text_patch, ts_target_config *out) {
    name_case("%s", text_patch);
    json_t *config = load_json(bundle_path("tiny/target/config.json"));
    patched(json_object_get(config, "text_config"), text_patch);
    return ts_target_config_read(checkpoint_of(config, NULL), out);
}

static ts_target_config target_with(const char *text_patch) {
    ts_target_config config;
    EXPECT_OK(read_target(text_patch, &config));
    return config;
}

#define METHOD(rest) "{'quantization_config': {'quant_method': " rest "}}"
#define QUANTIZED(group) "{'quantization_config': {'config_groups': {'group_0': " group "}}}"

static void unsupported_targets_are_refused_by_name(void **state) {
    (void)state;
    static const refusal refusals[] = {
        {"{'architectures': ['MixtralForCausalLM'], 'model_type': 'mixtral'}", "MixtralForCausalLM"},
        {"{'hidden_act': 'gelu'}", "hidden_act gelu silu"},
        {"{'attention_bias': true}", "attention_bias"},
        {"{'moe_layer_freq': 2}", "moe_layer_freq 2 1"},
        {"{'scoring_func': 'softmax'}", "scoring_func softmax sigmoid"},
        {"{'topk_method': 'greedy'}", "topk_method greedy noaux_tc"},
        {"{'rope_scaling': {'type': 'longrope'}}", "rope_scaling longrope yarn llama3"},
        {"{'rope_scaling': null, 'rope_parameters': {'rope_type': 'dynamic'}}", "dynamic yarn"},
        {"{'rope_scaling': {'factor': null}}", "factor"},
        {"{'partial_rotary_factor': 0.5}", "partial_rotary_factor 0.5"},
        {"{'qk_rope_head_dim': 7}", "even 7"},
        {METHOD("'mxfp4'"), "quant_method mxfp4 BF16 AWQ"},
        {METHOD("'awq', 'version': 'gemv'"), "version gemv gemm"},
        {METHOD("'awq', 'bits': 3"), "bits 3 4"},
        {METHOD("'gptq', 'desc_act': true"), "desc_act static_groups"},
        {METHOD("'gptq', 'checkpoint_format': 'marlin'"), "checkpoint_format marlin"},
        {METHOD("'gptq', 'dynamic': {'-:.*mlp': {}}"), "dynamic"},
        {METHOD("'modelopt', 'quant_algo': 'W4A8_AWQ'"), "quant_algo W4A8_AWQ BF16"},
        {METHOD("'modelopt', 'quant_algo': 'MIXED_PRECISION', 'quantized_layers': {'a': {'quant_algo': 'MXFP8'}}"),
         "MXFP8"},
        {"{'quantization_config': {'format': 'marlin-24'}}", "format marlin-24 pack-quantized"},
        {QUANTIZED("{'weights': {'num_bits': 2}}"), "num_bits 2 4 8"},
        {QUANTIZED("{'weights': {'type': 'float'}}"), "strategy group tensor_group"},
        {QUANTIZED("{'weights': {'group_size': 48}}"), "group_size 48 32"},
        {QUANTIZED("{'weights': {'strategy': 'tensor'}}"), "strategy tensor group channel"},
        {QUANTIZED("{'targets': 'Linear'}"), "targets list"},
        {"{'quantization_config': {'ignore': ['re:(']}}", "ignore re:("},
        {"{'quantization_config': {'ignore': [1]}}", "ignore list"},
        {"{'quantization_config': {'transform_config': {'config_groups': {}}}}", "transform_config"},
        {"{'quantization_config': {'sparsity_config': {'format': 'sparse-24-bitmask'}}}", "sparse-24-bitmask"},
        {"{'quantization_config': {'quant_method': null, 'config_groups': null, 'bits': 4}}", "quant_method"},
        {"{'quantization_config': {'quant_method': 'fp8', 'weight_block_size': [128]}}", "fp8 weight_block_size"},
        {"{'quantization_config': {'quant_method': 'fp8', 'fmt': 'e5m2'}}", "fmt e5m2 e4m3"},
        {"{'architectures': ['LlamaForCausalLM']}", "LlamaForCausalLM inside KimiK25ForConditionalGeneration"},
        {QUANTIZED("{'weights': {'symmetric': false, 'num_bits': 8}}"), "symmetric"},
        {QUANTIZED("{'weights': {'actorder': 'group'}}"), "actorder group"},
        {"{'hidden_size': null}", "hidden_size"},
        {"{'hidden_size': '64'}", "hidden_size"},
        {"{'kv_lora_rank': 0}", "kv_lora_rank"},
        {"{'num_hidden_layers': 2.5}", "num_hidden_layers"},
        {"{'vocab_size': 1e12}", "vocab_size"},
        {"{'n_group': 3}", "n_group 3 8"},
        {"{'n_group': 2, 'topk_group': 3}", "topk_group"},
        {"{'num_experts_per_tok': 9}", "num_experts_per_tok 9 8"},
        {"{'n_group': 4, 'num_experts_per_tok': 3}", "num_experts_per_tok 3 2"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++, end_case()) {
        ts_target_config config;
        expect_refusal(read_target(refusals[i].patch, &config), refusals[i].words);
    }
}

static void expect_same_rope(const ts_rope_config *actual, const ts_rope_config *expected) {
    EXPECT_TRUE(actual->theta == expected->theta && actual->factor == expected->factor);
    EXPECT_TRUE(actual->ramp_start == expected->ramp_start && actual->ramp_end == expected->ramp_end);
    EXPECT_TRUE(actual->amplitude == expected->amplitude && actual->score_scale == expected->score_scale);
}

static void other_spellings_of_a_target_read_the_same(void **state) {
    (void)state;
    ts_target_config old = target_with("{'rope_theta': 500}");
    ts_target_config resaved = target_with(
        "{'model_type': 'deepseek_v3', 'hidden_size': 64.0, 'rope_theta': null, 'rope_scaling': null, "
        "'rope_parameters':"
        " {'rope_type': 'yarn', 'rope_theta': 500, 'factor': 8, 'original_max_position_embeddings': 256, 'mscale': 1,"
        " 'mscale_all_dim': 1}}");
    EXPECT_EQUAL(resaved.decoder.hidden, 64);
    EXPECT_TRUE(old.decoder.rope.theta == 500 && old.decoder.rope.factor == 8);
    expect_same_rope(&resaved.decoder.rope, &old.decoder.rope);
}

static void end_tokens_come_from_both_levels_once_each(void **state) {
    (void)state;
    ts_target_config config = target_with("{'eos_token_id': [7, 514]}");
    EXPECT_EQUAL(config.end_token_count, 2);
    expect_same_ints("end tokens", config.end_tokens, (const int32_t[]){514, 7}, 2);
}

/* ---- Grouped-query targets: hidden 128, 3 layers, 8 heads and 1 KV head ---- */

static ts_status read_grouped(const char *patch, ts_target_config *out) {
    name_case("%s", patch);
    json_t *config = patched(load_json(bundle_path("targets/qwen3_moe/config.json")), patch);
    return ts_target_config_read(checkpoint_of(config, NULL), out);
}

#define AS_LLAMA "{'architectures': ['LlamaForCausalLM'], "
#define AS_QWEN2 "{'architectures': ['Qwen2ForCausalLM'], "
#define AS_MISTRAL "{'architectures': ['MistralForCausalLM'], "
#define MIDDLE_SLIDES "'layer_types': ['full_attention', 'sliding_attention', 'full_attention'], "
#define LLAMA3_ROPE "{'rope_scaling': {'rope_type': 'llama3', 'factor': 8, 'original_max_position_embeddings': 64, "

static void unsupported_hybrid_targets_are_refused_by_name(void **state) {
    (void)state;
    static const refusal refusals[] = {
        {"{'layer_types': ['linear_attention', 'sliding_attention']}", "layer_types sliding_attention"},
        {"{'layer_types': ['linear_attention', 'mamba']}", "layer_types mamba"},
        {"{'layer_types': ['linear_attention']}", "layer_types 2"},
        {"{'layer_types': ['linear_attention', 'linear_attention', 'linear_attention']}", "layer_types 2"},
        {"{'linear_conv_kernel_dim': 3}", "linear_conv_kernel_dim 3 4"},
        {"{'linear_key_head_dim': 256}", "linear_key_head_dim 128"},
        {"{'linear_num_value_heads': 3}", "linear_num_value_heads 3 2"},
        {"{'linear_num_key_heads': null}", "linear_num_key_heads"},
        {"{'output_gate_type': 'sigmoid'}", "output_gate_type sigmoid"},
        {"{'attn_output_gate': false}", "attn_output_gate"},
        {"{'norm_topk_prob': false}", "norm_topk_prob"},
        {"{'rope_parameters': {'partial_rotary_factor': 1.5}}", "partial_rotary_factor"},
        {"{'architectures': ['Qwen3NextForCausalLM']}", "Qwen3NextForCausalLM"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++, end_case()) {
        name_case("%s", refusals[i].patch);
        json_t *config = patched(load_json(bundle_path("targets/qwen3_5_moe/config.json")), refusals[i].patch);
        expect_refusal(ts_target_config_read(checkpoint_of(config, NULL), HOST_ARRAY(ts_target_config, 1)),
                       refusals[i].words);
    }
}

static void unsupported_grouped_targets_are_refused_by_name(void **state) {
    (void)state;
    static const refusal refusals[] = {
        {"{'architectures': ['Qwen2MoeForCausalLM']}", "Qwen2MoeForCausalLM Qwen3ForCausalLM"},
        {"{'architectures': ['Qwen3ForSequenceClassification']}", "Qwen3ForSequenceClassification"},
        {"{'architectures': null, 'model_type': 'mixtral'}", "mixtral"},
        {AS_QWEN2 MIDDLE_SLIDES "'sliding_window': 9}", "layer 1 sliding_window"},
        {AS_MISTRAL "'layer_types': ['sliding_attention']}", "layer_types 3"},
        {AS_MISTRAL "'sliding_window': 0}", "sliding_window"},
        {"{'use_sliding_window': true}", "use_sliding_window"},
        {"{'layer_types': ['full_attention', 'sliding_attention', 'full_attention']}", "layer_types sliding_attention"},
        {"{'dual_chunk_attention_config': {'chunk_size': 64}}", "dual_chunk_attention_config"},
        {"{'is_causal': false}", "is_causal"},
        {"{'use_qk_norm': false}", "use_qk_norm"},
        {"{'shared_expert_intermediate_size': 64}", "shared_expert_intermediate_size 64"},
        {"{'num_key_value_heads': 3}", "num_key_value_heads 3 8"},
        {"{'head_dim': 7}", "even 7"},
        {"{'head_dim': null, 'hidden_size': 4}", "head_dim hidden_size"},
        {"{'num_experts': null}", "num_experts"},
        {"{'num_experts_per_tok': 9}", "num_experts_per_tok 9 8"},
        {"{'decoder_sparse_step': 0}", "decoder_sparse_step"},
        {"{'mlp_only_layers': [-1]}", "mlp_only_layers"},
        {AS_LLAMA "'sliding_window': 4096}", "sliding_window"},
        {AS_LLAMA "'mlp_bias': true}", "mlp_bias"},
        {LLAMA3_ROPE "'high_freq_factor': 4}}", "low_freq_factor"},
        {LLAMA3_ROPE "'high_freq_factor': 1, 'low_freq_factor': 1}}", "high_freq_factor low_freq_factor"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++, end_case()) {
        ts_target_config config;
        expect_refusal(read_grouped(refusals[i].patch, &config), refusals[i].words);
    }
}

static void absent_keys_of_grouped_targets_mean_what_they_do_in_transformers(void **state) {
    (void)state;
    ts_target_config config;
    EXPECT_OK(
        read_grouped("{'head_dim': null, 'num_key_value_heads': null, 'norm_topk_prob': null, 'num_experts': null,"
                     " 'num_local_experts': 6.0, 'mlp_only_layers': null, 'decoder_sparse_step': null}",
                     &config));
    EXPECT_TRUE(config.decoder.rope.width == 16 && config.decoder.gqa.kv_heads == 8 && config.decoder.gqa.qk_norm);
    EXPECT_TRUE(config.decoder.moe.experts == 6 && ts_dense_layers(&config.decoder) == 0 &&
                !config.decoder.moe.normalize_routing);
    EXPECT_OK(read_grouped("{'architectures': null, 'model_type': 'qwen3', 'head_dim': null}", &config));
    EXPECT_TRUE(config.decoder.rope.width == 128 && ts_dense_layers(&config.decoder) == 3 &&
                config.decoder.gqa.qk_norm);
    EXPECT_OK(read_grouped(AS_LLAMA "'head_dim': null}", &config));
    EXPECT_TRUE(config.decoder.rope.width == 16 && ts_dense_layers(&config.decoder) == 3 &&
                !config.decoder.gqa.qk_norm);
}

static void each_family_has_its_rule_for_which_layers_slide(void **state) {
    (void)state;
    static const struct {
        const char *patch;
        int32_t windows[3];
    } cases[] = {
        {AS_QWEN2 "'sliding_window': 9, 'max_window_layers': 0}", {0, 0, 0}},
        {AS_QWEN2 "'sliding_window': 9, 'max_window_layers': 2, 'use_sliding_window': true}", {0, 0, 9}},
        {AS_QWEN2 MIDDLE_SLIDES "'sliding_window': 9, 'use_sliding_window': true}", {0, 9, 0}},
        {AS_MISTRAL "'sliding_window': 9}", {9, 9, 9}},
        {AS_MISTRAL MIDDLE_SLIDES "'sliding_window': 9}", {0, 9, 0}},
        {AS_MISTRAL "'head_dim': 128}", {4096, 4096, 4096}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++, end_case()) {
        ts_target_config config;
        EXPECT_OK(read_grouped(cases[i].patch, &config));
        for (int layer = 0; layer < 3; layer++) {
            EXPECT_EQUAL(config.decoder.layer[layer].window, cases[i].windows[layer]);
        }
    }
}

static void int4_modules_follow_the_targets_and_the_ignore_list(void **state) {
    (void)state;
    ts_status status = TS_OK;
    const json_t *config = parse_json("{'quantization_config': {'ignore': ['lm_head', 're:model.layers.1[.]'],"
                                      " 'config_groups': {'a': {'targets': ['Linear'], 'weights': {'group_size': 128}},"
                                      " 'b': {'targets': ['re:.*down_proj$'], 'weights': {'strategy': 'channel'}}}}}");
    ts_quant_config packing =
        ts_quant_config_read((ts_json_fields){config, "config.json", &status}, (ts_json_fields){0});
    EXPECT_OK(status);
    EXPECT_EQUAL(ts_quant_config_scheme(&packing, "model.layers.0.mlp.up_proj").group.columns, 128);
    EXPECT_EQUAL(ts_quant_config_scheme(&packing, "model.layers.0.mlp.down_proj").group.columns, TS_WHOLE_AXIS);
    EXPECT_TRUE(ts_quant_config_covers(&packing, "model.layers.10.mlp.gate_proj"));
    static const char *const plain[] = {"model.layers.1.mlp.gate_proj", "model.layers.0.mlp.gate", "model.embed_tokens",
                                        "language_model.lm_head"};
    for (int i = 0; i < COUNT_OF(plain); i++) {
        EXPECT(!ts_quant_config_covers(&packing, plain[i]), "%s is covered", plain[i]);
    }
}

static void a_mixed_modelopt_file_gives_each_module_its_own_format(void **state) {
    (void)state;
    ts_status status = TS_OK;
    const json_t *file =
        parse_json("{'quantization': {'quant_algo': 'MIXED_PRECISION', 'exclude_modules': ['*.1.mlp*'],"
                   " 'quantized_layers': {'l.0.q_proj': {'quant_algo': 'FP8'}, 'l.0.mlp.experts':"
                   " {'quant_algo': 'W4A16_NVFP4'}, 'l.1.mlp': {'quant_algo': 'FP8'}}}}");
    ts_quant_config packing = ts_quant_config_read((ts_json_fields){NULL, "config.json", &status},
                                                   (ts_json_fields){file, "hf_quant_config.json", &status});
    EXPECT_OK(status);
    EXPECT_EQUAL(ts_quant_config_scheme(&packing, "l.0.q_proj").encoding, TS_FP8);
    EXPECT_EQUAL(ts_quant_config_scheme(&packing, "l.0.mlp.experts.7.up_proj").encoding, TS_FP4);
    EXPECT_TRUE(ts_quant_config_covers(&packing, "l.0.q_proj") && !ts_quant_config_covers(&packing, "l.0.k_proj"));
    EXPECT_TRUE(!ts_quant_config_covers(&packing, "l.1.mlp.up_proj"));
}

/* ---- The drafter: 2 layers ---- */

static ts_status read_drafter(const char *patch, const char *target_patch, int named_tokens, ts_dflash_config *out) {
    ts_target_config target = target_with(target_patch);
    name_case("%s", patch);
    json_t *config = patched(load_json(bundle_path("tiny/drafter/config.json")), patch);
    return ts_dflash_config_read(checkpoint_of(config, NULL), &target, named_tokens, out);
}

static ts_dflash_config drafter_with(const char *patch, const char *target_patch) {
    ts_dflash_config config;
    EXPECT_OK(read_drafter(patch, target_patch, 0, &config));
    return config;
}

static void expect_drafter_refused(const char *patch, const char *words) {
    ts_dflash_config config;
    expect_refusal(read_drafter(patch, "{}", 0, &config), words);
    end_case();
}

static void unsupported_drafter_keys_are_refused_wherever_they_stand(void **state) {
    (void)state;
    static const char *const settings[][2] = {
        {"attention_bias", "true"},        {"attention_sink_bias", "true"}, {"attention_value_scale", "0.5"},
        {"attention_mode", "'mla'"},       {"input_embedding_scale", "8"},  {"output_multiplier", "0.25"},
        {"final_logit_softcapping", "30"}, {"projector_type", "'domino'"},  {"conv_kernel_size", "2"},
        {"selector_rank", "256"},          {"markov_rank", "256"},          {"draft_vocab_size", "300"},
    };
    for (int i = 0; i < COUNT_OF(settings); i++) {
        const char *key = settings[i][0];
        expect_drafter_refused(format_text("{'%s': %s}", key, settings[i][1]), key);
        expect_drafter_refused(format_text("{'dflash_config': {'%s': %s}}", key, settings[i][1]), key);
    }
}

static void mismatched_and_malformed_drafters_are_refused_with_both_values(void **state) {
    (void)state;
    static const refusal refusals[] = {
        {"{'vocab_size': 151936}", "vocab_size 151936 768"},
        {"{'hidden_size': 128}", "hidden_size 128 64"},
        {"{'target_hidden_size': 96}", "target_hidden_size 96 64"},
        {"{'num_target_layers': 61}", "num_target_layers 61 3"},
        {"{'dflash_config': {'target_layer_ids': [0, 5]}}", "target_layer_ids 5 3"},
        {"{'dflash_config': {'target_layer_ids': [1, 1]}}", "target_layer_ids twice"},
        {"{'dflash_config': {'mask_token_id': 900}}", "mask_token_id 900 767"},
        {"{'dflash_config': {'mask_token_id': null}}", "mask_token_id"},
        {"{'dflash_config': {'novelty': 1}}", "novelty"},
        {"{'architectures': ['DominoDraftModel']}", "DominoDraftModel"},
        {"{'speculators_model_type': 'dflash'}", "speculators_model_type"},
        {"{'hidden_act': 'gelu'}", "hidden_act gelu silu"},
        {"{'rope_scaling': {'type': 'longrope'}}", "longrope"},
        {"{'block_size': 1}", "block_size"},
        {"{'num_key_value_heads': 3}", "num_key_value_heads 3 4"},
        {"{'layer_types': ['full_attention']}", "layer_types 2"},
        {"{'layer_types': ['full_attention', 'linear_attention']}", "linear_attention"},
        {"{'layer_types': ['sliding_attention', 'full_attention']}", "sliding_window"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        expect_drafter_refused(refusals[i].patch, refusals[i].words);
    }
}

static void faults_of_the_speculators_form_are_refused_by_name(void **state) {
    (void)state;
    static const refusal refusals[] = {
        {"{'speculators_model_type': 'peagle'}", "speculators_model_type peagle"},
        {"{'architectures': ['DominoDraftModel']}", "DominoDraftModel"},
        {"{'transformer_layer_config': null}", "transformer_layer_config"},
        {"{'aux_hidden_state_layer_ids': null}", "aux_hidden_state_layer_ids"},
        {"{'aux_hidden_state_layer_ids': [0, 2]}", "aux_hidden_state_layer_ids 0"},
        {"{'aux_hidden_state_layer_ids': [1, 4]}", "aux_hidden_state_layer_ids 3 4"},
        {"{'aux_hidden_state_layer_ids': [2, 2]}", "aux_hidden_state_layer_ids twice"},
        {"{'draft_vocab_size': 769}", "draft_vocab_size 768 769"},
        {"{'speculators_model_type': 'dspark', 'markov_head_type': 'rnn'}", "markov_head_type rnn"},
        {"{'markov_rank': 256}", "markov_rank"},
        {"{'target_hidden_size': 96}", "target_hidden_size 96 64"},
        {"{'transformer_layer_config': {'hidden_size': 128}}", "hidden_size 128 64"},
        {"{'transformer_layer_config': {'attention_bias': true}}", "attention_bias"},
        {"{'transformer_layer_config': {'rope_parameters': {'sliding_attention': {}}}}", "rope_parameters"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        ts_target_config target = target_with("{}");
        name_case("%s", refusals[i].patch);
        json_t *config = patched(load_json(bundle_path("tiny/speculators/config.json")), refusals[i].patch);
        expect_refusal(ts_dflash_config_read(checkpoint_of(config, NULL), &target, 0, &(ts_dflash_config){0}),
                       refusals[i].words);
        end_case();
    }
}

static void vocabularies_may_differ_by_padding_alone(void **state) {
    (void)state;
    ts_dflash_config config;
    EXPECT_OK(read_drafter("{'vocab_size': 896}", "{}", 768, &config));
    EXPECT_OK(read_drafter("{}", "{'vocab_size': 1024}", 768, &config));
    expect_refusal(read_drafter("{}", "{'vocab_size': 1024}", 800, &config), "vocab_size 768 1024");
}

#define MIXED_LAYERS "{'layer_types': ['sliding_attention', 'full_attention'], 'sliding_window': 9"

static void windows_and_causality_follow_the_layer_types_unless_overridden(void **state) {
    (void)state;
    static const struct {
        const char *patch;
        struct {
            int window;
            bool causal;
        } layers[2];
    } cases[] = {
        {"{'sliding_window': 9}", {{0, false}, {0, false}}},
        {MIXED_LAYERS "}", {{9, true}, {0, false}}},
        {MIXED_LAYERS ", 'is_causal': false}", {{9, false}, {0, false}}},
        {MIXED_LAYERS ", 'dflash_config': {'causal': true}}", {{9, true}, {0, true}}},
        {MIXED_LAYERS ", 'is_causal': false, 'dflash_config': {'causal': true}}", {{9, false}, {0, false}}},
        {"{'layer_types': null, 'dflash_config': {'use_swa': true, 'swa_window_size': 5}}", {{5, false}, {5, false}}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        ts_dflash_config config = drafter_with(cases[i].patch, "{}");
        for (int layer = 0; layer < 2; layer++) {
            EXPECT_EQUAL(config.decoder.layer[layer].window, cases[i].layers[layer].window);
            EXPECT_EQUAL(!config.decoder.layer[layer].bidirectional, cases[i].layers[layer].causal);
        }
    }
}

static void keys_inside_dflash_config_win_and_neutral_values_pass(void **state) {
    (void)state;
    EXPECT_EQUAL(drafter_with("{'dflash_config': {'block_size': 16}}", "{}").block, 16);
    EXPECT_EQUAL(drafter_with("{'mask_token_id': 3, 'dflash_config': {'mask_token_id': null}}", "{}").mask_token, 3);
    EXPECT_TRUE(drafter_with("{'is_neox_style': false}", "{}").decoder.rope.interleaved);
    const char *neutral = "{'output_multiplier': 1.0, 'final_logit_softcapping': null, 'attention_mode': 'gqa'}";
    EXPECT_EQUAL(drafter_with(neutral, "{}").block, 8);
}

static void missing_taps_are_spread_as_in_the_published_drafters(void **state) {
    (void)state;
    static const struct {
        int target_layers;
        ts_taps taps;
    } cases[] = {{36, {5, {1, 9, 17, 25, 33}}}, {61, {6, {1, 12, 24, 35, 47, 58}}}, {9, {3, {1, 4, 6}}}, {7, {1, {3}}}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *patch = format_text("{'num_hidden_layers': %d, 'num_target_layers': %d, 'layer_types': null, "
                                        "'dflash_config': {'target_layer_ids': null}}",
                                        cases[i].taps.count, cases[i].target_layers);
        ts_dflash_config config = drafter_with(patch, format_text("{'num_hidden_layers': %d}", cases[i].target_layers));
        EXPECT_EQUAL(config.taps.count, cases[i].taps.count);
        expect_same_ints("taps", config.taps.layers, cases[i].taps.layers, config.taps.count);
    }
}

#define KIMI_DRAFTER_ROPE                                                                                              \
    "{'head_dim': 128, 'rope_theta': 50000, 'rope_scaling': {'factor': 64, 'original_max_position_embeddings': 4096"

static void yarn_of_kimis_drafter_has_the_published_ramp_and_amplitude(void **state) {
    (void)state;
    ts_rope_config rope = drafter_with(KIMI_DRAFTER_ROPE "}}", "{}").decoder.rope;
    EXPECT_TRUE(rope.ramp_start == 17 && rope.ramp_end == 39 && rope.amplitude == 1 && !rope.interleaved);
    rope = drafter_with(KIMI_DRAFTER_ROPE ", 'mscale': null, 'mscale_all_dim': null}}", "{}").decoder.rope;
    EXPECT_TRUE(rope.amplitude > 1.415888 && rope.amplitude < 1.415889);
    EXPECT_TRUE(drafter_with(KIMI_DRAFTER_ROPE ", 'attention_factor': 1.25}}", "{}").decoder.rope.amplitude == 1.25);
}

#define KIMI_CODE_DRAFTER_ROPE                                                                                         \
    "{'head_dim': 128, 'rope_theta': null, 'rope_scaling': null, 'rope_parameters': {'rope_type': 'deepseek_yarn', "   \
    "'rope_theta': 50000.0, 'factor': 64.0, 'original_max_position_embeddings': 4096"

static void deepseek_yarn_is_yarn_in_which_either_strength_counts_alone(void **state) {
    (void)state;
    ts_rope_config yarn = drafter_with(KIMI_DRAFTER_ROPE "}}", "{}").decoder.rope;
    ts_rope_config rope =
        drafter_with(KIMI_CODE_DRAFTER_ROPE ", 'mscale': 1, 'mscale_all_dim': 1}}", "{}").decoder.rope;
    expect_same_rope(&rope, &yarn);
    rope = drafter_with(KIMI_CODE_DRAFTER_ROPE ", 'mscale_all_dim': 1}}", "{}").decoder.rope;
    expect_same_rope(&rope, &yarn);
    rope = drafter_with(KIMI_CODE_DRAFTER_ROPE ", 'mscale': 0.5}}", "{}").decoder.rope;
    EXPECT_TRUE(rope.amplitude > 1.207944 && rope.amplitude < 1.207945);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(unsupported_targets_are_refused_by_name),
        HARNESS_TEST(other_spellings_of_a_target_read_the_same),
        HARNESS_TEST(end_tokens_come_from_both_levels_once_each),
        HARNESS_TEST(unsupported_hybrid_targets_are_refused_by_name),
        HARNESS_TEST(unsupported_grouped_targets_are_refused_by_name),
        HARNESS_TEST(absent_keys_of_grouped_targets_mean_what_they_do_in_transformers),
        HARNESS_TEST(each_family_has_its_rule_for_which_layers_slide),
        HARNESS_TEST(a_mixed_modelopt_file_gives_each_module_its_own_format),
        HARNESS_TEST(int4_modules_follow_the_targets_and_the_ignore_list),
        HARNESS_TEST(unsupported_drafter_keys_are_refused_wherever_they_stand),
        HARNESS_TEST(mismatched_and_malformed_drafters_are_refused_with_both_values),
        HARNESS_TEST(faults_of_the_speculators_form_are_refused_by_name),
        HARNESS_TEST(vocabularies_may_differ_by_padding_alone),
        HARNESS_TEST(windows_and_causality_follow_the_layer_types_unless_overridden),
        HARNESS_TEST(keys_inside_dflash_config_win_and_neutral_values_pass),
        HARNESS_TEST(missing_taps_are_spread_as_in_the_published_drafters),
        HARNESS_TEST(yarn_of_kimis_drafter_has_the_published_ramp_and_amplitude),
        HARNESS_TEST(deepseek_yarn_is_yarn_in_which_either_strength_counts_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
