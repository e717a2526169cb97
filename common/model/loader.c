#include "common/model/loader.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FULL_NAME_BYTES = 3 * TS_MAX_TENSOR_NAME,
    INT4_PER_WORD = 8
};

void ts_loader_scope(ts_loader *loader, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(loader->scope, sizeof loader->scope, format, arguments);
    va_end(arguments);
}

ts_status ts_loader_finish(ts_loader *loader) {
    return loader->status != TS_OK ? loader->status : ts_device_sync(loader->device);
}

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

/* Finds stem + suffix, a matrix or with `rows` 0 a vector, of floating-point values or else of packed words. */
static ts_status find_tensor(ts_loader *loader, const char *stem, const char *suffix, int rows, int columns,
                             bool packed, ts_tensor *out) {
    char name[FULL_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    TS_TRY(ts_checkpoint_tensor(loader->checkpoint, name, out));
    int rank = rows > 0 ? 2 : 1;
    int64_t shape[2] = {rows > 0 ? rows : columns, columns};
    if (out->rank != rank || out->shape[0] != shape[0] || out->shape[rank - 1] != columns) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor %s has shape [%s], but config.json gives it [%s]", out->file, name,
                       describe_shape(out->shape, out->rank).text, describe_shape(shape, rank).text);
    }
    if (packed ? out->dtype != TS_I32 : !ts_dtype_is_float(out->dtype)) {
        return TS_FAIL(TS_MISMATCH, "%s: tensor %s has type %s, not %s", out->file, name, ts_dtype_name(out->dtype),
                       packed ? "i32" : "bf16, f16 or f32");
    }
    return TS_OK;
}

static bool has_tensor(const ts_loader *loader, const char *stem, const char *suffix) {
    char name[FULL_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    return ts_checkpoint_has(loader->checkpoint, name);
}

static ts_status find_packed(ts_loader *loader, ts_weight *weight, int rows) {
    ts_tensor words;
    ts_tensor scales;
    int groups = weight->columns / TS_INT4_GROUP;
    TS_TRY(find_tensor(loader, weight->name, ".weight_packed", rows, weight->columns / INT4_PER_WORD, true, &words));
    TS_TRY(find_tensor(loader, weight->name, ".weight_scale", rows, groups, false, &scales));
    if (weight->columns % TS_INT4_GROUP != 0 || has_tensor(loader, weight->name, ".weight_zero_point") ||
        has_tensor(loader, weight->name, ".weight_g_idx")) {
        return TS_FAIL(TS_UNSUPPORTED, "%s: %s is not symmetric INT4 in whole, unordered groups of %d", words.file,
                       weight->name, TS_INT4_GROUP);
    }
    weight->file = words.file;
    weight->rows = (ts_matrix_rows){.values = words.data,
                                    .value_stride = (size_t)weight->columns / 2,
                                    .scales = scales.data,
                                    .scale_stride = groups * ts_dtype_size(scales.dtype),
                                    .dtype = scales.dtype,
                                    .rows = rows};
    return TS_OK;
}

static ts_status find_unpacked(ts_loader *loader, ts_weight *weight, int rows) {
    ts_tensor values;
    TS_TRY(find_tensor(loader, weight->name, ".weight", rows, weight->columns, false, &values));
    weight->file = values.file;
    weight->rows = (ts_matrix_rows){.values = values.data,
                                    .value_stride = weight->columns * ts_dtype_size(values.dtype),
                                    .dtype = values.dtype,
                                    .rows = rows};
    return TS_OK;
}

ts_weight ts_find_weight(ts_loader *loader, const char *module, int rows, int columns) {
    ts_weight weight = {.columns = columns};
    if (loader->status != TS_OK) {
        return weight;
    }
    snprintf(weight.name, sizeof weight.name, "%s%s", loader->scope, module);
    weight.int4 = has_tensor(loader, weight.name, ".weight_packed");
    loader->status = weight.int4 ? find_packed(loader, &weight, rows) : find_unpacked(loader, &weight, rows);
    if (loader->status == TS_OK && has_tensor(loader, weight.name, ".bias")) {
        loader->status = TS_FAIL(TS_UNSUPPORTED, "%s: %s has a bias, which is not supported", weight.file, weight.name);
    }
    return weight;
}

bool ts_require_unpacked(ts_loader *loader, const ts_weight *weight) {
    if (loader->status == TS_OK && weight->int4) {
        loader->status = TS_FAIL(TS_UNSUPPORTED, "%s: %s cannot be INT4", weight->file, weight->name);
    }
    return loader->status == TS_OK;
}

/* The weight without its first bytes of values and scales. An empty weight stays empty. */
static ts_weight skip_bytes(ts_weight weight, size_t values, size_t scales) {
    if (weight.rows.values != NULL) {
        weight.rows.values = (const char *)weight.rows.values + values;
    }
    if (weight.rows.scales != NULL) {
        weight.rows.scales = (const char *)weight.rows.scales + scales;
    }
    return weight;
}

ts_weight ts_weight_rows(ts_weight weight, ts_range rows) {
    weight.rows.rows = rows.count;
    return skip_bytes(weight, rows.first * weight.rows.value_stride, rows.first * weight.rows.scale_stride);
}

ts_weight ts_weight_columns(ts_loader *loader, ts_weight weight, ts_range columns) {
    if (columns.first % TS_INT4_GROUP != 0 || columns.count % TS_INT4_GROUP != 0) {
        ts_require_unpacked(loader, &weight);
    }
    size_t element = ts_dtype_size(weight.rows.dtype);
    weight.columns = columns.count;
    return skip_bytes(weight, weight.int4 ? (size_t)columns.first / 2 : columns.first * element,
                      columns.first / TS_INT4_GROUP * element);
}

void ts_load_member(ts_loader *loader, ts_matrix **stack, int member, int count, const ts_weight *parts, int part_count,
                    bool gated) {
    if (loader->status == TS_OK && member == 0) {
        int rows = 0;
        for (int part = 0; part < part_count; part++) {
            rows += parts[part].rows.rows;
        }
        *stack = ts_matrix_create(loader->arena, &(ts_matrix_shape){.count = count,
                                                                    .outputs = gated ? rows / 2 : rows,
                                                                    .inputs = parts->columns,
                                                                    .gated = gated,
                                                                    .int4 = parts->int4,
                                                                    .stored = parts->rows.dtype,
                                                                    .activations = loader->activations});
        loader->status = *stack != NULL ? TS_OK : ts_device_sync(loader->device);
    }
    int first_row = 0;
    for (const ts_weight *part = parts; part < parts + part_count && loader->status == TS_OK; part++) {
        const ts_matrix_shape *shape = ts_matrix_describe(*stack);
        if (part->int4 != shape->int4 || part->rows.dtype != shape->stored) {
            loader->status =
                TS_FAIL(TS_UNSUPPORTED, "%s: %s is %s%s, unlike the %s%s weights that it is used with", part->file,
                        part->name, part->int4 ? "int4 scaled by " : "", ts_dtype_name(part->rows.dtype),
                        shape->int4 ? "int4 scaled by " : "", ts_dtype_name(shape->stored));
            return;
        }
        ts_matrix_write(loader->device, *stack, member, first_row, &part->rows);
        first_row += part->rows.rows;
    }
}

ts_matrix *ts_load_matrix(ts_loader *loader, const ts_weight *parts, int part_count) {
    ts_matrix *matrix = NULL;
    ts_load_member(loader, &matrix, 0, 1, parts, part_count, false);
    return matrix;
}

ts_matrix *ts_load_linear(ts_loader *loader, const char *module, int rows, int columns) {
    ts_weight weight = ts_find_weight(loader, module, rows, columns);
    return ts_load_matrix(loader, &weight, 1);
}

static const float *upload_floats(ts_loader *loader, const float *values, int count) {
    float *floats = ts_arena_alloc(loader->arena, count * sizeof *floats);
    ts_device_copy(loader->device, floats, values, count * sizeof *floats);
    return floats;
}

const float *ts_load_vector(ts_loader *loader, const char *name, int width) {
    ts_tensor tensor;
    if (loader->status == TS_OK) {
        loader->status = find_tensor(loader, loader->scope, name, 0, width, false, &tensor);
    }
    if (loader->status != TS_OK) {
        return NULL;
    }
    float *values = malloc(width * sizeof *values);
    if (values == NULL) {
        loader->status = TS_FAIL(TS_EXHAUSTED, "out of host memory");
        return NULL;
    }
    ts_convert(values, TS_F32, tensor.data, tensor.dtype, width);
    const float *vector = upload_floats(loader, values, width);
    free(values);
    return vector;
}

void ts_require_no_layer(ts_loader *loader, int layer) {
    char stem[2 * TS_MAX_TENSOR_NAME];
    snprintf(stem, sizeof stem, "%s%d", loader->scope, layer);
    if (has_tensor(loader, stem, ".input_layernorm.weight")) {
        ts_json_refuse(ts_checkpoint_config(loader->checkpoint, &loader->status), TS_MISMATCH,
                       "num_hidden_layers gives %d layers, but the weights also hold %s", layer, stem);
    }
}

ts_rope ts_load_rope(ts_loader *loader, const ts_rope_config *config) {
    float frequencies[TS_MAX_HEAD_WIDTH / 2];
    ts_rope_frequencies(config, frequencies);
    return (ts_rope){upload_floats(loader, frequencies, config->width / 2), (float)config->amplitude,
                     config->interleaved};
}
