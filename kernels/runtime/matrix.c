/* Sizing weight matrices, and moving checkpoint rows into them in bounded slabs. */
#include "kernels/base/arithmetic.h"
#include "kernels/runtime/backend.h"

#include <stdlib.h>
#include <string.h>

static int logical_rows(const ts_matrix *matrix, int outputs) {
    return matrix->shape.gated ? 2 * outputs : outputs;
}

static bool has_valid_shards(const ts_matrix_shape *shape) {
    const ts_uneven_shards *narrow = &shape->narrow;
    return narrow->period >= 0 && narrow->phase >= 0 && narrow->full >= 0 && narrow->full <= narrow->period &&
           narrow->outputs >= 0 && narrow->outputs <= shape->outputs && narrow->inputs >= 0 &&
           narrow->inputs <= shape->inputs;
}

static bool has_valid_format(const ts_matrix_shape *shape) {
    const ts_weight_format *format = &shape->format;
    bool has_whole_groups = format->group_rows == 1 && format->group_columns == TS_INT4_GROUP &&
                            shape->inputs % TS_INT4_GROUP == 0 && shape->narrow.inputs % TS_INT4_GROUP == 0;
    return ts_dtype_is_float(format->dtype) &&
           (format->encoding == TS_PLAIN ||
            (has_whole_groups && (!ts_has_wide_scales(format->encoding) || format->dtype == TS_F32)));
}

static bool is_valid_shape(const ts_matrix_shape *shape) {
    return shape->count > 0 && shape->outputs > 0 && shape->inputs > 0 && has_valid_format(shape) &&
           (shape->activations == TS_F32 || shape->activations == TS_BF16) && has_valid_shards(shape) &&
           (size_t)shape->inputs * sizeof(float) <= TS_MAX_SLAB_BYTES;
}

/* The bytes of one row's values, and of its scales, in the matrix's own type and a checkpoint's order. */
static int value_bytes(const ts_matrix *matrix, int inputs) {
    int bits = ts_encoding_bits(matrix->shape.format.encoding);
    return bits != 0 ? inputs / 8 * bits : inputs * (int)ts_dtype_size(matrix->dtype);
}

static int scale_bytes(const ts_matrix *matrix, int inputs) {
    ts_encoding encoding = matrix->shape.format.encoding;
    return encoding != TS_PLAIN ? inputs / ts_scale_columns(encoding) * (int)ts_dtype_size(matrix->dtype) : 0;
}

static ts_member member_of_size(const ts_matrix *matrix, int outputs, int inputs) {
    ts_encoding encoding = matrix->shape.format.encoding;
    ts_member member = {outputs, inputs, logical_rows(matrix, outputs), value_bytes(matrix, inputs),
                        .scale_row_bytes = scale_bytes(matrix, inputs)};
    if (matrix->tiled) {
        member.rows = ts_round_up(member.rows, TS_TILE_ROWS);
        member.value_row_bytes += inputs / TS_INT4_GROUP * TS_TILE_SCALE_BYTES(encoding);
        member.scale_row_bytes = ts_has_factors(encoding) ? sizeof(float) : 0;
    }
    return member;
}

const char *ts_weight_format_name(ts_weight_format format) {
    static const char *const names[] = {
        [TS_INT4] = "int4", [TS_INT8] = "int8", [TS_UINT4] = "uint4", [TS_FP8] = "fp8", [TS_FP4] = "fp4"};
    return format.encoding == TS_PLAIN ? ts_dtype_name(format.dtype) : names[format.encoding];
}

ts_matrix *ts_matrix_create(ts_arena *arena, const ts_matrix_shape *shape) {
    ts_device *device = ts_arena_device(arena);
    if (!is_valid_shape(shape)) {
        ts_device_fail(device, TS_INVALID, "cannot make %d %s matrices of %d x %d", shape->count,
                       ts_weight_format_name(shape->format), shape->outputs, shape->inputs);
    }
    ts_matrix *matrix = ts_arena_alloc_record(arena, sizeof *matrix);
    if (matrix == NULL) {
        return NULL;
    }
    matrix->shape = *shape;
    matrix->dtype =
        shape->activations == TS_BF16 && !ts_has_wide_scales(shape->format.encoding) ? TS_BF16 : shape->format.dtype;
    matrix->tiled = device->sizing != NULL && device->sizing->wants_tiles(device, shape);
    matrix->full = member_of_size(matrix, shape->outputs, shape->inputs);
    matrix->narrow = member_of_size(matrix, shape->narrow.outputs, shape->narrow.inputs);
    ts_member_offsets size = ts_offsets_of_member(matrix, shape->count);
    matrix->full.values = ts_arena_alloc(arena, size.values);
    matrix->full.scales = size.scales > 0 ? ts_arena_alloc(arena, size.scales) : NULL;
    return device->failure == TS_OK ? matrix : NULL;
}

const ts_matrix_shape *ts_matrix_describe(const ts_matrix *matrix) {
    return &matrix->shape;
}

/* Makes `rows` source rows contiguous and of type `to`, in `buffer` unless they already are. */
static const void *contiguous_rows(char *buffer, size_t row_bytes, ts_dtype to, const char *source, size_t stride,
                                   ts_dtype from, int rows) {
    if (to == from && stride == row_bytes) {
        return source;
    }
    for (int row = 0; row < rows; row++) {
        ts_convert(buffer + row * row_bytes, to, source + row * stride, from, row_bytes / ts_dtype_size(to));
    }
    return buffer;
}

/* `buffer` may be where the scales lie already. */
static void fold_factors(ts_matrix_rows *slab, float *buffer) {
    size_t width = slab->scale_stride / sizeof *buffer;
    memmove(buffer, slab->scales, slab->rows * slab->scale_stride);
    for (size_t i = 0; i < slab->rows * width; i++) {
        buffer[i] *= slab->factors[i / width];
    }
    slab->scales = buffer;
}

static ts_matrix_rows make_slab(const ts_matrix *matrix, const ts_member *member, const ts_matrix_rows *source,
                                int first, int rows, char *buffer) {
    bool quantised = matrix->shape.format.encoding != TS_PLAIN;
    ts_matrix_rows slab = {.value_stride = value_bytes(matrix, member->inputs),
                           .scale_stride = scale_bytes(matrix, member->inputs),
                           .dtype = matrix->dtype,
                           .rows = rows};
    slab.values = contiguous_rows(buffer, slab.value_stride, quantised ? TS_U8 : matrix->dtype,
                                  (const char *)source->values + first * source->value_stride, source->value_stride,
                                  quantised ? TS_U8 : source->dtype, rows);
    if (quantised) {
        slab.scales = contiguous_rows(buffer + rows * slab.value_stride, slab.scale_stride, matrix->dtype,
                                      (const char *)source->scales + first * source->scale_stride, source->scale_stride,
                                      source->dtype, rows);
    }
    if (ts_has_factors(matrix->shape.format.encoding)) {
        slab.factors = source->factors + first;
        if (!matrix->tiled) {
            fold_factors(&slab, (float *)(buffer + rows * slab.value_stride));
        }
    }
    return slab;
}

static void write_slab(ts_device *device, ts_matrix *matrix, int index, int first_row, const ts_matrix_rows *slab) {
    if (matrix->tiled) {
        device->backend->write_tiles(device, matrix, index, first_row, slab);
        return;
    }
    ts_member member = ts_member_of(matrix, index);
    ts_device_copy(device, member.values + first_row * slab->value_stride, slab->values,
                   slab->rows * slab->value_stride);
    if (member.scales != NULL) {
        ts_device_copy(device, member.scales + first_row * slab->scale_stride, slab->scales,
                       slab->rows * slab->scale_stride);
    }
}

static bool admit_rows(ts_device *device, const ts_matrix *matrix, int member, int first_row,
                       const ts_matrix_rows *source) {
    if (member < 0 || member >= matrix->shape.count || first_row < 0 || source->rows < 0 ||
        source->rows > logical_rows(matrix, ts_member_of(matrix, member).outputs) - first_row) {
        ts_device_fail(device, TS_INVALID, "%d rows from row %d of member %d lie outside the matrix", source->rows,
                       first_row, member);
    }
    if (!ts_dtype_is_float(source->dtype) || (matrix->dtype == TS_F16 && source->dtype != TS_F16)) {
        ts_device_fail(device, TS_INVALID, "%s rows cannot go into a %s matrix", ts_dtype_name(source->dtype),
                       ts_dtype_name(matrix->dtype));
    }
    return device->failure == TS_OK;
}

void ts_matrix_write(ts_device *device, ts_matrix *matrix, int member, int first_row, const ts_matrix_rows *source) {
    if (device->failure != TS_OK || device->info.only_counts ||
        !admit_rows(device, matrix, member, first_row, source)) {
        return;
    }
    ts_member held = ts_member_of(matrix, member);
    if (source->rows == 0 || held.inputs == 0) {
        return;
    }
    int slab_rows = ts_min(source->rows, TS_MAX_SLAB_BYTES / held.value_row_bytes);
    char *buffer = malloc((size_t)slab_rows * (value_bytes(matrix, held.inputs) + scale_bytes(matrix, held.inputs)));
    if (buffer == NULL) {
        ts_device_fail(device, TS_EXHAUSTED, "out of host memory while loading weights");
        return;
    }
    for (int first = 0; first < source->rows && device->failure == TS_OK; first += slab_rows) {
        ts_matrix_rows slab = make_slab(matrix, &held, source, first, ts_min(slab_rows, source->rows - first), buffer);
        write_slab(device, matrix, member, first_row + first, &slab);
    }
    free(buffer);
}
