/* Products with plain, gated, stacked and quantised matrices: their values, and that a row's bits ignore its company.
 */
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

/* Every stored type and activation type, plain and gated, and in every quantised encoding if the size allows it. */
static void check_every_kind(int count, int outputs, int inputs, int rows) {
    static const ts_dtype types[] = {TS_F32, TS_BF16, TS_F16};
    int kinds = inputs % TS_INT4_GROUP == 0 ? 36 : 12;
    for (int kind = 0; kind < kinds; kind++, end_case()) {
        test_matrix matrix = random_matrix((ts_matrix_shape){
            count, outputs, inputs, .gated = kind / 6 % 2,
            TS_MATRIX_FORMAT(ts_integer_encoding(kind / 12 * 4), types[kind % 3]), types[kind / 3 % 2]});
        check_product(&matrix, rows, TS_F32, false);
        check_product(&matrix, 2, TS_BF16, true);
    }
    for (int kind = 0; kind < 12 && inputs % TS_INT4_GROUP == 0; kind++, end_case()) {
        test_matrix matrix =
            random_matrix((ts_matrix_shape){count, outputs, inputs, .gated = kind / 2 % 2,
                                            TS_MATRIX_FORMAT(TS_UINT4 + kind / 4, TS_F32), types[kind % 2]});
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

/* `bits` is 4, 8, or 0 for plain values. */
static ts_matrix_shape bf16_shape(int count, int outputs, int inputs, bool gated, int bits) {
    return (ts_matrix_shape){
        count, outputs, inputs, gated, TS_MATRIX_FORMAT(ts_integer_encoding(bits), TS_BF16), .activations = TS_BF16};
}

static void products_of_the_real_widths_match_the_reference(void **state) {
    (void)state;
    int outputs = on_gpu() ? 576 : 16;
    const ts_matrix_shape shapes[] = {
        bf16_shape(1, outputs, 7168, false, 0),  bf16_shape(1, outputs, 7168, true, 4),
        bf16_shape(1, outputs, 18432, false, 0), bf16_shape(1, 12 * outputs, 1536, true, 0),
        bf16_shape(9, 512, 128, false, 0),       bf16_shape(10, 128, 512, false, 0),
        bf16_shape(1, outputs, 7168, true, 8),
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

/* Results are kept in float32, where no rounding hides a different order of sums. Some rows' values are checked too. */
static void expect_invariant_up_to(ts_matrix_shape shape, int most_rows) {
    static const int counts[] = {1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 81, 128, 129, 150, 513, 2100};
    test_matrix matrix = random_matrix(shape);
    table in = random_inputs(&matrix, most_rows);
    int width = shape.count * out_step(&matrix);
    name_case("%s; %d rows", describe_matrix(&shape), most_rows);
    const float *all = run_matmul(&matrix, in.view, NULL, most_rows, TS_F32);
    for (int row = most_rows - 1; row >= 0; row -= 37) {
        expect_product(format_text("row %d", row), &matrix, 0, in.values + row * in.width, all + row * width, TS_F32);
    }
    for (int i = 0; i < COUNT_OF(counts) && counts[i] < most_rows; i++) {
        name_case("%s; %d rows against %d", describe_matrix(&shape), counts[i], most_rows);
        int first = random_below(most_rows - counts[i]);
        const int32_t *in_rows = i % 3 == 1 ? random_rows(counts[i], most_rows - first) : NULL;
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

static void expect_invariant(ts_matrix_shape shape) {
    expect_invariant_up_to(shape, 300);
}

static void a_row_is_the_same_alone_and_among_others(void **state) {
    (void)state;
    expect_invariant((ts_matrix_shape){1, 37, 203, false, TS_MATRIX_FORMAT(TS_PLAIN, TS_F32), TS_F32});
    expect_invariant((ts_matrix_shape){2, 9, 96, true, TS_MATRIX_FORMAT(TS_INT4, TS_F16), TS_F32});
    expect_invariant(bf16_shape(3, 11, 50, true, 0));
    expect_invariant(bf16_shape(1, 40, 1056, false, 0));
    expect_invariant(bf16_shape(1, 32, 288, true, 4));
    expect_invariant(bf16_shape(2, 24, 288, true, 8));
    expect_invariant((ts_matrix_shape){1, 9, 96, false, TS_MATRIX_FORMAT(TS_INT8, TS_F32), TS_F32});
    for (ts_encoding encoding = TS_UINT4; encoding <= TS_FP4; encoding++) {
        const ts_weight_format format = TS_MATRIX_FORMAT(encoding, TS_F32);
        expect_invariant((ts_matrix_shape){2, 24, 288, true, format, .activations = TS_BF16});
        if (on_gpu() && !on_portable_kernels()) {
            expect_invariant_up_to((ts_matrix_shape){1, 600, 4096, false, format, .activations = TS_BF16}, 2200);
            expect_invariant((ts_matrix_shape){1, 12288, 512, true, format, .activations = TS_BF16});
        }
    }
    if (on_gpu() && !on_portable_kernels()) {
        expect_invariant(bf16_shape(1, 384, 7168, false, 0));
        expect_invariant(bf16_shape(1, 288, 7168, true, 4));
        expect_invariant(bf16_shape(1, 7168, 1152, false, 0));
        expect_invariant(bf16_shape(1, 20000, 256, true, 0));
        expect_invariant(bf16_shape(9, 512, 128, false, 0));
        expect_invariant(bf16_shape(10, 128, 512, false, 0));
    }
}

static void kimis_products_are_right_and_invariant_up_to_8192_rows(void **state) {
    (void)state;
    if (!on_gpu() || on_portable_kernels()) {
        skip();
    }
    const ts_matrix_shape shapes[] = {
        bf16_shape(1, 2112, 7168, false, 0), bf16_shape(1, 1536, 1536, false, 0), bf16_shape(1, 7168, 256, false, 0),
        bf16_shape(1, 256, 7168, true, 0),   bf16_shape(1, 2048, 7168, false, 8), bf16_shape(1, 3072, 7168, false, 4),
    };
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        expect_invariant_up_to(shapes[i], 1024);
    }
    expect_invariant_up_to(bf16_shape(1, 2112, 2048, false, 0), 8192);
    expect_invariant_up_to(bf16_shape(1, 12288, 1024, true, 0), 2500);
    expect_invariant_up_to(bf16_shape(10, 128, 512, false, 0), 4100);
}

/* Rows start at an odd element and have an odd stride, so no pair of outputs can be stored as one. */
static void check_unaligned_output(const test_matrix *matrix, int rows, ts_dtype dtype) {
    name_case("%s; %d rows to %s", describe_matrix(&matrix->shape), rows, ts_dtype_name(dtype));
    table in = random_inputs(matrix, rows);
    table out = blank_table(dtype, rows, 1 + matrix->shape.outputs);
    EXPECT_EQUAL(out.view.stride % 2, 1);
    ts_op_matmul(test_device(),
                 &(ts_matmul_params){ts_view_from_column(out.view, 1), in.view, matrix->matrix, .rows = rows});
    const float *actual = read_table(&out);
    for (int row = 0; row < rows; row++, actual += out.width) {
        expect_untouched("the column before the row", actual, 1);
        expect_product(format_text("row %d", row), matrix, 0, in.values + row * in.width, actual + 1, dtype);
    }
}

static void output_rows_need_no_alignment(void **state) {
    (void)state;
    for (int kind = 0; kind < 6; kind++, end_case()) {
        test_matrix matrix = random_matrix(bf16_shape(1, 96, 256, kind % 2, kind / 2 * 4));
        for (int rows = 3; rows < 300; rows *= 8) {
            check_unaligned_output(&matrix, rows, TS_BF16);
            check_unaligned_output(&matrix, rows, TS_F32);
        }
    }
}

typedef enum middle_order {
    IN_TURN,
    BESIDE,
    PAIRED,
} middle_order;

/* A first product feeds a slow one and a quick one, and a last one reads what both of those wrote. */
static float *run_diamond(const test_matrix matrices[4], ts_view in, int rows, middle_order order) {
    int slow_outputs = matrices[1].shape.outputs;
    ts_view fed = blank_table(TS_BF16, rows, matrices[0].shape.outputs).view;
    ts_view joined = blank_table(TS_BF16, rows, matrices[3].shape.inputs).view;
    table out = blank_table(TS_F32, rows, matrices[3].shape.outputs);
    const ts_matmul_params products[] = {
        {fed, in, matrices[0].matrix, .rows = rows},
        {joined, fed, matrices[1].matrix, .rows = rows},
        {ts_view_from_column(joined, slow_outputs), fed, matrices[2].matrix, .rows = rows,
         .beside_previous = order == BESIDE},
        {out.view, joined, matrices[3].matrix, .rows = rows},
    };
    ts_op_matmul(test_device(), &products[0]);
    if (order == PAIRED) {
        ts_op_matmul_pair(test_device(), &products[1]);
    } else {
        ts_op_matmul(test_device(), &products[1]);
        ts_op_matmul(test_device(), &products[2]);
    }
    ts_op_matmul(test_device(), &products[3]);
    return read_table(&out);
}

static void a_product_beside_another_keeps_its_place_among_the_rest(void **state) {
    (void)state;
    int wide = on_gpu() ? 4096 : 64;
    int slow = on_gpu() ? 256 : 64;
    const test_matrix matrices[] = {
        random_matrix(bf16_shape(1, wide, wide, false, 0)), random_matrix(bf16_shape(1, slow, wide, true, 0)),
        random_matrix(bf16_shape(1, 32, wide, false, 0)), random_matrix(bf16_shape(1, 64, slow + 32, false, 0))};
    for (int rows = 1; rows < 300; rows = 2 * rows + 1) {
        name_case("%d rows", rows);
        ts_view in = random_inputs(matrices, rows).view;
        const float *in_turn = run_diamond(matrices, in, rows, IN_TURN);
        for (int repeat = 0; repeat < 4; repeat++) {
            expect_same_bits("product", run_diamond(matrices, in, rows, repeat % 2 ? PAIRED : BESIDE), in_turn,
                             (size_t)rows * matrices[3].shape.outputs);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(products_of_awkward_sizes_match_the_reference),
        HARNESS_TEST(products_of_tensor_core_sizes_match_the_reference),
        HARNESS_TEST(products_of_the_real_widths_match_the_reference),
        HARNESS_TEST(a_row_is_the_same_alone_and_among_others),
        HARNESS_TEST(kimis_products_are_right_and_invariant_up_to_8192_rows),
        HARNESS_TEST(output_rows_need_no_alignment),
        HARNESS_TEST(a_product_beside_another_keeps_its_place_among_the_rest),
    };
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
