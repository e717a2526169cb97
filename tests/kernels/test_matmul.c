/* Products with plain, gated, stacked and INT4 matrices: their values, and that a row's bits ignore its company. */
#include "kernels/ops.h"
#include "tests/kernels/matrices.h"

enum {
    MEMBER_GAP = 8 /* columns between the members of a stack, in and out */
};

static int in_step(const test_matrix *matrix) {
    return matrix->shape.inputs + MEMBER_GAP;
}

static int out_step(const test_matrix *matrix) {
    return matrix->shape.outputs + MEMBER_GAP;
}

static table random_inputs(const test_matrix *matrix, int rows) {
    return random_table(matrix->shape.activations, rows, matrix->shape.count * in_step(matrix));
}

/* Gives [rows, count, out_step]. `in_rows` is in host memory, or NULL. */
static float *run_matmul(const test_matrix *matrix, ts_view in, const int32_t *in_rows, int rows, ts_dtype out_dtype) {
    table out = blank_table(out_dtype, rows, matrix->shape.count * out_step(matrix));
    ts_matmul_params params = {
        .out = out.view,
        .in = in,
        .matrix = matrix->matrix,
        .in_rows = in_rows ? upload(in_rows, rows * sizeof *in_rows) : NULL,
        .rows = rows,
        .in_step = in_step(matrix),
        .out_step = out_step(matrix),
    };
    ts_device_info before = *ts_device_describe(test_device());
    ts_op_matmul(test_device(), &params);
    float *values = read_table(&out);
    expect_kernels_since(&before, suits_tensor_cores(&matrix->shape));
    return values;
}

static int32_t *random_rows(int count, int bound) {
    int32_t *rows = HOST_ARRAY(int32_t, count);
    for (int i = 0; i < count; i++) {
        rows[i] = random_below(bound);
    }
    return rows;
}

static void check_product(const test_matrix *matrix, int rows, ts_dtype out_dtype, bool gathered) {
    name_case("%s; %d rows%s to %s", describe_matrix(&matrix->shape), rows, gathered ? ", gathered," : "",
              ts_dtype_name(out_dtype));
    table in = random_inputs(matrix, gathered ? rows + 5 : rows);
    const int32_t *in_rows = gathered ? random_rows(rows, in.rows) : NULL;
    const float *actual = run_matmul(matrix, in.view, in_rows, rows, out_dtype);
    for (int row = 0; row < rows; row++) {
        const float *source = in.values + (gathered ? in_rows[row] : row) * in.width;
        for (int member = 0; member < matrix->shape.count; member++, actual += out_step(matrix)) {
            expect_product(format_text("row %d, member %d", row, member), matrix, member,
                           source + member * in_step(matrix), actual, out_dtype);
            expect_untouched("columns between members", actual + matrix->shape.outputs, MEMBER_GAP);
        }
    }
}

/* Every stored type and activation type, plain and gated, and in INT4 if the size allows it. */
static void check_every_kind(int count, int outputs, int inputs, int rows) {
    static const ts_dtype types[] = {TS_F32, TS_BF16, TS_F16};
    int kinds = inputs % TS_INT4_GROUP == 0 ? 24 : 12;
    for (int kind = 0; kind < kinds; kind++, end_case()) {
        test_matrix matrix = random_matrix((ts_matrix_shape){count, outputs, inputs, .gated = kind / 6 % 2,
                                                             .int4 = kind / 12, types[kind % 3], types[kind / 3 % 2]});
        check_product(&matrix, rows, TS_F32, false);
        check_product(&matrix, 2, TS_BF16, true);
    }
}

static void products_of_awkward_sizes_match_the_reference(void **state) {
    (void)state;
    check_every_kind(1, 1, 1, 1);
    check_every_kind(1, 37, 21, 5);
    check_every_kind(3, 13, 50, 33);
    check_every_kind(1, 130, 257, 9);
}

static void products_of_tensor_core_sizes_match_the_reference(void **state) {
    (void)state;
    check_every_kind(1, 32, 32, 300);
    check_every_kind(1, 6, 96, 1);
    check_every_kind(1, 401, 160, 17);
    check_every_kind(3, 64, 288, 8);
}

static ts_matrix_shape bf16_shape(int count, int outputs, int inputs, bool gated, bool int4) {
    return (ts_matrix_shape){count, outputs, inputs, gated, int4, TS_BF16, TS_BF16};
}

static void products_of_the_real_widths_match_the_reference(void **state) {
    (void)state;
    int outputs = on_gpu() ? 576 : 16;
    const ts_matrix_shape shapes[] = {
        bf16_shape(1, outputs, 7168, false, false),  bf16_shape(1, outputs, 7168, true, true),
        bf16_shape(1, outputs, 18432, false, false), bf16_shape(1, 12 * outputs, 1536, true, false),
        bf16_shape(9, 512, 128, false, false),       bf16_shape(10, 128, 512, false, false),
    };
    for (int i = 0; i < COUNT_OF(shapes); i++, end_case()) {
        test_matrix matrix = random_matrix(shapes[i]);
        check_product(&matrix, 1, TS_F32, false);
        check_product(&matrix, on_gpu() ? 33 : 3, TS_BF16, true);
        if (on_gpu() && !on_portable_kernels()) {
            check_product(&matrix, 300, TS_F32, false);
        }
    }
}

/* Results are kept in float32, where no rounding hides a different order of sums. */
static void expect_invariant(ts_matrix_shape shape) {
    enum {
        MOST_ROWS = 300
    };
    static const int counts[] = {1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 128, 129};
    test_matrix matrix = random_matrix(shape);
    table in = random_inputs(&matrix, MOST_ROWS);
    int width = shape.count * out_step(&matrix);
    name_case("%s; %d rows", describe_matrix(&shape), MOST_ROWS);
    const float *all = run_matmul(&matrix, in.view, NULL, MOST_ROWS, TS_F32);
    for (int i = 0; i < COUNT_OF(counts); i++) {
        name_case("%s; %d rows against %d", describe_matrix(&shape), counts[i], MOST_ROWS);
        int first = random_below(MOST_ROWS - counts[i]);
        const int32_t *in_rows = i % 3 == 1 ? random_rows(counts[i], MOST_ROWS - first) : NULL;
        const float *some =
            run_matmul(&matrix, ts_view_from_column(in.view, first * in.view.stride), in_rows, counts[i], TS_F32);
        for (int row = 0; row < counts[i]; row++) {
            const float *expected = all + (first + (in_rows ? in_rows[row] : row)) * width;
            for (int column = 0; column < width; column += out_step(&matrix)) {
                expect_same_bits("product", some + row * width + column, expected + column, shape.outputs);
            }
        }
    }
    end_case();
}

static void a_row_is_the_same_alone_and_among_others(void **state) {
    (void)state;
    expect_invariant((ts_matrix_shape){1, 37, 203, false, false, TS_F32, TS_F32});
    expect_invariant((ts_matrix_shape){2, 9, 96, true, true, TS_F16, TS_F32});
    expect_invariant(bf16_shape(3, 11, 50, true, false));
    expect_invariant(bf16_shape(1, 40, 1056, false, false));
    expect_invariant(bf16_shape(1, 32, 288, true, true));
    if (on_gpu() && !on_portable_kernels()) {
        expect_invariant(bf16_shape(1, 384, 7168, false, false));
        expect_invariant(bf16_shape(1, 288, 7168, true, true));
        expect_invariant(bf16_shape(1, 7168, 1152, false, false));
        expect_invariant(bf16_shape(1, 20000, 256, true, false));
        expect_invariant(bf16_shape(9, 512, 128, false, false));
        expect_invariant(bf16_shape(10, 128, 512, false, false));
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(products_of_awkward_sizes_match_the_reference),
        HARNESS_TEST(products_of_tensor_core_sizes_match_the_reference),
        HARNESS_TEST(products_of_the_real_widths_match_the_reference),
        HARNESS_TEST(a_row_is_the_same_alone_and_among_others),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
