#include "common/decoder/config.h"

#include "common/base/affixes.h"
#include "common/formats/require.h"
#include "common/weights/quant_config.h"
#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

#include <math.h>
#include <stdio.h>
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

typedef enum window_rule {
    NO_WINDOWS,      /* sliding_window must not be set */
    WINDOWS_OFF,     /* use_sliding_window must not be set */
    WINDOWS_IF_USED, /* from max_window_layers on, if use_sliding_window is set */
    WINDOWS_IF_SET,  /* in every layer, if sliding_window is set */
} window_rule;

typedef struct family {
    const char *names[3]; /* its class, and its model_types for a config that names no class */
    /* How the class that may nest it begins. What others wrap around theirs is not known to leave it as it is. */
    const char *wrapper;
    ts_mixer mixer;
    enum {
        NO_EXPERTS,
        SOFTMAX_EXPERTS,
        SOFTMAX_AND_SHARED_EXPERTS,
        SIGMOID_EXPERTS
    } experts;
    window_rule windows;
    int head_width, window; /* what transformers takes if the key is left out; a width of 0 is hidden / heads */
    bool qk_norm, qkv_bias, has_query_gain;
    bool is_hybrid; /* Qwen3.5's: Gated DeltaNet in most layers, gated attention in the rest, and norms of 1 + w */
    const ts_mtp_names *mtp;
} family;

static const char MISTRAL3[] = "Mistral3ForConditionalGeneration";

static const ts_mtp_names DEEPSEEK_MTP = {
    "num_nextn_predict_layers", NULL, "enorm.weight", "hnorm.weight", "eh_proj", "", ".shared_head."};
static const ts_mtp_names QWEN_MTP = {"mtp_num_hidden_layers",
                                      "mtp",
                                      "pre_fc_norm_embedding.weight",
                                      "pre_fc_norm_hidden.weight",
                                      "fc",
                                      ".layers.0",
                                      "."};

#define QWEN3_5 .head_width = 256, .qk_norm = true, .is_hybrid = true, .mtp = &QWEN_MTP

static const family FAMILIES[] = {
    {{"DeepseekV3ForCausalLM", "deepseek_v3", "kimi_k2"},
     "",
     TS_MIXER_MLA,
     .experts = SIGMOID_EXPERTS,
     .mtp = &DEEPSEEK_MTP},
    {{"LlamaForCausalLM", "llama"}, .windows = NO_WINDOWS},
    {{"Qwen2ForCausalLM", "qwen2"}, .windows = WINDOWS_IF_USED, .window = 4096, .qkv_bias = true},
    {{"Qwen3ForCausalLM", "qwen3"}, .windows = WINDOWS_OFF, .head_width = 128, .qk_norm = true},
    {{"Qwen3MoeForCausalLM", "qwen3_moe"}, .experts = SOFTMAX_EXPERTS, .windows = WINDOWS_OFF, .qk_norm = true},
    {{"Qwen3_5ForCausalLM", "qwen3_5_text"}, "Qwen3_5ForConditionalGeneration", QWEN3_5},
    {{"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text"},
     "Qwen3_5MoeForConditionalGeneration",
     .experts = SOFTMAX_AND_SHARED_EXPERTS,
     QWEN3_5},
    {{"MistralForCausalLM", "mistral"}, MISTRAL3, .windows = WINDOWS_IF_SET, .window = 4096},
    {{"MinistralForCausalLM", "ministral"}, .windows = WINDOWS_IF_SET, .window = 4096},
    {{"Ministral3ForCausalLM", "ministral3"},
     MISTRAL3,
     .windows = WINDOWS_IF_SET,
     .head_width = 128,
     .has_query_gain = true},
};

enum {
    FAMILY_COUNT = sizeof FAMILIES / sizeof *FAMILIES
};

static const char *architecture_name(ts_json_fields fields) {
    return ts_config_architecture(fields, ts_json_string_or(fields, "model_type", "(none named)"));
}

static bool is_named(const family *kind, const char *name) {
    for (size_t i = 0; i < sizeof kind->names / sizeof *kind->names && kind->names[i] != NULL; i++) {
        if (strcmp(name, kind->names[i]) == 0) {
            return true;
        }
    }
    return false;
}

static const family *read_family(ts_json_fields top, ts_json_fields text) {
    const char *name = architecture_name(text);
    const char *wrapper = text.object != top.object ? architecture_name(top) : NULL;
    char known[FAMILY_COUNT * 32] = "";
    for (int i = 0, used = 0; i < FAMILY_COUNT; i++) {
        const family *kind = &FAMILIES[i];
        if (is_named(kind, name) &&
            (wrapper == NULL || (kind->wrapper != NULL && ts_starts_with(wrapper, kind->wrapper)))) {
            return kind;
        }
        used += snprintf(known + used, sizeof known - used, "%s%s", i > 0 ? ", " : "", kind->names[0]);
    }
    ts_json_refuse(text, TS_UNSUPPORTED, "architecture %s%s%s is not supported, only %s", name,
                   wrapper != NULL ? " inside " : "", wrapper != NULL ? wrapper : "", known);
    return FAMILIES;
}

static void refuse_variants(ts_json_fields text, const family *kind) {
    ts_require_string(text, "hidden_act", "silu");
    if (!kind->qkv_bias) {
        ts_require_bool(text, "attention_bias", false);
    }
    ts_require_bool(text, "qkv_bias", kind->qkv_bias);
    ts_require_bool(text, "mlp_bias", false);
    ts_require_bool(text, "is_causal", true);
}

bool ts_config_slides(ts_json_fields text, int layer, int layers) {
    const json_t *types = ts_json_get(text, "layer_types");
    if (types == NULL) {
        return ts_json_bool_or(text, "use_sliding_window", false) &&
               layer >= ts_json_int_or(text, "max_window_layers", 0, INT32_MAX, 28);
    }
    const char *type = json_string_value(json_array_get(types, layer));
    if (type == NULL || json_array_size(types) != (size_t)layers) {
        ts_json_refuse(text, TS_INVALID, "layer_types must name the types of %d layers", layers);
        return false;
    }
    if (strcmp(type, "sliding_attention") != 0 && strcmp(type, "full_attention") != 0) {
        ts_json_refuse(text, TS_UNSUPPORTED, "layer_types \"%s\" is not supported", type);
    }
    return strcmp(type, "sliding_attention") == 0;
}

static void require_full_attention(ts_json_fields text, const family *kind) {
    if (kind->windows == NO_WINDOWS) {
        ts_require_absent(text, "sliding_window");
    }
    ts_require_bool(text, "use_sliding_window", false);
    size_t layer;
    const json_t *type;
    json_array_foreach(ts_json_get(text, "layer_types"), layer, type) {
        const char *name = json_is_string(type) ? json_string_value(type) : "(not a string)";
        if (strcmp(name, "full_attention") != 0) {
            ts_json_refuse(text, TS_UNSUPPORTED, "layer_types \"%s\" is not supported, only \"full_attention\"", name);
        }
    }
}

/* Here null is not the same as a key that is left out: it turns the window off. */
static void read_windows(ts_json_fields text, const family *kind, ts_decoder_config *config) {
    bool is_used = kind->windows == WINDOWS_IF_SET || ts_json_bool_or(text, "use_sliding_window", false);
    int implied = json_object_get(text.object, "sliding_window") == NULL ? kind->window : 0;
    int window = is_used ? ts_json_int_or(text, "sliding_window", 1, TS_MAX_CONTEXT, implied) : 0;
    bool has_types = ts_json_get(text, "layer_types") != NULL;
    for (int layer = 0; layer < config->layers; layer++) {
        bool slides = (kind->windows == WINDOWS_IF_SET && !has_types) || ts_config_slides(text, layer, config->layers);
        if (slides && has_types && window == 0) {
            ts_json_refuse(text, TS_INVALID, "layer_types makes layer %d slide, but no sliding_window is in use",
                           layer);
        }
        config->layer[layer].window = slides ? window : 0;
    }
}

static ts_position_gain read_query_gain(ts_json_fields text) {
    ts_json_fields rope = ts_rope_settings(text);
    return (ts_position_gain){(float)ts_json_number_or(rope, "llama_4_scaling_beta", 0.0, 1e3, 0.0),
                              ts_json_int(rope, "original_max_position_embeddings", 1, INT32_MAX)};
}

static void read_recurrent_layers(ts_json_fields text, ts_decoder_config *config) {
    const json_t *types = ts_json_get(text, "layer_types");
    int interval = ts_json_int_or(text, "full_attention_interval", 1, INT32_MAX, 4);
    for (int layer = 0; layer < config->layers; layer++) {
        const char *type = json_string_value(json_array_get(types, layer));
        bool is_recurrent =
            types == NULL ? (layer + 1) % interval != 0 : type != NULL && strcmp(type, "linear_attention") == 0;
        bool needs_check = types != NULL && (!is_recurrent || json_array_size(types) != (size_t)config->layers);
        if (needs_check && ts_config_slides(text, layer, config->layers)) {
            ts_json_refuse(text, TS_UNSUPPORTED, "layer_types \"%s\" is not supported in this architecture", type);
        }
        config->layer[layer].mixer = is_recurrent ? TS_MIXER_DELTA : TS_MIXER_GQA;
    }
}

static void read_gated_delta(ts_json_fields text, ts_delta_shape *shape) {
    ts_require_number(text, "linear_conv_kernel_dim", TS_DELTA_TAPS);
    if (strcmp(ts_json_string_or(text, "output_gate_type", "silu"), "silu") != 0) {
        ts_require_string(text, "output_gate_type", "swish"); /* which is the same function */
    }
    shape->key_heads = ts_json_int(text, "linear_num_key_heads", 1, TS_MAX_HEADS);
    shape->value_heads = ts_json_int(text, "linear_num_value_heads", 1, TS_MAX_HEADS);
    shape->key_width = ts_json_int(text, "linear_key_head_dim", 1, TS_MAX_DELTA_WIDTH);
    shape->value_width = ts_json_int(text, "linear_value_head_dim", 1, TS_MAX_DELTA_WIDTH);
    if (shape->value_heads % shape->key_heads != 0) {
        ts_json_refuse(text, TS_INVALID, "linear_num_value_heads %d is not a multiple of linear_num_key_heads %d",
                       shape->value_heads, shape->key_heads);
    }
}

static void read_hybrid_mixers(ts_json_fields text, const family *kind, ts_decoder_config *config) {
    read_recurrent_layers(text, config);
    read_gated_delta(text, &config->delta);
    ts_require_bool(text, "attn_output_gate", true);
    ts_require_bool(text, "use_sliding_window", false);
    int width = ts_config_head_width(text, kind->head_width);
    config->rope = ts_rope_config_read_partial(text, width, 0.25);
    config->gqa = (ts_gqa_config){ts_config_kv_heads(text, config->heads), .qk_norm = true,
                                  .unrotated_width = width - config->rope.width, .gates_output = true};
    config->norms_less_one = true;
}

static void read_grouped_attention(ts_json_fields text, const family *kind, ts_decoder_config *config) {
    if (kind->windows == NO_WINDOWS || kind->windows == WINDOWS_OFF) {
        require_full_attention(text, kind);
    } else {
        read_windows(text, kind, config);
    }
    ts_require_absent(text, "dual_chunk_attention_config");
    ts_require_bool(text, "use_qk_norm", kind->qk_norm);
    config->gqa = (ts_gqa_config){ts_config_kv_heads(text, config->heads), kind->qk_norm, kind->qkv_bias,
                                  .query_gain = kind->has_query_gain ? read_query_gain(text) : (ts_position_gain){0}};
    int width = ts_config_head_width(text, kind->head_width > 0 ? kind->head_width : config->hidden / config->heads);
    config->rope = ts_rope_config_read(text, width, false);
}

int ts_config_head_width(ts_json_fields text, int implied) {
    int width = ts_json_int_or(text, "head_dim", 2, TS_MAX_HEAD_WIDTH, implied);
    if (width < 2 || width > TS_MAX_HEAD_WIDTH) {
        ts_json_refuse(text, TS_INVALID,
                       "head_dim is missing, and hidden_size / num_attention_heads is %d, not 2 to %d", width,
                       TS_MAX_HEAD_WIDTH);
    }
    return width;
}

void ts_mla_config_read(ts_json_fields text, ts_decoder_config *config) {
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

static void read_layer_kinds(ts_json_fields text, const family *kind, ts_decoder_config *config) {
    int first = kind->experts == SIGMOID_EXPERTS ? ts_json_int_or(text, "first_k_dense_replace", 0, INT32_MAX, 0)
                : kind->experts == NO_EXPERTS    ? config->layers
                                                 : 0;
    int step = 1;
    int listed_dense[TS_MAX_LAYERS];
    int listed = 0;
    if (kind->experts == SOFTMAX_EXPERTS) {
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
}

static void read_softmax_routing(ts_json_fields text, bool has_shared, ts_moe_config *config) {
    static const char SHARED_WIDTH[] = "shared_expert_intermediate_size";
    if (has_shared) {
        config->shared_width = ts_json_int(text, SHARED_WIDTH, 1, TS_MAX_WIDTH);
        config->gates_shared = true;
        ts_require_bool(text, "norm_topk_prob", true);
    } else {
        ts_require_number(text, SHARED_WIDTH, 0);
    }
    /* transformers 5 saves the count under a new name. */
    bool is_renamed = ts_json_get(text, "num_experts") == NULL && ts_json_get(text, "num_local_experts") != NULL;
    config->experts = ts_json_int(text, is_renamed ? "num_local_experts" : "num_experts", 1, TS_MAX_EXPERTS);
    config->expert_groups = config->kept_groups = 1;
    config->softmax_routing = true;
    config->normalize_routing = ts_json_bool_or(text, "norm_topk_prob", has_shared);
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

static void read_experts(ts_json_fields text, const family *kind, ts_moe_config *config) {
    config->experts_per_token = ts_json_int(text, "num_experts_per_tok", 1, TS_MAX_EXPERTS_PER_ROW);
    config->expert_width = ts_json_int(text, "moe_intermediate_size", 1, TS_MAX_WIDTH);
    if (kind->experts == SIGMOID_EXPERTS) {
        read_sigmoid_routing(text, config);
    } else {
        read_softmax_routing(text, kind->experts == SOFTMAX_AND_SHARED_EXPERTS, config);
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

static void read_sublayers(ts_json_fields text, const family *kind, ts_decoder_config *out) {
    out->heads = ts_json_int(text, "num_attention_heads", 1, TS_MAX_HEADS);
    for (int layer = 0; layer < out->layers; layer++) {
        out->layer[layer].mixer = kind->mixer;
    }
    if (kind->mixer == TS_MIXER_MLA) {
        ts_mla_config_read(text, out);
    } else if (kind->is_hybrid) {
        read_hybrid_mixers(text, kind, out);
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

/* Where a wrapper puts its language model. */
typedef enum nesting {
    BESIDE_MODEL,
    INSIDE_MODEL,
    FLAT,
    NESTINGS
} nesting;

/* The embedding's name decides, if there are tensors. */
static void find_prefixes(const ts_checkpoint *checkpoint, nesting found, ts_target_config *out) {
    static const char *const BODIES[NESTINGS] = {"language_model.model.", "model.language_model.", "model."};
    for (nesting kind = BESIDE_MODEL; kind < NESTINGS; kind++) {
        char name[TS_MAX_TENSOR_NAME];
        snprintf(name, sizeof name, "%sembed_tokens.weight", BODIES[kind]);
        if (ts_checkpoint_has(checkpoint, name)) {
            found = kind;
            break;
        }
    }
    out->body_prefix = BODIES[found];
    out->head_prefix = found == BESIDE_MODEL ? "language_model." : "";
}

void ts_mtp_scope(const ts_target_config *config, char out[TS_MAX_TENSOR_NAME]) {
    if (config->mtp->scope != NULL) {
        snprintf(out, TS_MAX_TENSOR_NAME, "%s", config->mtp->scope);
    } else {
        snprintf(out, TS_MAX_TENSOR_NAME, "%slayers.%d", config->body_prefix, config->decoder.layers);
    }
}

ts_status ts_target_config_read(const ts_checkpoint *checkpoint, ts_target_config *out) {
    ts_status status = TS_OK;
    ts_json_fields top = ts_checkpoint_config(checkpoint, &status);
    ts_json_fields nested = ts_json_child(top, "text_config");
    ts_json_fields text = nested.object != NULL ? nested : top;
    const family *kind = read_family(top, text);
    refuse_variants(text, kind);
    ts_quant_config_read(top, ts_checkpoint_modelopt_config(checkpoint, &status));

    *out = (ts_target_config){0};
    out->vocabulary = ts_json_int(text, "vocab_size", 1, TS_MAX_VOCABULARY);
    out->decoder.hidden = ts_json_int(text, "hidden_size", 1, TS_MAX_WIDTH);
    out->decoder.layers = ts_json_int(text, "num_hidden_layers", 1, TS_MAX_LAYERS);
    out->extra_layers = ts_json_int_or(text, "num_nextn_predict_layers", 0, TS_MAX_LAYERS, 0);
    out->max_context = ts_min(ts_json_int_or(text, "max_position_embeddings", 2, INT32_MAX, 4096), TS_MAX_CONTEXT);
    out->decoder.norm_epsilon = (float)ts_json_number_or(text, "rms_norm_eps", 0.0, 1.0, 1e-6);
    out->tied_head = ts_json_bool_or(text, "tie_word_embeddings", ts_json_bool_or(top, "tie_word_embeddings", false));
    out->mtp =
        kind->mtp != NULL && ts_json_int_or(text, kind->mtp->count_key, 0, TS_MAX_LAYERS, 0) > 0 ? kind->mtp : NULL;
    find_prefixes(checkpoint, nested.object == NULL ? FLAT : kind->is_hybrid ? INSIDE_MODEL : BESIDE_MODEL, out);
    read_sublayers(text, kind, &out->decoder);
    add_end_tokens(top, out);
    add_end_tokens(nested, out);
    add_end_tokens(ts_checkpoint_generation_config(checkpoint, &status), out);
    return status;
}
