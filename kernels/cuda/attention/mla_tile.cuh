// What the two kernels for MLA with mma.sync share. They must give the same bits.
//
// A tile's score is the sum, in pairs, of four quarters. Each quarter is a chain of products over one of every panel's
// four steps.
#pragma once

#include "kernels/cuda/attention/attention_producer.cuh"

namespace ts_cuda {

constexpr int MLA_TILE_KEYS = 16;
constexpr int MLA_PANELS = mla_head::KEY / 64;
using mla_tile = panels<MLA_TILE_KEYS, mla_head::KEY>;
using mla_task = far_task<64, MLA_TILE_KEYS>;

// These take a thread's four scores of one query.
__device__ inline float highest_of(float4 scores, float scale) {
    return fmaxf(fmaxf(scores.x, scores.y), fmaxf(scores.z, scores.w)) * scale;
}

__device__ inline float4 weights_of(float4 scores, float scale, const softmax_state &softmax) {
    const auto weight = [&](float score) { return power_of_two(fmaf(score, scale, -softmax.reference())); };
    return {weight(scores.x), weight(scores.y), weight(scores.z), weight(scores.w)};
}

__device__ inline float total_of(float4 weights) {
    return (weights.x + weights.y) + (weights.z + weights.w);
}

// A warp adds a tile's weighted values to its quarter of the sums. `from` is the address in the tile of key lane % 16,
// and of the quarter's octet lane / 16. Working it out here makes mla_mma.cu spill.
template <int FRAGMENTS>
__device__ void add_quarter(float4 (&sums)[FRAGMENTS][mla_head::QUARTER_OCTETS], const uint4 (&weights)[FRAGMENTS],
                            uint32_t from) {
#pragma unroll
    for (int step = 0; step < 8; step++) {
        const uint4 both = load_matrices_transposed((from ^ step / 2 * 32) + step % 2 * mla_tile::PANEL_BYTES);
        const int octet = step % 2 * 8 + step / 2 * 2;
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i++) {
            mma(sums[i][octet], weights[i], both.x, both.y);
            mma(sums[i][octet + 1], weights[i], both.z, both.w);
        }
    }
}

// Eight lanes at a time call use(a row of the tile, its slot in the cache, whether any query sees it).
template <typename Use>
__device__ void for_each_row(const attention_pass &pass, const mla_task &task, int index, int lane, Use use) {
    const ts_span *span = &pass.batch.spans[task.span];
#pragma unroll 1
    for (int row = lane / 8; row < MLA_TILE_KEYS; row += WARP / 8) {
        const int key = task.first_key + index * MLA_TILE_KEYS + row;
        const bool wanted = key >= task.keys.first && key < task.keys.end;
        const int slot = wanted && task.gathered_row >= 0 ? ts_key_slot(&pass.batch, span, task.gathered_row, key)
                                                          : ts_slot(pass.batch.pages, span, key);
        use(row, slot, wanted);
    }
}

// One warp copies a tile row by row. Keys that no query sees become zeros, whatever the cache holds there.
__device__ inline void start_rows(const attention_pass &pass, const mla_task &task, int index, mla_tile &to, int lane) {
    for_each_row(pass, task, index, lane, [&](int row, int slot, bool wanted) {
        to.start_row<mla_head::KEY>(row, pass.key_at<mla_head>(slot, task.kv_head), wanted);
    });
}

// One warp loads a tile of which every key is wanted. `filled` gets an arrival for each lane.
__device__ inline void start_mapped_tile(const mapped_pass &pass, int slot, int kv_head, mla_tile &to,
                                         mbarrier &filled) {
    if constexpr (HAS_TMA) {
        if (is_elected()) {
            start_tile_copy(shared_address(&to), pass.pages, slot, kv_head * MLA_PANELS, sizeof to, filled);
            filled.arrive_for<WARP>();
        }
        __syncwarp();
    }
}

// Returns false if the queue has failed. PDL and TMA both came with sm_90.
inline bool map_if_able(mapped_pass &pass, ts_device *device) {
    return !gpu_of(device)->has_pdl || pass.map_cache(device, MLA_TILE_KEYS);
}

} // namespace ts_cuda
