// The plan of a grouped GEMM: the picks sorted by expert, and cut into works of a few rows each.
#pragma once

#include "kernels/base/arithmetic.h"
#include "kernels/ops.h"

namespace ts_cuda {

// Some rows under one member of a stack.
struct work {
    int member;
    int first, count; // `count` is 0 in the entries that a routing leaves unused
};

struct plan {
    int32_t *picks; // [rows * top_k], in no particular order within an expert: a pick's result does not depend on it
    work *works;    // [max_works]
    int max_works;
    int work_rows;       // the most picks in one: 8, 16, 32 or 64
    int32_t *work_count; // the entries of `works` in use, which are the first ones
};

inline plan plan_of(const ts_routing &routing) {
    int picks = routing.rows * routing.top_k;
    // Half as many again as the mean, so that most experts' weights are read only once.
    int expected = ts_min(ts_ceil_div(3 * picks, 2 * routing.expert_count), routing.rows);
    int work_rows = ts_min(ts_max(ts_next_power_of_two(expected), 8), 64);
    int max_works = ts_min(picks, routing.expert_count + picks / work_rows);
    work *works = reinterpret_cast<work *>(routing.plan + picks);
    return {routing.plan, works, max_works, work_rows, reinterpret_cast<int32_t *>(works + max_works)};
}

} // namespace ts_cuda
