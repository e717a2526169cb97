#include "common/weights/weight.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BYTE_VALUES = 256,
    INT4_OFFSET = 8,
};

/* The units that lie wholly before `first` + `skipped`, less those before `first`. */
static size_t units_skipped(int first, int skipped, int unit) {
    return (first + skipped) / unit - first / unit;
}

static size_t units_touched(int first, int count, int unit) {
    return count > 0 ? units_skipped(first, count - 1, unit) + 1 : 0;
}

/* An empty weight stays empty. */
static const void *skip_bytes(const void *start, size_t bytes) {
    return start != NULL ? (const char *)start + bytes : NULL;
}

static size_t value_size(const ts_weight *weight) {
    return ts_weight_is_quantised(weight) ? 1 : ts_dtype_size(weight->format.dtype);
}

static int values_per_unit(const ts_weight *weight) {
    return weight->format.encoding == TS_INT4 ? 2 : 1;
}

ts_weight ts_weight_rows(ts_weight weight, ts_range rows) {
    weight.rows.values = skip_bytes(weight.rows.values, rows.first * weight.rows.value_stride);
    if (weight.rows.scales != NULL) {
        size_t blocks = units_skipped(weight.origin.rows, rows.first, weight.format.group_rows);
        weight.rows.scales = skip_bytes(weight.rows.scales, blocks * weight.rows.scale_stride);
    }
    weight.origin.rows += rows.first;
    weight.rows.rows = rows.count;
    return weight;
}

ts_weight ts_weight_cut_columns(ts_weight weight, ts_range columns) {
    size_t units = units_skipped(weight.origin.columns, columns.first, values_per_unit(&weight));
    weight.rows.values = skip_bytes(weight.rows.values, units * value_size(&weight));
    if (weight.rows.scales != NULL) {
        size_t blocks = units_skipped(weight.origin.columns, columns.first, weight.format.group_columns);
        weight.rows.scales = skip_bytes(weight.rows.scales, blocks * ts_dtype_size(weight.format.dtype));
    }
    weight.origin.columns += columns.first;
    weight.columns = columns.count;
    weight.expands |=
        weight.format.encoding == TS_INT4 && (columns.first % TS_INT4_GROUP != 0 || columns.count % TS_INT4_GROUP != 0);
    return weight;
}

ts_weight ts_weight_like_all(const ts_weight *parts, int count) {
    ts_weight like = parts[0];
    for (int i = 1; i < count; i++) {
        like.expands |= ts_weight_stays_packed(&parts[i]) != ts_weight_stays_packed(parts) ||
                        ts_weight_dtype(&parts[i]) != ts_weight_dtype(parts);
    }
    return like;
}

ts_weight_footprint ts_weight_footprint_of(const ts_weight *weight) {
    ts_extent origin = weight->origin;
    ts_weight_footprint footprint = {
        .value_bytes = units_touched(origin.columns, weight->columns, values_per_unit(weight)) * value_size(weight)};
    if (ts_weight_is_quantised(weight)) {
        footprint.scale_bytes = units_touched(origin.columns, weight->columns, weight->format.group_columns) *
                                ts_dtype_size(weight->format.dtype);
        footprint.scale_rows = (int)units_touched(origin.rows, weight->rows.rows, weight->format.group_rows);
    }
    return footprint;
}

/* A sign, four bits of exponent and three of mantissa. There is no infinity, and all ones is NaN. */
static float e4m3_value(int bits) {
    int exponent = bits >> 3 & 15;
    int mantissa = bits & 7;
    float size = exponent == 0 ? ldexpf((float)mantissa, -9) : ldexpf((float)(8 + mantissa), exponent - 10);
    size = (bits & 0x7f) == 0x7f ? NAN : size;
    return bits >= 0x80 ? -size : size;
}

static const char *scale_at(const ts_weight *weight, int row, int column) {
    return (const char *)weight->rows.scales +
           units_skipped(weight->origin.rows, row, weight->format.group_rows) * weight->rows.scale_stride +
           units_skipped(weight->origin.columns, column, weight->format.group_columns) *
               ts_dtype_size(weight->format.dtype);
}

static void expand_row(const ts_weight *weight, int row, const float e4m3[BYTE_VALUES], float *out) {
    const uint8_t *bytes = (const uint8_t *)weight->rows.values + row * weight->rows.value_stride;
    int origin = weight->origin.columns;
    for (int column = 0; column < weight->columns;) {
        int end = ts_min(column + weight->format.group_columns - (origin + column) % weight->format.group_columns,
                         weight->columns);
        float scale;
        ts_convert(&scale, TS_F32, scale_at(weight, row, column), weight->format.dtype, 1);
        for (; weight->format.encoding == TS_FP8 && column < end; column++) {
            out[column] = e4m3[bytes[column]] * scale;
        }
        for (; column < end; column++) {
            int nibble = origin % 2 + column;
            out[column] = (float)((bytes[nibble / 2] >> nibble % 2 * 4 & 15) - INT4_OFFSET) * scale;
        }
    }
}

/* `buffer` has room for one row of floats, and then for the result. */
static ts_matrix_rows expand(const ts_weight *weight, size_t row_bytes, float *buffer) {
    float e4m3[BYTE_VALUES];
    for (int bits = 0; bits < BYTE_VALUES; bits++) {
        e4m3[bits] = e4m3_value(bits);
    }
    char *values = (char *)(buffer + weight->columns);
    for (int row = 0; row < weight->rows.rows; row++) {
        const void *source = buffer;
        ts_dtype dtype = TS_F32;
        if (ts_weight_is_quantised(weight)) {
            expand_row(weight, row, e4m3, buffer);
        } else {
            source = skip_bytes(weight->rows.values, row * weight->rows.value_stride);
            dtype = weight->format.dtype;
        }
        ts_convert(values + row * row_bytes, weight->activations, source, dtype, weight->columns);
    }
    return (ts_matrix_rows){
        .values = values, .value_stride = row_bytes, .dtype = weight->activations, .rows = weight->rows.rows};
}

static ts_matrix_rows repeat_scales(const ts_weight *weight, size_t row_bytes, char *buffer) {
    size_t size = ts_dtype_size(weight->format.dtype);
    for (int row = 0; row < weight->rows.rows; row++) {
        for (int group = 0; group < weight->columns / TS_INT4_GROUP; group++) {
            memcpy(buffer + row * row_bytes + group * size, scale_at(weight, row, group * TS_INT4_GROUP), size);
        }
    }
    ts_matrix_rows rows = weight->rows;
    rows.scales = buffer;
    rows.scale_stride = row_bytes;
    return rows;
}

ts_status ts_weight_decode(const ts_weight *weight, ts_matrix_rows *out, void **buffer) {
    *out = weight->rows;
    *buffer = NULL;
    if (!weight->expands && (weight->format.encoding != TS_INT4 || weight->format.group_columns == TS_INT4_GROUP)) {
        return TS_OK;
    }
    size_t row_bytes = weight->columns / (weight->expands ? 1 : TS_INT4_GROUP) * ts_dtype_size(ts_weight_dtype(weight));
    *buffer = malloc(weight->columns * sizeof(float) + weight->rows.rows * row_bytes);
    if (*buffer == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory while unpacking %s", weight->name);
    }
    *out = weight->expands ? expand(weight, row_bytes, *buffer) : repeat_scales(weight, row_bytes, *buffer);
    return TS_OK;
}
