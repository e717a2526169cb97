/* The families of cases of treespec bench kernels, and the sizes of Kimi K2.6 that they share. */
#ifndef TS_CLI_BENCH_CASES_H
#define TS_CLI_BENCH_CASES_H

#include "cli/bench/suite.h"
#include "kernels/matrix.h"

enum {
    TS_KIMI_HIDDEN = 7168,
    TS_KIMI_VOCABULARY = 163840,
    TS_KIMI_CACHE_WIDTH = 576,
};

void ts_attention_cases(ts_suite *suite);
void ts_expert_cases(ts_suite *suite);
void ts_gemm_cases(ts_suite *suite);
void ts_sum_cases(ts_suite *suite);
void ts_tree_cases(ts_suite *suite);
void ts_path_cases(ts_suite *suite);
void ts_sample_cases(ts_suite *suite);

/* What so many weights take, their scales included. */
static inline double ts_weight_bytes(double weights, int bits) {
    const double scale_bits = bits < 16 ? 16.0 / TS_INT4_GROUP : 0;
    return weights * (bits + scale_bits) / 8;
}

#endif
