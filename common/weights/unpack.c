/* ts_weight_decode: from what a checkpoint holds to what ts_matrix_write takes. */
#include "common/weights/weight.h"
#include "kernels/math/levels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROWS_AT_ONCE = 128, /* whose transposed codes fill whole cache lines */
    E4M3_NAN = 0x7f,    /* with either sign */
};

static const char *entry_at(const ts_table *table, int row, int column) {
    return table->data + row * table->row_step + column * table->column_step;
}

static uint32_t word_at(const ts_table *table, int row, int column) {
    uint32_t word;
    memcpy(&word, entry_at(table, row, column), sizeof word);
    return word;
}

static float float_at(const ts_table *table, int row, int column) {
    const char *entry = entry_at(table, row, column);
    if (table->dtype == TS_F8_E4M3) {
        return (*entry & E4M3_NAN) == E4M3_NAN ? NAN : ts_level(TS_FP8, (uint8_t)*entry, 0);
    }
    float value;
    ts_convert(&value, TS_F32, entry, table->dtype, 1);
    return value;
}

/* Of a word that holds eight rows. AWQ has the even ones first. */
static uint32_t nibble_of_row(const ts_weight *weight, uint32_t word, int row) {
    int place = weight->order == TS_AWQ_ORDER ? row % 2 * 4 + row % TS_WORD_NIBBLES / 2 : row % TS_WORD_NIBBLES;
    return word >> 4 * place & 15;
}

/* The codes of eight columns, from word `index` of a row. Both count from the whole weight's start. */
static uint32_t transposed_word(const ts_weight *weight, int row, int index) {
    if (weight->order == TS_GPTQ_ORDER) {
        return word_at(&weight->codes, row, index);
    }
    uint32_t word = 0;
    int count = ts_min(TS_WORD_NIBBLES, weight->origin.columns + weight->columns - index * TS_WORD_NIBBLES);
    for (int i = 0; i < count; i++) {
        word |= nibble_of_row(weight, word_at(&weight->codes, row / TS_WORD_NIBBLES, index * TS_WORD_NIBBLES + i), row)
                << 4 * i;
    }
    return word;
}

static int words_in_row(const ts_weight *weight) {
    return ts_ceil_div(weight->origin.columns % TS_WORD_NIBBLES + weight->columns, TS_WORD_NIBBLES);
}

/* Points the weight's rows at its codes, in `words`. */
static void transpose(ts_weight *weight, uint32_t *words) {
    int count = words_in_row(weight);
    for (int first = 0; first < weight->rows.rows; first += ROWS_AT_ONCE) {
        for (int index = 0; index < count; index++) {
            for (int row = first; row < ts_min(first + ROWS_AT_ONCE, weight->rows.rows); row++) {
                words[(size_t)row * count + index] = transposed_word(weight, weight->origin.rows + row,
                                                                     weight->origin.columns / TS_WORD_NIBBLES + index);
            }
        }
    }
    weight->rows.values = (const char *)words + weight->origin.columns % TS_WORD_NIBBLES / 2;
    weight->rows.value_stride = count * sizeof *words;
}

/* Walks along a row of the part, a group at a time. */
typedef struct group_walk {
    const ts_weight *weight;
    int row, scale_row, group; /* in the whole weight */
    int end;                   /* the part's column at which the group ends */
    ts_group_scale at;
} group_walk;

static group_walk walk_row(const ts_weight *weight, int row) {
    int size = weight->format.group_columns;
    int whole_row = weight->origin.rows + row;
    return (group_walk){weight, whole_row, whole_row / weight->format.group_rows, weight->origin.columns / size - 1,
                        .end = -(weight->origin.columns % size)};
}

/* Columns must not go back. */
static ts_group_scale group_of(group_walk *walk, int column) {
    const ts_weight *weight = walk->weight;
    if (column >= walk->end) {
        walk->group++;
        walk->end += weight->format.group_columns;
        walk->at.scale = float_at(&weight->scales, walk->scale_row, walk->group);
        if (weight->format.encoding == TS_UINT4) {
            uint32_t word = word_at(&weight->zero_points, walk->row / TS_WORD_NIBBLES, walk->group) + weight->zero_bias;
            walk->at.zero_point = (int)nibble_of_row(weight, word, walk->row);
        }
    }
    return walk->at;
}

static float whole_factor(const ts_weight *weight) {
    float scale = weight->whole_scale.data != NULL ? float_at(&weight->whole_scale, 0, 0) : 1.0F;
    return weight->divides ? 1.0F / scale : scale;
}

static const char *codes_of(const ts_weight *weight, int row) {
    return (const char *)weight->rows.values + row * weight->rows.value_stride;
}

/* The kernels would take that code for a number, so the row's factor must carry it. */
static bool has_nan_code(const ts_weight *weight, int row) {
    return weight->format.encoding == TS_FP8 &&
           (memchr(codes_of(weight, row), E4M3_NAN, weight->columns) != NULL ||
            memchr(codes_of(weight, row), E4M3_NAN | 0x80, weight->columns) != NULL);
}

static void expand_row(const ts_weight *weight, int row, float *out) {
    const char *codes = codes_of(weight, row);
    ts_encoding encoding = weight->format.encoding;
    int bits = ts_encoding_bits(encoding);
    int first = bits == 4 ? weight->origin.columns % 2 : 0;
    float factor = has_nan_code(weight, row) ? NAN : whole_factor(weight);
    group_walk walk = walk_row(weight, row);
    for (int column = 0; column < weight->columns; column++) {
        ts_group_scale group = group_of(&walk, column);
        out[column] =
            ts_level(encoding, ts_code_at(codes, bits, first + column), group.zero_point) * group.scale * factor;
    }
}

/* `buffer` has room for one row of floats, and then for the result. */
static ts_matrix_rows expand(const ts_weight *weight, size_t row_bytes, float *buffer) {
    char *values = (char *)(buffer + weight->columns);
    for (int row = 0; row < weight->rows.rows; row++) {
        const void *source = buffer;
        ts_dtype dtype = TS_F32;
        if (ts_weight_is_quantised(weight)) {
            expand_row(weight, row, buffer);
        } else {
            source = (const char *)weight->rows.values + row * weight->rows.value_stride;
            dtype = weight->format.dtype;
        }
        ts_convert(values + row * row_bytes, weight->activations, source, dtype, weight->columns);
    }
    return (ts_matrix_rows){
        .values = values, .value_stride = row_bytes, .dtype = weight->activations, .rows = weight->rows.rows};
}

/* INT4 and INT8 keep their scales' type, and the file's own scales if they are for the kernels' groups. */
static ts_matrix_rows repeat_scales(const ts_weight *weight, size_t row_bytes, char *buffer) {
    ts_matrix_rows rows = weight->rows;
    if (weight->format.group_columns == TS_INT4_GROUP) {
        rows.scales = entry_at(&weight->scales, weight->origin.rows, weight->origin.columns / TS_INT4_GROUP);
        rows.scale_stride = weight->scales.row_step;
        return rows;
    }
    size_t size = ts_dtype_size(rows.dtype);
    for (int row = 0; row < rows.rows; row++) {
        for (int index = 0; index < weight->columns / TS_INT4_GROUP; index++) {
            int group = (weight->origin.columns + index * TS_INT4_GROUP) / weight->format.group_columns;
            memcpy(buffer + row * row_bytes + index * size, entry_at(&weight->scales, weight->origin.rows + row, group),
                   size);
        }
    }
    rows.scales = buffer;
    rows.scale_stride = row_bytes;
    return rows;
}

/* `buffer` has room for the scales, and then for a factor for each row. */
static ts_matrix_rows widen_scales(const ts_weight *weight, size_t row_bytes, float *buffer) {
    ts_encoding encoding = weight->format.encoding;
    int step = ts_scale_columns(encoding);
    float *factors = buffer + weight->rows.rows * row_bytes / sizeof *buffer;
    float *scale = buffer;
    bool is_by_row = ts_weight_has_row_scales(weight);
    for (int row = 0; row < weight->rows.rows; row++) {
        group_walk walk = walk_row(weight, row);
        float factor = is_by_row ? group_of(&walk, 0).scale : whole_factor(weight);
        bool is_nan = has_nan_code(weight, row);
        for (int column = 0; column < weight->columns; column += step) {
            ts_group_scale group = group_of(&walk, column);
            *scale++ = encoding == TS_UINT4 ? ts_with_zero_point(group.scale, group.zero_point)
                       : is_by_row          ? 1.0F
                                            : group.scale;
            is_nan |= isnan(group.scale) != 0;
        }
        factors[row] = is_nan ? NAN : factor;
    }
    return (ts_matrix_rows){
        weight->rows.values, weight->rows.value_stride, buffer, row_bytes, TS_F32, weight->rows.rows, factors};
}

ts_status ts_weight_decode(const ts_weight *weight, ts_matrix_rows *out, void **buffer) {
    *out = weight->rows;
    *buffer = NULL;
    if (!weight->expands && !ts_weight_is_quantised(weight)) {
        return TS_OK;
    }
    size_t rows = weight->rows.rows;
    size_t words = weight->order != TS_ROW_ORDER ? rows * words_in_row(weight) : 0;
    int per_entry = weight->expands ? 1 : ts_scale_columns(weight->format.encoding);
    size_t row_bytes = weight->columns / per_entry * ts_dtype_size(ts_weight_dtype(weight));
    *buffer = malloc((words + weight->columns + rows) * sizeof(float) + rows * row_bytes);
    if (*buffer == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory while unpacking %s", weight->name);
    }
    ts_weight by_rows = *weight;
    if (words > 0) {
        transpose(&by_rows, *buffer);
    }
    float *rest = (float *)*buffer + words;
    *out = weight->expands                               ? expand(&by_rows, row_bytes, rest)
           : ts_has_wide_scales(weight->format.encoding) ? widen_scales(&by_rows, row_bytes, rest)
                                                         : repeat_scales(&by_rows, row_bytes, (char *)rest);
    return TS_OK;
}
