/* Random weight matrices on the device, and their products worked out in doubles. */
#ifndef TS_TESTS_KERNELS_MATRICES_H
#define TS_TESTS_KERNELS_MATRICES_H

#include "kernels/matrix.h"
#include "tests/support/values.h"

typedef struct test_matrix {
    ts_matrix_shape shape;
    const ts_matrix *matrix;
    const float *weights; /* [count, rows, inputs] on the host, as the contract says that products see them */
} test_matrix;

/* Scaled so that products of inputs of size 1 have size 1. */
test_matrix random_matrix(ts_matrix_shape shape);

/* A stack with narrow members. Each entry describes one member, as member 0 of a stack of its own size. */
test_matrix *random_narrowed_stack(ts_matrix_shape shape);

const char *describe_matrix(const ts_matrix_shape *shape);
bool suits_tensor_cores(const ts_matrix_shape *shape);

/* Checks one row of a product, which was stored as `dtype`. */
void expect_product(const char *what, const test_matrix *matrix, int member, const float *in, const float *actual,
                    ts_dtype dtype);

#endif
