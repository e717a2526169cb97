/* The operations that treat each row alone: embedding, sums, RMSNorm, and placing heads with their norm and RoPE. */
#include "kernels/ops.h"
#include "tests/support/values.h"

#include <math.h>
#include <string.h>

static const ts_dtype ACTIVATION_TYPES[] = {TS_F32, TS_BF16};
static const float EPSILON = 1e-2F; /* large enough to show */

static float *rounded(ts_dtype dtype, const float *values, size_t count) {
    float *out = HOST_ARRAY(float, count);
    for (size_t i = 0; i < count; i++) {
        out[i] = round_to(dtype, values[i]);
    }
    return out;
}

static void embedding_copies_rows_of_any_type(void **state) {
    (void)state;
    static const ts_dtype stored_types[] = {TS_F32, TS_BF16, TS_F16};
    static const int32_t tokens[] = {36, 0, 17, 17, 1};
    static const int widths[] = {1, 50, 7168};
    for (int i = 0; i < 3 * 2 * COUNT_OF(widths); i++, end_case()) {
        ts_dtype stored = stored_types[i % 3];
        ts_dtype dtype = ACTIVATION_TYPES[i / 3 % 2];
        int width = widths[i / 6];
        name_case("%d values from %s to %s", width, ts_dtype_name(stored), ts_dtype_name(dtype));
        table words = random_table(stored, 37, width);
        table out = blank_table(dtype, COUNT_OF(tokens), width);
        ts_op_embed(test_device(),
                    &(ts_embed_params){out.view, words.view, upload(tokens, sizeof tokens), out.rows, width});
        const float *actual = read_table(&out);
        for (int row = 0; row < out.rows; row++) {
            expect_same_bits("row", actual + row * width, rounded(dtype, words.values + tokens[row] * width, width),
                             width);
        }
    }
}

/* ---- RMSNorm ---- */

static void normalize(float *row, const float *weight, int width) {
    double squares = 0;
    for (int i = 0; i < width; i++) {
        squares += (double)row[i] * row[i];
    }
    for (int i = 0; i < width; i++) {
        row[i] = (float)((double)row[i] * weight[i] / sqrt(squares / width + EPSILON));
    }
}

static void check_norm(int rows, int width, ts_dtype from, ts_dtype to, bool residual) {
    name_case("%d rows of %d from %s to %s%s", rows, width, ts_dtype_name(from), ts_dtype_name(to),
              residual ? ", with an addend and a copy" : "");
    size_t count = (size_t)rows * width;
    table in = random_table(from, rows, width);
    table out = blank_table(to, rows, width);
    table copy = blank_table(to, rows, width);
    const float *weight = random_floats(width, 1);
    const float *addend = random_floats(count, 2);
    ts_norm_params params = {
        .out = out.view,
        .in = in.view,
        .addend = residual ? upload(addend, count * sizeof *addend) : NULL,
        .copy = residual ? copy.view : (ts_view){0},
        .weight = upload(weight, width * sizeof *weight),
        .epsilon = EPSILON,
        .rows = rows,
        .width = width,
    };
    ts_op_norm(test_device(), &params);

    float *expected = HOST_ARRAY(float, count);
    for (size_t i = 0; i < count; i++) {
        expected[i] = residual ? in.values[i] + addend[i] : in.values[i];
    }
    expect_same_bits("input", read_table(&in), expected, count);
    if (residual) {
        expect_same_bits("copy", read_table(&copy), rounded(to, expected, count), count);
    }
    const float *actual = read_table(&out);
    for (int row = 0; row < rows; row++) {
        normalize(expected + row * width, weight, width);
    }
    expect_close("output", actual, expected, count, stored_within(to, 5e-6F));

    /* The first row again, alone. It has had its addend already. */
    table alone = blank_table(to, 1, width);
    ts_op_norm(test_device(), &(ts_norm_params){alone.view, in.view, NULL, {0}, params.weight, EPSILON, 1, width});
    expect_same_bits("the first row alone", read_table(&alone), actual, width);

    table shifted = blank_table(to, 1, width + 1);
    ts_op_norm(
        test_device(),
        &(ts_norm_params){ts_view_from_column(shifted.view, 1), in.view, NULL, {0}, params.weight, EPSILON, 1, width});
    expect_same_bits("the first row, out of alignment", read_table(&shifted) + 1, actual, width);
    end_case();
}

static void norms_match_the_reference(void **state) {
    (void)state;
    static const int sizes[][2] = {{1, 1},    {3, 21},   {300, 128}, {5, 1536}, {2, 1537}, {2, 2048},
                                   {2, 2052}, {2, 4099}, {17, 7168}, {2, 8192}, {2, 8196}, {2, 9001}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        for (int to = 0; to < 2; to++) {
            check_norm(sizes[i][0], sizes[i][1], TS_F32, ACTIVATION_TYPES[to], true);
            check_norm(sizes[i][0], sizes[i][1], TS_F32, ACTIVATION_TYPES[to], false);
            check_norm(sizes[i][0], sizes[i][1], TS_BF16, ACTIVATION_TYPES[to], false);
        }
    }
}

/* ---- Placing heads ---- */

/* Far positions need an accurate sine of a large angle. */
static const ts_row ROWS[] = {{0, 0, 5}, {0, 1, 0}, {-1, 0, 2}, {1, 63, 7}, {1, 4097, 1}, {2, 262143, 4}, {-1, 0, 0}};
enum {
    ROW_COUNT = COUNT_OF(ROWS),
    SLOTS = 8,
    HEAD_GAP = 4, /* columns between heads, on the way out */
};

typedef struct group_plan {
    int heads, width;
    bool norm, rotate, to_cache;
} group_plan;

typedef struct placed_group {
    table in, out;
    const float *norm;
    const float *bias;
} placed_group;

/* The rope's frequencies are in host memory. The angle is a float32 product, as in the models' own code. */
static void rotate(float *head, int width, const ts_rope *rope, int position) {
    for (int pair = 0; pair < width / 2; pair++) {
        float *a = &head[rope->interleaved ? 2 * pair : pair];
        float *b = &head[rope->interleaved ? 2 * pair + 1 : pair + width / 2];
        double angle = (float)position * rope->frequencies[pair];
        double first = *a * cos(angle) - *b * sin(angle);
        *b = (float)(rope->amplitude * (*a * sin(angle) + *b * cos(angle)));
        *a = (float)(rope->amplitude * first);
    }
}

static void expect_group(const ts_head_group *group, const placed_group *placed, const ts_rope *rope) {
    float *actual = read_table(&placed->out);
    const float *poison = host_poisoned(group->width * sizeof(float));
    for (int row = 0; row < ROW_COUNT; row++) {
        for (int head = 0; head < group->heads && ROWS[row].span >= 0; head++) {
            const float *in = placed->in.values + row * placed->in.width + head * group->in_step;
            float *expected = to_floats(in, TS_F32, group->width);
            if (placed->norm) {
                normalize(expected, placed->norm, group->width);
            }
            int periods = group->gain.period > 0 ? ROWS[row].position / group->gain.period : 0;
            for (int column = 0; column < group->width; column++) {
                expected[column] += placed->bias ? placed->bias[head * group->width + column] : 0;
                expected[column] *= 1 + group->gain.strength * log1pf((float)periods);
            }
            if (group->rotate) {
                rotate(expected, group->width, rope, ROWS[row].position);
            }
            float *out = actual + (group->to_cache ? ROWS[row].slot : row) * placed->out.width + head * group->out_step;
            expect_close(format_text("width %d, row %d, head %d", group->width, row, head), out, expected, group->width,
                         stored_within(group->out.dtype, 1e-5F));
            memcpy(out, poison, group->width * sizeof *out);
        }
    }
    expect_untouched("the rest", actual, (size_t)SLOTS * placed->out.width);
}

static void check_placing(const group_plan plans[3], int rope_width, bool interleaved, ts_dtype from, ts_dtype to) {
    name_case("%s RoPE of %d, from %s to %s", interleaved ? "interleaved" : "NeoX", rope_width, ts_dtype_name(from),
              ts_dtype_name(to));
    float *frequencies = HOST_ARRAY(float, rope_width / 2);
    for (int pair = 0; pair < rope_width / 2; pair++) {
        frequencies[pair] = powf(50000, -2.0F * (float)pair / (float)rope_width);
    }
    ts_rope rope = {frequencies, 1.25F, interleaved};
    ts_rope_store_params params = {
        .rope = {upload(frequencies, rope_width / 2 * sizeof(float)), rope.amplitude, interleaved},
        .epsilon = EPSILON,
        .row_info = upload(ROWS, sizeof ROWS),
        .rows = ROW_COUNT,
    };
    bool has_extras = from == to; /* biases, and a gain by position */
    placed_group placed[3];
    for (int g = 0; g < 3 && plans[g].heads > 0; g++) {
        group_plan plan = plans[g];
        int in_step = 2 * plan.width;
        int out_step = plan.width + HEAD_GAP;
        placed[g] = (placed_group){random_table(from, ROW_COUNT, plan.heads * in_step),
                                   blank_table(to, SLOTS, plan.heads * out_step),
                                   plan.norm ? random_floats(plan.width, 1) : NULL,
                                   has_extras && !plan.norm ? random_floats((size_t)plan.heads * plan.width, 1) : NULL};
        const float *bias = placed[g].bias ? upload(placed[g].bias, sizeof *bias * plan.heads * plan.width) : NULL;
        const float *norm = plan.norm ? upload(placed[g].norm, plan.width * sizeof *norm) : NULL;
        params.groups[params.group_count++] = (ts_head_group){placed[g].out.view,
                                                              placed[g].in.view,
                                                              plan.heads,
                                                              plan.width,
                                                              in_step,
                                                              out_step,
                                                              norm,
                                                              plan.rotate,
                                                              plan.to_cache,
                                                              bias,
                                                              {0.25F, has_extras ? 5 : 0}};
    }
    ts_op_rope_store(test_device(), &params);
    for (int g = 0; g < params.group_count; g++) {
        expect_group(&params.groups[g], &placed[g], &rope);
    }
    end_case();
}

static void heads_are_normalized_rotated_and_placed(void **state) {
    (void)state;
    static const struct {
        int rope_width;
        group_plan groups[3];
    } layouts[] = {
        {64, {{9, 64, false, true, false}, {1, 512, true, false, true}, {1, 64, false, true, true}}},   /* MLA */
        {128, {{6, 128, true, true, false}, {2, 128, true, true, true}, {2, 128, false, false, true}}}, /* DFlash */
        {128, {{8, 128, true, true, true}, {8, 128, false, false, true}, {64, 128, true, true, false}}},
        {24, {{11, 24, true, true, false}, {35, 8, true, false, true}}}, /* heads that leave lanes idle */
        {328, {{3, 328, true, true, true}}},
        {512, {{1, 512, false, true, false}}},
        {520, {{2, 520, true, true, false}}},
        {6, {{3, 6, true, true, true}, {1, 19, true, false, false}}},
        {2, {{1, TS_MAX_HEAD_WIDTH, true, false, true}}},
    };
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        for (int variant = 0; variant < 8; variant++) {
            check_placing(layouts[i].groups, layouts[i].rope_width, variant % 2, ACTIVATION_TYPES[variant / 2 % 2],
                          ACTIVATION_TYPES[variant / 4]);
        }
    }
}

static void check_embedding_slice(int width) {
    name_case("width %d", width);
    enum {
        FIRST = 10,
        HELD = 5
    };
    static const int32_t tokens[] = {FIRST - 1, FIRST, FIRST + HELD - 1, FIRST + HELD};
    table words = random_table(TS_BF16, HELD, width);
    table out = blank_table(TS_F32, COUNT_OF(tokens), width);
    ts_op_embed(test_device(),
                &(ts_embed_params){out.view, words.view, upload(tokens, sizeof tokens), out.rows, width, FIRST, HELD});
    float *expected = HOST_ARRAY(float, out.rows *width);
    memcpy(expected + width, words.values, width * sizeof(float));
    memcpy(expected + 2 * width, words.values + (HELD - 1) * width, width * sizeof(float));
    expect_same_bits("rows", read_table(&out), expected, out.rows * width);
}

static void a_slice_of_the_embedding_gives_zeros_for_other_tokens(void **state) {
    (void)state;
    check_embedding_slice(50);
    check_embedding_slice(1028);
}

static void rows_are_added_in_order_and_rounded_once(void **state) {
    (void)state;
    static const int row_counts[] = {0, 1, 2, 8, 9, 16};
    for (int i = 0; i < 8 * COUNT_OF(row_counts); i++, end_case()) {
        ts_dtype dtype = ACTIVATION_TYPES[i % 2];
        ts_dtype to = ACTIVATION_TYPES[i / 2 % 2];
        int width = i / 4 % 2 ? 1001 : 2052;
        int rows = row_counts[i / 8];
        name_case("%d rows of %d from %s to %s", rows, width, ts_dtype_name(dtype), ts_dtype_name(to));
        table in = random_table(dtype, rows + 1, width);
        table out = blank_table(to, 1, width);
        ts_op_add_rows(test_device(), &(ts_add_rows_params){out.view, in.view, rows, width, dtype});
        float *sums = HOST_ARRAY(float, width);
        for (int at = 0; at < rows * width; at++) {
            sums[at % width] += in.values[at];
        }
        expect_same_bits("sums", read_table(&out), rounded(to, rounded(dtype, sums, width), width), width);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(embedding_copies_rows_of_any_type),
        HARNESS_TEST(a_slice_of_the_embedding_gives_zeros_for_other_tokens),
        HARNESS_TEST(rows_are_added_in_order_and_rounded_once),
        HARNESS_TEST(norms_match_the_reference),
        HARNESS_TEST(heads_are_normalized_rotated_and_placed),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
