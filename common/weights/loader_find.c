/* Finds tensors by name, and checks their shapes and types against the config. loader.c moves them to the device. */
#include "common/weights/loader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    FULL_NAME_BYTES = 3 * TS_MAX_TENSOR_NAME,
    INT4_PER_WORD = 8,
};

/* Random weights keep a product's outputs as large as its inputs, except that a sublayer adds only this much to the
 * residual stream. A token's embedding then outweighs what all tokens share, so tokens stay distinct through every
 * layer and spread evenly over the experts. */
static const float RANDOM_SUBLAYER_GAIN = 0.1F;

typedef struct shape_text {
    char text[TS_MAX_TENSOR_RANK * 24];
} shape_text;

static shape_text describe_shape(const int64_t *shape, int rank) {
    shape_text out = {""};
    for (int axis = 0, used = 0; axis < rank; axis++) {
        used += snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, axis > 0 ? ", " : "", shape[axis]);
    }
    return out;
}

typedef struct tensor_form {
    ts_dtype dtype; /* TS_F32 stands for any of the three floating-point types */
    int rank;
    int64_t shape[3];
} tensor_form;

static ts_status find_tensor(ts_loader *loader, const char *stem, const char *suffix, tensor_form form,
                             ts_tensor *out) {
    char name[FULL_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    bool is_float = form.dtype == TS_F32;
    if (ts_loader_assumes(loader)) {
        *out = (ts_tensor){.dtype = is_float ? loader->assumed_dtype : form.dtype, .file = "config.json"};
        return TS_OK;
    }
    TS_TRY(ts_checkpoint_tensor(loader->checkpoint, name, out));
    if (out->rank != form.rank || memcmp(out->shape, form.shape, form.rank * sizeof *form.shape) != 0) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor %s has shape [%s], but config.json gives it [%s]", out->file, name,
                       describe_shape(out->shape, out->rank).text, describe_shape(form.shape, form.rank).text);
    }
    if (is_float ? !ts_dtype_is_float(out->dtype) : out->dtype != form.dtype) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor %s has type %s, not %s", out->file, name, ts_dtype_name(out->dtype),
                       is_float ? "bf16, f16 or f32" : ts_dtype_name(form.dtype));
    }
    if (loader->digest != NULL && !loader->planning) {
        ts_weights_digest_pass(loader->digest, name);
    }
    return loader->digest != NULL && loader->planning ? ts_weights_digest_list(loader->digest, name, out) : TS_OK;
}

static bool has_tensor(const ts_loader *loader, const char *stem, const char *suffix) {
    char name[FULL_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return ts_checkpoint_has(loader->checkpoint, name);
}

bool ts_loader_has(const ts_loader *loader, const char *name) {
    return has_tensor(loader, loader->scope, name);
}

static ts_status find_values(ts_loader *loader, ts_weight *weight, const char *suffix, tensor_form form) {
    ts_tensor values;
    TS_TRY(find_tensor(loader, weight->name, suffix, form, &values));
    weight->file = values.file;
    weight->format = (ts_weight_format){.encoding = TS_PLAIN, .dtype = values.dtype};
    weight->rows = (ts_matrix_rows){.values = values.data,
                                    .value_stride = form.shape[form.rank - 1] * ts_dtype_size(values.dtype),
                                    .dtype = values.dtype,
                                    .rows = (int)form.shape[form.rank - 2]};
    return TS_OK;
}

/* The last block of either axis may be short. */
static ts_status find_scales(ts_loader *loader, ts_weight *weight, const char *suffix, ts_encoding encoding,
                             ts_extent block) {
    ts_tensor scales;
    tensor_form form = {
        TS_F32, 2, {ts_ceil_div(weight->rows.rows, block.rows), ts_ceil_div(weight->columns, block.columns)}};
    TS_TRY(find_tensor(loader, weight->name, suffix, form, &scales));
    weight->format = (ts_weight_format){encoding, scales.dtype, block.rows, block.columns};
    weight->rows.scales = scales.data;
    weight->rows.scale_stride = form.shape[1] * ts_dtype_size(scales.dtype);
    weight->rows.dtype = scales.dtype;
    return TS_OK;
}

static ts_status find_int4(ts_loader *loader, ts_weight *weight, int rows) {
    TS_TRY(find_values(loader, weight, ".weight_packed",
                       (tensor_form){TS_I32, 2, {rows, ts_ceil_div(weight->columns, INT4_PER_WORD)}}));
    int group = ts_quant_config_int4_group(&loader->packing, weight->name, weight->columns);
    TS_TRY(find_scales(loader, weight, ".weight_scale", TS_INT4, (ts_extent){1, group}));
    if (has_tensor(loader, weight->name, ".weight_zero_point") || has_tensor(loader, weight->name, ".weight_g_idx")) {
        return TS_FAIL(TS_UNSUPPORTED, "%s: %s is not symmetric INT4 in unordered groups", weight->file, weight->name);
    }
    weight->expands = weight->columns % TS_INT4_GROUP != 0;
    return TS_OK;
}

/* The scales are named for undoing the quantisation, so they multiply. */
static ts_status find_fp8(ts_loader *loader, ts_weight *weight, int rows) {
    TS_TRY(find_values(loader, weight, ".weight", (tensor_form){TS_F8_E4M3, 2, {rows, weight->columns}}));
    if (loader->packing.fp8_block.rows == 0) {
        return TS_FAIL(TS_MISMATCH, "%s: %s is FP8, but config.json has no quantization_config that says so",
                       weight->file, weight->name);
    }
    TS_TRY(find_scales(loader, weight, ".weight_scale_inv", TS_FP8, loader->packing.fp8_block));
    weight->expands = true;
    return TS_OK;
}

static ts_status find_in_any_format(ts_loader *loader, ts_weight *weight, int rows) {
    bool is_covered = ts_loader_assumes(loader) && ts_quant_config_covers(&loader->packing, weight->name);
    if (is_covered ? loader->packing.int4_groups != NULL : has_tensor(loader, weight->name, ".weight_packed")) {
        return find_int4(loader, weight, rows);
    }
    if (is_covered || has_tensor(loader, weight->name, ".weight_scale_inv")) {
        return find_fp8(loader, weight, rows);
    }
    return find_values(loader, weight, ".weight", (tensor_form){TS_F32, 2, {rows, weight->columns}});
}

static float random_deviation(const char *module, int columns) {
    bool ends_sublayer = strstr(module, "o_proj") != NULL || strstr(module, "down_proj") != NULL;
    return (ends_sublayer ? RANDOM_SUBLAYER_GAIN : 1.0F) / sqrtf((float)columns);
}

static ts_weight empty_weight(const ts_loader *loader, const char *module, int columns) {
    ts_weight weight = {
        .columns = columns, .deviation = random_deviation(module, columns), .activations = loader->activations};
    snprintf(weight.name, sizeof weight.name, "%s%s", loader->scope, module);
    return weight;
}

ts_weight ts_find_stacked_weight(ts_loader *loader, const char *name, int member, int count, int rows, int columns) {
    ts_weight weight = empty_weight(loader, name, columns);
    if (loader->status == TS_OK) {
        loader->status = find_values(loader, &weight, "", (tensor_form){TS_F32, 3, {count, rows, columns}});
    }
    return loader->status == TS_OK ? ts_weight_rows(weight, (ts_range){member * rows, rows}) : weight;
}

ts_weight ts_find_weight(ts_loader *loader, const char *module, int rows, int columns) {
    ts_weight weight = empty_weight(loader, module, columns);
    if (loader->status == TS_OK) {
        loader->status = find_in_any_format(loader, &weight, rows);
    }
    if (loader->status == TS_OK && has_tensor(loader, weight.name, ".bias")) {
        loader->status = TS_FAIL(TS_UNSUPPORTED, "%s: %s has a bias, which is not supported", weight.file, weight.name);
    }
    return weight;
}

bool ts_require_unpacked(ts_loader *loader, const ts_weight *weight) {
    if (loader->status == TS_OK && ts_weight_is_quantised(weight)) {
        loader->status = TS_FAIL(TS_UNSUPPORTED, "%s: %s cannot be %s", weight->file, weight->name,
                                 weight->format.encoding == TS_INT4 ? "INT4" : "FP8");
    }
    return loader->status == TS_OK;
}

ts_weight ts_weight_columns(ts_loader *loader, ts_weight weight, ts_range columns) {
    return loader->status == TS_OK ? ts_weight_cut_columns(weight, columns) : weight;
}

ts_tensor ts_find_vector(ts_loader *loader, const char *name, int width) {
    ts_tensor tensor = {0};
    if (loader->status == TS_OK) {
        loader->status = find_tensor(loader, loader->scope, name, (tensor_form){TS_F32, 1, {width}}, &tensor);
    }
    return tensor;
}

void ts_require_no_layer(ts_loader *loader, int layer) {
    char stem[2 * TS_MAX_TENSOR_NAME];
    snprintf(stem, sizeof stem, "%s%d", loader->scope, layer);
    if (has_tensor(loader, stem, ".input_layernorm.weight")) {
        ts_json_refuse(ts_checkpoint_config(loader->checkpoint, &loader->status), TS_MISMATCH,
                       "num_hidden_layers gives %d layers, but the weights also hold %s", layer, stem);
    }
}
