// Stores a step's rows in a layer of an FP8 cache, and expands the keys that they see, in one launch.
#include "kernels/cuda/attention/fp8_codes.cuh"
#include "kernels/cuda/core/cuda.cuh"

#include <algorithm>

namespace ts_cuda {
namespace {

constexpr int THREADS = 256;
constexpr int PIECE_KEYS = 16; // that a block expands at a time, all on one page
constexpr int OCTET = 8;

// By a warp: one group of codes, or beyond those as many values of the tail.
__device__ void store_group(const ts_sync_fp8_params &params, int slot, int group) {
    constexpr int LANE_VALUES = TS_FP8_GROUP / WARP;
    const int coded_groups = ts_ceil_div(params.layer.coded, TS_FP8_GROUP);
    const bool is_coded = group < coded_groups;
    const int first = (is_coded ? group * TS_FP8_GROUP : params.layer.coded + (group - coded_groups) * TS_FP8_GROUP) +
                      threadIdx.x % WARP * LANE_VALUES;
    const int count = (is_coded ? params.layer.coded : params.layer.width) - first;
    uint8_t *row = ts_fp8_row(&params.layer, slot);
    float values[LANE_VALUES];
    int highest = 0;
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++) {
        values[i] = i < count ? load(params.working, slot, first + i) : 0.0F;
        highest = ts_max(highest, ts_exponent_byte(values[i]));
    }
    const int scale = ts_fp8_scale_for(__reduce_max_sync(ALL_LANES, highest));
    if (is_coded && threadIdx.x % WARP == 0) {
        row[ts_fp8_scales_offset(params.layer.width, params.layer.coded) + group] = uint8_t(scale);
    }
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++) {
        if (i < count && is_coded) {
            const uint32_t code = ts_fp8_code(values[i], scale);
            row[first + i] = uint8_t(code);
            store(params.working, slot, first + i, ts_fp8_value(code, scale));
        } else if (i < count) {
            store({row + ts_fp8_tail_offset(params.layer.coded), TS_BF16, 0}, 0, first + i - params.layer.coded,
                  values[i]);
            store(params.working, slot, first + i, rounded_to(TS_BF16, values[i]));
        }
    }
}

__host__ __device__ int row_groups(const ts_fp8_layer &layer) {
    return ts_ceil_div(layer.coded, TS_FP8_GROUP) + ts_ceil_div(layer.width - layer.coded, TS_FP8_GROUP);
}

// By the whole grid.
__device__ void store_rows(const ts_sync_fp8_params &params) {
    const int groups = row_groups(params.layer);
    const int items = (params.batch.row_count - params.first_row) * groups;
    const int warp = ((blockIdx.y * gridDim.x + blockIdx.x) * THREADS + threadIdx.x) / WARP;
    for (int item = warp; item < items; item += gridDim.x * gridDim.y * (THREADS / WARP)) {
        const ts_row place = params.batch.rows[params.first_row + item / groups];
        if (place.span >= 0) {
            store_group(params, place.slot, item % groups);
        }
    }
}

// By a block, for BF16 rows of whole groups in neighbouring slots. A thread loads several octets before it stores any.
__device__ void expand_octets(const ts_sync_fp8_params &params, int first_slot, int keys) {
    constexpr int AT_ONCE = 5;
    const int octets = params.layer.width / OCTET;
    for (int first = threadIdx.x; first < keys * octets; first += AT_ONCE * THREADS) {
        uint4 loaded[AT_ONCE]; // BF16, or else codes and their scale
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const int item = ts_min(first + i * THREADS, keys * octets - 1);
            const int column = item % octets * OCTET;
            const uint8_t *row = ts_fp8_row(&params.layer, first_slot + item / octets);
            if (column < params.layer.coded) {
                const uint2 codes = *reinterpret_cast<const uint2 *>(row + column);
                loaded[i] = {codes.x, codes.y,
                             row[ts_fp8_scales_offset(params.layer.width, params.layer.coded) + column / TS_FP8_GROUP],
                             0};
            } else {
                loaded[i] = *reinterpret_cast<const uint4 *>(row + 2 * column - params.layer.coded);
            }
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const int item = first + i * THREADS;
            const int column = item % octets * OCTET;
            const uint4 expanded = expanded_octet(loaded[i].x, loaded[i].y, int(loaded[i].z));
            if (item < keys * octets) {
                const size_t at = size_t(first_slot + item / octets) * params.working.stride + column;
                static_cast<uint4 *>(params.working.data)[at / OCTET] =
                    column < params.layer.coded ? expanded : loaded[i];
            }
        }
    }
}

// The same for any size and type.
__device__ void expand_values(const ts_sync_fp8_params &params, int first_slot, int keys) {
    for (int item = threadIdx.x; item < keys * params.layer.width; item += THREADS) {
        const int slot = first_slot + item / params.layer.width;
        const int column = item % params.layer.width;
        store(params.working, slot, column, ts_fp8_row_value(&params.layer, ts_fp8_row(&params.layer, slot), column));
    }
}

// The grid's y is the span. Spans that share a page each write it, with the same values. The first blocks are the first
// to store, and the last to expand.
template <bool BY_OCTETS>
__global__ void __launch_bounds__(THREADS, 4)
    sync_fp8_kernel(const __grid_constant__ ts_sync_fp8_params params, const pdl_state pdl) {
    const ts_span *span = &params.batch.spans[blockIdx.y];
    const ts_key_range keys = ts_expanded_keys(&params, span);
    pdl.wait();
    store_rows(params);
    for (int piece = keys.first / PIECE_KEYS + (gridDim.x - 1 - blockIdx.x); piece * PIECE_KEYS < keys.end;
         piece += gridDim.x) {
        const int first = ts_max(piece * PIECE_KEYS, keys.first);
        const int slot = ts_slot(params.batch.pages, span, first);
        const int count = ts_min((piece + 1) * PIECE_KEYS, keys.end) - first;
        if constexpr (BY_OCTETS) {
            expand_octets(params, slot, count);
        } else {
            expand_values(params, slot, count);
        }
    }
}

} // namespace

void launch_sync_fp8(ts_device *device, const ts_sync_fp8_params &params, pdl_trigger trigger) {
    constexpr int LEAST_BLOCKS = 32; // for a span, which may be much longer than the others
    const ts_batch &batch = params.batch;
    const int enough = std::max(8 * gpu_of(device)->multiprocessors / batch.span_count, LEAST_BLOCKS);
    const int keys =
        params.window > 0 ? std::min(params.window + params.first_row, batch.max_context) : batch.max_context;
    const int storing = ts_ceil_div(batch.row_count * row_groups(params.layer), batch.span_count * THREADS / WARP);
    const dim3 grid(std::min(storing + ts_ceil_div(keys, PIECE_KEYS) + 1, enough), batch.span_count);
    if (!device->portable && params.working.dtype == TS_BF16 && has_aligned_rows(params.working) &&
        params.layer.width % TS_FP8_GROUP == 0 && params.layer.coded % TS_FP8_GROUP == 0) {
        launch<sync_fp8_kernel<true>>(device, grid, THREADS, params, {trigger});
    } else {
        launch<sync_fp8_kernel<false>>(device, grid, THREADS, params, {trigger});
    }
}

// Attention reads a prefix before its own wait, so it may not be launched until this has ended.
void sync_fp8(ts_device *device, const ts_sync_fp8_params *params) {
    launch_sync_fp8(device, *params, pdl_trigger::none);
}

} // namespace ts_cuda
