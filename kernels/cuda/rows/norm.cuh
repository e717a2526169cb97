// How threads hold a row for RMSNorm, which its own kernel shares with the sum over ranks.
#pragma once

#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/pipeline.cuh"
#include "kernels/cuda/core/vec4.cuh"
#include "kernels/math/formulas.h"

namespace ts_cuda {

// A thread of a norm holds a few quads, as a lone warp is slow to get through more. They and the threads depend on the
// width alone, which fixes the order of the sum.
constexpr int FEW_QUADS = 2, MOST_NARROW_COLUMNS = 2048;
constexpr int MANY_QUADS = 4, MOST_HELD_COLUMNS = 8192;

inline int norm_quads(int width) {
    return width <= MOST_NARROW_COLUMNS ? FEW_QUADS : MANY_QUADS;
}

inline int norm_threads(int width, int quads) {
    return ts_round_up(ts_max(ts_ceil_div(width, quads * QUAD), 1), WARP);
}

inline reach reach_of(const ts_norm_params &params) {
    return reach_of(params.width, params.in, params.out, params.copy, f32_rows(params.addend, 0),
                    f32_rows(params.weight, 0));
}

// A block has one team of `threads` for each of its rows, and a team has barrier 1 + `team`. This takes that once, and
// another must come before the next call.
__device__ inline float sum_over_row(float value, int team, int threads) {
    __shared__ float by_warp[WARP];
    const int lane = threadIdx.x % WARP;
    value = reduce_lanes(value, add{});
    if (lane == 0) {
        by_warp[threadIdx.x / WARP] = value;
    }
    sync_named(1 + team, threads);
    return reduce_lanes(lane * WARP < threads ? by_warp[team * threads / WARP + lane] : 0.0F, add{});
}

struct norm_cursors {
    cursor in, addend, copy, weight, out;
};

// Where a team's thread has the first of its quads.
template <int QUADS> __device__ int first_column(int thread) {
    return thread / WARP * QUADS * QUAD_STEP + thread % WARP * QUAD;
}

// For the stretch of the row that begins at column `start`.
template <int QUADS> __device__ norm_cursors cursors_for(const ts_norm_params &params, int row, int thread, int start) {
    const int column = start + first_column<QUADS>(thread);
    const auto in_row = [&](ts_view view) { return cursor_at(view, row, column, params.width); };
    return {in_row(params.in), in_row(f32_rows(params.addend, params.width)), in_row(params.copy),
            in_row(f32_rows(params.weight, 0)), in_row(params.out)};
}

} // namespace ts_cuda
