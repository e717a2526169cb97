#include "common/weights/loader.h"

#include "common/weights/quantise.h"
#include "common/weights/tensors.h"
#include "kernels/profile/random.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PIECE_BYTES = 32 << 20, /* of a file, in one range of the reading */
};

static const float RANDOM_NORM_SPREAD = 0.05F;

static void assume_from_config(ts_loader *loader) {
    ts_json_fields top = ts_checkpoint_config(loader->checkpoint, &loader->status);
    const ts_json_fields sections[] = {top, ts_json_child(top, "text_config")};
    const char *name = "bfloat16";
    for (size_t i = 0; i < sizeof sections / sizeof *sections; i++) {
        name = ts_json_string_or(sections[i], "dtype", ts_json_string_or(sections[i], "torch_dtype", name));
    }
    loader->assumed_dtype = strcmp(name, "float32") == 0 ? TS_F32 : strcmp(name, "float16") == 0 ? TS_F16 : TS_BF16;
}

ts_loader ts_loader_create(ts_checkpoint *checkpoint, ts_device *device, ts_arena *arena, ts_dtype activations,
                           ts_read_ahead *reading) {
    ts_loader loader = {.checkpoint = checkpoint,
                        .device = device,
                        .arena = arena,
                        .activations = activations,
                        .reading = reading,
                        .planning = ts_device_describe(device)->only_counts};
    loader.packing = ts_quant_config_read(ts_checkpoint_config(checkpoint, &loader.status),
                                          ts_checkpoint_modelopt_config(checkpoint, &loader.status));
    if (ts_checkpoint_is_config_only(checkpoint)) {
        loader.random = !loader.planning;
        loader.planning = true;
        loader.reading = NULL;
        assume_from_config(&loader);
    } else if (!loader.planning && reading != NULL) {
        ts_read_ahead_start(reading);
    }
    return loader;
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

static bool would_quantise(const ts_loader *loader, const ts_matrix_shape *size, const ts_weight *weight) {
    return (loader->weight_bits == 8 || loader->weight_bits == 4) && !ts_weight_stays_packed(weight) &&
           size->inputs % TS_INT4_GROUP == 0 && size->narrow.inputs % TS_INT4_GROUP == 0;
}

/* `size` with the types that the weight is held in. */
static ts_matrix_shape typed_for(const ts_loader *loader, ts_matrix_shape size, const ts_weight *weight) {
    bool quantised = would_quantise(loader, &size, weight);
    ts_encoding held = ts_weight_stays_packed(weight) ? weight->format.encoding : TS_PLAIN;
    size.format = (ts_weight_format)TS_MATRIX_FORMAT(quantised ? ts_integer_encoding(loader->weight_bits) : held,
                                                     quantised ? TS_BF16 : ts_weight_dtype(weight));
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
static void pass_range(ts_loader *loader, ts_footprint range) {
    if (loader->reading == NULL || loader->status != TS_OK || range.row_bytes == 0 || range.rows == 0) {
        return;
    }
    if (loader->planning) {
        loader->status =
            ts_read_ahead_list(loader->reading, range.start, (range.rows - 1) * range.stride + range.row_bytes,
                               range.rows * range.row_bytes);
    } else {
        ts_read_ahead_advance(loader->reading);
    }
}

/* The weight's rows from `first` on, as many as make one range. */
static ts_weight piece_of(const ts_weight *weight, int first) {
    int rows = ts_round_up(ts_max(1, (int)(PIECE_BYTES / weight->rows.value_stride)), TS_FP8_ROWS);
    return ts_weight_rows(*weight, (ts_range){first, ts_min(rows, weight->rows.rows - first)});
}

static void pass_piece(ts_loader *loader, const ts_weight *piece) {
    ts_footprint footprints[2];
    ts_weight_footprints(piece, footprints);
    pass_range(loader, footprints[0]);
    pass_range(loader, footprints[1]);
}

static ts_status write_piece(ts_loader *loader, ts_matrix *stack, int member, int first_row, const ts_weight *piece) {
    if (loader->planning) {
        return TS_OK;
    }
    ts_matrix_rows rows;
    void *decoded;
    void *quantised = NULL;
    ts_status status = ts_weight_decode(piece, &rows, &decoded);
    if (status == TS_OK && would_quantise(loader, ts_matrix_describe(stack), piece)) {
        ts_matrix_rows plain = rows;
        quantised = malloc(ts_quantised_bytes(plain.rows, piece->columns, loader->weight_bits));
        status = quantised != NULL ? ts_quantise(&plain, piece->columns, loader->weight_bits, quantised, &rows)
                                   : TS_FAIL(TS_EXHAUSTED, "out of host memory while quantising %s", piece->name);
    }
    if (status == TS_OK) {
        ts_matrix_write(loader->device, stack, member, first_row, &rows);
    }
    free(quantised);
    free(decoded);
    return status;
}

static bool suits_stack(const ts_loader *loader, const ts_matrix_shape *stack, const ts_weight *part) {
    ts_matrix_shape own = typed_for(loader, *stack, part);
    return own.format.encoding == stack->format.encoding && own.format.dtype == stack->format.dtype;
}

void ts_load_member(ts_loader *loader, ts_matrix *stack, int member, const ts_weight *parts, int part_count) {
    int first_row = 0;
    for (int index = 0; index < part_count && loader->status == TS_OK; index++) {
        const ts_matrix_shape *shape = ts_matrix_describe(stack);
        ts_weight part = parts[index];
        part.expands |= !suits_stack(loader, shape, &part);
        if (!suits_stack(loader, shape, &part)) {
            loader->status =
                TS_FAIL(TS_UNSUPPORTED, "%s: %s is %s in %s, unlike the %s weights in %s that it is used with",
                        part.file, part.name, ts_weight_format_name(part.format), ts_dtype_name(part.rows.dtype),
                        ts_weight_format_name(shape->format), ts_dtype_name(shape->format.dtype));
            return;
        }
        for (int done = 0; done < part.rows.rows && loader->status == TS_OK;) {
            ts_weight piece = piece_of(&part, done);
            loader->status = write_piece(loader, stack, member, first_row + done, &piece);
            pass_piece(loader, &piece);
            done += piece.rows.rows;
        }
        first_row += part.rows.rows;
    }
}

ts_matrix *ts_load_matrix(ts_loader *loader, const ts_weight *parts, int part_count) {
    ts_matrix_shape size = {.count = 1, .inputs = parts->columns};
    for (int part = 0; part < part_count; part++) {
        size.outputs += parts[part].rows.rows;
    }
    ts_weight like = ts_weight_like_all(parts, part_count);
    ts_matrix *matrix = ts_matrix_for(loader, size, &like);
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

const float *ts_upload_floats(ts_loader *loader, const float *values, int count) {
    float *floats = ts_arena_alloc(loader->arena, count * sizeof *floats);
    ts_device_copy(loader->device, floats, values, count * sizeof *floats);
    return floats;
}

/* A vector is a norm's weight or a bias, which stays zero so that routing favours no expert. */
static const float *random_vector(ts_loader *loader, const char *name, int width) {
    ts_view vector = ts_arena_view(loader->arena, TS_F32, 1, width);
    if (strstr(name, "bias") == NULL) {
        ts_random_fill(loader->device, vector, 1, width, 1, RANDOM_NORM_SPREAD, loader->next_seed++);
    }
    return vector.data;
}

static const float *load_floats(ts_loader *loader, const char *name, ts_tensor_form form, bool is_less_one) {
    ts_tensor tensor = {0};
    if (loader->status == TS_OK) {
        loader->status = ts_find_tensor(loader, loader->scope, name, form, &tensor);
    }
    if (loader->status != TS_OK) {
        return NULL;
    }
    int width = 1;
    for (int axis = 0; axis < form.rank; axis++) {
        width *= (int)form.shape[axis];
    }
    if (loader->planning) {
        return loader->random ? random_vector(loader, name, width) : ts_upload_floats(loader, NULL, width);
    }
    float *values = malloc(width * sizeof *values);
    if (values == NULL) {
        loader->status = TS_FAIL(TS_EXHAUSTED, "out of host memory");
        return NULL;
    }
    ts_convert(values, TS_F32, tensor.data, tensor.dtype, width);
    for (int i = 0; is_less_one && i < width; i++) {
        values[i] += 1.0F;
    }
    const float *vector = ts_upload_floats(loader, values, width);
    free(values);
    return vector;
}

const float *ts_load_floats(ts_loader *loader, const char *name, ts_tensor_form form) {
    return load_floats(loader, name, form, false);
}

const float *ts_load_norm(ts_loader *loader, const char *name, int width, bool is_less_one) {
    return load_floats(loader, name, (ts_tensor_form){TS_F32, 1, {width}}, is_less_one);
}

const float *ts_load_vector(ts_loader *loader, const char *name, int width) {
    return ts_load_norm(loader, name, width, false);
}
