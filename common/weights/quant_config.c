#include "common/weights/quant_config.h"

#include "common/base/affixes.h"
#include "common/formats/require.h"

#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char WAY_FORWARD[] = "use the model's BF16, FP8, AWQ, GPTQ or NVFP4 checkpoint";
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

static bool matches_name_or_pattern(const char *entry, const char *module) {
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

static bool matches_glob(const char *entry, const char *module) {
    return fnmatch(entry, module, 0) == 0;
}

static bool matches_part(const char *entry, const char *module) {
    return strstr(module, entry) != NULL;
}

/* A nested model's lists name its modules with or without the prefix. */
static bool is_listed(const ts_quant_config *config, const json_t *list, const char *module) {
    bool is_nested = ts_starts_with(module, NESTED_PREFIX);
    size_t index;
    const json_t *item;
    json_array_foreach(list, index, item) {
        const char *entry = json_string_value(item);
        if (config->matches(entry, module) || (is_nested && config->matches(entry, module + strlen(NESTED_PREFIX)))) {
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

/* Tencent's configs have a name of their own for the list. */
static const json_t *read_left_out(ts_json_fields section, const char *key) {
    return read_module_list(section, ts_json_get(section, key) != NULL ? key : "ignored_layers");
}

static ts_extent read_group_size(ts_json_fields fields, int fallback) {
    int size = ts_json_int_or(fields, "group_size", -1, TS_MAX_WIDTH, fallback);
    if (size != -1 && (size == 0 || size % TS_INT4_GROUP != 0)) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "group_size %d is not supported, only multiples of %d", size,
                       TS_INT4_GROUP);
    }
    return (ts_extent){1, size > 0 ? size : TS_WHOLE_AXIS};
}

static ts_extent read_block(ts_json_fields fields, const char *key) {
    int block[2] = {TS_WHOLE_AXIS, TS_WHOLE_AXIS};
    if (ts_json_ints(fields, key, 1, TS_MAX_WIDTH, block, 2) == 1) {
        ts_json_refuse(fields, TS_INVALID, "fp8's %s must be two numbers, or null", key);
    }
    return (ts_extent){block[0], block[1]};
}

/* ---- compressed-tensors ---- */

static ts_extent read_strategy(ts_json_fields weights, bool is_float) {
    const char *strategy = ts_json_string_or(weights, "strategy", is_float ? "tensor" : "group");
    if (strcmp(strategy, "channel") == 0) {
        return (ts_extent){1, TS_WHOLE_AXIS};
    }
    if (is_float && (strcmp(strategy, "tensor") == 0 || strcmp(strategy, "block") == 0)) {
        return read_block(weights, "block_structure");
    }
    if (is_float || strcmp(strategy, "group") != 0) {
        ts_json_refuse(weights, TS_UNSUPPORTED, "strategy \"%s\" is not supported, only %s and \"channel\"", strategy,
                       is_float ? "\"tensor\", \"block\"" : "\"group\"");
    }
    return read_group_size(weights, TS_INT4_GROUP);
}

static ts_weight_scheme read_group(ts_json_fields group) {
    ts_json_fields weights = ts_json_child(group, "weights");
    bool is_float = strcmp(ts_json_string_or(weights, "type", "int"), "float") == 0;
    int bits = ts_json_int_or(weights, "num_bits", 1, INT32_MAX, 4);
    ts_require_string(weights, "type", is_float ? "float" : "int");
    if (bits != 4 && bits != 8) {
        ts_json_refuse(weights, TS_UNSUPPORTED, "num_bits %d is not supported, only 4 and 8; %s", bits, WAY_FORWARD);
    }
    if (is_float || bits == 8) {
        ts_require_bool(weights, "symmetric", true);
    }
    if (is_float && bits == 4) {
        ts_require_string(weights, "strategy", "tensor_group");
        ts_require_number(weights, "group_size", TS_FP4_GROUP);
        return (ts_weight_scheme){TS_PACKED_NVFP4, TS_FP4, {1, TS_FP4_GROUP}};
    }
    ts_encoding integers = ts_json_bool_or(weights, "symmetric", true) ? ts_integer_encoding(bits) : TS_UINT4;
    return (ts_weight_scheme){is_float ? TS_PACKED_FP8 : TS_PACKED_INTEGERS, is_float ? TS_FP8 : integers,
                              read_strategy(weights, is_float)};
}

/* A group's own format wins over the config's, which may then be "mixed-precision". */
static void check_format(ts_json_fields section, ts_json_fields group) {
    static const char *const FORMATS[TS_PACKINGS] = {[TS_PACKED_INTEGERS] = "pack-quantized",
                                                     [TS_PACKED_FP8] = "float-quantized",
                                                     [TS_PACKED_NVFP4] = "nvfp4-pack-quantized"};
    const char *format = ts_json_string_or(group, "format", ts_json_string_or(section, "format", "mixed-precision"));
    ts_packing packing = read_group(group).packing;
    if (strcmp(format, FORMATS[packing]) != 0 && strcmp(format, "mixed-precision") != 0 &&
        (packing != TS_PACKED_FP8 || strcmp(format, "naive-quantized") != 0)) {
        ts_json_refuse(group, TS_UNSUPPORTED, "format \"%s\" is not supported for these weights, only \"%s\"; %s",
                       format, FORMATS[packing], WAY_FORWARD);
    }
}

/* The "weight" order, also spelled "static", is undone before saving. The others need a column index. */
static void check_order(ts_json_fields weights) {
    const json_t *order = ts_json_get(weights, "actorder");
    const char *name = json_is_string(order) ? json_string_value(order) : "true";
    if (order != NULL && !json_is_false(order) && strcmp(name, "weight") != 0 && strcmp(name, "static") != 0) {
        ts_json_refuse(weights, TS_UNSUPPORTED, "actorder %s is not supported; %s", name, WAY_FORWARD);
    }
}

static ts_quant_config read_compressed_tensors(ts_json_fields section) {
    ts_json_fields groups = ts_json_child(section, "config_groups");
    const char *name;
    json_t *object;
    json_object_foreach((json_t *)groups.object, name, object) {
        ts_json_fields group = ts_json_child(groups, name);
        check_format(section, group);
        check_order(ts_json_child(group, "weights"));
        read_module_list(group, "targets");
    }
    ts_require_string(ts_json_child(section, "sparsity_config"), "format", "dense");
    if (json_object_size(ts_json_get(section, "transform_config")) > 0) {
        ts_require_absent(section, "transform_config");
    }
    return (ts_quant_config){.groups = groups.object,
                             .left_out = read_left_out(section, "ignore"),
                             .matches = matches_name_or_pattern,
                             .may_cover_head = true};
}

/* The config group that targets the module, by name before by class; or NULL. */
static const json_t *group_for(const ts_quant_config *config, const char *module) {
    const json_t *by_class = NULL;
    const char *name;
    json_t *group;
    json_object_foreach((json_t *)config->groups, name, group) {
        const json_t *targets = json_object_get(group, "targets");
        if (is_listed(config, targets, module)) {
            return group;
        }
        by_class = by_class == NULL && is_listed(config, targets, "Linear") ? group : by_class;
    }
    return by_class;
}

/* ---- ModelOpt ---- */

static ts_weight_scheme read_algorithm(ts_json_fields fields) {
    const char *algorithm = ts_json_string_or(fields, "quant_algo", "(none named)");
    if (strcmp(algorithm, "FP8") == 0) {
        return (ts_weight_scheme){TS_PACKED_FP8, TS_FP8, {TS_WHOLE_AXIS, TS_WHOLE_AXIS}};
    }
    if (strcmp(algorithm, "NVFP4") != 0 && strcmp(algorithm, "W4A16_NVFP4") != 0) {
        ts_json_refuse(fields, TS_UNSUPPORTED, "ModelOpt's quant_algo \"%s\" is not supported; %s", algorithm,
                       WAY_FORWARD);
    }
    ts_require_number(fields, "group_size", TS_FP4_GROUP);
    return (ts_weight_scheme){TS_PACKED_MODELOPT_NVFP4, TS_FP4, {1, TS_FP4_GROUP}};
}

/* Its settings may be nested, as they are in hf_quant_config.json. */
static ts_quant_config read_modelopt(ts_json_fields section) {
    section = ts_json_get(section, "quantization") != NULL ? ts_json_child(section, "quantization") : section;
    const char *left_out = ts_json_get(section, "exclude_modules") != NULL ? "exclude_modules" : "ignore";
    ts_quant_config config = {
        .left_out = read_module_list(section, left_out), .matches = matches_glob, .may_cover_head = true};
    const char *algorithm = ts_json_string_or(section, "quant_algo", NULL); /* none if only the cache is quantised */
    if (algorithm != NULL && strcmp(algorithm, "MIXED_PRECISION") != 0) {
        config.scheme = read_algorithm(section);
        return config;
    }
    ts_json_fields layers = ts_json_child(section, "quantized_layers");
    const char *name;
    json_t *layer;
    json_object_foreach((json_t *)layers.object, name, layer) {
        read_algorithm(ts_json_child(layers, name));
    }
    config.layers = layers.object;
    return config;
}

/* The entry of the module, or of the nearest one that holds it, as `experts` does; or NULL. */
static const json_t *layer_for(const ts_quant_config *config, const char *module) {
    char name[2 * TS_MAX_TENSOR_NAME];
    snprintf(name, sizeof name, "%s", module);
    const json_t *layer;
    while ((layer = json_object_get(config->layers, name)) == NULL && strrchr(name, '.') != NULL) {
        *strrchr(name, '.') = '\0';
    }
    return layer;
}

/* ---- Methods with one scheme ---- */

static ts_quant_config read_fp8(ts_json_fields section) {
    ts_require_string(section, "fmt", "e4m3");
    return (ts_quant_config){{TS_PACKED_FP8, TS_FP8, read_block(section, "weight_block_size")},
                             .left_out = read_left_out(section, "modules_to_not_convert"),
                             .matches = matches_name_or_pattern};
}

static ts_quant_config read_awq(ts_json_fields section) {
    ts_require_number(section, "bits", 4);
    ts_require_bool(section, "zero_point", true);
    if (strcasecmp(ts_json_string_or(section, "version", "gemm"), "gemm") != 0) {
        ts_require_string(section, "version", "gemm");
    }
    return (ts_quant_config){{TS_PACKED_AWQ, TS_UINT4, read_group_size(section, 128)},
                             .left_out = read_left_out(section, "modules_to_not_convert"),
                             .matches = matches_part};
}

static ts_quant_config read_gptq(ts_json_fields section) {
    ts_require_number(section, "bits", 4);
    if (json_object_size(ts_json_get(section, "dynamic")) > 0) {
        ts_require_absent(section, "dynamic");
    }
    bool is_second = strcmp(ts_json_string_or(section, "checkpoint_format", ""), "gptq_v2") == 0;
    ts_require_string(section, "checkpoint_format", is_second ? "gptq_v2" : "gptq");
    ts_extent group = read_group_size(section, 128);
    bool is_static = ts_json_bool_or(section, "static_groups",
                                     ts_json_bool_or(ts_json_child(section, "meta"), "static_groups", false));
    if (ts_json_bool_or(section, "desc_act", false) && !is_static && group.columns != TS_WHOLE_AXIS) {
        ts_json_refuse(section, TS_UNSUPPORTED,
                       "desc_act is not supported without static_groups; use a checkpoint made without it, or AWQ");
    }
    return (ts_quant_config){{is_second ? TS_PACKED_GPTQ_V2 : TS_PACKED_GPTQ, TS_UINT4, group},
                             .may_cover_head = ts_json_bool_or(section, "lm_head", false)};
}

static const struct {
    const char *name;
    ts_quant_config (*read)(ts_json_fields section);
} METHODS[] = {{"compressed-tensors", read_compressed_tensors},
               {"fp8", read_fp8},
               {"awq", read_awq},
               {"gptq", read_gptq},
               {"modelopt", read_modelopt}};

static ts_quant_config read_section(ts_json_fields section) {
    const char *implied = ts_json_get(section, "quant_algo") != NULL      ? "modelopt"
                          : ts_json_get(section, "config_groups") != NULL ? "compressed-tensors"
                                                                          : "(none named)";
    const char *method = ts_json_string_or(section, "quant_method", implied);
    for (size_t i = 0; i < sizeof METHODS / sizeof *METHODS; i++) {
        if (strcmp(method, METHODS[i].name) == 0) {
            return METHODS[i].read(section);
        }
    }
    ts_json_refuse(section, TS_UNSUPPORTED, "quant_method \"%s\" is not supported; %s", method, WAY_FORWARD);
    return (ts_quant_config){0};
}

ts_quant_config ts_quant_config_read(ts_json_fields top, ts_json_fields modelopt_file) {
    const ts_json_fields sections[] = {ts_json_child(top, "quantization_config"),
                                       ts_json_child(ts_json_child(top, "text_config"), "quantization_config")};
    ts_quant_config config = {0};
    for (size_t i = 0; i < sizeof sections / sizeof *sections; i++) {
        config = json_object_size(sections[i].object) > 0 ? read_section(sections[i]) : config;
    }
    if (config.scheme.packing == TS_UNPACKED && config.groups == NULL && config.layers == NULL &&
        modelopt_file.object != NULL) {
        config = read_modelopt(modelopt_file);
    }
    return *top.status == TS_OK ? config : (ts_quant_config){0};
}

bool ts_quant_config_covers(const ts_quant_config *config, const char *module) {
    /* Neither is a Linear in DeepSeek's code, so the lists of such models do not bother to name them. */
    if (ts_ends_with(module, "embed_tokens") || ts_ends_with(module, "mlp.gate") ||
        (ts_ends_with(module, "lm_head") && !config->may_cover_head) || is_listed(config, config->left_out, module)) {
        return false;
    }
    return config->groups != NULL ? group_for(config, module) != NULL
                                  : ts_quant_config_scheme(config, module).packing != TS_UNPACKED;
}

ts_weight_scheme ts_quant_config_scheme(const ts_quant_config *config, const char *module) {
    /* Nearly every config has one group, and Kimi has 69,000 modules to ask about. */
    json_t *groups = (json_t *)config->groups;
    const json_t *own = json_object_size(groups) == 1 ? json_object_iter_value(json_object_iter(groups))
                        : groups != NULL              ? group_for(config, module)
                                                      : layer_for(config, module);
    ts_json_fields checked = {own, "config.json", &(ts_status){TS_OK}};
    return own == NULL ? config->scheme : groups != NULL ? read_group(checked) : read_algorithm(checked);
}
