// Fused QK-norm, RoPE and KV-cache store: each head is normalised, rotated, and written to a query buffer or the cache.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/vec4.cuh"
#include "kernels/math/formulas.h"

#include <bit>
#include <climits>

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;

// A piece of a head is a quad of its first half and the same quad of its second, so it holds whole rotary pairs of
// either kind. A head takes a warp or an equal part of one.
constexpr int PIECE = 2 * QUAD;
constexpr int PIECES_A_LANE = 2;
constexpr int MOST_WIDTH = WARP * PIECES_A_LANE * PIECE;

struct rope_store_job : ts_rope_store_params {
    int lane_bits[3];  // by group: the logarithm of the lanes that a head takes
    int first_warp[3]; // by group, among a row's warps; INT_MAX if there is no such group
    int pairs;         // of the widest head that rotates
};

// A lane's pieces of a head.
struct pieces {
    quad halves[2][PIECES_A_LANE];

    template <reach HOW> __device__ void load(const cursor (&from)[2]) {
        load_quads<HOW>(halves[0], from[0]);
        load_quads<HOW>(halves[1], from[1]);
    }

    template <typename Change> __device__ void change_each(const pieces &other, Change change) {
#pragma unroll
        for (int i = 0; i < 2 * PIECES_A_LANE * QUAD; i++) {
            const int side = i / QUAD % 2, piece = i / PIECE;
            change(halves[side][piece].at[i % QUAD], other.halves[side][piece].at[i % QUAD]);
        }
    }

    // The piece starts at `column` of each half.
    __device__ void rotate(int piece, int column, int half, const ts_rotation *rotations, bool interleaved) {
        if (interleaved) {
#pragma unroll
            for (int i = 0; i < QUAD; i++) {
                float *pair = halves[i / 2][piece].at + i % 2 * 2;
                ts_rotate(rotations[(column + i / 2 * half) / 2 + i % 2], pair, pair + 1);
            }
        } else {
#pragma unroll
            for (int i = 0; i < QUAD; i++) {
                ts_rotate(rotations[column + i], &halves[0][piece].at[i], &halves[1][piece].at[i]);
            }
        }
    }
};

// Where a lane's pieces lie within their head.
struct lane_share {
    int head;
    int column; // of the first piece
    int half;   // half the head's width, or 0 if the lane has no head

    __device__ cursor in_half(int side, ts_view view, int row, int step) const {
        const int start = head * step + side * half;
        return cursor_at(view, row, start + column, start + half);
    }
};

// The grid's x is the row. Everything but the heads themselves is ready before the PDL wait.
template <reach HOW>
__global__ void __launch_bounds__(THREADS, 4)
    rope_store_kernel(const __grid_constant__ rope_store_job params, const pdl_state pdl) {
    __shared__ ts_rotation rotations[MOST_WIDTH / 2];
    pdl.start();
    const int row = blockIdx.x;
    const ts_row place = params.row_info[row];
    const int thread = blockIdx.y * blockDim.x + threadIdx.x;
    const int index = int(thread / WARP >= params.first_warp[1]) + int(thread / WARP >= params.first_warp[2]);
    const ts_head_group group = params.groups[index];
    const int lanes = 1 << params.lane_bits[index];
    const int head = (thread - params.first_warp[index] * WARP) >> params.lane_bits[index];
    const lane_share share = {head, (thread & (lanes - 1)) * QUAD,
                              head < group.heads && place.span >= 0 ? group.width / 2 : 0};
    const cursor in[2] = {share.in_half(0, group.in, row, group.in_step),
                          share.in_half(1, group.in, row, group.in_step)};
    pieces weights = {}; // the norm's, or else the bias
    if (group.norm != nullptr || group.bias != nullptr) {
        const ts_view vector = f32_rows(group.norm != nullptr ? group.norm : group.bias, 0);
        const int step = group.norm != nullptr ? 0 : group.width;
        weights.load<reach::f32>({share.in_half(0, vector, 0, step), share.in_half(1, vector, 0, step)});
    }
    const float gain = ts_gain_at(group.gain, place.position);
    for (int pair = threadIdx.x; pair < params.pairs; pair += blockDim.x) {
        rotations[pair] = ts_rope_rotation(&params.rope, place.position, pair);
    }
    __syncthreads();

    pdl.wait();
    pieces values;
    values.load<HOW>(in);
    if (group.norm != nullptr) {
        const float squares = sum_of_squares(values.halves[0]) + sum_of_squares(values.halves[1]);
        const float scale = ts_inverse_rms(reduce_lanes(squares, add{}, lanes), group.width, params.epsilon);
        normalize(values.halves[0], scale, weights.halves[0]);
        normalize(values.halves[1], scale, weights.halves[1]);
    } else if (group.bias != nullptr) {
        values.change_each(weights, [](float &value, float bias) { value += bias; });
    }
    if (gain != 1.0F) {
        values.change_each(weights, [gain](float &value, float) { value *= gain; });
    }
#pragma unroll
    for (int piece = 0; piece < PIECES_A_LANE; piece++) {
        const int column = share.column + piece * QUAD_STEP;
        if (group.rotate && column < share.half) {
            values.rotate(piece, column, share.half, rotations, params.rope.interleaved);
        }
    }
#pragma unroll
    for (int side = 0; side < 2; side++) {
        store_quads<HOW>(share.in_half(side, group.out, group.to_cache ? place.slot : row, group.out_step),
                         values.halves[side]);
    }
}

// For any size and alignment. One block for each head of each row. A thread takes two columns at a time: a rotary pair,
// or any two.
__global__ void __launch_bounds__(THREADS)
    general_rope_store_kernel(const __grid_constant__ ts_rope_store_params params, const pdl_state pdl) {
    pdl.wait();
    const int row = blockIdx.x;
    const ts_row place = params.row_info[row];
    if (place.span < 0) {
        return;
    }
    const ts_head_group *group = params.groups;
    int head = blockIdx.y;
    for (; head >= group->heads; group++) {
        head -= group->heads;
    }
    const int in_column = head * group->in_step;
    float scale = 1.0F;
    if (group->norm != nullptr) {
        float squares = 0.0F;
        for (int column = threadIdx.x; column < group->width; column += blockDim.x) {
            float value = load(group->in, row, in_column + column);
            squares = fmaf(value, value, squares);
        }
        scale = ts_inverse_rms(reduce_block(squares, add{}, 0.0F), group->width, params.epsilon);
    }
    for (int pair = threadIdx.x; 2 * pair < group->width; pair += blockDim.x) {
        int columns[2] = {2 * pair, ts_min(2 * pair + 1, group->width - 1)};
        if (group->rotate) {
            ts_rope_columns(&params.rope, group->width, pair, &columns[0], &columns[1]);
        }
        float values[2];
        for (int i = 0; i < 2; i++) {
            values[i] = ts_head_element(group, head, columns[i], load(group->in, row, in_column + columns[i]), scale,
                                        ts_gain_at(group->gain, place.position));
        }
        if (group->rotate) {
            ts_rope_turn(&params.rope, place.position, pair, &values[0], &values[1]);
        }
        for (int i = 0; i < 2; i++) {
            store(group->out, group->to_cache ? place.slot : row, head * group->out_step + columns[i], values[i]);
        }
    }
}

reach reach_of_heads(const ts_rope_store_params &params) {
    for (int index = 0; index < params.group_count; index++) {
        const ts_head_group &group = params.groups[index];
        if (group.width % PIECE != 0 || group.width > MOST_WIDTH || group.in_step % QUAD != 0 ||
            group.out_step % QUAD != 0 || group.in.dtype != params.groups[0].in.dtype ||
            reach_of(group.width, group.in, group.out, f32_rows(group.norm, 0), f32_rows(group.bias, 0)) ==
                reach::elements) {
            return reach::elements;
        }
    }
    return params.groups[0].in.dtype == TS_F32 ? reach::f32 : reach::bf16;
}

template <reach HOW> void launch_vectorised(ts_device *device, const ts_rope_store_params &params) {
    rope_store_job job = {params, {}, {0, INT_MAX, INT_MAX}, 0};
    int warps = 0;
    for (int index = 0; index < params.group_count; index++) {
        const ts_head_group &group = params.groups[index];
        const int lanes = ts_min(ts_next_power_of_two(group.width / PIECE), WARP);
        job.lane_bits[index] = std::countr_zero(unsigned(lanes));
        job.first_warp[index] = warps;
        job.pairs = ts_max(job.pairs, group.rotate ? group.width / 2 : 0);
        warps += ts_ceil_div(group.heads * lanes, WARP);
    }
    const int blocks = ts_ceil_div(warps, THREADS / WARP);
    launch<rope_store_kernel<HOW>>(device, dim3(params.rows, blocks), ts_ceil_div(warps, blocks) * WARP, job,
                                   {pdl_trigger::at_start});
}

void launch_general(ts_device *device, const ts_rope_store_params &params) {
    int heads = 0;
    int widest = 0;
    for (int group = 0; group < params.group_count; group++) {
        heads += params.groups[group].heads;
        widest = ts_max(widest, params.groups[group].width);
    }
    launch<general_rope_store_kernel>(device, dim3(params.rows, heads),
                                      ts_min(ts_round_up(ts_ceil_div(widest, 2), WARP), THREADS), params,
                                      {pdl_trigger::at_start});
}

} // namespace

void rope_store(ts_device *device, const ts_rope_store_params *params) {
    with_reach(reach_of_heads(*params), [&](auto how) {
        if constexpr (how.value == reach::elements) {
            launch_general(device, *params);
        } else {
            launch_vectorised<how.value>(device, *params);
        }
    });
}

} // namespace ts_cuda
