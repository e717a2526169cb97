#include "common/model/loader.h"

#include "common/model/quantise.h"
#include "kernels/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FULL_NAME_BYTES = 3 * TS_MAX_TENSOR_NAME,
    INT4_PER_WORD = 8,
    PIECE_BYTES = 32 << 20, /* of a file, in one range of the reading */
};

/* Random weights keep a product's outputs as large as its inputs, except that a sublayer adds only this much to the
 * residual stream. A token's embedding then outweighs what all tokens share, so tokens stay distinct through every
 * layer and spread evenly over the experts. */
static const float RANDOM_SUBLAYER_GAIN = 0.1F;
static const float RANDOM_NORM_SPREAD = 0.05F;

static void assume_from_config(ts_loader *loader) {
    ts_json_fields top = ts_checkpoint_config(loader->checkpoint, &loader->status);
    const ts_json_fields sections[] = {top, ts_json_child(top, "text_config")};
    const char *name = "bfloat16";
    for (size_t i = 0; i < sizeof sections / sizeof *sections; i++) {
        name = ts_json_string_or(sections[i], "dtype", ts_json_string_or(sections[i], "torch_dtype", name));
        loader->assumes_packed_experts |= ts_json_get(sections[i], "quantization_config") != NULL;
    }
    loader->assumed_dtype = strcmp(name, "float32") == 0 ? TS_F32 : strcmp(name, "float16") == 0 ? TS_F16 : TS_BF16;
}

ts_loader ts_loader_create(ts_checkpoint *checkpoint, ts_device *device, ts_arena *arena, ts_dtype activations,
                           ts_reading *reading) {
    ts_loader loader = {.checkpoint = checkpoint,
                        .device = device,
                        .arena = arena,
                        .activations = activations,
                        .reading = reading,
                        .planning = ts_device_describe(device)->only_counts};
    if (ts_checkpoint_is_config_only(checkpoint)) {
        loader.random = !loader.planning;
        loader.planning = true;
        loader.reading = NULL;
        assume_from_config(&loader);
    } else if (!loader.planning && reading != NULL) {
        ts_reading_start(reading);
    }
    return loader;
}

static bool is_assuming(const ts_loader *loader) {
    return loader->planning && ts_checkpoint_is_config_only(loader->checkpoint);
}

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
    if (is_assuming(loader)) {
        *out = (ts_tensor){.dtype = packed ? TS_I32 : loader->assumed_dtype, .file = "config.json"};
        return TS_OK;
    }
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

static float random_deviation(const char *module, int columns) {
    bool ends_sublayer = strstr(module, "o_proj") != NULL || strstr(module, "down_proj") != NULL;
    return (ends_sublayer ? RANDOM_SUBLAYER_GAIN : 1.0F) / sqrtf((float)columns);
}

ts_weight ts_find_weight(ts_loader *loader, const char *module, int rows, int columns) {
    ts_weight weight = {.columns = columns, .deviation = random_deviation(module, columns)};
    if (loader->status != TS_OK) {
        return weight;
    }
    snprintf(weight.name, sizeof weight.name, "%s%s", loader->scope, module);
    weight.int4 = is_assuming(loader) ? loader->assumes_packed_experts && strstr(module, ".experts.") != NULL
                                      : has_tensor(loader, weight.name, ".weight_packed");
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

static bool would_quantise(const ts_loader *loader, const ts_matrix_shape *size, const ts_weight *weight) {
    return (loader->weight_bits == 8 || loader->weight_bits == 4) && !weight->int4 &&
           size->inputs % TS_INT4_GROUP == 0 && size->narrow.inputs % TS_INT4_GROUP == 0;
}

/* `size` with the types that the weight is held in. */
static ts_matrix_shape typed_for(const ts_loader *loader, ts_matrix_shape size, const ts_weight *weight) {
    bool quantised = would_quantise(loader, &size, weight);
    size.int4 = weight->int4 || (quantised && loader->weight_bits == 4);
    size.int8 = quantised && loader->weight_bits == 8;
    size.stored = quantised ? TS_BF16 : weight->rows.dtype;
    size.activations = loader->activations;
    return size;
}

ts_matrix *ts_matrix_for(ts_loader *loader, ts_matrix_shape size, const ts_weight *like) {
    if (loader->status != TS_OK) {
        return NULL;
    }
    size = typed_for(loader, size, like);
    ts_matrix *matrix = ts_matrix_create(loader->arena, &size);
    if (matrix != NULL && loader->random) {
        ts_random_matrix(loader->device, matrix, like->deviation, loader->next_seed++);
    }
    loader->status = matrix != NULL ? TS_OK : ts_device_sync(loader->device);
    return matrix;
}

/* A plan lists each range of the files, and the load that follows passes them in the same order. */
static void pass_range(ts_loader *loader, const void *start, size_t stride, size_t row_bytes, int rows) {
    if (loader->reading == NULL || loader->status != TS_OK || row_bytes == 0) {
        return;
    }
    if (loader->planning) {
        loader->status = ts_reading_list(loader->reading, start, (rows - 1) * stride + row_bytes, rows * row_bytes);
    } else {
        ts_reading_advance(loader->reading);
    }
}

/* The weight's rows from `first` on, as many as make one range. */
static ts_weight piece_of(const ts_weight *weight, int first) {
    int rows = ts_max(1, (int)(PIECE_BYTES / weight->rows.value_stride));
    return ts_weight_rows(*weight, (ts_range){first, ts_min(rows, weight->rows.rows - first)});
}

static void pass_piece(ts_loader *loader, const ts_weight *piece) {
    const ts_matrix_rows *rows = &piece->rows;
    size_t element = ts_dtype_size(rows->dtype);
    pass_range(loader, piece->copied ? NULL : rows->values, rows->value_stride,
               piece->int4 ? (size_t)piece->columns / 2 : piece->columns * element, rows->rows);
    pass_range(loader, rows->scales, rows->scale_stride, piece->int4 ? piece->columns / TS_INT4_GROUP * element : 0,
               rows->rows);
}

static ts_status write_piece(ts_loader *loader, ts_matrix *stack, int member, int first_row, const ts_weight *piece) {
    if (loader->planning) {
        return TS_OK;
    }
    if (!would_quantise(loader, ts_matrix_describe(stack), piece)) {
        ts_matrix_write(loader->device, stack, member, first_row, &piece->rows);
        return TS_OK;
    }
    void *buffer = malloc(ts_quantised_bytes(piece->rows.rows, piece->columns, loader->weight_bits));
    if (buffer == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory while quantising %s", piece->name);
    }
    ts_matrix_rows quantised;
    ts_status status = ts_quantise(&piece->rows, piece->columns, loader->weight_bits, buffer, &quantised);
    if (status == TS_OK) {
        ts_matrix_write(loader->device, stack, member, first_row, &quantised);
    }
    free(buffer);
    return status;
}

void ts_load_member(ts_loader *loader, ts_matrix *stack, int member, const ts_weight *parts, int part_count) {
    int first_row = 0;
    for (const ts_weight *part = parts; part < parts + part_count && loader->status == TS_OK; part++) {
        const ts_matrix_shape *shape = ts_matrix_describe(stack);
        ts_matrix_shape own = typed_for(loader, *shape, part);
        if (ts_weight_bits(&own) != ts_weight_bits(shape) || own.stored != shape->stored) {
            loader->status =
                TS_FAIL(TS_UNSUPPORTED, "%s: %s is %s%s, unlike the %s%s weights that it is used with", part->file,
                        part->name, part->int4 ? "int4 scaled by " : "", ts_dtype_name(part->rows.dtype),
                        shape->int4 ? "int4 scaled by " : "", ts_dtype_name(shape->stored));
            return;
        }
        for (int done = 0; done < part->rows.rows && loader->status == TS_OK;) {
            ts_weight piece = piece_of(part, done);
            loader->status = write_piece(loader, stack, member, first_row + done, &piece);
            pass_piece(loader, &piece);
            done += piece.rows.rows;
        }
        first_row += part->rows.rows;
    }
}

ts_matrix *ts_load_matrix(ts_loader *loader, const ts_weight *parts, int part_count) {
    ts_matrix_shape size = {.count = 1, .inputs = parts->columns};
    for (int part = 0; part < part_count; part++) {
        size.outputs += parts[part].rows.rows;
    }
    ts_matrix *matrix = ts_matrix_for(loader, size, parts);
    ts_load_member(loader, matrix, 0, parts, part_count);
    return matrix;
}

ts_view ts_load_table(ts_loader *loader, const ts_weight *weight) {
    if (!ts_require_unpacked(loader, weight)) {
        return (ts_view){0};
    }
    ts_view table = ts_arena_view(loader->arena, weight->rows.dtype, weight->rows.rows, weight->columns);
    if (loader->random) {
        ts_random_fill(loader->device, table, weight->rows.rows, weight->columns, 0, sqrtf(3), loader->next_seed++);
        return table;
    }
    for (int done = 0; table.data != NULL && done < weight->rows.rows;) {
        ts_weight piece = piece_of(weight, done);
        ts_device_copy(loader->device, ts_view_from_row(table, done).data, piece.rows.values,
                       piece.rows.rows * piece.rows.value_stride);
        pass_piece(loader, &piece);
        done += piece.rows.rows;
    }
    return table;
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

/* A vector is a norm's weight or a routing bias, which must favour no expert. */
static const float *random_vector(ts_loader *loader, const char *name, int width) {
    ts_view vector = ts_arena_view(loader->arena, TS_F32, 1, width);
    if (strstr(name, "bias") == NULL) {
        ts_random_fill(loader->device, vector, 1, width, 1, RANDOM_NORM_SPREAD, loader->next_seed++);
    }
    return vector.data;
}

const float *ts_load_vector(ts_loader *loader, const char *name, int width) {
    ts_tensor tensor;
    if (loader->status == TS_OK) {
        loader->status = find_tensor(loader, loader->scope, name, 0, width, false, &tensor);
    }
    if (loader->status != TS_OK) {
        return NULL;
    }
    if (loader->planning) {
        return loader->random ? random_vector(loader, name, width) : upload_floats(loader, NULL, width);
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
