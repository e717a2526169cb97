// Attention dispatch, and the general kernel, which takes any head sizes, in float32 or BF16, on the ordinary cores.
#include "kernels/cuda/core/cuda.cuh"
#include "kernels/cuda/core/elements.cuh"
#include "kernels/math/fp8_rows.h"
#include "kernels/math/visibility.h"

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;
constexpr int TILE_KEYS = 64;

// One block for each head of each row, with an online softmax. It walks the row's keys by position, wherever they are
// stored, so the tree, the batch and the pages cannot change a sum.
__global__ void __launch_bounds__(THREADS)
    general_attention_kernel(const __grid_constant__ ts_attention_params params, const pdl_state pdl) {
    pdl.wait();
    __shared__ float query[TS_MAX_HEAD_WIDTH];
    __shared__ float sums[TS_MAX_HEAD_WIDTH]; // each thread keeps to its own columns
    __shared__ float weights[TILE_KEYS];
    __shared__ int slots[TILE_KEYS];
    const ts_attention_shape &shape = params.shape;
    const int row = params.first_row + blockIdx.x;
    const int head = blockIdx.y;
    const int thread = threadIdx.x;
    const ts_row place = params.batch.rows[row];
    if (place.span < 0) {
        return;
    }
    const ts_span span = params.batch.spans[place.span];
    const ts_key_range visible = ts_visible_keys(&params, &span, place.position);
    const int key_column = head / (shape.heads / shape.kv_heads) * ts_cached_head_width(&shape);
    for (int column = thread; column < shape.key_width; column += THREADS) {
        query[column] = load(params.query, blockIdx.x, head * shape.key_width + column);
    }
    for (int column = thread; column < shape.value_width; column += THREADS) {
        sums[column] = 0.0F;
    }

    float highest = -INFINITY;
    float total = 0.0F;
    for (int first = visible.first; first < visible.end; first += TILE_KEYS) {
        const int count = ts_min(TILE_KEYS, visible.end - first);
        __syncthreads();
        if (thread < count) {
            slots[thread] = ts_key_slot(&params.batch, &span, row, first + thread);
        }
        __syncthreads();
        for (int key = thread / WARP; key < count; key += THREADS / WARP) {
            float dot = 0.0F;
            for (int column = thread % WARP; column < shape.key_width; column += WARP) {
                dot = fmaf(query[column], load(params.cache, slots[key], key_column + column), dot);
            }
            dot = reduce_lanes(dot, add{});
            if (thread % WARP == 0) {
                weights[key] = dot * params.scale;
            }
        }
        __syncthreads();
        const float score = thread < count ? weights[thread] : -INFINITY;
        const float raised = fmaxf(highest, reduce_block(score, higher{}, -INFINITY));
        const float decay = expf(highest - raised);
        const float weight = expf(score - raised);
        if (thread < count) {
            weights[thread] = weight;
        }
        highest = raised;
        total = fmaf(total, decay, reduce_block(weight, add{}, 0.0F)); // its barriers also publish the weights
        for (int column = thread; column < shape.value_width; column += THREADS) {
            float sum = 0.0F;
            for (int key = 0; key < count; key++) {
                sum = fmaf(weights[key], load(params.cache, slots[key], key_column + shape.value_offset + column), sum);
            }
            sums[column] = fmaf(sums[column], decay, sum);
        }
    }
    for (int column = thread; column < shape.value_width; column += THREADS) {
        store(params.out, blockIdx.x, head * shape.value_width + column, sums[column] / total);
    }
}

} // namespace

void attention(ts_device *device, const ts_attention_params *params) {
    if (attend_on_tensor_cores(device, params)) {
        device->info.tuned_calls++;
        return;
    }
    device->info.general_calls++;
    if (params->fp8.rows.data != nullptr) {
        launch_sync_fp8(device, ts_sync_before(params), pdl_trigger::after_wait);
    }
    const dim3 grid(params->batch.row_count - params->first_row, params->shape.heads);
    launch<general_attention_kernel>(device, grid, THREADS, *params);
}

} // namespace ts_cuda
