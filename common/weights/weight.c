#include "common/weights/weight.h"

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
    return ts_encoding_bits(weight->format.encoding) == 4 ? 2 : 1;
}

bool ts_weight_has_row_scales(const ts_weight *weight) {
    return weight->format.encoding == TS_FP8 && weight->format.group_columns > TS_MAX_WIDTH;
}

/* FP8's rows must make whole units of an MLP's slices, or some experts of a stack would be cut inside a group. */
bool ts_weight_suits_kernels(const ts_weight *weight) {
    const ts_weight_format *format = &weight->format;
    bool has_whole_rows = weight->rows.rows % TS_INT4_GROUP == 0 &&
                          (ts_weight_has_row_scales(weight) || format->group_rows % TS_FP8_ROWS == 0);
    return weight->columns % TS_INT4_GROUP == 0 && format->group_columns % ts_scale_columns(format->encoding) == 0 &&
           (format->encoding != TS_FP8 || has_whole_rows);
}

static bool cuts_inside(ts_range range, int group) {
    return range.first % group != 0 || range.count % group != 0;
}

ts_weight ts_weight_rows(ts_weight weight, ts_range rows) {
    weight.rows.values = skip_bytes(weight.rows.values, rows.first * weight.rows.value_stride);
    weight.origin.rows += rows.first;
    weight.rows.rows = rows.count;
    weight.expands |= weight.format.encoding == TS_FP8 && cuts_inside(rows, TS_FP8_ROWS);
    return weight;
}

ts_weight ts_weight_cut_columns(ts_weight weight, ts_range columns) {
    size_t units = units_skipped(weight.origin.columns, columns.first, values_per_unit(&weight));
    weight.rows.values = skip_bytes(weight.rows.values, units * value_size(&weight));
    weight.origin.columns += columns.first;
    weight.columns = columns.count;
    weight.expands |= ts_weight_is_quantised(&weight) && cuts_inside(columns, TS_INT4_GROUP);
    return weight;
}

static ts_encoding held_encoding(const ts_weight *weight) {
    return weight->expands ? TS_PLAIN : weight->format.encoding;
}

ts_weight ts_weight_like_all(const ts_weight *parts, int count) {
    ts_weight like = parts[0];
    for (int i = 1; i < count; i++) {
        like.expands |=
            held_encoding(&parts[i]) != held_encoding(parts) || ts_weight_dtype(&parts[i]) != ts_weight_dtype(parts);
    }
    return like;
}

/* An entry of the table stands for `each` of the weights. */
static ts_footprint footprint_in(const ts_weight *weight, const ts_table *table, ts_extent each) {
    ts_extent origin = weight->origin;
    size_t rows = units_touched(origin.rows, weight->rows.rows, each.rows);
    size_t columns = units_touched(origin.columns, weight->columns, each.columns);
    const void *start = skip_bytes(table->data, origin.rows / each.rows * table->row_step +
                                                    origin.columns / each.columns * table->column_step);
    return weight->order == TS_ROW_ORDER
               ? (ts_footprint){start, table->row_step, columns * table->column_step, (int)rows}
               : (ts_footprint){start, table->column_step, rows * table->row_step, (int)columns};
}

void ts_weight_footprints(const ts_weight *weight, ts_footprint out[2]) {
    if (weight->order == TS_ROW_ORDER) {
        size_t units = units_touched(weight->origin.columns, weight->columns, values_per_unit(weight));
        out[0] = (ts_footprint){weight->copied ? NULL : weight->rows.values, weight->rows.value_stride,
                                units * value_size(weight), weight->rows.rows};
    } else {
        out[0] = footprint_in(weight, &weight->codes,
                              weight->order == TS_AWQ_ORDER ? (ts_extent){TS_WORD_NIBBLES, 1}
                                                            : (ts_extent){1, TS_WORD_NIBBLES});
    }
    ts_extent group = {weight->format.group_rows, weight->format.group_columns};
    out[1] = ts_weight_is_quantised(weight) ? footprint_in(weight, &weight->scales, group) : (ts_footprint){0};
}
