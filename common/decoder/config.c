#include "common/decoder/config.h"

#include "common/formats/require.h"
#include "common/weights/quant_config.h"
#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

#include <math.h>
#include <string.h>

ts_status ts_taps_check(const ts_taps *taps, int layers) {
    if (taps->count < 0 || taps->count > TS_MAX_TAPS) {
        return TS_FAIL(TS_INVALID, "at most %d layers can be tapped, not %d", TS_MAX_TAPS, taps->count);
    }
    for (int i = 0; i < taps->count; i++) {
        if (taps->layers[i] < 0 || taps->layers[i] >= layers) {
            return TS_FAIL(TS_INVALID, "tap layer %d lies outside the target's %d layers", taps->layers[i], layers);
        }
        for (int earlier = 0; earlier < i; earlier++) {
            if (taps->layers[earlier] == taps->layers[i]) {
                return TS_FAIL(TS_INVALID, "tap layer %d is named twice", taps->layers[i]);
            }
        }
    }
    return TS_OK;
}

typedef enum family {
    DEEPSEEK_V3,
    LLAMA,
    QWEN3,
    QWEN3_MOE,
} family;

/* By class, or by model_type in a config that names no class. */
static const struct {
    const char *name;
    family family;
} ARCHITECTURES[] = {
    {"DeepseekV3ForCausalLM", DEEPSEEK_V3},
    {"deepseek_v3", DEEPSEEK_V3},
    {"kimi_k2", DEEPSEEK_V3},
    {"LlamaForCausalLM", LLAMA},
    {"llama", LLAMA},
    {"Qwen3ForCausalLM", QWEN3},
    {"qwen3", QWEN3},
    {"Qwen3MoeForCausalLM", QWEN3_MOE},
    {"qwen3_moe", QWEN3_MOE},
};

static const char *architecture_name(ts_json_fields fields) {
    return ts_config_architecture(fields, ts_json_string_or(fields, "model_type", "(none named)"));
}

/* Only Kimi nests its text model. What other models wrap around theirs is not known to leave it as it is. */
static family read_family(ts_json_fields top, ts_json_fields text) {
    bool is_nested = text.object != top.object;
    const char *name = architecture_name(text);
    for (size_t i = 0; i < sizeof ARCHITECTURES / sizeof *ARCHITECTURES; i++) {
        if (strcmp(name, ARCHITECTURES[i].name) == 0 && (!is_nested || ARCHITECTURES[i].family == DEEPSEEK_V3)) {
            return ARCHITECTURES[i].family;
        }
    }
    ts_json_refuse(text, TS_UNSUPPORTED,
                   "architecture %s%s%s is not supported, only Qwen3ForCausalLM, Qwen3MoeForCausalLM, LlamaForCausalLM "
                   "and DeepseekV3ForCausalLM, which Kimi nests",
                   name, is_nested ? " inside " : "", is_nested ? architecture_name(top) : "");
    return DEEPSEEK_V3;
}

static void refuse_variants(ts_json_fields text) {
    ts_require_string(text, "hidden_act", "silu");
    ts_require_bool(text, "attention_bias", false);
    ts_require_bool(text, "qkv_bias", false);
    ts_require_bool(text, "mlp_bias", false);
    ts_require_bool(text, "is_causal", true);
}

static void require_full_attention(ts_json_fields text, family kind) {
    if (kind == LLAMA) {
        ts_require_absent(text, "sliding_window");
    }
    ts_require_bool(text, "use_sliding_window", false);
    ts_require_absent(text, "dual_chunk_attention_config");
    size_t layer;
    const json_t *type;
    json_array_foreach(ts_json_get(text, "layer_types"), layer, type) {
        const char *name = json_is_string(type) ? json_string_value(type) : "(not a string)";
        if (strcmp(name, "full_attention") != 0) {
            ts_json_refuse(text, TS_UNSUPPORTED, "layer_types \"%s\" is not supported, only \"full_attention\"", name);
        }
    }
}

static void read_grouped_attention(ts_json_fields text, family kind, ts_decoder_config *config) {
    require_full_attention(text, kind);
    config->gqa.kv_heads = ts_config_kv_heads(text, config->heads);
    config->gqa.qk_norm = kind != LLAMA;
    ts_require_bool(text, "use_qk_norm", config->gqa.qk_norm);
    int width =
        ts_json_int_or(text, "head_dim", 2, TS_MAX_HEAD_WIDTH, kind == QWEN3 ? 128 : config->hidden / config->heads);
    if (width < 2 || width > TS_MAX_HEAD_WIDTH) {
        ts_json_refuse(text, TS_INVALID,
                       "head_dim is missing, and hidden_size / num_attention_heads is %d, not 2 to %d", width,
                       TS_MAX_HEAD_WIDTH);
    }
    config->rope = ts_rope_config_read(text, width, false);
}

static void read_latent_attention(ts_json_fields text, ts_decoder_config *config) {
    config->mla.query_rank = ts_json_int_or(text, "q_lora_rank", 0, TS_MAX_WIDTH, 0);
    config->mla.latent_rank = ts_json_int(text, "kv_lora_rank", 1, TS_MAX_HEAD_WIDTH - 2);
    config->mla.nope_width = ts_json_int(text, "qk_nope_head_dim", 1, TS_MAX_HEAD_WIDTH);
    config->mla.value_width = ts_json_int(text, "v_head_dim", 1, TS_MAX_HEAD_WIDTH);
    int rotary_width = ts_json_int(text, "qk_rope_head_dim", 2, TS_MAX_HEAD_WIDTH - config->mla.latent_rank);
    config->rope = ts_rope_config_read(text, rotary_width, ts_json_bool_or(text, "rope_interleave", true));
    config->mla.softmax_scale = (float)(config->rope.score_scale / sqrt(config->mla.nope_width + rotary_width));
    /* Moonshot's code and transformers leave these two norms at their class's default, whatever rms_norm_eps is. */
    config->mla.norm_epsilon = 1e-6F;
}

static void read_layer_kinds(ts_json_fields text, family kind, ts_decoder_config *config) {
    int first = kind == DEEPSEEK_V3 ? ts_json_int_or(text, "first_k_dense_replace", 0, INT32_MAX, 0) : config->layers;
    int step = 1;
    int listed_dense[TS_MAX_LAYERS];
    int listed = 0;
    if (kind == QWEN3_MOE) {
        step = ts_json_int_or(text, "decoder_sparse_step", 1, TS_MAX_LAYERS, 1);
        first = step - 1;
        listed = ts_json_ints(text, "mlp_only_layers", 0, TS_MAX_LAYERS - 1, listed_dense, TS_MAX_LAYERS);
    }
    for (int layer = first; layer < config->layers; layer += step) {
        config->layer[layer].ffn = TS_FFN_MOE;
    }
    for (int i = 0; i < listed; i++) {
        config->layer[listed_dense[i]].ffn = TS_FFN_DENSE;
    }
    for (int layer = 0; layer < config->layers; layer++) {
        config->layer[layer].mixer = kind == DEEPSEEK_V3 ? TS_MIXER_MLA : TS_MIXER_GQA;
    }
}

static void read_softmax_routing(ts_json_fields text, ts_moe_config *config) {
    ts_require_number(text, "shared_expert_intermediate_size", 0);
    /* transformers 5 saves the count under a new name. */
    bool is_renamed = ts_json_get(text, "num_experts") == NULL && ts_json_get(text, "num_local_experts") != NULL;
    config->experts = ts_json_int(text, is_renamed ? "num_local_experts" : "num_experts", 1, TS_MAX_EXPERTS);
    config->expert_groups = config->kept_groups = 1;
    config->softmax_routing = true;
    config->normalize_routing = ts_json_bool_or(text, "norm_topk_prob", false);
    config->routing_scale = 1.0F;
}

static void read_sigmoid_routing(ts_json_fields text, ts_moe_config *config) {
    ts_require_number(text, "moe_layer_freq", 1);
    ts_require_string(text, "scoring_func", "sigmoid");
    ts_require_string(text, "topk_method", "noaux_tc");
    config->experts = ts_json_int(text, "n_routed_experts", 1, TS_MAX_EXPERTS);
    config->shared_width =
        config->expert_width * ts_json_int_or(text, "n_shared_experts", 0, TS_MAX_WIDTH / config->expert_width, 0);
    config->expert_groups = ts_json_int_or(text, "n_group", 1, config->experts, 1);
    config->kept_groups = ts_json_int_or(text, "topk_group", 1, config->expert_groups, config->expert_groups);
    config->normalize_routing = ts_json_bool_or(text, "norm_topk_prob", true);
    config->routing_scale = (float)ts_json_number_or(text, "routed_scaling_factor", 0.0, 1e6, 1.0);
}

static void read_experts(ts_json_fields text, family kind, ts_moe_config *config) {
    config->experts_per_token = ts_json_int(text, "num_experts_per_tok", 1, TS_MAX_EXPERTS_PER_ROW);
    config->expert_width = ts_json_int(text, "moe_intermediate_size", 1, TS_MAX_WIDTH);
    if (kind == QWEN3_MOE) {
        read_softmax_routing(text, config);
    } else {
        read_sigmoid_routing(text, config);
    }
    int group_size = config->experts / config->expert_groups;
    if (config->experts % config->expert_groups != 0 || (config->expert_groups > 1 && group_size < 2)) {
        ts_json_refuse(text, TS_INVALID, "n_routed_experts %d does not make n_group %d equal groups of two or more",
                       config->experts, config->expert_groups);
    }
    if (config->kept_groups * group_size < config->experts_per_token) {
        ts_json_refuse(text, TS_INVALID, "num_experts_per_tok %d exceeds the %d experts that a token can reach",
                       config->experts_per_token, config->kept_groups * group_size);
    }
}

static void read_sublayers(ts_json_fields text, family kind, ts_decoder_config *out) {
    out->heads = ts_json_int(text, "num_attention_heads", 1, TS_MAX_HEADS);
    if (kind == DEEPSEEK_V3) {
        read_latent_attention(text, out);
    } else {
        read_grouped_attention(text, kind, out);
    }

    read_layer_kinds(text, kind, out);
    if (ts_dense_layers(out) > 0) {
        out->dense_width = ts_json_int(text, "intermediate_size", 1, TS_MAX_WIDTH);
    }
    if (ts_dense_layers(out) < out->layers) {
        read_experts(text, kind, &out->moe);
    }
}

/* Ids outside the vocabulary can never be chosen, so they are passed over. */
static void add_end_tokens(ts_json_fields fields, ts_target_config *config) {
    int ids[TS_MAX_END_TOKENS];
    int count = ts_json_ints(fields, "eos_token_id", -1, INT32_MAX, ids, TS_MAX_END_TOKENS);
    for (int i = 0; i < count; i++) {
        bool is_new = ids[i] >= 0 && ids[i] < config->vocabulary;
        for (int known = 0; known < config->end_token_count; known++) {
            is_new = is_new && config->end_tokens[known] != ids[i];
        }
        if (is_new && config->end_token_count == TS_MAX_END_TOKENS) {
            ts_json_refuse(fields, TS_UNSUPPORTED, "eos_token_id names more than %d tokens", TS_MAX_END_TOKENS);
        } else if (is_new) {
            config->end_tokens[config->end_token_count++] = ids[i];
        }
    }
}

ts_status ts_target_config_read(const ts_checkpoint *checkpoint, ts_target_config *out) {
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(checkpoint, &status);
    ts_json_fields nested = ts_json_child(top, "text_config");
    ts_json_fields text = nested.object != NULL ? nested : top;
    family kind = read_family(top, text);
    refuse_variants(text);
    ts_quant_config_read(top);

    *out = (ts_target_config){0};
    out->vocabulary = ts_json_int(text, "vocab_size", 1, TS_MAX_VOCABULARY);
    out->decoder.hidden = ts_json_int(text, "hidden_size", 1, TS_MAX_WIDTH);
    out->decoder.layers = ts_json_int(text, "num_hidden_layers", 1, TS_MAX_LAYERS);
    out->extra_layers = ts_json_int_or(text, "num_nextn_predict_layers", 0, TS_MAX_LAYERS, 0);
    out->max_context = ts_min(ts_json_int_or(text, "max_position_embeddings", 2, INT32_MAX, 4096), TS_MAX_CONTEXT);
    out->decoder.norm_epsilon = (float)ts_json_number_or(text, "rms_norm_eps", 0.0, 1.0, 1e-6);
    out->tied_head = ts_json_bool_or(text, "tie_word_embeddings", ts_json_bool_or(top, "tie_word_embeddings", false));
    bool is_prefixed = ts_checkpoint_has(checkpoint, "language_model.model.embed_tokens.weight") ||
                       (nested.object != NULL && !ts_checkpoint_has(checkpoint, "model.embed_tokens.weight"));
    out->tensor_prefix = is_prefixed ? "language_model." : "";
    read_sublayers(text, kind, &out->decoder);
    add_end_tokens(top, out);
    add_end_tokens(nested, out);
    add_end_tokens(ts_checkpoint_generation_config(checkpoint, &status), out);
    return status;
}
