/* A layer of an FP8 cache: new rows take the nearest values that it can hold, and old ones come back as stored. */
#include "kernels/math/fp8_rows.h"
#include "kernels/math/levels.h"
#include "kernels/math/visibility.h"
#include "tests/support/batches.h"
#include "tests/support/values.h"

#include <math.h>

enum {
    LARGEST_CODE = 0x7e
};

typedef struct layer {
    ts_sync_fp8_params params;
    test_batch laid_out;
    table working;
} layer;

static float decoded(const ts_sync_fp8_params *params, const uint8_t *row, int column) {
    if (column >= params->layer.coded) {
        return *to_floats(row + ts_fp8_tail_offset(params->layer.coded) + 2 * (column - params->layer.coded), TS_BF16,
                          1);
    }
    int scale = row[ts_fp8_scales_offset(params->layer.width, params->layer.coded) + column / TS_FP8_GROUP];
    return ldexpf(ts_level(TS_FP8, row[column], 0), scale - 127);
}

/* By a search of all the codes. A tie goes to the even one. */
static float nearest(float value, float scale) {
    int best = 0;
    for (int code = 1; code <= LARGEST_CODE; code++) {
        double gain = fabs((double)ts_level(TS_FP8, best, 0) * scale - fabsf(value)) -
                      fabs((double)ts_level(TS_FP8, code, 0) * scale - fabsf(value));
        best = gain > 0 || (gain == 0 && code % 2 == 0) ? code : best;
    }
    return copysignf(ts_level(TS_FP8, best, 0) * scale, value);
}

static float rounded(const ts_sync_fp8_params *params, const float *row, int column) {
    if (column >= params->layer.coded) {
        return round_to(TS_BF16, row[column]);
    }
    int first = column / TS_FP8_GROUP * TS_FP8_GROUP;
    float largest = 0x1p-110F;
    for (int i = first; i < ts_min(first + TS_FP8_GROUP, params->layer.coded); i++) {
        largest = fmaxf(largest, fabsf(row[i]));
    }
    return nearest(row[column], ldexpf(1, ilogbf(largest) - 7));
}

/* Rows differ in size by many orders, and so do the values within one. */
static layer random_layer(ts_dtype dtype, int width, int coded, const span_plan *plans, int count) {
    layer out = {.laid_out = make_batch(plans, count, true)};
    int slots = out.laid_out.slots;
    float *values = random_floats((size_t)slots * width, 1);
    for (int i = 0; i < slots * width; i++) {
        values[i] = i / width % 11 == 3 ? 0 : ldexpf(values[i], i / width % 5 * 30 - 100 - random_below(20));
    }
    out.working = table_of(dtype, slots, width, values);
    int stride = ts_fp8_row_bytes(width, coded);
    uint8_t *stored = HOST_ARRAY(uint8_t, (size_t)slots * stride);
    for (int i = 0; i < slots * stride; i++) {
        bool is_code = i % stride < coded;
        stored[i] =
            (uint8_t)(is_code ? random_below(LARGEST_CODE + 1) + 128 * random_below(2) : 100 + random_below(20));
    }
    out.params = (ts_sync_fp8_params){out.working.view,
                                      {{upload(stored, (size_t)slots * stride), TS_F8_E4M3, stride}, width, coded},
                                      out.laid_out.batch};
    ts_op_layout(test_device(), &out.params.batch);
    return out;
}

static uint8_t *read_stored(const layer *self) {
    return download(self->params.layer.rows.data, (size_t)self->laid_out.slots * self->params.layer.rows.stride);
}

static void check_layer(ts_dtype dtype, int width, int coded, int window, int skipped_rows) {
    name_case("%d of %d values in %s, window %d, from row %d", coded, width, ts_dtype_name(dtype), window,
              skipped_rows);
    const span_plan plans[] = {{70, 9}, {0, 3}, {131, 5, random_parents(5)}};
    layer self = random_layer(dtype, width, coded, plans, COUNT_OF(plans));
    ts_sync_fp8_params *params = &self.params;
    params->window = window;
    params->first_row = self.laid_out.spans[0].first_row + skipped_rows;
    const uint8_t *before = read_stored(&self);
    ts_op_sync_fp8(test_device(), params);
    const uint8_t *after = read_stored(&self);

    size_t count = (size_t)self.laid_out.slots * width;
    float *expected = memcpy(HOST_ARRAY(float, count), self.working.values, count * sizeof(float));
    bool *is_new = HOST_ARRAY(bool, self.laid_out.slots);
    for (int s = 0; s < COUNT_OF(plans); s++) {
        int first_new = plans[s].prefix + (s == 0 ? skipped_rows : 0);
        for (int index = window > 0 ? ts_max(plans[s].prefix - window + 1, 0) : 0;
             index < plans[s].prefix + plans[s].rows; index++) {
            size_t slot = slot_of(&self.laid_out, s, index);
            is_new[slot] = index >= first_new;
            for (int column = 0; column < width; column++) {
                float stored = decoded(params, after + slot * params->layer.rows.stride, column);
                expected[slot * width + column] = stored;
                EXPECT_TRUE(!is_new[slot] || stored == rounded(params, self.working.values + slot * width, column));
            }
        }
    }
    expect_same_bits("the working layer", read_table(&self.working), expected, count);
    for (size_t slot = 0, stride = params->layer.rows.stride; slot < (size_t)self.laid_out.slots; slot++) {
        EXPECT_TRUE(is_new[slot] || memcmp(before + slot * stride, after + slot * stride, stride) == 0);
    }
    end_case();
}

static void new_rows_are_rounded_and_those_that_they_see_are_expanded(void **state) {
    (void)state;
    for (ts_dtype dtype = TS_F32; dtype <= TS_BF16; dtype++) {
        check_layer(dtype, 576, 512, 0, 0);
        check_layer(dtype, 1024, 1024, 21, 4);
        check_layer(dtype, 25, 19, 0, 8);
        check_layer(dtype, 200, 70, 100, 0);
    }
}

static void a_value_that_is_not_finite_makes_its_group_nan(void **state) {
    (void)state;
    static const float faults[] = {NAN, -INFINITY};
    for (int i = 0; i < COUNT_OF(faults); i++, end_case()) {
        layer self = random_layer(TS_F32, 2 * TS_FP8_GROUP, 2 * TS_FP8_GROUP, &(span_plan){0, 1}, 1);
        int slot = slot_of(&self.laid_out, 0, 0);
        ts_device_copy(test_device(), ts_view_from_column(ts_view_from_row(self.working.view, slot), 5).data,
                       &faults[i], sizeof(float));
        ts_op_sync_fp8(test_device(), &self.params);
        const float *row = read_table(&self.working) + slot * self.params.layer.width;
        for (int column = 0; column < self.params.layer.width; column++) {
            EXPECT_EQUAL(isnan(row[column]) != 0, column < TS_FP8_GROUP);
        }
    }
}

/* Its keys are of the usual size, but for a few groups that are too large for the fastest way to expand them. */
static ts_fp8_layer layer_of_keys(const test_batch *laid_out, int width, int coded) {
    int stride = ts_fp8_row_bytes(width, coded);
    uint8_t *rows = HOST_ARRAY(uint8_t, (size_t)laid_out->slots * stride);
    for (uint8_t *row = rows; row < rows + (size_t)laid_out->slots * stride; row += stride) {
        for (int column = 0; column < width; column++) {
            if (column < coded) {
                row[column] = (uint8_t)(random_below(LARGEST_CODE + 1) + 128 * random_below(2));
            } else {
                store_value(row + 2 * column - coded, TS_BF16, random_float());
            }
        }
        uint8_t *scales = row + ts_fp8_scales_offset(width, coded);
        for (int group = 0; group < coded / TS_FP8_GROUP; group++) {
            scales[group] =
                (uint8_t)(group == 1 && random_below(100) == 0 ? 134 + random_below(3) : 119 + random_below(3));
        }
    }
    return (ts_fp8_layer){{upload(rows, (size_t)laid_out->slots * stride), TS_F8_E4M3, stride}, width, coded};
}

/* Only the batch's own rows are in the working layer, as in a model. */
static ts_view working_layer(const test_batch *laid_out, const span_plan *plans, int count, int width,
                             const float *own_rows) {
    uint16_t *rows = host_poisoned(sizeof *rows * laid_out->slots * width);
    for (int s = 0; s < count; s++) {
        for (int i = 0; i < plans[s].rows; i++) {
            ts_convert(rows + (size_t)slot_of(laid_out, s, plans[s].prefix + i) * width, TS_BF16,
                       own_rows + (size_t)(laid_out->spans[s].first_row + i) * width, TS_F32, width);
        }
    }
    return (ts_view){upload(rows, sizeof *rows * laid_out->slots * width), TS_BF16, width};
}

static void check_attention(ts_attention_shape shape, int coded, int window, const span_plan *plans, int count) {
    name_case("%d heads of %d, %d rows after %d, window %d", shape.heads, shape.key_width, plans->rows, plans->prefix,
              window);
    test_batch laid_out = make_batch(plans, count, true);
    int rows = laid_out.batch.row_count;
    int width = shape.kv_heads * ts_cached_head_width(&shape);
    const float *own_rows = random_floats((size_t)rows * width, 1);
    float *queries = random_floats((size_t)rows * shape.heads * shape.key_width, 1);
    for (int i = 0; i < rows * shape.heads * shape.key_width; i++) { /* so that a large group takes no softmax over */
        queries[i] *= i % shape.key_width / TS_FP8_GROUP == 1 ? 0x1p-16F : 1.0F;
    }
    ts_fp8_layer stored = layer_of_keys(&laid_out, width, coded);
    ts_attention_params params = {.query = table_of(TS_BF16, rows, shape.heads * shape.key_width, queries).view,
                                  .shape = shape,
                                  .batch = laid_out.batch,
                                  .scale = 1 / sqrtf((float)shape.key_width),
                                  .window = window,
                                  .scratch_bytes = ts_attention_scratch_bytes(test_device(), &shape, rows)};
    params.scratch = device_zeroed(params.scratch_bytes);
    const float *results[2];
    for (int is_expanded = 0; is_expanded < 2; is_expanded++) {
        table out = blank_table(TS_BF16, rows, shape.heads * shape.value_width);
        params.out = out.view;
        params.cache = working_layer(&laid_out, plans, count, width, own_rows);
        params.fp8 = is_expanded ? (ts_fp8_layer){0} : stored;
        ts_op_layout(test_device(), &params.batch);
        if (is_expanded) {
            ts_op_sync_fp8(test_device(), &(ts_sync_fp8_params){params.cache, stored, params.batch, 0, window});
        }
        ts_op_attention(test_device(), &params);
        results[is_expanded] = read_table(&out);
    }
    for (int s = 0; s < count; s++) {
        size_t row = (size_t)shape.heads * shape.value_width;
        size_t first = laid_out.spans[s].first_row * row;
        expect_same_bits(format_text("span %d", s), results[0] + first, results[1] + first, plans[s].rows * row);
    }
    end_case();
}

static void attention_gives_the_bits_that_it_does_on_expanded_keys(void **state) {
    (void)state;
    static const struct {
        ts_attention_shape shape;
        int coded;
    } heads[] = {{{10, 1, 576, 512, 0}, 512},
                 {{8, 2, 128, 128, 128}, 512},
                 {{9, 3, 64, 64, 64}, 384},
                 {{6, 1, 256, 256, 256}, 512}};
    bool is_fast = on_gpu() && !on_portable_kernels();
    int32_t deep[24]; /* with far keys among its own nodes */
    for (int node = 0; node < COUNT_OF(deep); node++) {
        deep[node] = node - (node == 2 ? 2 : 1);
    }
    for (int i = 0; i < COUNT_OF(heads); i++) {
        const span_plan mixed[] = {{70, 1}, {0, 3}, {37, COUNT_OF(deep), deep}, {9, 40}};
        check_attention(heads[i].shape, heads[i].coded, 0, mixed, COUNT_OF(mixed));
        check_attention(heads[i].shape, heads[i].coded, 45, mixed, COUNT_OF(mixed));
        for (int rows = 1; is_fast && rows < 100; rows = 2 * rows + 1) {
            check_attention(heads[i].shape, heads[i].coded, 0,
                            &(span_plan){rows == 7 ? 34000 : 4500 + rows, rows, random_parents(rows)}, 1);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(new_rows_are_rounded_and_those_that_they_see_are_expanded),
        HARNESS_TEST(attention_gives_the_bits_that_it_does_on_expanded_keys),
        HARNESS_TEST(a_value_that_is_not_finite_makes_its_group_nan),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
