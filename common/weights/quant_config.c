#include "common/weights/quant_config.h"

#include "common/base/affixes.h"
#include "common/formats/require.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

static const char PATTERN_MARK[] = "re:";
static const char NESTED_PREFIX[] = "language_model.";

/* NULL if it does not compile. As in Python's re.match, it need match only the start of a name. */
static pcre2_code *compile_pattern(const char *entry) {
    int error;
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)entry + strlen(PATTERN_MARK), PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &error,
                         &offset, NULL);
}

static bool is_pattern(const char *entry) {
    return ts_starts_with(entry, PATTERN_MARK);
}

static bool entry_matches(const char *entry, const char *module) {
    if (!is_pattern(entry)) {
        return strcmp(entry, module) == 0;
    }
    pcre2_code *pattern = compile_pattern(entry);
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    bool matches = pattern != NULL && match != NULL &&
                   pcre2_match(pattern, (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, match, NULL) >= 0;
    pcre2_match_data_free(match);
    pcre2_code_free(pattern);
    return matches;
}

/* A nested model's lists name its modules with or without the prefix. */
static bool is_listed(const json_t *list, const char *module) {
    bool is_nested = ts_starts_with(module, NESTED_PREFIX);
    size_t index;
    const json_t *item;
    json_array_foreach(list, index, item) {
        const char *entry = json_string_value(item);
        if (entry_matches(entry, module) || (is_nested && entry_matches(entry, module + strlen(NESTED_PREFIX)))) {
            return true;
        }
    }
    return false;
}

static const json_t *read_module_list(ts_json_fields fields, const char *key) {
    const json_t *list = ts_json_get(fields, key);
    bool is_sound = list == NULL || json_is_array(list);
    size_t index;
    const json_t *item;
    json_array_foreach(list, index, item) {
        const char *entry = json_string_value(item);
        is_sound = is_sound && entry != NULL;
        if (entry != NULL && is_pattern(entry)) {
            pcre2_code *pattern = compile_pattern(entry);
            if (pattern == NULL) {
                ts_json_refuse(fields, TS_INVALID, "%s holds \"%.80s\", which is not a regular expression", key, entry);
            }
            pcre2_code_free(pattern);
        }
    }
    if (!is_sound) {
        ts_json_refuse(fields, TS_INVALID, "%s must be a list of modules' names", key);
    }
    return list;
}

/* 0 means one scale for a whole row. */
static int read_group_size(ts_json_fields weights) {
    const char *strategy = ts_json_string_or(weights, "strategy", "group");
    if (strcmp(strategy, "channel") == 0) {
        return 0;
    }
    if (strcmp(strategy, "group") != 0) {
        ts_json_refuse(weights, TS_UNSUPPORTED, "strategy \"%s\" is not supported, only \"group\" and \"channel\"",
                       strategy);
    }
    int size = ts_json_int_or(weights, "group_size", 1, TS_MAX_WIDTH, TS_INT4_GROUP);
    if (size % TS_INT4_GROUP != 0) {
        ts_json_refuse(weights, TS_UNSUPPORTED, "group_size %d is not supported, only multiples of %d", size,
                       TS_INT4_GROUP);
    }
    return size;
}

static void check_int4_group(ts_json_fields group) {
    ts_json_fields weights = ts_json_child(group, "weights");
    ts_require_string(weights, "type", "int");
    ts_require_number(weights, "num_bits", 4);
    read_group_size(weights);
    ts_require_bool(weights, "symmetric", true);
    /* The "weight" order, also spelled "static", is undone before saving. The others need a column index. */
    const json_t *order = ts_json_get(weights, "actorder");
    const char *order_name = json_is_string(order) ? json_string_value(order) : "true";
    if (order != NULL && !json_is_false(order) && strcmp(order_name, "weight") != 0 &&
        strcmp(order_name, "static") != 0) {
        ts_json_refuse(weights, TS_UNSUPPORTED, "actorder %s is not supported", order_name);
    }
    ts_require_absent(group, "input_activations");
    ts_require_absent(group, "output_activations");
    ts_require_string(group, "format", "pack-quantized");
    read_module_list(group, "targets");
}

static ts_quant_config read_int4(ts_json_fields quantization) {
    ts_json_fields groups = ts_json_child(quantization, "config_groups");
    const char *name;
    json_t *group;
    json_object_foreach((json_t *)groups.object, name, group) {
        check_int4_group(ts_json_child(groups, name));
    }
    ts_require_string(quantization, "format", "pack-quantized");
    ts_require_absent(quantization, "kv_cache_scheme");
    ts_require_string(ts_json_child(quantization, "sparsity_config"), "format", "dense");
    if (json_object_size(ts_json_get(quantization, "transform_config")) > 0) {
        ts_require_absent(quantization, "transform_config");
    }
    return (ts_quant_config){.int4_groups = groups.object, .left_out = read_module_list(quantization, "ignore")};
}

static ts_quant_config read_fp8(ts_json_fields quantization) {
    ts_require_string(quantization, "fmt", "e4m3");
    ts_require_string(quantization, "activation_scheme", "dynamic");
    int block[2] = {0};
    if (ts_json_ints(quantization, "weight_block_size", 1, TS_MAX_WIDTH, block, 2) != 2) {
        ts_json_refuse(quantization, TS_UNSUPPORTED, "fp8 is supported only with a weight_block_size of two numbers");
    }
    return (ts_quant_config){.fp8_block = {block[0], block[1]},
                             .left_out = read_module_list(quantization, "modules_to_not_convert")};
}

static void read_section(ts_json_fields section, ts_quant_config *packing) {
    ts_json_fields quantization = ts_json_child(section, "quantization_config");
    if (json_object_size(quantization.object) == 0) {
        return;
    }
    bool has_groups = ts_json_get(quantization, "config_groups") != NULL;
    const char *method =
        ts_json_string_or(quantization, "quant_method", has_groups ? "compressed-tensors" : "(none named)");
    if (strcmp(method, "compressed-tensors") == 0) {
        *packing = read_int4(quantization);
    } else if (strcmp(method, "fp8") == 0) {
        *packing = read_fp8(quantization);
    } else {
        ts_json_refuse(quantization, TS_UNSUPPORTED,
                       "quant_method \"%s\" is not supported, only \"compressed-tensors\" and \"fp8\"", method);
    }
}

ts_quant_config ts_quant_config_read(ts_json_fields top) {
    ts_quant_config packing = {0};
    read_section(top, &packing);
    read_section(ts_json_child(top, "text_config"), &packing);
    return *top.status == TS_OK ? packing : (ts_quant_config){0};
}

/* The config group that targets the module, by name before by class; or NULL. */
static const json_t *group_for(const ts_quant_config *packing, const char *module) {
    const json_t *by_class = NULL;
    const char *name;
    json_t *group;
    json_object_foreach((json_t *)packing->int4_groups, name, group) {
        const json_t *targets = json_object_get(group, "targets");
        if (is_listed(targets, module)) {
            return group;
        }
        by_class = by_class == NULL && is_listed(targets, "Linear") ? group : by_class;
    }
    return by_class;
}

bool ts_quant_config_covers(const ts_quant_config *packing, const char *module) {
    /* Neither is a Linear in DeepSeek's code, so the lists of such models do not bother to name them. */
    if (ts_ends_with(module, "embed_tokens") || ts_ends_with(module, "mlp.gate") ||
        is_listed(packing->left_out, module)) {
        return false;
    }
    return packing->fp8_block.rows > 0 ? !ts_ends_with(module, "lm_head") : group_for(packing, module) != NULL;
}

int ts_quant_config_int4_group(const ts_quant_config *packing, const char *module, int columns) {
    /* Nearly every config has one group, and Kimi has 69,000 modules to ask about. */
    json_t *groups = (json_t *)packing->int4_groups;
    const json_t *group =
        json_object_size(groups) == 1 ? json_object_iter_value(json_object_iter(groups)) : group_for(packing, module);
    ts_status checked = TS_OK;
    int size = read_group_size(ts_json_child((ts_json_fields){group, "config.json", &checked}, "weights"));
    return size > 0 ? size : columns;
}
