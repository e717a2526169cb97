// Operations that treat each row alone: layout, embedding, norms and rotary positions.
#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/elements.cuh"
#include "kernels/formulas.h"
#include "kernels/visibility.h"

namespace ts_cuda {
namespace {

// A row's threads depend on its width alone, which fixes the order of its sums.
int threads_for_width(int width) {
    return ts_min(ts_round_up(width, WARP), 1024);
}

__global__ void layout_kernel(const __grid_constant__ ts_batch batch) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < batch.row_count) {
        ts_lay_out_row(&batch, row);
    }
}

__global__ void embed_kernel(const __grid_constant__ ts_embed_params params) {
    int held = ts_embedding_row(&params, params.tokens[blockIdx.x]);
    for (int column = threadIdx.x; column < params.width; column += blockDim.x) {
        store(params.out, blockIdx.x, column, held >= 0 ? load(params.table, held, column) : 0.0F);
    }
}

template <ts_dtype IN> __global__ void add_rows_kernel(const ts_add_rows_params params) {
    const int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= params.width) {
        return;
    }
    float sum = 0.0F;
#pragma unroll 8
    for (int row = 0; row < params.rows; row++) {
        sum += load({params.in.data, IN, params.in.stride}, row, column);
    }
    store(params.out, 0, column, rounded_to(params.precision, sum));
}

// A thread reads HELD of its columns before it writes any, so that the reads overlap. Up to a width of HELD * 1024
// they then stay in registers; a wider row is read again.
template <ts_dtype IN> __global__ void __launch_bounds__(1024) norm_kernel(const ts_norm_params params) {
    constexpr int HELD = 8;
    const size_t row = blockIdx.x;
    const ts_view in = {params.in.data, IN, params.in.stride};
    float values[HELD];
    float weights[HELD];
    float squares = 0.0F;
    for (int first = threadIdx.x; first < params.width; first += HELD * blockDim.x) {
        float addends[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            int column = first + i * blockDim.x;
            bool inside = column < params.width;
            values[i] = inside ? load(in, row, column) : 0.0F;
            weights[i] = inside ? params.weight[column] : 0.0F;
            addends[i] = inside && params.addend != nullptr ? params.addend[row * params.width + column] : 0.0F;
        }
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            int column = first + i * blockDim.x;
            if (column < params.width && params.addend != nullptr) {
                values[i] += addends[i];
                store(in, row, column, values[i]);
            }
            if (column < params.width && params.copy.data != nullptr) {
                store(params.copy, row, column, values[i]);
            }
            squares = fmaf(values[i], values[i], squares);
        }
    }
    float scale = ts_inverse_rms(reduce_block(squares, add{}, 0.0F), params.width, params.epsilon);
    if (params.width > HELD * blockDim.x) {
        for (int column = threadIdx.x; column < params.width; column += blockDim.x) {
            store(params.out, row, column, load(in, row, column) * scale * params.weight[column]);
        }
        return;
    }
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        int column = threadIdx.x + i * blockDim.x;
        if (column < params.width) {
            store(params.out, row, column, values[i] * scale * weights[i]);
        }
    }
}

// One block for each head of each row. A thread takes two columns at a time: a rotary pair, or any two.
__global__ void __launch_bounds__(256) place_heads_kernel(const __grid_constant__ ts_place_heads_params params) {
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
            values[i] = load(group->in, row, in_column + columns[i]);
            values[i] = group->norm != nullptr ? values[i] * scale * group->norm[columns[i]] : values[i];
        }
        if (group->rotate) {
            ts_rope_turn(&params.rope, place.position, pair, &values[0], &values[1]);
        }
        for (int i = 0; i < 2; i++) {
            store(group->out, group->to_cache ? place.slot : row, head * group->out_step + columns[i], values[i]);
        }
    }
}

} // namespace

void layout(ts_device *device, const ts_batch *batch) {
    launch<layout_kernel>(device, ts_ceil_div(batch->row_count, WARP), WARP, *batch);
}

void embed(ts_device *device, const ts_embed_params *params) {
    launch<embed_kernel>(device, params->rows, threads_for_width(params->width), *params);
}

void norm(ts_device *device, const ts_norm_params *params) {
    if (params->in.dtype == TS_F32) {
        launch<norm_kernel<TS_F32>>(device, params->rows, threads_for_width(params->width), *params);
    } else {
        launch<norm_kernel<TS_BF16>>(device, params->rows, threads_for_width(params->width), *params);
    }
}

void add_rows(ts_device *device, const ts_add_rows_params *params) {
    constexpr int THREADS = 256;
    if (params->in.dtype == TS_F32) {
        launch<add_rows_kernel<TS_F32>>(device, ts_ceil_div(params->width, THREADS), THREADS, *params);
    } else {
        launch<add_rows_kernel<TS_BF16>>(device, ts_ceil_div(params->width, THREADS), THREADS, *params);
    }
}

void place_heads(ts_device *device, const ts_place_heads_params *params) {
    int heads = 0;
    int widest = 0;
    for (int group = 0; group < params->group_count; group++) {
        heads += params->groups[group].heads;
        widest = ts_max(widest, params->groups[group].width);
    }
    launch<place_heads_kernel>(device, dim3(params->rows, heads),
                               ts_min(threads_for_width(ts_ceil_div(widest, 2)), 256), *params);
}

} // namespace ts_cuda
